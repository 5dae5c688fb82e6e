"""Labels that each came from a source of their own.

A model can tell such sources by many marks, so taking one away changes little, and hardly a row conflicts.
Neither edits nor rows then show what it leans on.
"""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from shortcut_probe.auditing.measuring import bar_of
from shortcut_probe.auditing.policy import NEVER, POLICY
from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.discovery.candidate import Candidate
from shortcut_probe.discovery.links import correlation


def with_source_marked(candidates: Sequence[Candidate], rows: pl.DataFrame) -> list[Candidate]:
    """A cue that should not matter all but gives the label away, and without it another still shows it."""
    marks = [c for c in candidates if bar_of(c) < NEVER and c.target.is_edited and c.target.sides]
    giveaways = [mark for mark in marks if mark.evidence.correlation > POLICY.giveaway]

    def is_spare(mark: Candidate) -> bool:
        assert isinstance(mark.target.cue, EditableCue)
        without = mark.target.cue.remove(rows)
        rest = (other.target.marked(without) for other in marks if not mark.covers(other))
        return any(correlation(r["cue"].to_numpy(), r["side"].to_numpy()) > POLICY.strong for r in rest)

    if not giveaways or not all(map(is_spare, giveaways)):
        return list(candidates)
    chief = max(giveaways, key=lambda mark: len("".join(mark.target.cue.terms[:1])))  # the plainest to show
    marked = replace(chief, evidence=replace(chief.evidence, marks_a_source=True))
    return [marked if candidate is chief else candidate for candidate in candidates]
