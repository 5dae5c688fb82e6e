"""Choosing which of the candidate cues to measure, since each edit costs calls to the model.

A cue *has a bar* if a large enough gap would make it a shortcut (see `policy/cues.py`). Those come first. One
candidate *covers* another that is only a part or another form of it, and the covered one is left out.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.policy.cues import EXPECTED, FOR_REVIEW, NO_FINDING_STATUSES, POLICY
from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.discovery.candidate import Candidate, Corpora
from shortcut_probe.discovery.links import correlation
from shortcut_probe.errors import UserError

# How many cues are measured, of those that the rows tie to a label.
MAX_WITH_BAR = 16
MAX_OTHER_WORDS = 8
MAX_OTHER_GROUPS = 5  # topics, columns and other cues that cannot be edited
COLUMN_BONUS = 1.25  # a column names a source better than a topic does that costs a little more


def cost_weight(candidate: Candidate) -> float:
    """Return the factor by which a cue's cost is multiplied when cues are ranked by cost."""
    return COLUMN_BONUS if candidate.target.cue.is_column else 1


def _has_bar(candidate: Candidate) -> bool:
    return POLICY.has_bar(candidate.evidence)


def shortlist(
    named: Sequence[Candidate], found: Sequence[Candidate], cost_of: Callable[[Candidate], float]
) -> list[Candidate]:
    """Return the cues that are `named`, by the user or as triggers, and then the most promising others.

    `cost_of` gives a rough cost in points. The user's rulings play no part, so that accepting a cue never
    brings up another in its place.
    """
    tied_to_label = []
    trial_edits = []  # edits that only the model's answers can show to matter
    for candidate in found:
        if candidate.target.sides and not candidate.is_from_model:
            tied_to_label.append(candidate)
        elif candidate.target.is_edited and (_has_bar(candidate) or candidate.is_from_model):
            trial_edits.append(candidate)

    with_bar = _without_covered([cue for cue in tied_to_label if _has_bar(cue)], named)
    # Words that may carry meaning come last. Among them, those whose link is likeliest an accident lead.
    with_bar.sort(key=lambda cue: (cue.evidence.meaning == "unknown", -cue.evidence.stray))
    kept = [*named, *with_bar[:MAX_WITH_BAR]]

    # A gradual topic is left out, since it seems to be only a rough view of the label itself.
    others = [cue for cue in tied_to_label if not _has_bar(cue) and not cue.evidence.is_gradual]
    others.sort(key=lambda cue: -cost_of(cue) * cost_weight(cue))
    kept += _without_covered([cue for cue in others if cue.target.is_edited], kept, MAX_OTHER_WORDS)
    # These need no calls. So they stay even if a cue with a bar covers them, as the model may ignore that.
    kept += _without_covered([cue for cue in others if not cue.target.is_edited], named, MAX_OTHER_GROUPS)

    # A cue that is kept already is tried a second time only with a lower bar.
    bars = {candidate.target.cue: POLICY.bar(candidate.evidence) for candidate in kept}
    for candidate in trial_edits:
        cue = candidate.target.cue
        if cue not in bars or POLICY.bar(candidate.evidence) < bars[cue]:
            kept.append(candidate)
    return kept


def _without_covered(
    candidates: Sequence[Candidate], earlier: Sequence[Candidate], limit: int | None = None
) -> list[Candidate]:
    """Return the first `limit` candidates that neither an `earlier` one nor one before them covers.

    An edit of form, such as a change of case, gives way only to the very same edit, since two edits of one
    kind can differ widely in their effect.
    """
    kept: list[Candidate] = []
    for candidate in candidates:
        if len(kept) == limit:
            break
        rivals = [*earlier, *kept]
        if candidate.target.is_edited and not candidate.target.cue.terms:
            rivals = [rival for rival in rivals if rival.target.cue == candidate.target.cue]
        if not any(rival.covers(candidate) for rival in rivals):
            kept.append(candidate)
    return kept


def with_baseline(
    shortlisted: Sequence[Candidate], baseline: Sequence[Reliance], corpora: Corpora, notes: list[str]
) -> tuple[list[Candidate], dict[str, Reliance]]:
    """Add the findings of an earlier audit to the shortlist, so that they are measured again.

    Also return each candidate's counterpart in that baseline, by the candidate's id. A finding that cannot
    be measured again is explained in `notes`.
    """
    candidates = list(shortlisted)
    counterparts: dict[str, Reliance] = {}
    for old in baseline:
        matches = [index for index, cue in enumerate(candidates) if cue.target.id == old.id]
        if not matches and old.status not in NO_FINDING_STATUSES:
            try:
                rebuilt = _rebuild(old, corpora)
            except UserError as error:
                notes.append(f"A cue of the baseline ({old.name}) was not measured again: {error}")
                continue
            # The same shortcut may have been found with other terms, or as a longer phrase.
            matches = [
                index
                for index, cue in enumerate(candidates)
                if _has_bar(cue) and cue.covers(rebuilt) and rebuilt.covers(cue)
            ]
            if not matches:
                matches = [len(candidates)]
                candidates.append(rebuilt)
        for index in matches:
            match = candidates[index]
            counterparts.setdefault(match.target.id, old)
            if old.is_shortcut and not _has_bar(match):
                candidates[index] = replace(match, evidence=replace(match.evidence, was_shortcut=True))
    _share_counterparts(candidates, counterparts)
    return candidates, counterparts


def _rebuild(old: Reliance, corpora: Corpora) -> Candidate:
    """Make a candidate of a baseline's cue, or raise a UserError that says why that cannot be done."""
    if not old.cue:
        raise UserError("that audit does not say how it is written.")
    cue = parse_cue(old.cue, corpora.has_pairs)
    if cue.runs_user_code:
        raise UserError("it is a function, and a baseline is not trusted to run code. Name it with --cue.")
    return corpora.candidate(cue, old.label if old.label in corpora.train.label_names else None)


def _share_counterparts(candidates: Sequence[Candidate], counterparts: dict[str, Reliance]) -> None:
    """Extend `counterparts` to the cues that are a baseline's finding in another guise, and so not new."""

    def was_shown_to_user(candidate: Candidate) -> bool:
        old = counterparts.get(candidate.target.id)
        return old is not None and old.status in (FOR_REVIEW, EXPECTED)

    # A cue that the user has seen may come back as another that marks the same rows.
    for shown in list(filter(was_shown_to_user, candidates)):
        for other in candidates:
            if not _has_bar(other) and other.is_like(shown) and not was_shown_to_user(other):
                counterparts[other.target.id] = counterparts[shown.target.id]

    # The baseline left out the parts of its shortcuts, since they only repeated the whole.
    shortcuts = {cue_id: old for cue_id, old in counterparts.items() if old.is_shortcut}
    for whole in candidates:
        if whole.target.id in shortcuts:
            for part in filter(whole.covers, candidates):
                counterparts.setdefault(part.target.id, shortcuts[whole.target.id])


def with_moved_cues(
    candidates: Sequence[Candidate], moved: Sequence[Cue], corpora: Corpora
) -> list[Candidate]:
    """Add the cues whose share has changed in production, if the training rows tie them to a label."""
    tied_to_label = [candidate for candidate in map(corpora.candidate, moved) if candidate.target.sides]
    return [*candidates, *_without_covered(tied_to_label, candidates)]


def with_source_marked(candidates: list[Candidate], train_rows: pl.DataFrame) -> list[Candidate]:
    """Set `marks_a_source` on one cue if a label's rows seem to come from a source of their own.

    A model can tell such a source by many marks, so removing one changes little, and hardly any row conflicts
    with them. Neither edits nor rows then show what the model leans on. The sign of this is that a cue which
    should not matter all but gives the label away, and that with it removed, another such cue still shows it.
    """
    marks = [cue for cue in candidates if _has_bar(cue) and cue.target.is_edited and cue.target.sides]
    giveaways = [mark for mark in marks if mark.evidence.correlation > POLICY.giveaway_correlation]

    def is_redundant(mark: Candidate) -> bool:
        assert isinstance(mark.target.cue, EditableCue)
        stripped = mark.target.cue.remove(train_rows)
        tables = (other.target.marked(stripped) for other in marks if not mark.covers(other))
        correlations = (correlation(rows["cue"].to_numpy(), rows["side"].to_numpy()) for rows in tables)
        return any(value > POLICY.strong_correlation for value in correlations)

    if not giveaways or not all(map(is_redundant, giveaways)):
        return candidates
    # The mark whose first term is longest is the easiest for the user to recognise.
    plainest = max(giveaways, key=lambda mark: len("".join(mark.target.cue.terms[:1])))
    marked = replace(plainest, evidence=replace(plainest.evidence, marks_a_source=True))
    return [marked if candidate is plainest else candidate for candidate in candidates]
