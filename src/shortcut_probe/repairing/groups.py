"""Sorting rows into groups by the cues that cannot be edited, such as a topic, a style or a column.

Such a cue cannot be written into a text, so a repair has to learn from the few real rows that *conflict* with
it: those that have the cue without its label, or its label without the cue. The audit's *rough* cue may be
only a list of words, and its mistakes fall mostly among just those few rows. So it is first *sharpened*: a
detector learns the cue again from whole texts, or a column that marks the same rows takes its place.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

from shortcut_probe.cues.cue import BOTH, Cue, EditableCue
from shortcut_probe.cues.kinds.columns import Column, Sources
from shortcut_probe.cues.kinds.topics import SAMPLE_ROWS
from shortcut_probe.cues.text.embeddings import encoder_for
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.discovery.candidate import ALIKE_CORRELATION
from shortcut_probe.discovery.links import correlation
from shortcut_probe.effects.contrasts import MIN_CELL_ROWS, Target, left_out_word_scores, unlabelled_lexicon
from shortcut_probe.production.ridge import GroupedRidge, TextKernel, penalised_inverse
from shortcut_probe.repairing.splits import RepairRows
from shortcut_probe.stats import MIN_GROUP, value_numbers

DETECTOR_ROUNDS = 2
CALIBRATION_C = 100.0  # a weak penalty
SURE_Z = 4.0  # the z score above which a correlation is taken to be real
MAX_COLUMN_GROUPS = 100  # a column's value needs at least one in this many rows to be a group of its own


class Detector:
    """Learns a cue from whole texts, starting from a rough cue's verdicts on them.

    A ridge regression with a separate mean for each label scores each text. It therefore learns only how rows
    of one label differ, and not the label itself. A logistic regression then turns that score and the label
    into a probability, which is the target of the next round. Rows may have no label.
    """

    def __init__(self, cue: Cue, rows: pl.DataFrame, encoder: str) -> None:
        labels = _guiding_labels(rows)
        texts = cue.texts(rows)
        self._cue = cue
        self._labels = np.unique(labels)
        self._kernel = TextKernel(texts, len(rows), encoder)
        inverse = penalised_inverse(self._kernel(texts))
        chances = cue.detect(rows).astype(float)
        has_cue = chances > 0.5
        for _ in range(DETECTOR_ROUNDS):
            ridge = GroupedRidge.fit(inverse, chances[:, None], labels)
            scores = ridge.left_out[:, 0]  # leave-one-out, or the rough cue's mistakes would be learned
            self._scale = ridge.left_out.std() + 1e-9
            features = self._features(scores, labels)
            self._calibration = LogisticRegression(C=CALIBRATION_C, max_iter=500).fit(features, has_cue)
            chances = self._calibration.predict_proba(features)[:, 1]
            if 0 < np.mean(chances > 0.5) < 1:  # the next round needs rows of both kinds
                has_cue = chances > 0.5
        self._weights = ridge.weights[:, 0]
        self._scores = dict(zip(texts, scores, strict=True))

    def chances(self, rows: pl.DataFrame) -> np.ndarray:
        """Return each row's probability of having the cue. An unclear text goes with most of its label."""
        texts = self._cue.texts(rows)
        new = [text for text in dict.fromkeys(texts) if text not in self._scores]
        if new:
            self._scores.update(zip(new, self._kernel.times(pl.Series(new), self._weights), strict=True))
        scores = np.array([self._scores[text] for text in texts])
        features = self._features(scores, _guiding_labels(rows))
        return np.asarray(self._calibration.predict_proba(features)[:, 1])

    def _features(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the calibration's inputs: each row's scaled score, and its label as one-hot columns."""
        return np.column_stack([scores / self._scale, labels[:, None] == self._labels])


def _guiding_labels(rows: pl.DataFrame) -> np.ndarray:
    """Return the rows' labels, with "" for a row whose label says nothing about its cue.

    That is any row from production, where the cue may not go with the label. Those of --unlabelled have no
    label, and those of --labelled have negative numbers.
    """
    label = pl.when(pl.col("row") > 0).then(pl.col("label").cast(pl.String))
    return rows.select(label.fill_null("")).to_series().to_numpy().astype(str)


@dataclass(frozen=True, kw_only=True)
class GroupCue(Cue):
    """A sharpened cue, which sorts rows into groups and is never edited."""

    type = "group"
    rough: Cue
    is_exact: bool  # whether `rough` is trusted. A detector then serves only rows that lack the cue's column.
    rows: pl.DataFrame = field(compare=False, repr=False)  # that the detector learns from
    encoder: str  # the name of the sentence encoder that the detector uses

    @cached_property
    def _detector(self) -> Detector:
        return Detector(self.rough, self.rows, self.encoder)

    def degree(self, examples: pl.DataFrame) -> np.ndarray:
        """Return each row's probability of having the cue, which is 0 or 1 where that is known exactly."""
        is_known = self.rough.known(examples) & self.is_exact
        chances = np.zeros(len(examples)) if is_known.all() else self._detector.chances(examples)
        if is_known.any():
            chances[is_known] = self.rough.detect(examples.filter(is_known))
        return chances

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a mask of the rows that are likelier to have the cue than to lack it."""
        return self.degree(examples) > 0.5


def with_group_cues(targets: Sequence[Target], rows: RepairRows, notes: list[str]) -> list[Target]:
    """Return the targets, with a `GroupCue` in place of each cue that cannot be edited.

    A word that stands for a whole subject gives two targets. It is edited, and it also sorts the rows into
    groups, since removing the word alone would leave the rest of the subject in the text.
    """
    sample = _sample(rows.train)
    result = []
    for target in targets:
        cue = target.cue
        if isinstance(cue, EditableCue):
            result.append(replace(target, by_rows=False))
            if not (target.may_be_a_subject and _comes_with_other_words(cue, sample)):
                continue
            target = replace(target, name=f"{target.name}, and texts like those")
        column = _matching_column(cue, sample, rows.test) if cue.terms else None
        if column:
            notes.append(
                f"The column {column.column} marks the same rows as {target.name}, and was used for it."
            )
        result.append(_sharpened(replace(target, cue=column or cue, by_rows=True), rows))
    return result


def group_cues(targets: Sequence[Target]) -> list[GroupCue]:
    """Return those of the targets' cues that sort rows into groups."""
    return [target.cue for target in targets if isinstance(target.cue, GroupCue)]


def group_numbers(rows: pl.DataFrame, targets: Sequence[Target]) -> np.ndarray:
    """Return each row's group: a number for each combination of the group cues' values, or 0 without any."""
    cues = group_cues(targets)
    if not cues:
        return np.zeros(len(rows), dtype=int)
    return np.unique([*_cue_levels(rows, cues)], axis=1, return_inverse=True)[1]


def group_covariates(rows: pl.DataFrame, cues: Sequence[GroupCue]) -> np.ndarray:
    """Return all that is known of each row's groups as centred features, [rows, features].

    Each cue's value is dummy-coded. A learned cue also gives its probability and the rough cue's verdict.
    """
    columns = [np.eye(levels.max() + 1)[levels][:, 1:] for levels in _cue_levels(rows, cues)]
    columns += [np.c_[cue.degree(rows), cue.rough.detect(rows)] for cue in cues if not cue.is_exact]
    table = np.hstack(columns)
    return np.asarray(table - table.mean(0))


def _cue_levels(rows: pl.DataFrame, cues: Sequence[GroupCue]) -> Iterator[np.ndarray]:
    """Yield each cue's value for each row, numbered from 0 up.

    A row has the cue or lacks it. But for a cue that is a column, every common value of that column is a
    level of its own, whichever of them the cue names.
    """
    for cue in cues:
        levels = cue.detect(rows).astype(int)
        if isinstance(cue.rough, Column) and cue.rough.can_detect(rows):
            values = value_numbers(np.asarray(cue.rough.column_of(rows)))
            is_common = np.bincount(values)[values] >= max(MIN_GROUP, len(rows) / MAX_COLUMN_GROUPS)
            levels = np.where(is_common & cue.rough.known(rows), 2 + values, levels)
        yield value_numbers(levels)


def _sample(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sample(min(len(rows), SAMPLE_ROWS), shuffle=True, seed=0)


def _sharpened(target: Target, rows: RepairRows) -> Target:
    """Return the target with a `GroupCue` in place of its cue.

    A rule, such as a length or a column, is exact as it is. Words only hint at the topic or the style that
    they belong to, so a cue that is made of words is learned again, from production's texts as well.
    """
    cue = target.cue
    known = _sample(rows.train if cue.can_detect(rows.train) else rows.validation)
    known = known.filter(cue.known(known))
    encoder = encoder_for(unlabelled_lexicon(cue.texts(known)).words)
    exact = replace(target, cue=GroupCue(rough=cue, is_exact=True, rows=known, encoder=encoder))
    if not cue.terms or not exact.fewest_in(known):
        return exact
    known = pl.concat([known, _sample(rows.production)], how="diagonal")
    learned = replace(target, cue=GroupCue(rough=cue, is_exact=False, rows=known, encoder=encoder))
    # If the texts say little, the detector puts every row with its label, and none is left to conflict.
    has_conflicts = learned.fewest_in(rows.train) >= min(MIN_CELL_ROWS, exact.fewest_in(rows.train))
    return learned if has_conflicts else exact


def _centred_within_labels(values: np.ndarray, rows: pl.DataFrame) -> np.ndarray:
    """Subtract from each row's value the mean of the rows that have its label."""
    value = pl.col("value").cast(pl.Float64)
    return rows.with_columns(value=values).select(value - value.mean().over("label")).to_series().to_numpy()


def _go_together(first: np.ndarray, second: np.ndarray, rows: pl.DataFrame) -> bool:
    """Return whether two arrays [rows] are surely positively correlated, even among rows of one label."""
    partial = correlation(_centred_within_labels(first, rows), _centred_within_labels(second, rows))
    return bool(partial * len(rows) ** 0.5 > SURE_Z)


def _comes_with_other_words(cue: EditableCue, rows: pl.DataFrame) -> bool:
    """Return whether the rest of a text shows that it had the cue, once the cue is taken out."""
    has_cue = cue.detect(rows)
    other_words = unlabelled_lexicon(cue.texts(cue.remove(rows)))
    guesses = left_out_word_scores(other_words, _centred_within_labels(has_cue, rows))
    return _go_together(guesses, has_cue, rows)


def _matching_column(cue: Cue, sample: pl.DataFrame, test: pl.DataFrame) -> Column | None:
    """Return the column, as a cue, that best marks the same rows as `cue`, or None if none mostly does.

    A column marks the rows with those of its values in which the cue is more common than it is overall.
    """
    has_cue = cue.detect(sample)
    best = None
    best_correlation = ALIKE_CORRELATION
    for name, column in other_columns(sample).items():
        rates = sample.select(column, has=has_cue).drop_nulls().group_by(column).agg(pl.mean("has"))
        values = sorted(rates.filter(pl.col("has") > has_cue.mean())[column])
        candidate = Sources(json.dumps(values, ensure_ascii=False), name, field=BOTH)
        # A column with very many values, such as an id, could match any cue.
        if len(rates) > len(sample) / MIN_GROUP or not candidate.can_detect(test):
            continue
        marks = candidate.detect(sample)
        if _go_together(marks, has_cue, sample) and correlation(marks, has_cue) > best_correlation:
            best = candidate
            best_correlation = correlation(marks, has_cue)
    return best
