"""One output of a model as a choice between two labels: a one-logit model, or one label of many."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_probe.data.labels import match_labels, no_and_yes
from shortcut_probe.errors import UserError, suggest
from shortcut_probe.models.backends.classifier import ClassifierPredictor
from shortcut_probe.models.options import Task
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts


class OneLabelPredictor(Predictor):
    """The second label is predicted where the logit is above 0, which is a probability of one half."""

    def __init__(self, inner: Predictor, output: int, labels: Sequence[str]) -> None:
        self.inner, self.output, self.labels = inner, output, list(labels)
        self.has_states, self.has_head, self.has_bias = inner.has_states, inner.has_head, inner.has_bias
        self.tokenizing = inner.tokenizing

    def identity(self) -> Any:
        return [self.inner.identity(), self.output]

    def notes(self) -> list[str]:
        return [f"The model predicts {self.labels[1]} where that logit is above 0."]

    def predict(self, texts: Sequence[Texts]) -> Predictions:
        answers = self.inner.predict(texts)
        return replace(answers, logits=answers.logits[:, [self.output]] * np.array([0, 1], dtype=np.float32))

    def with_all_layers(self) -> Predictor:
        return OneLabelPredictor(self.inner.with_all_layers(), self.output, self.labels)

    def save_with_head(self, weights: np.ndarray, bias: np.ndarray, folder: Path) -> None:
        assert isinstance(self.inner, ClassifierPredictor)
        rows = slice(self.output, self.output + 1)
        self.inner.save_with_rows(rows, np.diff(weights, axis=0), np.diff(bias), folder)


def one_label_if_needed(predictor: ClassifierPredictor, target: str | None, task: Task) -> Predictor:
    own, kind = predictor.labels, predictor.model.config.problem_type
    if kind == "regression":
        raise UserError(
            "The model's config calls it a regression, so it has no threshold between labels. Wrap it in a "
            "function that returns labels, and audit that."
        )
    if len(own) == 1:
        named = list(match_labels(task.labels, own)) if own != ["LABEL_0"] else []
        labels = sorted(task.labels, key=named.__contains__) if named else no_and_yes(task.labels)
        if not target and len(labels) != 2:
            raise UserError(
                f"The model has one logit, and the data has the labels {', '.join(task.labels)}. Say which "
                "one a high logit means, with --target."
            )
        return OneLabelPredictor(predictor, 0, task.labels if target else labels)
    if kind != "multi_label_classification":
        if target:
            raise UserError(
                "--target is for multi-label and one-logit models. If this is one, set problem_type to "
                "multi_label_classification in its config."
            )
        return predictor
    if not target or not (match := match_labels([target], own)):
        raise UserError(
            f"The model is multi-label. Name one label with --target. {suggest(target or '', own)}"
        )
    return OneLabelPredictor(predictor, own.index(match[target]), task.labels)
