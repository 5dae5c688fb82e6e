"""The cues to repair or compare: those that an audit found to be shortcuts, and those that the user names."""

from collections.abc import Sequence
from dataclasses import replace

from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.cues.corpus import Corpus
from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.kinds import Kinds
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.effects.contrasts import Target


def find_targets(
    named: Sequence[str], audits: Sequence[AuditResult], inputs: Inputs, kinds: Kinds
) -> list[Target]:
    corpora = Corpora(Corpus(inputs.train.rows), inputs.data, inputs.files["data"].text_columns, kinds)
    found = {str(cue.cue): cue for audit in audits for cue in audit.shortcuts}
    targets: dict[Cue, Target] = {}
    for spec in [*found, *named]:
        cue, known = parse_cue(spec, len(corpora.text_columns) > 1), found.get(spec)
        label = known.label if known and known.label in corpora.train.label_names else None
        candidate = corpora.candidate(cue, label, is_named=True)
        target = replace(candidate.target, spec=spec, sides=candidate.target.sides or (candidate.label,))
        targets.setdefault(cue, replace(target, id=known.id, name=known.name) if known else target)
    return list(targets.values())
