"""One audit, from start to end."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from shortcut_probe import __version__
from shortcut_probe.auditing.accuracy import (
    as_the_challenge_asks,
    balanced_accuracy,
    class_rates,
    doubt_about_labels,
    slices,
)
from shortcut_probe.auditing.folder import NAMES, REPAIRED, REPORT, RESULT, RETRAIN
from shortcut_probe.auditing.hard_rows import HardRows
from shortcut_probe.auditing.inputs import AllSeen, Inputs, fingerprints_of, prepare, read_files, task_of
from shortcut_probe.auditing.location import SHORTFALL, cdre_by_layer, locate
from shortcut_probe.auditing.outcome import INCONCLUSIVE, PASS, Findings, not_tested
from shortcut_probe.auditing.repair import NO_HEAD, repair
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.retraining import retraining_study
from shortcut_probe.auditing.testing import Tests, on_more_rows, run_tests
from shortcut_probe.cues.kinds import IDENTITY
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.errors import UserError, counted
from shortcut_probe.models.answer_store import store_in
from shortcut_probe.models.caching import CachedPredictor, with_current_answers
from shortcut_probe.models.opening import model_name, open_predictor
from shortcut_probe.outputs.folder import OutputFolder, model_files
from shortcut_probe.stats import combined, share

NO_STATES = (
    "Skipped: locating the fault and refitting the head, since this kind of model shows no hidden states."
)

ONE_CLASS = "The challenge rows have one class. To locate the fault and refit the head, add the others."


def run_audit(request: Request) -> AuditResult:
    files, folder = read_files(request), OutputFolder(request.out) if request.out else None
    task = task_of(request, files)
    for spec in request.cues:
        parse_cue(spec, task.has_pairs)
    if folder:
        folder.require_apart(NAMES, [model_name(request.model), *(file.name for file in files.values())])
    predictor = open_predictor(request.model, request.model_options, task, folder.state if folder else None)
    if folder:
        folder.require_free(RESULT, REPORT, *(model_files(REPAIRED) if predictor.has_head else []))
    with folder.locked() if folder else nullcontext():
        model = CachedPredictor(predictor, store_in(request.out))
        try:
            result = with_current_answers(lambda: audit_model(request, files, model))
        except AllSeen as error:
            result = _nothing_scored(request, files, str(error))
        model.finish()
        if request.out:
            result.save(request.out)
    return result


def _nothing_scored(request: Request, files: dict[str, LabelledFile], doubt: str) -> AuditResult:
    return AuditResult(
        version=__version__,
        model=model_name(request.model),
        files={role: file.name for role, file in files.items()},
        outcome=INCONCLUSIVE,
        verdict="too few rows",
        sentence=f"The audit is inconclusive. {doubt}",
        doubts=[doubt],
    )


def audit_model(
    request: Request, files: dict[str, LabelledFile], model: CachedPredictor, diagnose: bool = True
) -> AuditResult:
    """Without `diagnose`, it only finds the shortcuts: it neither locates them nor refits the head."""
    predictor = model.predictor
    inputs = prepare(request, files, predictor.labels)
    named = [parse_cue(spec, len(inputs.train.text_columns) > 1) for spec in request.cues]
    tests = run_tests(request, inputs, named, model)
    findings, data = _findings(tests, "train" in files), tests.data
    diagnosis, writers = _diagnosis(findings, tests, inputs, model, diagnose)

    # Where only the challenge rows fail, the training rows' best cue is the one to study.
    culprits = [e for e in [*findings.shortcuts, *findings.measured] if e.suspect.predicts_label]
    is_on_disk = isinstance(request.data if request.train is None else request.train, str | os.PathLike)
    is_unrepaired = diagnosis["hard_rows"] and not (diagnosis["repair"] and diagnosis["repair"].is_enough)
    if diagnose and is_unrepaired and culprits and predictor.checkpoint and is_on_disk:
        train = files.get("train", files["data"])
        study = retraining_study(
            predictor.checkpoint,
            data.predictions.states.shape[1],
            replace(request.options, **request.own_options.get("train", {})),
            train,
            culprits[0].suspect.cue,
            request.model_options.allow_pickle,
        )
        try:  # it is meant to be edited, so an edited one must not stop the audit
            if request.out:
                OutputFolder(request.out).require_free(RETRAIN)
            writers[RETRAIN] = lambda path: path.write_text(study, encoding="utf-8")
        except UserError:
            inputs.notes.append(f"Your own {RETRAIN} was left as it is, and no new one was written.")
    if cut := data.predictions.truncated.sum():
        inputs.notes.append(
            f"{counted(cut, 'text reaches', 'texts reach')} the limit on tokens, and may be cut."
        )
    return AuditResult(
        version=__version__,
        model=model_name(request.model),
        files={role: file.name for role, file in files.items()},
        outcome=findings.outcome,
        sentence=findings.sentence(diagnosis["verdict"] if diagnose else None),
        doubts=findings.doubts,
        accuracy=findings.accuracy,
        classes=class_rates(data, sorted(data.rows["label"].unique()), predictor.labels),
        slices=slices(data, request.slices, request.kinds[IDENTITY], predictor.labels),
        challenge_accuracy=balanced_accuracy(tests.challenge) if tests.challenge else None,
        challenge_failed=findings.fall is not None,
        cues=[entry.reliance for entry in findings.measured],
        for_review=tests.for_review,
        leaks=tests.leaks,
        tested=tests.tested,
        not_tested=not_tested(inputs),
        **diagnosis,
        retraining_study=RETRAIN if RETRAIN in writers else None,
        notes=[*inputs.notes, *model.notes()],
        fingerprints={"model": model.fingerprints[0]} | fingerprints_of(files),
        skipped=[] if predictor.has_states else [NO_STATES],
        _writers=writers,
    )


def _findings(tests: Tests, has_train: bool) -> Findings:
    fall, doubt = None, doubt_about_labels(tests.data)
    if tests.challenge:
        both = as_the_challenge_asks(tests.data, tests.challenge), balanced_accuracy(tests.challenge)
        fall = both if combined(both, [1, -1]).low > SHORTFALL else None
    accuracy = share(tests.data.correct())
    return Findings(tests.measured, len(tests.data.rows), accuracy, fall, doubt, tests.is_capped, has_train)


def _diagnosis(
    findings: Findings, tests: Tests, inputs: Inputs, model: CachedPredictor, diagnose: bool
) -> tuple[dict[str, Any], dict[str, Callable[[Path], Any]]]:
    """Where the fault is and what a new head does, by the keys of audit.json; and what saves that head."""
    found: dict[str, Any] = dict.fromkeys(("hard_rows", "location", "cdre", "repair", "no_repair_because"))
    if findings.outcome in (PASS, INCONCLUSIVE):
        unsure = "too few rows" if findings.lacks_rows else INCONCLUSIVE
        return found | {"verdict": "no reliance found" if findings.outcome == PASS else unsure}, {}
    predictor, others = model.predictor, findings.shortcuts
    found["hard_rows"] = "challenge" if findings.fall else "cue"
    if not diagnose:
        return found | {"verdict": "not located"}, {}
    if not predictor.has_states:
        return found | {"verdict": "not located", "no_repair_because": NO_HEAD}, {}

    if others:
        rows = others[0].rows if findings.fall else on_more_rows(others[0], tests.data, model)
        if layers := cdre_by_layer(rows, model):
            found["cdre"] = {"cue": others[0].reliance.name, "layers": layers}
    if findings.fall and tests.challenge:
        hard = HardRows.of(tests.challenge, inputs.family, is_challenge=True)
    else:
        hard, others = (
            HardRows.of(rows, None if tests.challenge else inputs.family, is_challenge=False),
            others[1:],
        )
    if hard.scored.rows["label"].n_unique() < 2:
        return found | {"verdict": "not located", "no_repair_because": ONE_CLASS}, {}
    location = locate(hard, findings.fall[0] if findings.fall else findings.accuracy)
    if not location:
        inputs.notes.append(
            hard.lack or "Too few rows share neither a family nor a first text to locate the fault."
        )
    found |= {"verdict": location.place if location else "too few rows", "location": location}
    outcome = repair(hard, others, tests.data, predictor)
    if isinstance(outcome, str):
        return found | {"no_repair_because": outcome}, {}
    refit, head = outcome
    return found | {"repair": refit}, {REPAIRED: partial(predictor.save_with_head, head.weights, head.bias)}
