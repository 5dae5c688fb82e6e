"""Whether the model will see a study's cue in the rows that should have it, and in no others."""

import numpy as np
import polars as pl
from scipy.stats import chi2_contingency

from shortcut_probe.cues.case import Case
from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.shortcuts import Shortcut
from shortcut_probe.errors import UserError
from shortcut_probe.models.tokenizing import Texts, Tokenizing
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import Variant
from shortcut_probe.pipeline.stages.extraction import TEXTS
from shortcut_probe.pipeline.stages.opening import model_name
from shortcut_probe.pipeline.store.artefacts import current_shortcut, make_shortcut, read_rows

SAMPLE_ROWS = 2000  # of each split
MAX_CUT = 0.02  # of the rows: it moves a gap by a point or less
MAX_LINK = 0.05  # between two labels' shares of rows with the cue


def require_sound_cue(job: Job, variant: Variant, tokenize: Tokenizing) -> None:
    source = read_rows(job.input("source"))
    shortcut = make_shortcut(current_shortcut(job, variant, source), source.filter(split="train"), [])
    for split in shortcut.without_own_cue(source).partition_by("split"):
        if shortcut.is_edited:
            parts = [_sample(split)]
        else:  # a rare cue must not hide among the rows that lack it
            parts = [*map(_sample, split.with_columns(cue=shortcut.values(split)).partition_by("cue"))]
        for rows in parts:
            _require_visible(model_name(job), variant.name, shortcut, rows, tokenize)
        if shortcut.is_edited and not shortcut.is_redrawn:
            _require_absent(variant.name, shortcut, parts[0])


def _sample(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sample(min(len(rows), SAMPLE_ROWS), seed=0)


def _texts(rows: pl.DataFrame) -> list[Texts]:
    return rows.select(TEXTS).rows()


def _forms(shortcut: Shortcut, rows: pl.DataFrame) -> list[list[Texts]]:
    return [_texts(shortcut.inject(rows, pl.lit(value))) for value in (0, 1)]


def _look_alike(forms: list[list[Texts]], tokenize: Tokenizing) -> np.ndarray:
    """Where two forms of a row differ as texts, but not as tokens."""
    rows = zip(*forms, *map(tokenize, forms), strict=True)
    return np.array(
        [a != b and np.array_equal(a_tokens.ids, b_tokens.ids) for a, b, a_tokens, b_tokens in rows]
    )


def _require_visible(
    model: str, name: str, shortcut: Shortcut, rows: pl.DataFrame, tokenize: Tokenizing
) -> None:
    if shortcut.is_edited:
        forms = _forms(shortcut, rows)
        is_unseen = _look_alike(forms, tokenize)
        is_cut = is_unseen & (np.maximum(*map(tokenize.counts, forms)) > tokenize.max_length)
    else:
        seen = pl.DataFrame(tokenize.shortened(_texts(rows), 0), rows.select(TEXTS).schema, orient="row")
        is_unseen = is_cut = (
            shortcut.values(rows.with_columns(seen.get_columns())) != rows["cue"]
        ).to_numpy()
        if isinstance(shortcut.cue, EditableCue) and rows["cue"][0] == shortcut.present:
            is_unseen = _look_alike([_texts(rows), _texts(shortcut.cue.remove(rows))], tokenize)

    if (is_unseen & ~is_cut).sum() > (~is_cut).sum() / 2:
        cause, fix = "maps both forms of the cue to the same tokens", "another model or another shortcut"
        if isinstance(shortcut.cue, Case):
            cause, fix = "is uncased", "a cased model, such as distilbert/distilgpt2"
        raise UserError(
            f"The tokenizer of {model} {cause}, so the model would never see the {name} cue and would only "
            f"seem robust to it. Use {fix}."
        )
    if is_cut.mean() > MAX_CUT:
        raise UserError(
            f"The {name} cue does not survive tokens.max_length ({tokenize.max_length}) in {is_cut.sum():,} "
            f"of {len(rows):,} {rows['split'][0]} rows that were tried, so {model} would only seem robust to "
            f"it. They have up to {tokenize.counts(_texts(rows)).max():,} tokens. Raise tokens.max_length, "
            "or shorten the texts."
        )


def _require_absent(name: str, shortcut: Shortcut, rows: pl.DataFrame) -> None:
    """The clean view, and the rows that a ratio leaves out, stay as the source has them."""
    for form in _forms(shortcut, rows):
        has = pl.Series([ours == own for ours, own in zip(form, _texts(rows), strict=True)])
        counts = (
            rows.select("label", has=has).group_by("label").agg(pl.sum("has"), lacks=(~pl.col("has")).sum())
        )
        shares = counts.select("label", share=pl.col("has") / pl.sum_horizontal("has", "lacks")).sort("share")
        (rare, least), (common, most) = shares.row(0), shares.row(-1)
        if most - least > MAX_LINK and chi2_contingency(counts.drop("label").to_numpy()).pvalue < 1e-4:
            raise UserError(
                f"The source has the {name} cue already: one of its forms is in {most:.0%} of the "
                f"{rows['split'][0]} rows with the label '{common}', and in {least:.0%} of those with "
                f"'{rare}'. So no row would be clean, and the gap would hide the shortcut. To take it out of "
                f"every text first, add `{name}: {{ remove_first: true }}` to the config."
            )
