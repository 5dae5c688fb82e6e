"""The cues to repair or compare: those that an audit found to be shortcuts, and those that the user names."""

from collections.abc import Sequence
from dataclasses import replace

from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.auditing.reliance import Reliance
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.rulings import ruled_by
from shortcut_probe.cues.corpus import Corpus
from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.discovery.candidate import Candidate, Corpora
from shortcut_probe.effects.contrasts import Target


def find_targets(request: Request, audits: Sequence[AuditResult], inputs: Inputs) -> list[Target]:
    """A cue for review is one only if the user names it. A shortcut that they have accepted is none."""
    corpora = _corpora(request, inputs)
    found = {str(cue.cue): cue for audit in audits for cue in audit.shortcuts}
    found |= {str(cue.cue): cue for audit in audits for cue in audit.cues if cue.cue in request.cues}
    targets: dict[Cue, Target] = {}
    for spec in [*found, *request.cues]:
        cue, known = parse_cue(spec, len(corpora.text_columns) > 1), found.get(spec)
        candidate = _candidate(cue, known, corpora)
        if spec not in request.cues and ruled_by(request.expected, [candidate], corpora.topics):
            inputs.notes.append(f"--expected accepts a shortcut of the audit ({candidate.target.name}).")
            continue
        target = replace(candidate.target, spec=spec, sides=candidate.target.sides or (candidate.label,))
        target = replace(target, may_be_a_subject=candidate.evidence.meaning == "unknown")
        targets.setdefault(cue, replace(target, id=known.id, name=known.name) if known else target)
    return list(targets.values())


def is_accepted(request: Request, inputs: Inputs, found: Reliance) -> bool:
    """By a line of --expected, which the audit may not have been given."""
    if found.id in request.expected or not (request.expected and found.cue):
        return found.id in request.expected
    corpora = _corpora(request, inputs)
    candidate = _candidate(parse_cue(found.cue, len(corpora.text_columns) > 1), found, corpora)
    return bool(ruled_by(request.expected, [candidate], corpora.topics))


def _corpora(request: Request, inputs: Inputs) -> Corpora:
    return Corpora(Corpus(inputs.train.rows), inputs.data, inputs.files["data"].text_columns, request.kinds)


def _candidate(cue: Cue, known: Reliance | None, corpora: Corpora) -> Candidate:
    label = known.label if known and known.label in corpora.train.label_names else None
    own = corpora if cue.can_detect(corpora.train.rows) else replace(corpora, train=Corpus(corpora.data))
    return own.candidate(cue, label, is_named=True)
