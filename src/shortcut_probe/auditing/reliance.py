"""Does the model depend on a cue?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.auditing import rulings
from shortcut_probe.auditing.editing import affordable, both_forms
from shortcut_probe.auditing.inputs import score, texts_in
from shortcut_probe.auditing.rulings import EXPECTED, FOR_REVIEW, LEARNED, NOTABLE
from shortcut_probe.auditing.suspects import Suspect, most_enriched
from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.cues.marking import marked
from shortcut_probe.cues.tokens import written
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.repairs.scored import Scored
from shortcut_probe.stats import MIN_GROUP, Estimate, combined, mean_of, paired_change, share

SENSITIVE, NO_RELIANCE, TOO_FEW = "sensitive", "no clear reliance", "too few rows"
LIKELY_ROWS, OTHER_ROWS, PLACEBO_ROWS, EXAMPLES = 400, 160, 100, 3
FEWEST = 5  # rows of a group, for there to be a gap at all
GROUPS = ((True, True), (False, False), (True, False), (False, True))  # has the cue's label, has the cue


@dataclass(frozen=True)
class Reliance:
    name: str
    status: str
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
    cue: str | None = None  # as --cue writes it
    reason: str = ""
    terms: tuple[str, ...] = ()
    mistakes: tuple[dict[str, Any], ...] = ()  # for a cue that is not edited: errors that it would explain

    @property
    def sure_gap(self) -> float:
        """The least size of a shortcut's gap, with 95% confidence. It is 0 for any other cue."""
        return max(self.gap.low, -self.gap.high, 0) if self.gap and self.status in (LEARNED, SENSITIVE) else 0


@dataclass(frozen=True)
class Measurement:
    suspect: Suspect
    reliance: Reliance
    rows: Scored  # those that it was measured on, with the columns `cue` and `side`


def measure(suspect: Suspect, data: Scored, model: CachedPredictor, calls: float) -> Measurement:
    """`calls` is the most new answers that it may use."""
    cue, labels, found = suspect.cue, np.array(model.predictor.labels), dict[str, Any]()
    scored = data[np.arange(suspect.first_fresh_row, len(data.rows))]
    size = LIKELY_ROWS if suspect.ruling.status == LEARNED and cue.type != "swap" else OTHER_ROWS
    if edited := score_forms(cue, _alternating(scored.rows, suspect.label).head(size), model, 0.8 * calls):
        found, scored = _flips(cue, *edited, model, 0.2 * calls), edited[0] + edited[1]
    mask = cue.detect(scored.rows)
    label = suspect.label or most_enriched(mask, pl.Series(labels[scored.predicted]))
    side = scored.rows["label"].is_in(suspect.sides or [label]).to_numpy()
    scored = replace(scored, rows=scored.rows.with_columns(cue=mask, side=side))
    found |= gap_of(scored, scored.correct(), bool(edited))
    if not edited:
        found["mistakes"] = _mistakes(cue, scored, labels)
    status, reason = _finding(suspect, found, _lack(scored, label, bool(edited)))
    result = Reliance(
        suspect.name, status, label, suspect.predicts_label, suspect.coverage, bool(edited), **found
    )
    spec = cue.spec(not data.rows["text_pair"].has_nulls())
    terms = tuple(map(written, cue.terms)) if len(cue.terms) > 1 or cue.type in ("swap", "slot") else ()
    return Measurement(suspect, replace(result, cue=spec, reason=reason, terms=terms), scored)


def score_forms(
    cue: Cue, rows: pl.DataFrame, model: CachedPredictor, calls: float
) -> tuple[Scored, Scored] | None:
    """The rows with the cue and without it. None if it cannot be edited, or nothing can be afforded."""
    if not isinstance(cue, EditableCue):
        return None
    forms = both_forms(cue, rows, model.predictor)
    forms = forms.head(
        affordable(model, lambda n: [*vars(forms.head(n)).values()], len(forms.present), calls)
    )
    if forms.present.is_empty():
        return None
    return score(model, forms.present, "Measuring"), score(model, forms.absent, "Measuring")


def gap_of(scored: Scored, correct: np.ndarray, is_paired: bool) -> dict[str, Estimate]:
    """Paired rows are the same ones, first with the cue and then without."""
    side, mask = (scored.rows[name].to_numpy() for name in ("side", "cue"))
    hits = [correct[(side == is_label) & (mask == has)] for is_label, has in GROUPS]
    if min(map(len, hits)) < FEWEST:
        return {}
    parts = [*map(share, hits)]
    gap = combined(parts, [0.5, 0.5, -0.5, -0.5])
    if is_paired:
        gap = replace(
            mean_of([paired_change(hits[0], hits[2]), paired_change(hits[1], hits[3])]), rows=gap.rows
        )
    return {"agrees": mean_of(parts[:2]), "conflicts": mean_of(parts[2:]), "gap": gap}


def _alternating(rows: pl.DataFrame, label: str | None) -> pl.DataFrame:
    """So that any first few hold as many of the label's rows as of the others, while they last."""
    sides = pl.col("label") if label is None else pl.col("label") == label
    return rows.sort(pl.int_range(pl.len()).over(sides), maintain_order=True)


def _lack(scored: Scored, label: str, is_edited: bool) -> str | None:
    """Which group has too few rows, if any."""
    count, is_label, has = min(
        (len(scored.rows.filter(side=side, cue=has)), side, has) for side, has in GROUPS
    )
    group = f"the label {label}" if is_label else f"a label other than {label}"
    cue = "that can be edited" if is_edited else "that have the cue" if has else "that lack the cue"
    return f"It needs {MIN_GROUP} rows with {group} {cue}, and has {count}." if count < MIN_GROUP else None


def _finding(suspect: Suspect, found: dict[str, Any], lack: str | None) -> tuple[str, str]:
    gap, ruling = found.get("gap"), suspect.ruling
    if ruling.status == EXPECTED:
        return EXPECTED, ruling.reason
    if gap and gap.low > ruling.bar and (suspect.predicts_label or ruling != rulings.NAMED):
        return LEARNED, ruling.reason
    if gap and max(gap.low, -gap.high if "flips" in found else 0) > ruling.bar:
        return SENSITIVE, "The model's answers follow it, though not in a way that the training rows taught."
    if gap and gap.low > NOTABLE:
        return FOR_REVIEW, ruling.reason
    if "placebo_flips" in found and combined([found["flips"], found["placebo_flips"]], [1, -1]).low > NOTABLE:
        is_likely = ruling.status == LEARNED
        return (
            (SENSITIVE, "It changes more answers than a placebo, but in no clear direction.")
            if is_likely
            else (FOR_REVIEW, ruling.reason)
        )
    if lack and (not gap or gap.high > 2 * (ruling.bar if ruling.status == LEARNED else NOTABLE)):
        return TOO_FEW, lack
    return NO_RELIANCE, "The model's accuracy does not clearly follow it."


def _flips(cue: Cue, present: Scored, absent: Scored, model: CachedPredictor, calls: float) -> dict[str, Any]:
    assert isinstance(cue, EditableCue)
    after, before, labels = present.predicted, absent.predicted, model.predictor.labels
    # The edits that turned a right answer into a wrong one come first, and the shortest of those.
    lengths = np.array([len(str(texts)) for texts in texts_in(present.rows)])
    order = np.lexsort((lengths // 100, present.correct() | ~absent.correct(), after == before))
    examples = [
        {
            "row": absent.rows["row"][index],
            "label": absent.rows["label"][index],
            "without": [text for text in texts_in(absent.rows[index])[0] if text],
            "with": [text for text in texts_in(present.rows[index])[0] if text],
            "spans": marked(cue, *texts_in(present.rows[index])[0]),
            "prediction_without": labels[before[index]],
            "prediction_with": labels[after[index]],
        }
        for index in order[:EXAMPLES].tolist()
    ]
    found = {"flips": share(after != before), "examples": tuple(examples)}
    control, name = cue.placebo(absent.rows)
    if rows := affordable(model, lambda n: [control.head(n)], min(PLACEBO_ROWS, len(control)), calls):
        flips = score(model, control.head(rows), "Measuring").predicted != before[:rows]
        found |= {"placebo": name, "placebo_flips": share(flips)}
    return found


def _mistakes(cue: Cue, scored: Scored, labels: np.ndarray) -> tuple[dict[str, Any], ...]:
    wrong = scored[~scored.correct() & (scored.rows["cue"] & ~scored.rows["side"]).to_numpy()][:EXAMPLES]
    return tuple(
        {
            "row": row,
            "label": label,
            "with": [*filter(None, texts)],
            "spans": marked(cue, *texts),
            "prediction_with": str(answer),
        }
        for row, label, texts, answer in zip(
            wrong.rows["row"], wrong.rows["label"], texts_in(wrong.rows), labels[wrong.predicted], strict=True
        )
    )
