"""One line of an audit: a cue's effect on the model, its status, and rows that illustrate it."""

import shlex
from dataclasses import dataclass
from typing import Any

from shortcut_probe.auditing.policy.cues import POLICY
from shortcut_probe.cues.kinds.topics import Topic
from shortcut_probe.discovery.candidate import Evidence
from shortcut_probe.effects.table import Effect
from shortcut_probe.stats import Estimate


@dataclass(frozen=True, kw_only=True)
class Reliance(Effect):
    """How far the model relies on one cue. The fields are the keys of a cue in audit.json."""

    status: str  # one of those in policy/cues.py
    reason: str = ""
    label: str  # the one that the cue points at
    cue: str | None = None  # as --cue writes it
    terms: tuple[str, ...] = ()
    predicts_label_in_train: bool
    train_coverage: float  # the share of the training rows that have the cue, from 0 to 1
    evidence: Evidence | None = None  # None in an audit that an early release stored
    change: str | None = None  # "new", "grown" or "known", if there is a baseline
    baseline_gap: Estimate | None = None
    examples: tuple[dict[str, Any], ...] = ()  # pairs of a text with the cue and one without it
    mistakes: tuple[dict[str, Any], ...] = ()  # for a trigger or an unedited cue: errors that it explains

    @property
    def flag(self) -> str:
        """Return the option that names this cue on the command line.

        Most ids do not define their cue. A topic's id does, and it is far shorter than the full form.
        """
        is_topic = self.id.startswith(f"{Topic.type}:")
        return shlex.join(["--cue", self.cue if self.cue and not is_topic else self.id])

    @property
    def is_shortcut(self) -> bool:
        """Return whether the status is `learned` or `sensitive`, with a gap that is surely notable."""
        return POLICY.is_shortcut(self)

    @property
    def is_question(self) -> bool:
        """Return whether the audit cannot pass until the user says if this cue should decide the label."""
        return POLICY.is_question(self)

    @property
    def is_trigger(self) -> bool:
        """Return whether the cue is a word that by itself draws a guardrail to a wrong answer."""
        return self.evidence is not None and self.evidence.is_trigger

    @property
    def breaks_in_production(self) -> bool:
        """Return whether the cue goes with its label in the labelled rows, but not in production."""
        return self.evidence is not None and self.evidence.is_broken
