"""Whether a classifier was trained inside its tokenizer's chat template. No checkpoint has to say."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import polars as pl
from scipy.special import log_expit
from scipy.stats import binom

from shortcut_probe.data.labels import match_labels
from shortcut_probe.errors import UserError
from shortcut_probe.models.options import GENERATION, OFF, ON, Task
from shortcut_probe.models.predictor import Predictor

TRIAL_ROWS = 200
SIGNIFICANCE = 0.01  # of a sign test against the bare texts


def in_best_form(predictor_in: Callable[[str], Predictor], task: Task) -> Predictor:
    """Return the predictor of bare texts, unless it is surely more accurate inside the chat template.

    `predictor_in` opens the model for one of CHAT_FORMS. The result has a note that says what was chosen.
    """
    predictors = {OFF: predictor_in(OFF)}
    rows = _trial_rows(task, predictors[OFF].labels)
    margins = {}
    if rows is not None:
        margins[OFF] = _margins(predictors[OFF], rows)
        for form in (ON, GENERATION):
            with suppress(UserError):  # nothing was trained in a template that cannot take these rows
                predictors[form] = predictor_in(form)
                margins[form] = _margins(predictors[form], rows)
    correct = {form: values > 0 for form, values in margins.items()}
    better = [form for form in correct if _is_surely_better(correct[form], correct[OFF])]
    # Two forms may both get every training row right, but the loss was only lowered in one.
    chosen = max(better, key=lambda form: log_expit(margins[form]).mean(), default=OFF)

    note = f"The tokenizer has a chat template, and the model was run with --chat-template {chosen}."
    if rows is not None:
        accuracies = ", ".join(f"{hits.mean():.0%} with {form}" for form, hits in correct.items())
        note += f" On {len(rows)} rows, its accuracy was {accuracies}."
    predictors[chosen].opening_notes = [f"{note} If it was trained otherwise, give that flag."]
    return predictors[chosen]


def _trial_rows(task: Task, labels: Sequence[str]) -> pl.DataFrame | None:
    """Return some rows of each label, under the model's names for them, or None if those do not match.

    Training rows are preferred, since a model may fail other rows in any form.
    """
    table = task.tables.get("train", task.tables.get("data"))
    if table is None:
        return None
    found = table["label"].unique()
    names = match_labels(found, labels) | match_labels(found, labels, task.renamed)
    if len(names) < len(found):
        return None
    rows = table.sample(fraction=1, shuffle=True, seed=0).with_columns(pl.col("label").replace(names))
    return rows.sort(pl.int_range(pl.len()).over("label"), maintain_order=True).head(TRIAL_ROWS)


def _margins(predictor: Predictor, rows: pl.DataFrame) -> np.ndarray:
    """Return how far each row's label is ahead of the best other label, in logits."""
    logits = predictor.predict(rows.select("text", "text_pair").rows()).logits
    is_label = rows["label"].to_numpy()[:, None] == np.array(predictor.labels)
    return np.asarray(np.where(is_label, logits, -np.inf).max(1) - np.where(is_label, -np.inf, logits).max(1))


def _is_surely_better(correct: np.ndarray, other: np.ndarray) -> bool:
    wins = (correct & ~other).sum()
    return bool(binom.sf(wins - 1, (correct != other).sum(), 0.5) < SIGNIFICANCE)
