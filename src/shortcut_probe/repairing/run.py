"""One repair, from the user's request to the files in the output folder.

The model is audited unless a current audit is given or the user names the cues. The shortcuts that were found
or named become the *targets*. The rows are then split, `Offer` makes and tests a new model, and the
result is written. A repair that has already finished in the same folder is not trained again.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from shortcut_probe.auditing.policy.doubts import doubt_about_labels, has_swapped_labels
from shortcut_probe.auditing.reading.inputs import (
    describe_task,
    file_fingerprints,
    prepare_inputs,
    read_files,
    reread_with_model_labels,
)
from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.auditing.reading.to_label import without_trained_texts
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.run import audit_model
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.effects.scored import score, texts_in
from shortcut_probe.errors import UserError
from shortcut_probe.models.answer_store import open_answer_store
from shortcut_probe.models.caching import CachedPredictor, with_current_answers
from shortcut_probe.models.opening import model_name, open_predictor
from shortcut_probe.outputs.folder import OutputFolder, model_files
from shortcut_probe.repairing.case import PRODUCTION_ROLES, WORK, RepairCase
from shortcut_probe.repairing.collecting import ask_for_rows
from shortcut_probe.repairing.corrected import write_corrected_rows
from shortcut_probe.repairing.groups import with_group_cues
from shortcut_probe.repairing.offer import Offer
from shortcut_probe.repairing.options import LABEL_STEPS, RepairOptions
from shortcut_probe.repairing.proof.no_repair import if_cues_are_ignored, without_targets
from shortcut_probe.repairing.result import (
    AUDIT_AFTER,
    AUDIT_BEFORE,
    MODEL,
    NAMES,
    NO_INPUTS,
    NOTHING_TO_REPAIR,
    PIPELINE,
    REPAIRED,
    REPORT,
    RESULT,
    SCORED,
    TO_LABEL,
    TRAIN,
    WEIGHTED,
    Findings,
    RepairResult,
)
from shortcut_probe.repairing.splits import RepairRows, split_rows
from shortcut_probe.repairing.targets import find_targets, is_accepted
from shortcut_probe.version import __version__

EDIT_TOKENS = 48  # more tokens than writing a cue into a text adds


def run_repair(request: Request, options: RepairOptions, audit: AuditResult | None) -> RepairResult:
    """Check the inputs and the output folder, open the model, and repair it.

    Without `request.out`, the files go to a temporary folder that lasts as long as the result does.
    """
    files = read_files(request)
    if audit:  # a cue may be named by its id in the audit
        specs = {cue.id: cue.cue for cue in audit.cues if cue.cue}
        request = replace(request, cues=[specs.get(name, name) for name in request.cues])
    for spec in request.cues:  # a mistyped cue is refused before the model is loaded
        parse_cue(spec, len(files["data"].text_columns) > 1)

    temporary = None if request.out else TemporaryDirectory(prefix="shortcut-probe-")
    out = OutputFolder(temporary.name if temporary else str(request.out))
    input_names = [model_name(request.model), options.base, *(file.name for file in files.values())]
    out.require_apart(NO_INPUTS, filter(None, input_names))
    predictor = open_predictor(request.model, request.model_options, describe_task(request, files), out.state)
    files = reread_with_model_labels(request, files, predictor.labels)
    files = without_trained_texts(files, predictor)
    out.require_free(*_output_files(saves_a_network=bool(predictor.has_head or options.base)))

    with out.locked():
        # The model's answers from earlier audits are used again. New ones are stored unless all is temporary.
        audit_folder = audit.loaded_from if audit else None
        earlier_stores = [out.path / AUDIT_BEFORE]
        if audit_folder:
            earlier_stores.append(audit_folder)
        store = open_answer_store(out.path if request.out or audit_folder else None, earlier_stores)
        model = CachedPredictor(predictor, store)
        result = with_current_answers(lambda: _repair(request, options, audit, files, model, out))
        model.finish()
        shutil.rmtree(out.state / WORK, ignore_errors=True)
    return replace(result, _home=out.path, _temporary=temporary)


def _output_files(saves_a_network: bool) -> list[str]:
    """Return the files that the repair must be free to write."""
    names = [RESULT, REPORT, TRAIN, WEIGHTED, SCORED]
    for audit in (AUDIT_BEFORE, AUDIT_AFTER):
        names += [f"{audit}/audit.json", f"{audit}/report.html"]
    names += model_files(MODEL) if saves_a_network else [PIPELINE]
    return names


def _repair(
    request: Request,
    options: RepairOptions,
    given_audit: AuditResult | None,
    files: dict[str, LabelledFile],
    model: CachedPredictor,
    out: OutputFolder,
) -> RepairResult:
    """Find the targets, repair the model if it needs that, and write the result to `out`."""
    inputs = prepare_inputs(request, files, model.predictor.labels)
    production = {role: value for role, value in file_fingerprints(files).items() if role in PRODUCTION_ROLES}
    missing_inputs = [*_missing_inputs(given_audit, production)] if given_audit else []
    case = RepairCase(request, options, inputs, model, out, missing_inputs)
    inputs.notes.extend(model.predictor.opening_notes)
    if not model.predictor.is_hashed:  # only its answers show whether it is the model of an earlier run
        score(model, inputs.data)
    audit = _current_audit(case, given_audit, files)
    targets = find_targets(request, [audit] if audit else [], inputs)
    facts: Findings = {
        "version": __version__,
        "model": model_name(request.model),
        "files": {role: file.name for role, file in files.items()},
        "cues": [
            {"id": t.id, "name": t.name, "cue": t.spec, "labels": [*t.sides], "edited": t.is_edited}
            for t in targets
        ],
        "notes": inputs.notes,
        "production": production,
    }

    findings: Findings = {}  # the outcome, once it is known that no cue needs training out
    if audit and not targets:
        challenge_failed = bool(given_audit and given_audit.challenge_failed)
        findings = without_targets(
            audit, challenge_failed, partial(is_accepted, request, inputs), missing_inputs
        )
        if challenge_failed:  # so that training on labels does not pass for a cure
            case.missing_inputs = [
                *missing_inputs,
                "It failed the audit's challenge set, which a repair lacks.",
            ]
    rows = None
    earlier = None
    if targets or case.can_adapt:
        rows = split_rows(inputs, targets, request.seed)
        targets = with_group_cues(targets, rows, inputs.notes)
        facts["key"] = case.key(targets, rows)
        facts["rows"] = {
            "validation": sorted([*rows.validation["row"], *rows.moved["row"]]),
            "test": sorted(rows.test["row"]),
        }
        earlier = _finished_repair(case, targets, rows, facts["key"])
        if earlier and _has_same_evidence(earlier, case, production):
            return earlier
        if earlier and earlier.step in LABEL_STEPS:  # its model has seen other labels
            earlier = None
        if not (earlier or (audit and audit.shortcuts)):  # nothing has yet shown that the model is at fault
            data = score(model, inputs.data)
            if has_swapped_labels(data):
                raise UserError(str(doubt_about_labels(data)))
            findings = findings or if_cues_are_ignored(case, targets) or {}

    with out.replacing(*NAMES) as staged:
        if audit and audit is not given_audit:
            audit.write_findings(staged / AUDIT_BEFORE)
        if rows:
            findings = Offer(case, targets, rows, facts["key"], staged).make(findings, earlier)
        if rows and targets:
            findings |= _write_rows(case, targets, rows, findings, files, staged)
        result = RepairResult(**facts, **findings)
        result.write_findings(staged)
    return result


def _has_same_evidence(earlier: RepairResult, case: RepairCase, production: Mapping[str, str]) -> bool:
    """Return whether a finished repair had this text and these labels from production, and used them."""
    has_labels_to_try = case.can_adapt and case.inputs.labels and not earlier.adaptation
    return earlier.production == production and not (case.missing_inputs or has_labels_to_try)


def _write_rows(
    case: RepairCase,
    targets: list[Target],
    rows: RepairRows,
    findings: Findings,
    files: dict[str, LabelledFile],
    staged: Path,
) -> Findings:
    """Write the corrected training rows. If the repair fell short, also return which rows to collect."""
    train = case.inputs.train
    as_given = files.get("train", files["data"])
    users_labels = dict(zip(train.rows["label"], as_given.rows["label"], strict=True))
    write_corrected_rows(rows.train, targets, train, users_labels, staged)
    if findings["outcome"] in (REPAIRED, NOTHING_TO_REPAIR):
        return {}
    list_folder = staged if case.out.is_free(TO_LABEL) else None
    wanted = ask_for_rows(targets, rows, files.get("labelled"), list_folder)
    wanted["advice"] += findings.get("advice", [])
    return wanted


def _missing_inputs(audit: AuditResult, production: Mapping[str, str]) -> Iterator[str]:
    """Yield a doubt if the audit needed production's text or labels, and the repair was not given them.

    The keys of `production` are the roles of the files from production that the repair has.
    """
    was_in_trouble = audit.forecast is None or audit.surely_falls
    if audit.forecast and audit.forecast.labelled_rows and "labelled" not in production:
        yield "The audit had your labels for production, and this repair does not. Give it that --labelled."
    elif "unlabelled" in audit.files and "unlabelled" not in production and was_in_trouble:
        yield "The audit found trouble in production, whose text this repair lacks. Give it --unlabelled."


def _current_audit(
    case: RepairCase, given: AuditResult | None, files: dict[str, LabelledFile]
) -> AuditResult | None:
    """Return the given audit if it is current, or else a new one. Named cues alone need no audit."""
    request = case.request
    if given:
        reason = _why_audit_again(given, files, case.model)
        if reason is None:
            return given
        case.inputs.notes.append(f"The model was audited again, as {reason}.")
        request = replace(request, cues=[*request.cues, *(cue.cue for cue in given.shortcuts if cue.cue)])
    elif request.cues:
        return None
    return audit_model(request, files, case.model, should_diagnose=False)


def _why_audit_again(
    audit: AuditResult, files: dict[str, LabelledFile], model: CachedPredictor
) -> str | None:
    """Return why the given audit cannot be relied on, or None if it is of this model and of these files."""
    has_same_files = file_fingerprints(files).items() <= audit.fingerprints.items()
    if not has_same_files or audit.fingerprints["model"] not in model.fingerprints:
        return "--audit is not known to be of this model and data"
    # A function is known only by a sample of its answers, which is too little to say that it needs no repair.
    if not model.predictor.is_hashed and not audit.shortcuts:
        return "--audit found no shortcut, and a function or a pickle can change while its file does not"
    return None


def _finished_repair(
    case: RepairCase, targets: list[Target], rows: RepairRows, key: str
) -> RepairResult | None:
    """Return an earlier repair in the output folder, if nothing that went into its model has changed."""
    with suppress(UserError):
        earlier = RepairResult.load(case.out.path)
        has_model = earlier.step and (case.out.path / earlier.saved_as).exists()
        if not (has_model and case.out.is_whole(*NO_INPUTS)):
            return None
        if earlier.key == key or _differs_only_in_an_idle_limit(earlier, case, targets, rows):
            return earlier
    return None


def _differs_only_in_an_idle_limit(
    earlier: RepairResult, case: RepairCase, targets: list[Target], rows: RepairRows
) -> bool:
    """Return whether the earlier repair is this one, but with a lower limit on tokens that cut no text."""
    tokenizing = case.model.predictor.tokenizing
    limit = earlier.max_length
    if not (tokenizing and limit and limit < tokenizing.max_length):
        return False
    longest = max(tokenizing.counts(texts_in(table)).max() for table in rows.tables)
    if longest + EDIT_TOKENS >= limit:
        return False
    request = case.request
    options = replace(request.model_options, max_length=limit)
    limited = open_predictor(
        request.model, options, describe_task(request, case.inputs.files), case.out.state
    )
    return earlier.key == replace(case, model=CachedPredictor(limited)).key(targets, rows)
