"""What production's text, and the user's labels for it, show about a repair.

The rows that an audit drew at random are never trained on, so they are a fair test of any model.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.effects.asking import score
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.production.forecast import Forecast, labelled_forecast
from shortcut_probe.stats import Estimate


def labelled_accuracy(model: CachedPredictor, inputs: Inputs) -> Forecast | None:
    """Estimate a model's accuracy in production from the user's labels, if they gave any."""
    if not (given := inputs.labels):
        return None
    correct = _correct(model, inputs)
    return labelled_forecast(np.full(len(correct), 0.5), correct, given)


def labelled_change(before: CachedPredictor, after: CachedPredictor, inputs: Inputs) -> Estimate | None:
    """Estimate the points of accuracy that the second model gains in production, on the same rows."""
    if not (given := inputs.labels):
        return None
    gain, variance = given.mean(_correct(after, inputs) - _correct(before, inputs))
    reach = 1.96 * variance**0.5
    return Estimate(100 * gain, 100 * (gain - reach), 100 * (gain + reach), int(given.is_labelled.sum()))


def left_out(audit: AuditResult | None, fingerprints: Mapping[str, str]) -> Iterator[str]:
    """Doubt a repair that lacks production's text or labels, where its audit needed them."""
    if not audit:
        return
    is_in_trouble = audit.forecast is None or audit.surely_falls
    if audit.forecast and audit.forecast.labelled_rows and "labelled" not in fingerprints:
        yield "The audit had your labels for production, and this repair does not. Give it that --labelled."
    elif "unlabelled" in audit.files and "unlabelled" not in fingerprints and is_in_trouble:
        yield "The audit found trouble in production, whose text this repair lacks. Give it --unlabelled."


def _correct(model: CachedPredictor, inputs: Inputs) -> np.ndarray:
    """Return 1 for each labelled text of production that the model gets right, and 0 for every other."""
    labels = inputs.labels
    assert labels and inputs.production is not None
    answers = np.zeros(len(inputs.production), dtype=int)
    answers[labels.is_labelled] = score(model, inputs.production.filter(labels.is_labelled)).predicted
    return labels.correct(answers, model.predictor.labels)
