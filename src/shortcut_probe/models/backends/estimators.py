"""Calling a scikit-learn model: the input that it takes, and both of its outputs from one pass."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import pandas as pd
from sklearn import model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import Pipeline

from shortcut_probe.errors import UserError, first_line, listed, shortened

# These hand their input unchanged to the fitted model in the named attribute.
INNER_MODEL = {
    model_selection.GridSearchCV: "best_estimator_",
    model_selection.RandomizedSearchCV: "best_estimator_",
    model_selection.TunedThresholdClassifierCV: "estimator_",
    model_selection.FixedThresholdClassifier: "estimator_",
}
Container = Callable[[list[Any]], Any]


def container_for(model: Any, predict: Callable[[Any], Any], row: Any, columns: Sequence[str]) -> Container:
    """Return what turns a list of texts or pairs into the model's input: a list, a frame or a Series.

    Few first steps record what they were fitted on, so each is tried on copies of `row`.
    """
    if names := list(getattr(model, "feature_names_in_", [])):
        if {*columns} <= {*names}:
            return partial(pd.DataFrame, columns=list(columns))
        if len(names) == len(columns):
            return partial(pd.DataFrame, columns=names)
        raise UserError(
            f"it takes the columns {listed(names)}, but the texts are in {listed(columns)}. Wrap it in a "
            "function that builds its frame from a list of texts."
        )
    containers: dict[str, Container] = {
        "a list": list,
        f"a frame of {listed(columns)}": partial(pd.DataFrame, columns=list(columns)),
        "a Series": pd.Series,
    }
    # A step that loops over a frame gets its one or two column names, so three rows tell that apart.
    rows = [row] * 3
    faults = []
    for name, container in containers.items():
        try:
            count = len(predict(container(rows)))
        except Exception as error:  # it runs the user's own classes
            faults.append(f"{name} ({type(error).__name__}: {shortened(first_line(error), 200)})")
            continue
        if count == len(rows):
            return container
        faults.append(f"{name} ({len(rows)} texts got {count} answers)")
    raise UserError(
        f"it failed on {', on '.join(faults)}. If it takes another input, wrap it in a function that builds "
        "that from a list of texts."
    )


def has_both_outputs(model: Any) -> bool:
    """Return whether the model has probabilities, and a `predict` that need not choose the largest."""
    if type(model) is CalibratedClassifierCV:  # its `predict` would only run `predict_proba` again
        return False
    return hasattr(model, "predict") and hasattr(model, "predict_proba")


def both_outputs(model: Any, inputs: Any) -> tuple[Any, Any]:
    """Return what `predict` and `predict_proba` give. A pipeline makes its features only once."""
    model, features = _after_transformers(model, inputs)
    return model.predict(features), model.predict_proba(features)


def _after_transformers(model: Any, inputs: Any) -> tuple[Any, Any]:
    """Run the transformers. Return the rest of the model, and the features that it takes."""
    if type(model) is Pipeline:  # a subclass may run its steps in another way
        for _, step in model.steps[:-1]:
            if step not in (None, "passthrough"):
                inputs = step.transform(inputs)
        return _after_transformers(model[-1], inputs)
    attribute = INNER_MODEL.get(type(model))
    if attribute and hasattr(model, attribute):
        inner, inputs = _after_transformers(getattr(model, attribute), inputs)
        model = copy(model)
        setattr(model, attribute, inner)
    return model, inputs
