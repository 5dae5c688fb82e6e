"""Fitting a user's scikit-learn model again, whatever it is wrapped in.

The model may be a pipeline, a finished search, a calibration, a tuned threshold, or any nesting of those.
Each new fit starts from a copy with the same settings, so what is saved holds only the user's own classes,
and opens without this package.
"""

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

from shortcut_probe.effects.scored import texts_in
from shortcut_probe.errors import first_line
from shortcut_probe.models.backends.function import FunctionPredictor
from shortcut_probe.models.predictor import Predictor

COVARIATE_SCALE = 3  # times a typical row's norm, so that the model's penalty hardly holds their weights back
OFFSET_ROUNDS = 20


@dataclass(frozen=True)
class Refittable:
    """A fitted scikit-learn model, from which new fits are made. It is never changed itself."""

    predictor: FunctionPredictor  # knows the form in which the model takes its texts
    model: Any

    @property
    def _last_step(self) -> Any:
        return _unwrapped(self.model[-1]) if isinstance(self.model, Pipeline) else self.model

    @property
    def is_linear(self) -> bool:
        """Whether it is a plain pipeline that makes features and ends in a linear classifier."""
        makes_features = type(self.model) is Pipeline and len(self.model) > 1
        return makes_features and {"coef_", "intercept_"} <= vars(self._last_step).keys()

    @property
    def takes_weights(self) -> bool:
        """Whether a weight for each row could reach every classifier in the model.

        It could not past a sampler, which changes the rows. And a wrapper, such as a calibration, may accept
        weights although the classifier inside it does not.
        """
        if any(hasattr(part, "fit_resample") for part in self._seeded_copy().get_params().values()):
            return False
        last = _unfitted(self._last_step)
        inner = [part for part in last.get_params().values() if hasattr(part, "predict")]
        return all(has_fit_parameter(part, "sample_weight") for part in [last, *inner])

    def fit(self, rows: pl.DataFrame, **settings: Any) -> Any:
        """Return a copy of the model that is fitted on the rows."""
        return self._seeded_copy().fit(self._texts(rows), self._labels(rows), **settings)

    def fit_weighted(self, rows: pl.DataFrame, weights: np.ndarray, held_out: pl.DataFrame) -> Any | None:
        """Return a copy that is fitted with the weights, or None if the model refuses them or ignores them.

        A class can accept weights and never use them. Only a second fit, without them, can reveal that.
        """
        prefix = f"{self.model.steps[-1][0]}__" if isinstance(self.model, Pipeline) else ""
        with suppress(Exception):  # a fault that is not due to the weights recurs in the fit without them
            if self.takes_weights:
                model = self.fit(rows, **{f"{prefix}sample_weight": weights})
                if not self.are_alike(model, self.fit(rows), held_out):
                    return model
        return None

    def fit_adjusted(self, rows: pl.DataFrame, covariates: np.ndarray, unedited: pl.DataFrame) -> Any:
        """Fit a linear pipeline with the covariates as extra features, and then drop their weights.

        The covariates describe each row's cues. They take up what the cues say about the label, so the words'
        weights do not have to. They cover the first of the `rows`; any further rows are production's, where
        the cues say nothing, and get zeros. `unedited` holds the training rows as the user gave them.
        """
        *feature_steps, (name, classifier) = self._seeded_copy().steps
        labels = self._labels(rows)
        featuriser = Pipeline(feature_steps)
        features = featuriser.fit_transform(self._texts(rows), labels)
        classifier.fit(_with_covariates(features, covariates), labels)
        width = np.shape(features)[1]
        classifier.n_features_in_ = width
        classifier.coef_ = classifier.coef_[..., :width].copy()
        model = Pipeline([*featuriser.steps, (name, classifier)])

        # The covariates leave the intercept to the few rows that conflict. The original model knows it
        # better, so each label is given the share of the answers that it had there. That is measured on
        # unedited rows, since a cue that we write into a text sways the original. It is measured on the
        # decision function, or a threshold in the model's own `predict` would be applied twice.
        texts = self._texts(unedited)
        answers = _for_each_class(self.model.decision_function(texts)).argmax(1)
        shares = np.bincount(answers, minlength=len(classifier.classes_)) / len(answers)
        classifier.intercept_ = classifier.intercept_ + _offsets(model.decision_function(texts), shares)
        return model

    def are_alike(self, first: Any, second: Any, rows: pl.DataFrame) -> bool:
        """Return whether two fits of this model give the same answers and scores for all of the rows."""
        texts = self._texts(rows)
        return all(
            np.array_equal(getattr(first, method)(texts), getattr(second, method)(texts))
            for method in ("predict", "predict_proba", "decision_function")
            if hasattr(first, method)
        )

    def margins(self, model: Any, rows: pl.DataFrame, labels: Sequence[str]) -> np.ndarray | None:
        """Return a fit's decision function as [rows, labels]. It is None for a fit with probabilities."""
        if hasattr(model, "predict_proba") or not hasattr(model, "decision_function"):
            return None
        margins = _for_each_class(model.decision_function(self._texts(rows)))
        classes = [str(name) for name in model.classes_]
        return np.asarray(margins[:, [classes.index(label) for label in labels]])

    def _seeded_copy(self) -> Any:
        """Return an unfitted copy with every unset seed at 0, so that a repair can be reproduced."""
        model = _unfitted(self.model)
        settings = model.get_params()
        seeds = {name: 0 for name in settings if name.endswith("random_state") and settings[name] is None}
        return model.set_params(**seeds)

    def _texts(self, rows: pl.DataFrame) -> Any:
        return self.predictor.as_input(texts_in(rows))

    def _labels(self, rows: pl.DataFrame) -> np.ndarray:
        """Return the rows' labels in the model's own type, which may be numbers where ours are strings."""
        classes = np.asarray(self.model.classes_)
        places = rows["label"].replace_strict({str(label): place for place, label in enumerate(classes)})
        return classes[places.to_numpy()]


def as_refittable(predictor: Predictor, notes: list[str]) -> Refittable | None:
    """Return the predictor's scikit-learn model, or None if it has none that can be copied and saved."""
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
    return Refittable(predictor, model)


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
        is_direct_part = "__" not in name and hasattr(part, "get_params") and not isinstance(part, type)
        if is_direct_part:
            fitted = vars(model).get(f"{name}_")  # where a wrapper keeps its fitted copy of the part
            changes[name] = _unfitted(fitted if type(fitted) is type(part) else part)
    if str(settings.get("cv")) == "prefit":  # the wrapper counts on a part that is already fitted
        changes["cv"] = None
        if "refit" in settings:
            changes["refit"] = True
    return copy.set_params(**changes) if changes else copy


def _with_covariates(features: Any, covariates: np.ndarray) -> Any:
    """Append the scaled covariates to sparse or dense features. Rows beyond the covariates get zeros."""
    if not sparse.issparse(features):
        features = np.asarray(features)
    scale = COVARIATE_SCALE * np.sqrt(row_norms(features.astype(float), squared=True).mean())
    extra = np.pad(scale * covariates, ((0, features.shape[0] - len(covariates)), (0, 0)))
    return sparse.hstack([features, extra], "csr") if sparse.issparse(features) else np.c_[features, extra]


def _for_each_class(margins: np.ndarray) -> np.ndarray:
    """Return a decision function as [rows, classes]. With two classes, scikit-learn gives one column."""
    return np.asarray(np.c_[-margins, margins] if margins.ndim == 1 else margins)


def _offsets(margins: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return what to add to a decision function, for each class to be the answer in its share of the rows.

    With over two classes, one's offset changes the others' shares, so they are set in turn, many times over.
    """
    if margins.ndim == 1:
        return -np.quantile(margins, shares[:1])
    offsets = np.zeros(len(shares))
    for _ in range(OFFSET_ROUNDS):
        for label in np.flatnonzero(shares):
            best_rival = np.delete(margins + offsets, label, 1).max(1)
            offsets[label] = -np.quantile(margins[:, label] - best_rival, 1 - shares[label])
    return offsets
