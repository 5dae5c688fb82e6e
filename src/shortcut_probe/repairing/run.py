"""One repair, from start to end."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shortcut_probe import __version__
from shortcut_probe.auditing.accuracy import doubt_about_labels
from shortcut_probe.auditing.inputs import prepare, read_files, score, task_of
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.run import audit_model
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.errors import UserError
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.opening import model_name, open_predictor
from shortcut_probe.repairing.case import RepairCase
from shortcut_probe.repairing.corrected import corrected, write_rows
from shortcut_probe.repairing.culprits import Culprit, editable, find_culprits
from shortcut_probe.repairing.exam import set_exam
from shortcut_probe.repairing.folder import AUDIT_BEFORE, OUTPUTS, TRAIN, WORK, claim, clear
from shortcut_probe.repairing.options import RepairOptions
from shortcut_probe.repairing.result import NOTHING, UNPROVEN, RepairResult
from shortcut_probe.repairing.scores import Sitting
from shortcut_probe.repairing.splits import split_rows
from shortcut_probe.repairing.verdicts import has_no_gap, largest_gap, unproven


def run_repair(request: Request, options: RepairOptions, audit: AuditResult | None) -> RepairResult:
    files = read_files(request)
    for spec in request.cues:
        parse_cue(spec, len(files["data"].text_columns) > 1)
    temporary = None if request.out else TemporaryDirectory(prefix="shortcut-probe-")
    out = Path(temporary.name if temporary else str(request.out))
    claim(
        out,
        [model_name(request.model), *filter(None, [options.base]), *(file.name for file in files.values())],
    )
    result = _repair(replace(request, out=out), options, audit, files, out)
    result = replace(result, _home=out, _temporary=temporary)
    result.save(out)
    shutil.rmtree(out / WORK, ignore_errors=True)
    return result


def _repair(
    request: Request,
    options: RepairOptions,
    audit: AuditResult | None,
    files: dict[str, LabelledFile],
    out: Path,
) -> RepairResult:
    cache = out / AUDIT_BEFORE / "cache"
    predictor = open_predictor(request.model, request.model_options, task_of(request, files), cache)
    model, inputs = (
        CachedPredictor(predictor, cache / "predictions"),
        prepare(request, files, predictor.labels),
    )
    case = RepairCase(request, options, inputs, model, out)
    # An audit by the first release does not say how its cues are written.
    if (audit is None and not request.cues) or (audit and not all(cue.cue for cue in audit.cues)):
        audit = audit_model(replace(request, out=out / AUDIT_BEFORE), files, model, diagnose=False)
        audit.save(out / AUDIT_BEFORE)
    is_of_another = audit and Path(audit.model).resolve() != Path(model_name(request.model)).resolve()
    if audit and is_of_another:
        inputs.notes.append(f"The cues are from an audit of another model, {audit.model}.")
    culprits = find_culprits(request.cues, [audit] if audit else [], inputs, request.kinds)
    facts: dict[str, Any] = {
        "version": __version__,
        "model": model_name(request.model),
        "files": {role: file.name for role, file in files.items()},
        "cues": [
            {"name": c.name, "cue": c.spec, "labels": [*c.sides], "edited": c.is_edited} for c in culprits
        ],
        "notes": inputs.notes,
    }
    if audit and not culprits:
        if is_of_another:
            raise UserError(
                f"--audit is of {audit.model}, and found no shortcut. Leave it out, to audit this model."
            )
        clear(out)
        if audit.challenge_failed:
            sentence = "The model fails the challenge set, but no cue was found. Name one with --cue."
            return RepairResult(**facts, outcome=UNPROVEN, sentence=sentence)
        outcome, opening = (
            (UNPROVEN, "Nothing was repaired.") if audit.doubts else (NOTHING, "There is nothing to repair.")
        )
        return RepairResult(**facts, outcome=outcome, sentence=f"{opening} {audit.sentence}")

    rows = split_rows(inputs, editable(culprits))
    facts |= {
        "key": case.key(culprits, rows),
        "rows": {name: sorted(getattr(rows, name)["row"]) for name in ("validation", "test")},
    }
    with suppress(UserError):
        earlier = RepairResult.load(out)
        if earlier.key == facts["key"] and earlier.step and all((out / name).exists() for name in OUTPUTS):
            return earlier
    doubt = doubt_about_labels(score(model, inputs.data))
    if doubt and "swapped" in doubt and not (audit and audit.shortcuts):
        raise UserError(doubt)
    found = _not_needed(case, culprits) if not (audit and audit.shortcuts) else None
    found = found or case.repair(culprits, rows, facts["key"])
    names = dict(
        zip(inputs.train.rows["label"], files.get("train", files["data"]).rows["label"], strict=True)
    )
    write_rows(corrected(rows.train, culprits), inputs.train, names, out / TRAIN)
    model.finish()
    return RepairResult(**facts, **found)


def _not_needed(case: RepairCase, culprits: list[Culprit]) -> dict[str, Any] | None:
    """For cues that the user named, and that the model turns out not to follow."""
    scores = Sitting(set_exam(case.inputs.data, culprits, [case.model.predictor]), case.model).scores()
    if not has_no_gap(scores) or unproven(scores):
        return None
    clear(case.out)
    sentence = (
        f"There is nothing to repair: the model does not follow the cues that you named (largest gap "
        f"{largest_gap(scores):.1f} points; accuracy {scores.in_distribution.value:.1f}%). No others "
        "were tested."
    )
    return {"outcome": NOTHING, "sentence": sentence}
