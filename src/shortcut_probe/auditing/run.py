"""One audit, from start to end.

`run_audit` opens the user's files, model and output folder. `audit_model` then discovers cues, measures them,
judges them, and locates the fault. A repair or a comparison calls `audit_model` directly. For a judge or a
scorer, those steps are in preferences/.
"""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from shortcut_probe.auditing.finding import Discovery, discover
from shortcut_probe.auditing.folder import EDITABLE, NEVER_INPUTS, REPAIRED, REPORT, RESULT, RETRAIN, TO_LABEL
from shortcut_probe.auditing.judging.cues import judge_cues
from shortcut_probe.auditing.judging.repeats import without_repeats
from shortcut_probe.auditing.locating.diagnosis import Diagnosis, diagnose
from shortcut_probe.auditing.measuring.accuracy import (
    Accuracies,
    fall_in_production,
    measure_accuracies,
    slices,
)
from shortcut_probe.auditing.measuring.cues import Measurement, Measurer
from shortcut_probe.auditing.policy.cues import POLICY
from shortcut_probe.auditing.policy.doubts import Doubt, DoubtKind
from shortcut_probe.auditing.policy.outcome import INCONCLUSIVE, SHORTCUT, Decision, decide
from shortcut_probe.auditing.preferences.run import audit_preferences, read_pairs
from shortcut_probe.auditing.reading.inputs import (
    Inputs,
    TooFewUnseenRows,
    describe_task,
    error_limits,
    file_fingerprints,
    prepare_inputs,
    read_files,
    reread_with_model_labels,
)
from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.auditing.reading.to_label import require_sample, without_trained_texts
from shortcut_probe.auditing.reporting.sentences import headline
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.summary import is_a_summary
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.term_lists import IDENTITY
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.discovery.scan.run import leaks_in
from shortcut_probe.effects.contrasts import WordEvidence
from shortcut_probe.errors import UserError, counted
from shortcut_probe.models.answer_store import open_answer_store
from shortcut_probe.models.caching import CachedPredictor, with_current_answers
from shortcut_probe.models.opening import model_name, open_predictor
from shortcut_probe.models.options import Task
from shortcut_probe.outputs.folder import OutputFolder, model_files
from shortcut_probe.production.drift import DRIFT_CALLS, Drift, measure_drift
from shortcut_probe.version import __version__

NO_STATES = (
    "Skipped: locating the fault and refitting the head, since this kind of model shows no hidden states."
)


def run_audit(request: Request) -> AuditResult:
    """Audit the requested model, and save the result if the request names a folder."""
    # Whatever can be checked without the model is checked first, since a model may be slow to open.
    files, task = _read_and_check(request)
    folder = OutputFolder(request.out) if request.out else None
    if folder:
        sources = [model_name(request.model), *(file.name for file in files.values()), request.baseline_name]
        folder.require_apart(NEVER_INPUTS, filter(None, sources))

    predictor = open_predictor(request.model, request.model_options, task, folder.state if folder else None)
    if not request.role:
        files = reread_with_model_labels(request, files, predictor.labels)
        files = without_trained_texts(files, predictor)
    if folder:
        folder.require_free(RESULT, REPORT, *(model_files(REPAIRED) if predictor.has_head else []))
    with folder.locked() if folder else nullcontext():
        model = CachedPredictor(predictor, open_answer_store(request.out))
        try:
            result = with_current_answers(lambda: audit_model(request, files, model))
        except TooFewUnseenRows as error:
            decision = Decision(INCONCLUSIVE, [Doubt(str(error), DoubtKind.TOO_FEW_ROWS)])
            result = _result(request, files, decision, verdict=decision.verdict)
        model.finish()
        if folder:
            result = _with_notes_on_kept_files(result, folder)
            result.save(folder.path)
    return result


def _read_and_check(request: Request) -> tuple[dict[str, LabelledFile], Task]:
    """Read the user's files, and refuse any option that does not fit them."""
    if request.role:
        file, task = read_pairs(request)
        return {"data": file}, task
    files = read_files(request)
    task = describe_task(request, files)
    if "labelled" in files:
        require_sample(files["labelled"])
    for spec in request.cues:
        parse_cue(spec, task.has_pairs)
    error_limits(request, [*files["data"].labels])
    if "unlabelled" in files and len(files["data"].labels) == 1:
        raise UserError("--data has one class, which cannot show what to expect of --unlabelled. Add others.")
    return files, task


def audit_model(
    request: Request, files: dict[str, LabelledFile], model: CachedPredictor, should_diagnose: bool = True
) -> AuditResult:
    """Audit an open model on files that have been read, and write nothing.

    Without `should_diagnose`, the audit finds shortcuts, but neither locates the fault nor refits the head.
    """
    if request.role:
        decision, findings = audit_preferences(request, files["data"], model)
        return _result(request, files, decision, verdict=decision.verdict, **findings)
    model_labels = model.predictor.labels
    inputs = prepare_inputs(request, files, model_labels)

    # 1. Discover.
    discovery = discover(request, inputs, model)
    data = discovery.data

    # 2. Measure.
    measurements = _measure(discovery)
    accuracies = measure_accuracies(data, discovery.challenge, discovery.production, model_labels)
    lacks_swaps = len(discovery.swaps) < len(request.kinds)
    is_incomplete = lacks_swaps or any(measurement.is_cut_short for measurement in measurements)
    is_capped = is_incomplete and model.limit == request.max_calls
    drift = _drift(request, inputs, discovery, accuracies)

    # 3. Judge.
    by_id = without_repeats(measurements, discovery.responses)
    cues = judge_cues(list(by_id.values()), discovery, request.expected, inputs.notes)
    decision = decide(request, inputs, cues, accuracies, is_capped)

    # 4. Locate.
    diagnosis = Diagnosis(verdict=decision.verdict)
    if decision.outcome == SHORTCUT and should_diagnose and len(accuracies.classes) > 1:
        # The fault is located on the challenge set if the model failed it, and else on the shortcuts' rows.
        contrasts = [by_id[cue.id].contrast for cue in decision.shortcuts]
        failed = discovery.challenge if decision.challenge_failed else None
        reference = accuracies.reference if failed else accuracies.overall
        diagnosis = diagnose(contrasts, failed, reference, data, inputs, model)
        # If only the challenge set failed, the study is of the first cue that the training rows teach.
        taught = [cue for cue in decision.shortcuts or cues if cue.predicts_label_in_train]
        if taught:
            train = files.get("train", files["data"])  # with the user's names for the labels
            cue = by_id[taught[0].id].candidate.target.cue
            diagnosis.add_study(request, train, cue, model.predictor, data.predictions.states.shape[1])

    truncated = data.predictions.truncated.sum()
    if truncated:
        subject = counted(truncated, "text reaches", "texts reach")
        inputs.notes.append(f"{subject} the limit on tokens, and may be cut.")
    shortcuts = [by_id[cue.id].candidate.target.cue for cue in cues if cue.is_shortcut]
    leaks = [*discovery.scan.leaks, *leaks_in(inputs.files["data"].rows)]
    return _result(
        request,
        files,
        decision,
        accuracy=accuracies.overall,
        classes=accuracies.classes,
        max_error=inputs.max_error,
        slices=slices(data, request.slices, request.kinds[IDENTITY], model_labels),
        challenge_accuracy=accuracies.challenge,
        cues=cues,
        for_review=discovery.predictive_words(shortcuts),
        leaks=list(dict.fromkeys(leaks)),
        forecast=accuracies.forecast,
        production_auc=accuracies.production_auc,
        drift=drift,
        to_label=discovery.production.to_label if discovery.production else [],
        tested=discovery.describe_search(),
        not_tested=_not_tested(inputs),
        **vars(diagnosis),
        notes=[*inputs.notes, *model.notes()],
        fingerprints={"model": model.fingerprints[0]} | file_fingerprints(files),
        skipped=[] if model.predictor.has_states else [NO_STATES],
    )


def _measure(discovery: Discovery) -> list[Measurement]:
    """Measure the shortlisted cues. The policy's bars tell the measurer which of them need more rows."""
    measurer = Measurer(
        discovery.responses,
        WordEvidence(discovery.corpora.data, discovery.scan.corpus),
        bar_for=POLICY.bar,
        notable_gap=POLICY.notable,
        large_gap=POLICY.large,
        is_notable=POLICY.is_notable,
    )
    return measurer.measure(discovery.shortlist)


def _drift(request: Request, inputs: Inputs, discovery: Discovery, accuracies: Accuracies) -> Drift | None:
    """Measure what has changed in production. Its edits come after the cues', and have calls of their own."""
    if inputs.production is None or discovery.production is None:
        return None
    model = discovery.responses.model
    model.limit += min(DRIFT_CALLS, max(model.max_calls - model.limit, 0))
    return measure_drift(
        discovery.moved_cues,
        inputs.production,
        discovery.responses,
        discovery.corpora.text_columns,
        discovery.production.auc,
        fall_in_production(accuracies.overall, accuracies.forecast),
        request.seed,
    )


def _result(
    request: Request, files: dict[str, LabelledFile], decision: Decision, **findings: Any
) -> AuditResult:
    """Put the result together, with its headline. `findings` are further fields of `AuditResult`."""
    result = AuditResult(
        version=__version__,
        model=model_name(request.model),
        files={role: file.name for role, file in files.items()},
        seed=request.seed,
        fail_above=request.fail_above,
        role=request.role,
        baseline=request.baseline_name,
        expected=list(request.expected),
        outcome=decision.outcome,
        doubts=[doubt.text for doubt in decision.doubts],
        _doubt_kinds=tuple(doubt.kind for doubt in decision.doubts),
        hard_rows=decision.hard_rows,
        challenge_failed=decision.challenge_failed,
        challenge_change=decision.challenge_change,
        fall_change=decision.fall_change,
        sentence="",
        **findings,
    )
    return replace(result, sentence=headline(result))


def _not_tested(inputs: Inputs) -> list[str]:
    """Return the sentences that tell the user what this audit cannot have found."""
    sentences = ["Cues that are in neither your files nor the lists of terms, and combinations of cues."]
    if len(inputs.files["data"].labels) == 1:
        sentences.append("Other classes, since --data has only one. A model that blocks nothing passes.")
    if inputs.production is None:
        sentences.append("Whether the cues' links hold in production, since no --unlabelled was given.")
    if "train" not in inputs.files:
        sentences.append("What the training rows taught, since no --train was given.")
    if inputs.challenge is None:
        sentences.append("A challenge set, since none was given.")
    return sentences


def _with_notes_on_kept_files(result: AuditResult, folder: OutputFolder) -> AuditResult:
    """Add a note for each file that will not be written, because the user has their own in its place."""
    is_produced = {RETRAIN: result.retraining_study, TO_LABEL: result.to_label}  # the others always are
    for name in EDITABLE:
        belongs_to_user = not folder.is_free(name) and not is_a_summary(folder.path / name)
        if belongs_to_user and is_produced.get(name, True):
            result.notes.append(
                f"Your own {name} was left as it is, and no new one was written. To get one, move yours away."
            )
            if name == RETRAIN:
                result = replace(result, retraining_study=None)
    return result
