"""The cues to repair: those that an audit found to be shortcuts, or those that the user names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shortcut_probe.auditing import rulings
from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.suspects import Judge, most_enriched
from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.cues.evidence import Corpus
from shortcut_probe.cues.kinds import Kinds
from shortcut_probe.cues.pools import Swap
from shortcut_probe.cues.registry import parse_cue


@dataclass(frozen=True)
class Culprit:
    cue: Cue
    name: str
    spec: str  # as --cue writes it
    sides: tuple[str, ...]  # the labels that it points at

    @property
    def is_edited(self) -> bool:
        return isinstance(self.cue, EditableCue)


def editable(culprits: Sequence[Culprit]) -> list[EditableCue]:
    return [culprit.cue for culprit in culprits if isinstance(culprit.cue, EditableCue)]


def find_culprits(
    named: Sequence[str], audits: Sequence[AuditResult], inputs: Inputs, kinds: Kinds
) -> list[Culprit]:
    judge, has_pairs = Judge(inputs, Corpus(inputs.train.rows), kinds, []), len(inputs.train.text_columns) > 1
    spellings = {term: spelling for terms in kinds.values() for term, spelling in terms.items()}
    found = {str(cue.cue): cue for audit in audits for cue in audit.shortcuts}
    culprits: dict[Cue, Culprit] = {}
    for spec in [*found, *named]:
        cue, known = parse_cue(spec, has_pairs), found.get(spec)
        if type(cue) is Swap:
            own = {term: spellings[term] for term in [*cue.terms, *cue.others] if term in spellings}
            cue = replace(cue, spellings=own)
        label = known.label if known and known.label in judge.corpus.label_names else None
        suspect, rows = judge.suspect(cue, label, rulings.NAMED), judge.corpus.rows
        sides = suspect.sides or (suspect.label or most_enriched(cue.detect(rows), rows["label"]),)
        culprits.setdefault(cue, Culprit(suspect.cue, known.name if known else suspect.name, spec, sides))
    return list(culprits.values())
