"""One repair, from start to end."""

import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from shortcut_probe import __version__
from shortcut_probe.auditing.accuracy import doubt_about_labels, has_swapped_labels
from shortcut_probe.auditing.inputs import (
    fingerprints_of,
    prepare,
    read_files,
    task_of,
    with_every_class,
)
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.run import audit_model
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.effects.asking import score, texts_in
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.errors import UserError
from shortcut_probe.models.answer_store import store_in
from shortcut_probe.models.caching import CachedPredictor, with_current_answers
from shortcut_probe.models.opening import model_name, open_predictor
from shortcut_probe.outputs.folder import OutputFolder, model_files
from shortcut_probe.repairing.case import WORK, RepairCase
from shortcut_probe.repairing.collecting import to_collect
from shortcut_probe.repairing.corrected import write_rows
from shortcut_probe.repairing.folder import (
    AUDIT_AFTER,
    AUDIT_BEFORE,
    MODEL,
    NAMES,
    NO_INPUTS,
    PIPELINE,
    REPORT,
    RESULT,
    SCORED,
    TO_LABEL,
    TRAIN,
    WEIGHTED,
)
from shortcut_probe.repairing.grouping import with_groups
from shortcut_probe.repairing.in_production import left_out
from shortcut_probe.repairing.no_repair import not_needed, without_targets
from shortcut_probe.repairing.options import RepairOptions
from shortcut_probe.repairing.result import NOTHING, REPAIRED, RepairResult
from shortcut_probe.repairing.splits import RepairRows, split_rows
from shortcut_probe.repairing.targets import find_targets, is_accepted

EDIT_TOKENS = 48  # more than a cue adds
PRODUCTION = ("unlabelled", "labelled")


def run_repair(request: Request, options: RepairOptions, audit: AuditResult | None) -> RepairResult:
    files = read_files(request)
    specs = {cue.id: cue.cue for cue in audit.cues if cue.cue} if audit else {}
    request = replace(request, cues=[specs.get(name, name) for name in request.cues])
    for spec in request.cues:
        parse_cue(spec, len(files["data"].text_columns) > 1)
    temporary = None if request.out else TemporaryDirectory(prefix="shortcut-probe-")
    out = OutputFolder(temporary.name if temporary else str(request.out))
    names = [
        model_name(request.model),
        *filter(None, [options.base]),
        *(file.name for file in files.values()),
    ]
    out.require_apart(NO_INPUTS, names)
    predictor = open_predictor(request.model, request.model_options, task_of(request, files), out.state)
    files = with_every_class(request, files, predictor.labels)
    audits = [
        f"{folder}/{name}" for folder in (AUDIT_BEFORE, AUDIT_AFTER) for name in ("audit.json", "report.html")
    ]
    saved = model_files(MODEL) if predictor.has_head or options.base else [PIPELINE]
    out.require_free(RESULT, REPORT, TRAIN, WEIGHTED, SCORED, *audits, *saved)
    with out.locked():
        others = [out.path / AUDIT_BEFORE, *([audit._home] if audit and audit._home else [])]
        is_lasting = request.out or others[1:]
        model = CachedPredictor(predictor, store_in(out.path if is_lasting else None, others))
        result = with_current_answers(lambda: _repair(request, options, audit, files, model, out))
        model.finish()
        shutil.rmtree(out.state / WORK, ignore_errors=True)
    return replace(result, _home=out.path, _temporary=temporary)


def _repair(
    request: Request,
    options: RepairOptions,
    given: AuditResult | None,
    files: dict[str, LabelledFile],
    model: CachedPredictor,
    out: OutputFolder,
) -> RepairResult:
    inputs = prepare(request, files, model.predictor.labels)
    production = {role: value for role, value in fingerprints_of(files).items() if role in PRODUCTION}
    case = RepairCase(request, options, inputs, model, out, [*left_out(given, production)])
    audit = given
    inputs.notes.extend(model.predictor.opening_notes)
    if not model.predictor.is_hashed:  # only its answers show whether it is the model of an earlier run
        score(model, inputs.data)
    if given and not _is_current(given, files, model):
        inputs.notes.append(
            "The model was audited again, as --audit is not known to be of this model and data."
        )
        cues = [*request.cues, *(cue.cue for cue in given.shortcuts if cue.cue)]
        audit = audit_model(replace(request, cues=cues), files, model, should_diagnose=False)
    elif not given and not request.cues:
        audit = audit_model(request, files, model, should_diagnose=False)
    targets = find_targets(request, [audit] if audit else [], inputs)
    facts: dict[str, Any] = {
        "version": __version__,
        "model": model_name(request.model),
        "files": {role: file.name for role, file in files.items()},
        "cues": [
            {"id": c.id, "name": c.name, "cue": c.spec, "labels": [*c.sides], "edited": c.is_edited}
            for c in targets
        ],
        "notes": inputs.notes,
        "production": production,
    }
    found = None
    rows = None
    earlier = None
    if audit and not targets:
        challenge_failed = bool(given and given.challenge_failed)
        found = without_targets(audit, challenge_failed, partial(is_accepted, request, inputs), case.lacks)
    else:
        rows = split_rows(inputs, targets, request.seed)
        targets = with_groups(targets, rows, inputs.notes)
        facts |= {
            "key": case.key(targets, rows),
            "rows": {
                "validation": sorted([*rows.validation["row"], *rows.moved["row"]]),
                "test": sorted(rows.test["row"]),
            },
        }
        earlier = _finished(case, targets, rows)
        if earlier and earlier.production == production and not case.lacks:
            return earlier
        if not (earlier or (audit and audit.shortcuts)):
            if has_swapped_labels(data := score(model, inputs.data)):
                raise UserError(str(doubt_about_labels(data)))
            found = not_needed(case, targets)
    with out.replacing(*NAMES) as staged:
        if audit and audit is not given:
            audit._write(staged / AUDIT_BEFORE)
        if rows:
            found = found or case.repair(targets, rows, facts["key"], staged, earlier)
            own = files.get("train", files["data"])
            names = dict(zip(inputs.train.rows["label"], own.rows["label"], strict=True))
            write_rows(rows.train, targets, inputs.train, names, staged)
            if found["outcome"] not in (REPAIRED, NOTHING):
                asked = to_collect(
                    targets, rows, files.get("labelled"), staged if out.is_free(TO_LABEL) else None
                )
                found |= asked | {"advice": [*asked["advice"], *found.get("advice", [])]}
        result = RepairResult(**facts, **(found or {}))
        result._write(staged)
    return result


def _is_current(audit: AuditResult, files: dict[str, LabelledFile], model: CachedPredictor) -> bool:
    """A sample of a function's answers is too little to say that there is nothing to repair."""
    if not fingerprints_of(files).items() <= audit.fingerprints.items():
        return False
    if not model.predictor.is_hashed and not audit.shortcuts:
        return False
    return audit.fingerprints["model"] in model.fingerprints


def _finished(case: RepairCase, targets: list[Target], rows: RepairRows) -> RepairResult | None:
    """An earlier repair in this folder, if nothing that went into its model has changed."""
    with suppress(UserError):
        earlier = RepairResult.load(case.out.path)
        if not (
            earlier.step and (case.out.path / earlier.saved_as).exists() and case.out.is_whole(*NO_INPUTS)
        ):
            return None
        if earlier.key == case.key(targets, rows):
            return earlier
        # Another limit on tokens gives the same model if no text comes near either.
        request, tokenizing = case.request, case.model.predictor.tokenizing
        if tokenizing and earlier.max_length and earlier.max_length < tokenizing.max_length:
            longest = max(
                tokenizing.counts(texts_in(table)).max() for table in vars(rows).values() if len(table)
            )
            if longest + EDIT_TOKENS < earlier.max_length:
                options = replace(request.model_options, max_length=earlier.max_length)
                model = open_predictor(
                    request.model, options, task_of(request, case.inputs.files), case.out.state
                )
                if earlier.key == replace(case, model=CachedPredictor(model)).key(targets, rows):
                    return earlier
    return None
