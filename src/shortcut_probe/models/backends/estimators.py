"""Calling a scikit-learn model: finding the kind of input that it takes, and getting both of its outputs.

The two outputs are those of `predict` and `predict_proba`. They can disagree, as when a model has a tuned
threshold. An audit scores what `predict` gives, because that is what the user deploys.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import pandas as pd
from sklearn import model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import Pipeline

from shortcut_probe.errors import UserError, first_line, listed, shortened

# These wrappers hand their input unchanged to the fitted model in the named attribute.
INNER_MODEL_ATTRIBUTE = {
    model_selection.GridSearchCV: "best_estimator_",
    model_selection.RandomizedSearchCV: "best_estimator_",
    model_selection.TunedThresholdClassifierCV: "estimator_",
    model_selection.FixedThresholdClassifier: "estimator_",
}
# A step that loops over a frame gets its one or two column names. With three rows, that shows in the count.
TRIAL_ROWS = 3
InputBuilder = Callable[[list[Any]], Any]  # turns a list of texts or pairs into a model's input


def find_input_builder(
    model: Any, predict: Callable[[Any], Any], row: Any, columns: Sequence[str]
) -> InputBuilder:
    """Return what turns a list of texts or pairs into the model's input: a list, a frame or a Series.

    `columns` are the file's names for its texts. Few models record what they were fitted on, so for the
    others each kind of input is tried, by calling `predict` on copies of `row`.
    """
    file_frame = partial(pd.DataFrame, columns=list(columns))
    fitted_columns = list(getattr(model, "feature_names_in_", []))
    if fitted_columns:
        if set(columns) <= set(fitted_columns):
            return file_frame
        if len(fitted_columns) == len(columns):
            return partial(pd.DataFrame, columns=fitted_columns)
        raise UserError(
            f"it takes the columns {listed(fitted_columns)}, but the texts are in {listed(columns)}. Wrap it "
            "in a function that builds its frame from a list of texts."
        )
    builders: dict[str, InputBuilder] = {
        "a list": list,
        f"a frame of {listed(columns)}": file_frame,
        "a Series": pd.Series,
    }
    faults = []
    for name, build in builders.items():
        try:
            count = len(predict(build([row] * TRIAL_ROWS)))
        except Exception as error:  # it runs the user's own classes
            faults.append(f"{name} ({type(error).__name__}: {shortened(first_line(error), 200)})")
            continue
        if count == TRIAL_ROWS:
            return build
        faults.append(f"{name} ({TRIAL_ROWS} texts got {count} answers)")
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
    classifier, features = _run_feature_steps(model, inputs)
    return classifier.predict(features), classifier.predict_proba(features)


def _run_feature_steps(model: Any, inputs: Any) -> tuple[Any, Any]:
    """Run all but the last step of any pipeline in the model. Return the rest of it, and its input.

    A wrapper around a pipeline, such as a tuned threshold, comes back as a copy around the last step alone.
    """
    if type(model) is Pipeline:  # a subclass may run its steps in another way
        for _, step in model.steps[:-1]:
            if step not in (None, "passthrough"):
                inputs = step.transform(inputs)
        return _run_feature_steps(model[-1], inputs)
    attribute = INNER_MODEL_ATTRIBUTE.get(type(model))
    if attribute and hasattr(model, attribute):
        inner, inputs = _run_feature_steps(getattr(model, attribute), inputs)
        model = copy(model)
        setattr(model, attribute, inner)
    return model, inputs
