"""Does the model lean on a cue?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.auditing.inputs import score
from shortcut_probe.auditing.suspects import Suspect, most_enriched
from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.repairs.scored import Scored
from shortcut_probe.stats import MIN_GROUP, Estimate, combined, mean_of, share

NOTABLE = 5.0  # points
EDITED_ROWS, PLACEBO_ROWS, EXAMPLES = 1000, 300, 3


@dataclass(frozen=True)
class Reliance:
    name: str
    status: str  # learned, sensitive, no clear reliance, or too few rows
    label: str
    predicts_label_in_train: bool
    train_coverage: float
    edited: bool
    agrees: Estimate | None = None
    conflicts: Estimate | None = None
    gap: Estimate | None = None
    flips: Estimate | None = None
    placebo_flips: Estimate | None = None
    placebo: str | None = None
    examples: tuple[dict[str, Any], ...] = ()


def planned_edits(suspect: Suspect, rows: pl.DataFrame) -> tuple[list[pl.DataFrame], str | None]:
    """The rows with the cue, without it and with a placebo, and the placebo's name."""
    if not isinstance(cue := suspect.cue, EditableCue):
        return [], None
    with_cue, without = cue.insert(rows.head(EDITED_ROWS)), cue.remove(rows.head(EDITED_ROWS))
    # A text with no letters has no case, and one that is only the cue cannot lose it.
    usable = cue.detect(with_cue) & ~cue.detect(without)
    control, name = cue.placebo(without.filter(usable).head(PLACEBO_ROWS))
    return ([with_cue.filter(usable), without.filter(usable), control], name) if usable.any() else ([], None)


def measure_reliance(suspect: Suspect, data: Scored, model: CachedPredictor) -> tuple[Reliance, Scored]:
    """Also returns the rows that it measured on, with the columns `cue` and `side`."""
    cue, found = suspect.cue, dict[str, Any]()
    edits, placebo_name = planned_edits(suspect, data.rows)
    if edits:
        present, absent, placebo = (score(model, rows) for rows in edits)
        found = _flips(present, absent, placebo, model.predictor.labels) | {"placebo": placebo_name}
        data = present + absent
    mask = cue.detect(data.rows)
    label = suspect.label or most_enriched(mask, pl.Series(np.array(model.predictor.labels)[data.predicted]))
    side = (data.rows["label"] == label).to_numpy()
    groups = [(side == is_label) & (mask == has) for is_label, has in ((1, 1), (0, 0), (1, 0), (0, 1))]
    if min(group.sum() for group in groups) >= MIN_GROUP:
        parts = [share(data.correct()[group]) for group in groups]
        found |= {
            "agrees": mean_of(parts[:2]),
            "conflicts": mean_of(parts[2:]),
            "gap": combined(parts, [0.5, 0.5, -0.5, -0.5]),
        }
    status = _status(found, suspect.label is not None)
    result = Reliance(
        suspect.name, status, label, suspect.label is not None, suspect.coverage, "flips" in found, **found
    )
    return result, replace(data, rows=data.rows.with_columns(cue=mask, side=side))


def _status(found: dict[str, Any], predicts_label: bool) -> str:
    gap = found.get("gap")
    if gap and gap.low > NOTABLE:
        return "learned" if predicts_label else "sensitive"
    if "flips" in found and combined([found["flips"], found["placebo_flips"]], [1, -1]).low > NOTABLE:
        return "sensitive"
    return "no clear reliance" if gap else "too few rows"


def _flips(present: Scored, absent: Scored, placebo: Scored, labels: list[str]) -> dict[str, Any]:
    after, before, control = (scored.predicted for scored in (present, absent, placebo))
    examples = [
        {
            "row": absent.rows["row"][index],
            "label": absent.rows["label"][index],
            "without": [text for text in absent.rows.select("text", "text_pair").row(index) if text],
            "with": [text for text in present.rows.select("text", "text_pair").row(index) if text],
            "prediction_without": labels[before[index]],
            "prediction_with": labels[after[index]],
        }
        for index in np.flatnonzero(after != before)[:EXAMPLES].tolist()
    ]
    return {
        "flips": share(after != before),
        "placebo_flips": share(control != before[: len(control)]),
        "examples": tuple(examples),
    }
