"""Selecting the cues to repair or compare: an audit's shortcuts, and the cues that the user names.

A *target* is a cue together with the labels that it points at. A cue's *spec* is how --cue writes it. A line
of --expected is a *ruling*, by which the user accepts a cue as fair evidence for the label.
"""

from collections.abc import Sequence
from dataclasses import replace

from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.judging.rulings import match_rulings
from shortcut_probe.auditing.reading.inputs import Inputs
from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.discovery.candidate import Candidate, Corpora
from shortcut_probe.effects.contrasts import Target


def find_targets(request: Request, audits: Sequence[AuditResult], inputs: Inputs) -> list[Target]:
    """Return a target for each named cue, and for each shortcut of the audits that no ruling accepts.

    A cue that an audit only marked for review is left alone unless the user names it.
    """
    corpora = _corpora(request, inputs)
    audited = {str(cue.cue): cue for audit in audits for cue in audit.shortcuts}
    audited |= {str(cue.cue): cue for audit in audits for cue in audit.cues if cue.cue in request.cues}
    targets: dict[Cue, Target] = {}  # by cue, since two specs may mean the same one
    for spec in [*audited, *request.cues]:
        cue = parse_cue(spec, len(corpora.text_columns) > 1)
        finding = audited.get(spec)
        candidate = _candidate(cue, finding, corpora)
        if spec not in request.cues and match_rulings(request.expected, [candidate], corpora.topics):
            inputs.notes.append(f"--expected accepts a shortcut of the audit ({candidate.target.name}).")
            continue
        target = replace(
            candidate.target,
            spec=spec,
            sides=candidate.target.sides or (candidate.label,),
            may_be_a_subject=candidate.evidence.meaning == "unknown",
        )
        if finding:
            target = replace(target, id=finding.id, name=finding.name)
        targets.setdefault(cue, target)
    return list(targets.values())


def is_accepted(request: Request, inputs: Inputs, finding: Reliance) -> bool:
    """Return whether the repair's rulings accept a cue of an audit, which may have been run without them."""
    if finding.id in request.expected:
        return True
    if not (request.expected and finding.cue):
        return False
    corpora = _corpora(request, inputs)
    cue = parse_cue(finding.cue, len(corpora.text_columns) > 1)
    return bool(match_rulings(request.expected, [_candidate(cue, finding, corpora)], corpora.topics))


def _corpora(request: Request, inputs: Inputs) -> Corpora:
    return Corpora(Corpus(inputs.train.rows), inputs.data, inputs.files["data"].text_columns, request.kinds)


def _candidate(cue: Cue, finding: Reliance | None, corpora: Corpora) -> Candidate:
    """Describe the cue from the training rows. It keeps an audit's label, if those rows have it."""
    label = finding.label if finding and finding.label in corpora.train.label_names else None
    if not cue.can_detect(corpora.train.rows):  # it is a column that only --data has
        corpora = replace(corpora, train=Corpus(corpora.data))
    return corpora.candidate(cue, label, is_named=True)
