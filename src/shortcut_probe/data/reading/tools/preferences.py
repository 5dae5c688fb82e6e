"""Preference data: a chosen and a rejected answer in each row. It is read as pairs, in a random order."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from shortcut_probe.data.reading.tools import Export, objects_in
from shortcut_probe.data.reading.tools.chat import last_exchange

PROMPT_NAMES = ("prompt", "instruction")
DOUBT = (
    "The rows are preferences, and the audit cannot clear a judge of them: it shows the model each pair of "
    "answers in one order only, and without any prompt that is kept apart from them. Give your judge each "
    "pair with its prompt in both orders, and check that it picks the same answer."
)


def read_export(table: pl.DataFrame) -> Export | None:
    if not {"chosen", "rejected"} <= set(table.columns) or {"label", "text"} & set(table.columns):
        return None
    chosen, rejected = (pl.Series([*map(_reply, table[name])]) for name in ("chosen", "rejected"))
    is_first = pl.Series(np.random.default_rng(0).permutation(len(table)) % 2 == 0)
    rows = table.drop("chosen", "rejected").with_columns(
        text_a=chosen.zip_with(is_first, rejected),
        text_b=rejected.zip_with(is_first, chosen),
        label=is_first.replace_strict({True: "a", False: "b"}),
    )
    is_longer = (chosen.str.len_chars() > rejected.str.len_chars()).to_numpy()
    note = (
        "It holds preferences. Each row's answers are text_a and text_b, in a random order, and its label is "
        "the chosen one. A prompt in another column or in an earlier turn is not part of either. The longer "
        f"answer is chosen in {is_longer.mean():.1%} of the rows."
    )
    return Export(rows, ["label"], [note], [DOUBT])


def are_answers_to_a_prompt(texts: Sequence[str], columns: Sequence[str]) -> bool:
    """Return whether a pair of text columns stands beside a prompt, which a model of the pair never sees."""
    others = {name.strip().casefold() for name in columns if name not in texts}
    return len(texts) == 2 and not others.isdisjoint(PROMPT_NAMES)


def _reply(cell: str) -> str:
    return last_exchange(turns)[1] if (turns := objects_in(cell)) else cell
