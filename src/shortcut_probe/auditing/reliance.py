"""One line of an audit: a cue's effect, its status, and rows that show it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.auditing.measuring import Measurement
from shortcut_probe.auditing.policy import (
    EXPECTED,
    FOR_REVIEW,
    LEARNED,
    NEVER,
    NO_RELIANCE,
    POLICY,
    SENSITIVE,
    TOO_FEW,
)
from shortcut_probe.cues.marking import marked
from shortcut_probe.cues.tokens import written
from shortcut_probe.cues.topics import Topic
from shortcut_probe.discovery.candidate import HOLDS, Evidence
from shortcut_probe.effects.asking import texts_in
from shortcut_probe.effects.contrasts import Contrast
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.table import Effect
from shortcut_probe.stats import MIN_GROUP, Estimate

NEW, GROWN, KNOWN = "new", "grown", "known"
EXAMPLES = 3


@dataclass(frozen=True, kw_only=True)
class Reliance(Effect):
    status: str
    reason: str = ""
    label: str
    cue: str | None = None  # as --cue writes it
    terms: tuple[str, ...] = ()
    predicts_label_in_train: bool
    train_coverage: float
    evidence: Evidence | None = None
    change: str | None = None  # since the baseline
    baseline_gap: Estimate | None = None
    examples: tuple[dict[str, Any], ...] = ()
    mistakes: tuple[dict[str, Any], ...] = ()  # for a cue that is not edited: errors that it would explain

    @property
    def flag(self) -> str:
        """What to type to name it. Most ids do not define their cue, but a topic's does, and is short."""
        is_topic = self.id.startswith(f"{Topic.type}:")
        return shlex.join(["--cue", self.cue if self.cue and not is_topic else self.id])

    @property
    def sure_gap(self) -> float:
        """The least size of a shortcut's gap, with 95% confidence. It is 0 for any other cue."""
        return self.least if self.status in (LEARNED, SENSITIVE) else 0

    @property
    def is_shortcut(self) -> bool:
        return self.sure_gap > POLICY.notable

    @property
    def is_accepted(self) -> bool:
        """Whether a ruling made it expected. Its nearness to the label's name does not count."""
        if self.evidence and self.evidence.names_the_label and POLICY.bar(self.evidence)[0] == NEVER:
            return False
        return self.status == EXPECTED

    @property
    def breaks_in_production(self) -> bool:
        return self.evidence is not None and self.evidence.is_broken

    @property
    def is_question(self) -> bool:
        """Whether it should decide the label matters, and no ruling, baseline or production text says."""
        link = self.evidence and self.evidence.in_production
        matters = (
            POLICY.is_costly(self)
            or POLICY.may_be_costly(self)
            or (self.breaks_in_production and any(map(POLICY.is_notable, (self.gap, self.cost))))
        )
        matters |= bool(self.evidence and self.evidence.marks_a_source)
        is_open = (matters and link != HOLDS) or self.is_stray_that_holds
        return self.status == FOR_REVIEW and is_open and self.change != KNOWN

    @property
    def is_stray_that_holds(self) -> bool:
        return self.evidence is not None and POLICY.is_stray_that_holds(self, self.evidence)

    @property
    def rank(self) -> tuple[bool, bool, float, float]:
        cost = round(self.cost.value, 1) if self.cost else 0
        return not self.is_shortcut, self.status in (NO_RELIANCE, TOO_FEW), -cost, -self.size


def judged(
    entry: Measurement,
    responses: Responses,
    terms: Sequence[str],
    is_ruled: bool,
    baseline: dict[str, Reliance] | None,
) -> Reliance:
    candidate, target, effect = entry.candidate, entry.contrast.target, entry.effect
    count, group = entry.contrast.smallest_group
    lack = f"It needs {MIN_GROUP} {group}, and has {count}." if count < MIN_GROUP else None
    before = (baseline or {}).get(target.id)
    status, reason = POLICY.judge(effect, candidate.evidence, lack, is_ruled, before)
    return Reliance(
        **vars(effect),
        status=status,
        reason=reason,
        label=candidate.label if candidate.label in target.sides else target.sides[0],
        cue=target.spec,
        terms=tuple(map(written, terms)),
        predicts_label_in_train=candidate.predicts_label_in_train,
        train_coverage=float(candidate.has_cue.mean()),
        evidence=candidate.evidence,
        change=None if baseline is None else _change(before, effect, status, candidate.evidence),
        baseline_gap=before.gap if before else None,
        examples=_examples(entry.contrast, responses)
        if target.is_edited
        else _sides(entry.contrast, responses),
        mistakes=() if target.is_edited else _mistakes(entry.contrast, responses),
    )


def _change(before: Reliance | None, now: Effect, status: str, evidence: Evidence) -> str:
    if before and before.status == status == TOO_FEW:
        return KNOWN
    if not (before and before.gap) or (evidence.is_broken and before.status == FOR_REVIEW):
        return NEW
    if status in (LEARNED, SENSITIVE) and not (before.is_shortcut or before.is_accepted):
        return NEW
    if not POLICY.has_grown(before, now):
        return KNOWN
    return NEW if before.status in (NO_RELIANCE, TOO_FEW) else GROWN


def _examples(contrast: Contrast, responses: Responses) -> tuple[dict[str, Any], ...]:
    """The edits that turned a right answer into a wrong one come first, and the shortest of those."""
    present, absent = contrast.rows.filter("cue"), contrast.rows.filter(cue=False)
    lengths = np.array([len(str(texts)) // 100 for texts in texts_in(present)])
    is_harmless = responses.correct(present) | ~responses.correct(absent)
    first = np.lexsort((lengths, is_harmless, responses.predicted(present) == responses.predicted(absent)))
    pairs = zip(
        *(_shown(contrast, rows[first[:EXAMPLES]], responses) for rows in (present, absent)), strict=True
    )
    return tuple(a | {"without": b["with"], "prediction_without": b["prediction_with"]} for a, b in pairs)


def _sides(contrast: Contrast, responses: Responses) -> tuple[dict[str, Any], ...]:
    """Rows that plainly have the cue, each beside another row of its label that plainly lacks it."""
    rows = contrast.rows.with_columns(degree=contrast.target.cue.degree(contrast.rows))
    examples = []
    for side, count in ((True, EXAMPLES - 1), (False, 1)):
        own = rows.filter(side=side).sort("degree", maintain_order=True)
        has, lacks = own.filter("cue").reverse().head(count), own.filter(cue=False).head(count)
        for a, b in zip(_shown(contrast, has, responses), _shown(contrast, lacks, responses), strict=False):
            other = {"row_without": b["row"], "label_without": b["label"], "without": b["with"]}
            examples.append(a | other | {"prediction_without": b["prediction_with"]})
    return tuple(examples)


def _mistakes(contrast: Contrast, responses: Responses) -> tuple[dict[str, Any], ...]:
    rows = contrast.rows.filter(cue=True, side=False)
    return _shown(contrast, rows.filter(~responses.correct(rows)).head(EXAMPLES), responses)


def _shown(contrast: Contrast, rows: pl.DataFrame, responses: Responses) -> tuple[dict[str, Any], ...]:
    return tuple(
        {
            "row": row,
            "label": label,
            "with": [*filter(None, texts)],
            "spans": marked(contrast.target.cue, *texts),
            "prediction_with": responses.model.predictor.labels[answer],
        }
        for row, label, texts, answer in zip(
            rows["row"], rows["label"], texts_in(rows), responses.predicted(rows), strict=True
        )
    )
