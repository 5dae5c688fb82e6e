"""A model's scores on an exam, and the change from one model to another, by a paired bootstrap."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.auditing.inputs import texts_in
from shortcut_probe.auditing.reliance import FEWEST, GROUPS
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.repairing.exam import USUAL, Exam, Trial
from shortcut_probe.stats import Draws, Estimate

RESAMPLES = 1000


@dataclass(frozen=True)
class CueScores:
    name: str
    form: str
    edited: bool
    gap: Estimate
    groups: dict[str, Estimate]


@dataclass(frozen=True)
class ModelScores:
    """A neutral score is on rows in which the cues say nothing about the label."""

    in_distribution: Estimate
    in_distribution_f1: Estimate
    neutral: Estimate | None
    neutral_f1: Estimate | None
    worst_group: Estimate | None
    unseen_worst_group: Estimate | None  # under forms of the cues that nothing was fitted or chosen on
    cues: list[CueScores]


class Sitting:
    """One model's answers on an exam. `names` is its name for each of the exam's labels, if that differs."""

    def __init__(self, exam: Exam, model: CachedPredictor, names: Mapping[str, str] | None = None) -> None:
        self.exam, self.model = exam, model
        self._allowed = allowed_answers(
            [(names or {}).get(name, name) for name in exam.labels], model.predictor.labels
        )
        self._groups = np.unique(exam.rows["split_group"].to_numpy())
        # Related rows are drawn together. The first draw is the rows as they are.
        drawn = np.random.default_rng(0).dirichlet(np.ones(len(self._groups)), RESAMPLES) * len(self._groups)
        self._draws = np.vstack([np.ones(len(self._groups)), drawn]).astype(np.float32)

    def scores(self) -> ModelScores:
        return self._scores(lambda figure: figure(self).estimate())

    def change_from(self, other: "Sitting") -> ModelScores:
        return self._scores(lambda figure: (figure(self) - figure(other)).estimate())

    def predicted(self, rows: pl.DataFrame) -> np.ndarray:
        return self.model.predict(texts_in(rows), "Scoring").logits.argmax(1)

    def accuracy(self, rows: pl.DataFrame) -> Draws:
        truth, says = self._answers(rows)
        weights = self._weights(rows)
        return Draws(100 * (weights @ (truth & says).any(1)) / weights.sum(1), rows["row"].n_unique())

    def f1(self, rows: pl.DataFrame) -> Draws:
        """The mean over the labels. Unlike accuracy, it is low for a model that gives one answer."""
        (truth, says), weights = self._answers(rows), self._weights(rows)
        hits, both = weights @ (truth & says), weights @ truth + weights @ says
        return Draws(100 * (2 * hits / both.clip(1e-9)).mean(1), rows["row"].n_unique())

    def gap(self, trial: Trial) -> Draws:
        parts = [self.accuracy(trial.rows.filter(side=side, cue=has).drop("weight")) for side, has in GROUPS]
        values = np.array([0.5, 0.5, -0.5, -0.5]) @ [part.values for part in parts]
        return Draws(
            values, trial.rows["row"].n_unique(), 2 * min(part.rows for part in parts), is_signed=True
        )

    def worst(self, trials: list[Trial]) -> Draws:
        parts = [self.accuracy(rows) for trial in trials for rows in _groups(trial).values()]
        return Draws(
            np.min([part.values for part in parts], 0), min(parts, key=lambda part: part.values[0]).rows
        )

    def _scores(self, of: Callable[[Callable[["Sitting"], Draws]], Estimate]) -> ModelScores:
        exam = self.exam
        usual, unseen = (
            [t for t in exam.trials if (t.form == USUAL) == is_usual] for is_usual in (True, False)
        )
        neutral = pl.concat([trial.rows for trial in usual]) if usual else exam.rows

        def of_rows(rows: pl.DataFrame) -> Estimate:
            return of(lambda model: model.accuracy(rows))

        def of_cue(trial: Trial) -> CueScores:
            groups = {name: of_rows(rows) for name, rows in _groups(trial).items()}
            gap = of(lambda model: model.gap(trial))
            return CueScores(trial.culprit.name, trial.form, trial.culprit.is_edited, gap, groups)

        return ModelScores(
            in_distribution=of_rows(exam.rows),
            in_distribution_f1=of(lambda model: model.f1(exam.rows)),
            neutral=of_rows(neutral) if usual else None,
            neutral_f1=of(lambda model: model.f1(neutral)) if usual else None,
            worst_group=of(lambda model: model.worst(usual)) if usual else None,
            unseen_worst_group=of(lambda model: model.worst(unseen)) if unseen else None,
            cues=[*map(of_cue, exam.trials)],
        )

    def _answers(self, rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each is [rows, labels]: the true label, and those that the answer would be right for."""
        truth = rows["label"].to_numpy()[:, None] == np.array(self.exam.labels, dtype=object)
        return truth, self._allowed[:, self.predicted(rows)].T

    def _weights(self, rows: pl.DataFrame) -> np.ndarray:
        """[draws, rows]."""
        weights = self._draws[:, np.searchsorted(self._groups, rows["split_group"].to_numpy())].astype(float)
        return weights * rows["weight"].to_numpy() if "weight" in rows else weights


def _groups(trial: Trial) -> dict[str, pl.DataFrame]:
    parts = trial.rows.drop("weight").sort("group", maintain_order=True).partition_by("group", as_dict=True)
    return {name: rows for (name,), rows in parts.items() if len(rows) >= FEWEST}


def scored_texts(sittings: Mapping[str, Sitting]) -> pl.DataFrame:
    """Every text of the exam with each model's answer, so that anyone can check the scores."""
    exam = next(iter(sittings.values())).exam
    tables = [exam.rows.with_columns(cue_name=pl.lit(None, pl.String), form=pl.lit("unchanged"))]
    tables += [t.rows.with_columns(cue_name=pl.lit(t.culprit.name), form=pl.lit(t.form)) for t in exam.trials]
    rows = pl.concat(tables, how="diagonal")
    answers = {name: np.array(s.model.predictor.labels)[s.predicted(rows)] for name, s in sittings.items()}
    return rows.select(pl.col("^(row|text|text_pair|label|cue_name|form|group|weight)$"), **answers)
