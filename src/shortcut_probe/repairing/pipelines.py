"""Fitting a scikit-learn model again. What is saved holds only the user's own classes."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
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
        model = _unwrapped(predictor.owner)
        if not all(hasattr(model, name) for name in ("get_params", "fit", "classes_")):
            return None
        try:
            pickle.dumps(_unfitted(model))
        except Exception as error:  # the user's own classes may raise anything
            notes.append(
                f"The model cannot be cloned and saved ({first_line(error)}), so it was not fitted again."
            )
            return None
        return cls(predictor, model)

    @property
    def _last(self) -> Any:
        return _unwrapped(self.model[-1]) if isinstance(self.model, Pipeline) else self.model

    @property
    def is_linear(self) -> bool:
        has_features = type(self.model) is Pipeline and len(self.model) > 1
        return has_features and {"coef_", "intercept_"} <= vars(self._last).keys()

    @property
    def takes_weights(self) -> bool:
        """Return whether a weight for each row could reach every classifier in the model.

        It could not past a sampler, which changes the rows. And a wrapper, such as a calibration, may accept
        weights although the classifier inside it does not.
        """
        if any(hasattr(part, "fit_resample") for part in self._fresh().get_params().values()):
            return False
        last = _unfitted(self._last)
        inner = [part for part in last.get_params().values() if hasattr(part, "predict")]
        return all(has_fit_parameter(part, "sample_weight") for part in [last, *inner])

    def fitted(self, rows: pl.DataFrame) -> Any:
        return self._fresh().fit(*self._given(rows))

    def weighted(self, rows: pl.DataFrame, weights: np.ndarray, held_out: pl.DataFrame) -> Any | None:
        """Return the model fitted with the weights, or None if it refuses them or ignores them."""
        prefix = f"{self.model.steps[-1][0]}__" if isinstance(self.model, Pipeline) else ""
        with suppress(Exception):  # a fault that is not due to the weights recurs in the fit without them
            if self.takes_weights:
                model = self._fresh().fit(*self._given(rows), **{f"{prefix}sample_weight": weights})
                if not self.are_alike(model, self.fitted(rows), held_out):
                    return model
        return None

    def are_alike(self, first: Any, second: Any, rows: pl.DataFrame) -> bool:
        """Return whether two fits of this model give the same answers and scores for all of the rows."""
        texts = self.predictor.as_input(texts_in(rows))
        return all(
            np.array_equal(getattr(first, method)(texts), getattr(second, method)(texts))
            for method in ("predict", "predict_proba", "decision_function")
            if hasattr(first, method)
        )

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
        # A threshold in the model's own `predict` is left out here, or it would be applied twice.
        answers = _for_each_class(self.model.decision_function(texts)).argmax(1)
        shares = np.bincount(answers, minlength=len(last.classes_)) / len(answers)
        last.intercept_ = last.intercept_ + _offsets(model.decision_function(texts), shares)
        return model

    def scores(self, model: Any, rows: pl.DataFrame, names: Sequence[str]) -> np.ndarray | None:
        """[rows, names], for a model that has a margin but no probabilities."""
        if hasattr(model, "predict_proba") or not hasattr(model, "decision_function"):
            return None
        scores = _for_each_class(model.decision_function(self.predictor.as_input(texts_in(rows))))
        own = [*map(str, model.classes_)]
        return np.asarray(scores[:, [own.index(name) for name in names]])

    def _fresh(self) -> Any:
        """With a seed, so that the same repair gives the same model."""
        model = _unfitted(self.model)
        unset = [
            key for key, value in model.get_params().items() if key.endswith("random_state") and value is None
        ]
        return model.set_params(**dict.fromkeys(unset, 0))

    def _given(self, rows: pl.DataFrame) -> tuple[Any, np.ndarray]:
        """The labels keep their type."""
        classes = np.asarray(self.model.classes_)
        places = rows["label"].replace_strict({str(label): place for place, label in enumerate(classes)})
        return self.predictor.as_input(texts_in(rows)), classes[places.to_numpy()]


def _unwrapped(model: Any) -> Any:
    """Return the best estimator of a finished search, the classifier inside a frozen one, or else `model`."""
    if isinstance(model, FrozenEstimator):
        return _unwrapped(model.estimator) if hasattr(model, "classes_") else model
    return _unwrapped(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def _unfitted(model: Any) -> Any:
    """Return a copy in which every classifier learns afresh, and no finished search runs again.

    `clone` alone would keep a frozen classifier as it is, and forget what a search chose.
    """
    model = _unwrapped(model)
    copy = clone(model)
    if copy is model:  # a frozen transformer, such as a vocabulary from a larger corpus
        return model
    settings = model.get_params()
    changes: dict[str, Any] = {}
    for name, part in settings.items():
        if "__" not in name and hasattr(part, "get_params") and not isinstance(part, type):
            fitted = vars(model).get(f"{name}_")  # where a wrapper keeps its fitted copy of the part
            changes[name] = _unfitted(fitted if type(fitted) is type(part) else part)
    if str(settings.get("cv")) == "prefit":  # the wrapper counts on a part that is already fitted
        changes["cv"] = None
        if "refit" in settings:
            changes["refit"] = True
    return copy.set_params(**changes) if changes else copy


def _for_each_class(margins: np.ndarray) -> np.ndarray:
    """Return a decision function as [rows, classes]. With two classes, scikit-learn gives one column."""
    return np.asarray(np.c_[-margins, margins] if margins.ndim == 1 else margins)


def _offsets(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """What to add to a decision function, for each label to be the answer in its share of the rows."""
    if scores.ndim == 1:
        return -np.quantile(scores, shares[:1])
    offsets = np.zeros(len(shares))
    for label in [*np.flatnonzero(shares)] * ROUNDS:
        margins = scores[:, label] - np.delete(scores + offsets, label, 1).max(1)
        offsets[label] = -np.quantile(margins, 1 - shares[label])
    return offsets
