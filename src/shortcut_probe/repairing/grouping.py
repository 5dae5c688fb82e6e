"""Which cues sort the rows into groups, and the best way to tell those groups apart."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, Cue, EditableCue
from shortcut_probe.cues.embeddings import encoder_for
from shortcut_probe.cues.lexicon import PRIOR_ROWS, Lexicon
from shortcut_probe.cues.rules import Column
from shortcut_probe.cues.sources import Sources
from shortcut_probe.cues.topics import SAMPLE_ROWS
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.discovery.candidate import MOSTLY
from shortcut_probe.discovery.links import correlation
from shortcut_probe.effects.contrasts import FEWEST, Target
from shortcut_probe.repairing.detector import Sharpened
from shortcut_probe.repairing.splits import RepairRows
from shortcut_probe.stats import MIN_GROUP

SURE_Z, MAX_VALUES = 4.0, 100


def with_groups(targets: Sequence[Target], rows: RepairRows, notes: list[str]) -> list[Target]:
    """Those that cannot be edited get a sharper cue. A word that stands for a subject gets one as well."""
    sample, found = _sample(rows.train), list[Target]()
    for target in targets:
        if isinstance(cue := target.cue, EditableCue):
            found.append(replace(target, by_rows=False))
            if not (target.may_be_a_subject and _comes_with_other_words(cue, sample)):
                continue
            target = replace(target, name=f"{target.name}, and texts like those")
        if cue.terms and (column := _column_behind(cue, sample, rows)):
            notes.append(
                f"The column {column.column} marks the same rows as {target.name}, and was used for it."
            )
            cue = column
        found.append(_sharpened(replace(target, cue=cue, by_rows=True), rows))
    return found


def group_cues(targets: Sequence[Target]) -> list[Sharpened]:
    return [target.cue for target in targets if isinstance(target.cue, Sharpened)]


def group_numbers(rows: pl.DataFrame, cues: Sequence[Sharpened]) -> np.ndarray:
    """One for each combination of the cues' values."""
    return np.unique([*_values(rows, cues)], axis=1, return_inverse=True)[1]


def covariates(rows: pl.DataFrame, cues: Sequence[Sharpened]) -> np.ndarray:
    """[rows, columns]: all that is known of each row's groups, centred."""
    columns = [np.eye(values.max() + 1)[values][:, 1:] for values in _values(rows, cues)]
    columns += [np.c_[cue.degree(rows), cue.rough.detect(rows)] for cue in cues if not cue.is_exact]
    return np.asarray((table := np.hstack(columns)) - table.mean(0))


def _values(rows: pl.DataFrame, cues: Sequence[Sharpened]) -> Iterator[np.ndarray]:
    """Each common value of a column is a group, whichever of them the cue names."""
    for cue in cues:
        values = cue.detect(rows).astype(int)
        if isinstance(cue.rough, Column) and cue.rough.can_detect(rows):
            _, own, sizes = np.unique(cue.rough.column_of(rows), return_inverse=True, return_counts=True)
            is_common = sizes >= max(MIN_GROUP, len(rows) / MAX_VALUES)
            values = np.where(is_common[own] & cue.rough.known(rows), 2 + own, values)
        yield np.unique(values, return_inverse=True)[1]


def _sample(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sample(min(len(rows), SAMPLE_ROWS), shuffle=True, seed=0)


def _sharpened(target: Target, rows: RepairRows) -> Target:
    """A rule, such as a length, is exact. Words only hint at the topic or the style that they belong to."""
    cue, known = target.cue, _sample(rows.train if target.cue.can_detect(rows.train) else rows.validation)
    known = known.filter(cue.known(known))
    encoder = encoder_for(Lexicon(cue.texts(known), np.zeros(len(known), int), 1).words)
    exact = replace(target, cue=Sharpened(rough=cue, is_exact=True, rows=known, encoder=encoder))
    if not cue.terms or not exact.fewest_in(known):
        return exact
    known = pl.concat([known, _sample(rows.production)], how="diagonal")
    sharp = replace(target, cue=Sharpened(rough=cue, is_exact=False, rows=known, encoder=encoder))
    # If the text says little, every row goes with its label, and none is left to conflict.
    return sharp if sharp.fewest_in(rows.train) >= min(FEWEST, exact.fewest_in(rows.train)) else exact


def _within_labels(values: np.ndarray, rows: pl.DataFrame) -> np.ndarray:
    own = pl.col("value").cast(pl.Float64)
    return rows.with_columns(value=values).select(own - own.mean().over("label")).to_series().to_numpy()


def _is_tied(first: np.ndarray, second: np.ndarray, rows: pl.DataFrame) -> bool:
    """Even among the rows of one label."""
    return bool(correlation(*(_within_labels(v, rows) for v in (first, second))) * len(rows) ** 0.5 > SURE_Z)


def _comes_with_other_words(cue: EditableCue, rows: pl.DataFrame) -> bool:
    """Does the rest of a text show that it had the cue? Naive Bayes, with each row left out in turn."""
    lexicon = Lexicon(cue.texts(cue.remove(rows)), np.zeros(len(rows), int), 1)
    words, weights = lexicon.matrix, 1 / (lexicon.rows - 1 + PRIOR_ROWS)
    residuals = _within_labels(has := cue.detect(rows), rows)
    return _is_tied(words @ (weights * (words.T @ residuals)) - residuals * (words @ weights), has, rows)


def _column_behind(cue: Cue, sample: pl.DataFrame, rows: RepairRows) -> Column | None:
    has, found = cue.detect(sample), dict[Column, float]()
    for name, column in other_columns(sample).items():
        shares = sample.select(column, has=has).drop_nulls().group_by(column).agg(pl.mean("has"))
        values = sorted(shares.filter(pl.col("has") > has.mean())[column])
        candidate = Sources(json.dumps(values, ensure_ascii=False), name, field=BOTH)
        is_usable = len(shares) <= len(sample) / MIN_GROUP and candidate.can_detect(rows.test)
        if is_usable and _is_tied(marks := candidate.detect(sample), has, sample):
            found[candidate] = correlation(marks, has)
    return max((c for c in found if found[c] > MOSTLY), key=found.__getitem__, default=None)
