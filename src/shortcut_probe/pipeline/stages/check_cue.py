"""The `check` stage's test that a model sees a study's cue in the rows that should have it, and no others.

A model that cannot see the cue would only seem robust to it. A study either *edits* its cue into the rows,
each of which then has two *forms*, or chooses among rows that have or lack the cue by nature.
"""

import numpy as np
import polars as pl
from scipy.stats import chi2_contingency

from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.shortcuts import Shortcut
from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.errors import UserError
from shortcut_probe.models.fast.prompted import PromptTokenizing
from shortcut_probe.models.tokenizing import Texts, Tokenizing
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import Variant
from shortcut_probe.pipeline.stages.opening import model_name
from shortcut_probe.pipeline.store.artefacts import current_shortcut, make_shortcut, read_rows

SAMPLE_ROWS = 2000  # of each split
MAX_CUT_SHARE = 0.02  # of the rows may lose the cue to truncation: that moves a gap by a point or less
# A source has the cue already if two labels' shares of rows with it differ by more than this, significantly.
MAX_SHARE_DIFFERENCE = 0.05
SIGNIFICANCE = 1e-4
AnyTokenizing = Tokenizing | PromptTokenizing


def require_usable_cue(job: Job, variant: Variant, tokenize: AnyTokenizing) -> None:
    """Refuse a cue that the tokenizer hides or cuts off, or that predicts the source's labels unedited."""
    source = read_rows(job.input("source"))
    shortcut = make_shortcut(current_shortcut(job, variant, source), source.filter(split="train"), [])
    for split in shortcut.without_own_cue(source).partition_by("split"):
        if shortcut.is_edited:
            parts = [split]
        else:  # a rare cue must not hide among the rows that lack it
            parts = split.with_columns(cue=shortcut.values(split)).partition_by("cue")
        for part in parts:
            rows = part.sample(min(len(part), SAMPLE_ROWS), seed=0)
            _require_visible(model_name(job), variant.name, shortcut, rows, tokenize)
            if shortcut.is_edited and not shortcut.is_redrawn:
                _require_absent(variant.name, shortcut, rows)


def _texts(rows: pl.DataFrame) -> list[Texts]:
    return rows.select(TEXT_COLUMNS).rows()


def _both_forms(shortcut: Shortcut, rows: pl.DataFrame) -> list[list[Texts]]:
    """Return the rows' texts twice: edited to have the cue's value 0, and to have its value 1."""
    return [_texts(shortcut.inject(rows, pl.lit(value))) for value in (0, 1)]


def _look_alike(first: list[Texts], second: list[Texts], tokenize: AnyTokenizing) -> np.ndarray:
    """Return for each row whether its two forms differ as texts, but give the model the same tokens."""
    rows = zip(first, second, tokenize(first), tokenize(second), strict=True)
    return np.array(
        [a != b and np.array_equal(a_tokens.ids, b_tokens.ids) for a, b, a_tokens, b_tokens in rows]
    )


def _require_visible(
    model: str, name: str, shortcut: Shortcut, rows: pl.DataFrame, tokenize: AnyTokenizing
) -> None:
    """Refuse a cue that the tokenizer erases in most rows, or that truncation cuts from more than a few.

    If the cue is not edited in, all `rows` must have the same value in their column `cue`.
    """
    if shortcut.is_edited:
        first, second = _both_forms(shortcut, rows)
        is_unseen = _look_alike(first, second, tokenize)
        lengths = np.maximum(tokenize.counts(first), tokenize.counts(second))
        is_cut = is_unseen & (lengths > tokenize.max_length)
    else:
        texts = _texts(rows)
        truncated = pl.DataFrame(tokenize.shortened(texts), rows.select(TEXT_COLUMNS).schema, orient="row")
        cue_after_truncation = shortcut.values(rows.with_columns(truncated.get_columns()))
        is_cut = (cue_after_truncation != rows["cue"]).to_numpy()
        is_unseen = is_cut
        if isinstance(shortcut.cue, EditableCue) and rows["cue"][0] == shortcut.present:
            is_unseen = _look_alike(texts, _texts(shortcut.cue.remove(rows)), tokenize)

    if (is_unseen & ~is_cut).sum() > (~is_cut).sum() / 2:
        if shortcut.cue.is_letter_case:
            cause = "is uncased"
            fix = "a cased model, such as distilbert/distilgpt2"
        else:
            cause = "maps both forms of the cue to the same tokens"
            fix = "another model or another shortcut"
        raise UserError(
            f"The tokenizer of {model} {cause}, so the model would never see the {name} cue and would only "
            f"seem robust to it. Use {fix}."
        )
    if is_cut.mean() > MAX_CUT_SHARE:
        raise UserError(
            f"The {name} cue does not survive tokens.max_length ({tokenize.max_length}) in {is_cut.sum():,} "
            f"of {len(rows):,} {rows['split'][0]} rows that were tried, so {model} would only seem robust to "
            f"it. They have up to {tokenize.counts(_texts(rows)).max():,} tokens. Raise tokens.max_length, "
            "or shorten the texts."
        )


def _require_absent(name: str, shortcut: Shortcut, rows: pl.DataFrame) -> None:
    """Refuse a source in which a form of the cue goes with the label already, by a chi-squared test.

    A study leaves its clean evaluation rows and a share of its training rows unedited, and takes them to say
    nothing about the label through the cue. A row has a form already if editing that form in changes nothing.
    """
    for form in _both_forms(shortcut, rows):
        has_form = pl.Series([edited == text for edited, text in zip(form, _texts(rows), strict=True)])
        by_label = rows.select("label", has=has_form).group_by("label")
        counts = by_label.agg(pl.sum("has"), lacks=(~pl.col("has")).sum())
        shares = counts.select("label", share=pl.col("has") / pl.sum_horizontal("has", "lacks")).sort("share")
        rarest_label, lowest = shares.row(0)
        commonest_label, highest = shares.row(-1)
        table = counts.drop("label").to_numpy()
        if highest - lowest > MAX_SHARE_DIFFERENCE and chi2_contingency(table).pvalue < SIGNIFICANCE:
            raise UserError(
                f"The source has the {name} cue already: one of its forms is in {highest:.0%} of the "
                f"{rows['split'][0]} rows with the label '{commonest_label}', and in {lowest:.0%} of those "
                f"with '{rarest_label}'. So no row would be clean, and the gap would hide the shortcut. To "
                f"take it out of every text first, add `{name}: {{ remove_first: true }}` to the config."
            )
