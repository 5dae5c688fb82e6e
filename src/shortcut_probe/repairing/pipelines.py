"""Fitting a scikit-learn model again. What is saved holds only the user's own classes."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import has_fit_parameter

from shortcut_probe.effects.asking import texts_in
from shortcut_probe.errors import first_line
from shortcut_probe.models.backends.function import FunctionPredictor
from shortcut_probe.models.predictor import Predictor

COVARIATE_SCALE = 3  # times a row's norm, so that the model's penalty hardly holds their weights back
ROUNDS = 20


@dataclass(frozen=True)
class Refittable:
    predictor: FunctionPredictor
    model: Any

    @classmethod
    def of(cls, predictor: Predictor, notes: list[str]) -> "Refittable | None":
        if not (isinstance(predictor, FunctionPredictor) and predictor.answers.is_named):
            return None
        model = getattr(predictor.owner, "best_estimator_", predictor.owner)  # a search keeps its choice
        if not all(hasattr(model, name) for name in ("get_params", "fit", "classes_")):
            return None
        try:
            pickle.dumps(clone(model))
        except Exception as error:  # the user's own classes may raise anything
            notes.append(
                f"The model cannot be cloned and saved ({first_line(error)}), so it was not fitted again."
            )
            return None
        return cls(predictor, model)

    @property
    def _last(self) -> Any:
        return self.model[-1] if isinstance(self.model, Pipeline) else self.model

    @property
    def is_linear(self) -> bool:
        has_features = type(self.model) is Pipeline and len(self.model) > 1
        return has_features and {"coef_", "intercept_"} <= vars(self._last).keys()

    @property
    def takes_weights(self) -> bool:
        return bool(has_fit_parameter(self._last, "sample_weight"))

    def fitted(self, rows: pl.DataFrame, weights: np.ndarray | None = None) -> Any:
        prefix = f"{self.model.steps[-1][0]}__" if isinstance(self.model, Pipeline) else ""
        extra = {} if weights is None else {f"{prefix}sample_weight": weights}
        return self._fresh().fit(*self._given(rows), **extra)

    def adjusted(self, rows: pl.DataFrame, covariates: np.ndarray, unedited: pl.DataFrame) -> Any:
        """The last step is fitted with the covariates as further features, and then loses their weights.

        Any further `rows` are production's, where the cues say nothing.
        """
        *first, (name, last) = self._fresh().steps
        inputs, labels = self._given(rows)
        features = (steps := Pipeline(first)).fit_transform(inputs, labels)
        features = features if sparse.issparse(features) else np.asarray(features)
        scale = COVARIATE_SCALE * np.sqrt(row_norms(features.astype(float), squared=True).mean())
        extra = np.pad(scale * covariates, ((0, len(rows) - len(covariates)), (0, 0)))
        last.fit(
            sparse.hstack([features, extra], "csr") if sparse.issparse(features) else np.c_[features, extra],
            labels,
        )
        last.n_features_in_ = width = features.shape[1]
        last.coef_ = last.coef_[..., :width].copy()
        # The covariates leave the intercept to the few rows that conflict. The original knows it better,
        # but only on `unedited` rows: a cue that we write into a text sways it.
        model, texts = Pipeline([*steps.steps, (name, last)]), self._given(unedited)[0]
        shares = np.mean(np.asarray(self.model.predict(texts))[:, None] == last.classes_, 0)
        last.intercept_ = last.intercept_ + _offsets(model.decision_function(texts), shares)
        return model

    def scores(self, model: Any, rows: pl.DataFrame, names: Sequence[str]) -> np.ndarray | None:
        """[rows, names], for a model that has a margin but no probabilities."""
        if hasattr(model, "predict_proba") or not hasattr(model, "decision_function"):
            return None
        scores = model.decision_function(self.predictor.as_input(texts_in(rows)))
        scores, own = np.c_[-scores, scores] if scores.ndim == 1 else scores, [*map(str, model.classes_)]
        return np.asarray(scores[:, [own.index(name) for name in names]])

    def _fresh(self) -> Any:
        """With a seed, so that the same repair gives the same model."""
        model = clone(self.model)
        unset = [
            key for key, value in model.get_params().items() if key.endswith("random_state") and value is None
        ]
        return model.set_params(**dict.fromkeys(unset, 0))

    def _given(self, rows: pl.DataFrame) -> tuple[Any, np.ndarray]:
        """The labels keep their type."""
        classes = np.asarray(self.model.classes_)
        places = rows["label"].replace_strict({str(label): place for place, label in enumerate(classes)})
        return self.predictor.as_input(texts_in(rows)), classes[places.to_numpy()]


def _offsets(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """What to add to a decision function, for each label to be the answer in its share of the rows."""
    if scores.ndim == 1:
        return -np.quantile(scores, shares[:1])
    offsets = np.zeros(len(shares))
    for label in [*np.flatnonzero(shares)] * ROUNDS:
        margins = scores[:, label] - np.delete(scores + offsets, label, 1).max(1)
        offsets[label] = -np.quantile(margins, 1 - shares[label])
    return offsets
