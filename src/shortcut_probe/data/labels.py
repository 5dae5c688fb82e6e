"""Matching labels by name. Public checkpoints and data sets order them differently, and spell them so."""

import re
from collections.abc import Mapping, Sequence

from shortcut_probe.errors import UserError

SPELLINGS = {"not-entailment": "non-entailment", "not-duplicate": "different"}


def canonical(name: str) -> str:
    plain = re.sub(r"[\s_]+", "-", name.strip().lower())
    return SPELLINGS.get(plain, plain)


def allowed_answers(label: str, outputs: Sequence[str]) -> list[str]:
    """The outputs that are right for a label. HANS's non-entailment is any but entailment."""
    merges = label == "non-entailment"
    return [output for output in outputs if output == label or (merges and output != "entailment")]


def match_labels(
    model: str, own: Sequence[str], wanted: Sequence[str], mapping: Mapping[str, str]
) -> list[str]:
    """For each output of a checkpoint, its name among `wanted`. `mapping` renames them, by name or number."""
    if unknown := sorted(set(mapping) - {*own, *map(str, range(len(own)))}):
        raise UserError(f"labels: {model} has no label '{unknown[0]}'. Its labels are {', '.join(own)}.")
    if len(own) != len(wanted):
        raise UserError(
            f"{model} has {len(own)} labels ({', '.join(own)}), but the task has {len(wanted)} "
            f"({', '.join(wanted)}). Choose a checkpoint of this task."
        )
    names = [canonical(mapping.get(name, mapping.get(str(index), name))) for index, name in enumerate(own)]
    by_canonical = {canonical(name): name for name in wanted}
    if sorted(names) != sorted(by_canonical):
        blanks = ", ".join(f"{name}: ..." for name in own)
        raise UserError(
            f"The labels of {model} are {', '.join(own)}, and nothing is guessed about which is which. Give "
            f"the mapping beside its id, as `labels: {{{blanks}}}`, with each of {', '.join(wanted)} once."
        )
    return [by_canonical[name] for name in names]
