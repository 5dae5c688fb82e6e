"""An earlier audit's cues, to measure again."""

from collections.abc import Sequence
from dataclasses import replace

from shortcut_probe.auditing.measuring import bar_of
from shortcut_probe.auditing.policy import EXPECTED, FOR_REVIEW, NEVER, NO_RELIANCE, TOO_FEW
from shortcut_probe.auditing.reliance import Reliance
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.discovery.candidate import Candidate, Corpora
from shortcut_probe.errors import UserError

ASKED = (FOR_REVIEW, EXPECTED)  # such a cue may come back as another that marks the same rows


def with_baseline(
    chosen: Sequence[Candidate], earlier: Sequence[Reliance], corpora: Corpora, notes: list[str]
) -> tuple[list[Candidate], dict[str, Reliance]]:
    """The candidates, with any of the baseline's that are not among them; and its cues, by today's ids."""
    candidates, by_id = list(chosen), dict[str, Reliance]()
    for old in earlier:
        same = [n for n, candidate in enumerate(candidates) if candidate.target.id == old.id]
        if not same and old.status in (NO_RELIANCE, TOO_FEW):
            continue
        if not same:
            try:
                again = _again(old, corpora)
            except UserError as error:
                notes.append(f"A cue of the baseline ({old.name}) was not measured again: {error}")
                continue
            # The same shortcut may have been found with other terms, or as a longer phrase.
            same = [
                n
                for n, c in enumerate(candidates)
                if bar_of(c) < NEVER and c.covers(again) and again.covers(c)
            ]
            if not same:
                same, candidates = [len(candidates)], [*candidates, again]
        for number in same:
            found = candidates[number]
            by_id.setdefault(found.target.id, old)
            if old.is_shortcut and bar_of(found) == NEVER:
                candidates[number] = replace(found, evidence=replace(found.evidence, was_shortcut=True))
    for known in [c for c in candidates if c.target.id in by_id and by_id[c.target.id].status in ASKED]:
        for alike in (c for c in candidates if bar_of(c) == NEVER and c.is_like(known)):
            if alike.target.id not in by_id or by_id[alike.target.id].status not in ASKED:
                by_id[alike.target.id] = by_id[known.target.id]
    for whole in [c for c in candidates if c.target.id in by_id and by_id[c.target.id].is_shortcut]:
        for part in filter(whole.covers, candidates):  # the baseline left these out, as repeats
            by_id.setdefault(part.target.id, by_id[whole.target.id])
    return candidates, by_id


def _again(old: Reliance, corpora: Corpora) -> Candidate:
    if not old.cue:
        raise UserError("that audit does not say how it is written.")
    cue = parse_cue(old.cue, len(corpora.text_columns) > 1)
    if cue.type == "function":
        raise UserError("no code is run on a baseline's word. Name it with --cue.")
    return corpora.candidate(cue, old.label if old.label in corpora.train.label_names else None)
