"""One audit, from start to end."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from shortcut_probe import __version__
from shortcut_probe.auditing.accuracy import (
    as_the_challenge_asks,
    balanced_accuracy,
    class_rates,
    doubt_about_labels,
    has_swapped_labels,
    slices,
)
from shortcut_probe.auditing.diagnosis import Diagnosis, diagnose
from shortcut_probe.auditing.doubts import (
    CAPPED,
    may_fall,
    questions,
    too_few_rows,
    too_little_tested,
    unknown_in_production,
)
from shortcut_probe.auditing.finding import find
from shortcut_probe.auditing.folder import EDITABLE, NO_INPUTS, REPAIRED, REPORT, RESULT, RETRAIN, TO_LABEL
from shortcut_probe.auditing.headline import headline
from shortcut_probe.auditing.inputs import (
    AllSeen,
    Inputs,
    fingerprints_of,
    prepare,
    read_files,
    task_of,
    with_every_class,
)
from shortcut_probe.auditing.location import SHORTFALL
from shortcut_probe.auditing.policy import LEARNED, POLICY
from shortcut_probe.auditing.reliance import GROWN, KNOWN, NEW
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.result import INCONCLUSIVE, PASS, SHORTCUT, AuditResult, fall_between
from shortcut_probe.auditing.summary import is_a_summary
from shortcut_probe.auditing.to_label import require_sample
from shortcut_probe.cues.kinds import IDENTITY
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.errors import counted
from shortcut_probe.models.answer_store import store_in
from shortcut_probe.models.caching import CachedPredictor, with_current_answers
from shortcut_probe.models.opening import model_name, open_predictor
from shortcut_probe.outputs.folder import OutputFolder, model_files
from shortcut_probe.stats import Estimate, combined, share

TO_LABEL_KEYS = ("row", "text", "text_pair", "stands_for")
SCORED_FILES = ("data", "challenge")
NO_STATES = (
    "Skipped: locating the fault and refitting the head, since this kind of model shows no hidden states."
)


def run_audit(request: Request) -> AuditResult:
    files, folder = read_files(request), OutputFolder(request.out) if request.out else None
    task = task_of(request, files)
    if "labelled" in files:
        require_sample(files["labelled"])
    for spec in request.cues:
        parse_cue(spec, task.has_pairs)
    if folder:
        inputs = [model_name(request.model), *(file.name for file in files.values()), request.baseline_name]
        folder.require_apart(NO_INPUTS, filter(None, inputs))
    predictor = open_predictor(request.model, request.model_options, task, folder.state if folder else None)
    files = with_every_class(request, files, predictor.labels)
    if folder:
        folder.require_free(RESULT, REPORT, *(model_files(REPAIRED) if predictor.has_head else []))
    with folder.locked() if folder else nullcontext():
        model = CachedPredictor(predictor, store_in(request.out))
        try:
            result = with_current_answers(lambda: audit_model(request, files, model))
        except AllSeen as error:
            result = _result(
                request, files, outcome=INCONCLUSIVE, verdict="too few rows", doubts=[str(error)]
            )
        model.finish()
        if folder:
            is_made = {RETRAIN: result.retraining_study, TO_LABEL: result.to_label}
            for name in EDITABLE:
                is_left = not folder.is_free(name) and not is_a_summary(folder.path / name)
                if is_left and is_made.get(name, True):
                    result.notes.append(
                        f"Your own {name} was left as it is, and no new one was written. To get one, move "
                        "yours away."
                    )
                    result = replace(result, retraining_study=None) if name == RETRAIN else result
            result.save(folder.path)
    return result


def audit_model(
    request: Request, files: dict[str, LabelledFile], model: CachedPredictor, should_diagnose: bool = True
) -> AuditResult:
    """Without a diagnosis, it only finds the shortcuts: it neither locates them nor refits the head."""
    predictor = model.predictor
    inputs = prepare(request, files, predictor.labels)
    found = find(request, inputs, model)
    data, production, cues = found.data, found.production, [cue for cue, _ in found.cues]

    shortcuts = [(cue, entry) for cue, entry in found.cues if cue.is_shortcut]
    if has_swapped_labels(
        data
    ):  # every cue then seems to mislead. Only training rows can show that one does.
        shortcuts = [
            s
            for s in shortcuts
            if "train" in files and s[0].predicts_label_in_train and s[0].status == LEARNED
        ]
    accuracy = share(data.correct())
    challenge = balanced_accuracy(found.challenge) if found.challenge else None
    reference = as_the_challenge_asks(data, found.challenge) if found.challenge else accuracy
    has_failed = challenge is not None and combined([reference, challenge], [1, -1]).low > SHORTFALL
    lacks = [*too_few_rows(cues, len(data.rows))]
    forecast = production.forecast if production else None
    auc = production.auc if production else None
    fall = fall_between(accuracy, forecast)
    fall_change = _fall_change(fall, request.baseline)
    limit = POLICY.notable if request.fail_above is None else request.fail_above

    doubts = [*filter(None, [doubt_about_labels(data), unknown_in_production(forecast, auc)])]
    if inputs.labels and fall_change != KNOWN:
        doubts += may_fall(fall, limit)
    doubts += dict.fromkeys(doubt for role in SCORED_FILES if role in files for doubt in files[role].doubts)
    doubts += [*questions(cues), *lacks, *too_little_tested(cues, data.rows)]
    if found.is_capped:
        doubts.append(CAPPED)
    outcome = PASS
    if shortcuts or has_failed:
        outcome = SHORTCUT
    elif doubts or (fall and fall.low > min(limit, POLICY.notable)):
        outcome = INCONCLUSIVE

    diagnosis = Diagnosis()
    if outcome != SHORTCUT:
        diagnosis.verdict = (
            "no reliance found" if outcome == PASS else "too few rows" if lacks else INCONCLUSIVE
        )
    elif should_diagnose:
        contrasts, failed = (
            [entry.contrast for _, entry in shortcuts],
            found.challenge if has_failed else None,
        )
        diagnosis = diagnose(contrasts, failed, reference if has_failed else accuracy, data, inputs, model)
        # Where only the challenge rows fail, the training rows' best cue is the one to study.
        taught = [e.candidate.target.cue for cue, e in shortcuts or found.cues if cue.predicts_label_in_train]
        if taught:
            width = data.predictions.states.shape[1]
            diagnosis.add_study(request, files.get("train", files["data"]), taught[0], predictor, width)

    if cut := data.predictions.truncated.sum():
        inputs.notes.append(
            f"{counted(cut, 'text reaches', 'texts reach')} the limit on tokens, and may be cut."
        )
    return _result(
        request,
        files,
        outcome=outcome,
        doubts=doubts,
        accuracy=accuracy,
        classes=class_rates(data, sorted(data.rows["label"].unique()), predictor.labels),
        slices=slices(data, request.slices, request.kinds[IDENTITY], predictor.labels),
        challenge_accuracy=challenge,
        challenge_failed=has_failed,
        challenge_change=_change(challenge, request.baseline) if challenge and has_failed else None,
        cues=cues,
        for_review=found.for_review,
        leaks=found.leaks,
        forecast=forecast,
        production_auc=auc,
        fall_change=fall_change,
        to_label=production.to_label.select(TO_LABEL_KEYS).to_dicts() if production else [],
        tested=found.tested,
        not_tested=_not_tested(inputs),
        hard_rows=("challenge" if has_failed else "cue") if outcome == SHORTCUT else None,
        **vars(diagnosis),
        notes=[*inputs.notes, *model.notes()],
        fingerprints={"model": model.fingerprints[0]} | fingerprints_of(files),
        skipped=[] if predictor.has_states else [NO_STATES],
    )


def _result(request: Request, files: dict[str, LabelledFile], **found: Any) -> AuditResult:
    result = AuditResult(
        version=__version__,
        model=model_name(request.model),
        files={role: file.name for role, file in files.items()},
        sentence="",
        seed=request.seed,
        fail_above=request.fail_above,
        baseline=request.baseline_name,
        expected=list(request.expected),
        **found,
    )
    return replace(result, sentence=headline(result))


def _change(challenge: Estimate, baseline: AuditResult | None) -> str | None:
    """Of a failed challenge set."""
    if not baseline:
        return None
    if not (baseline.challenge_failed and baseline.challenge_accuracy):
        return NEW
    return (
        GROWN if combined([baseline.challenge_accuracy, challenge], [1, -1]).low > POLICY.notable else KNOWN
    )


def _fall_change(fall: Estimate | None, baseline: AuditResult | None) -> str | None:
    if not (fall and baseline):
        return None
    return KNOWN if POLICY.had_the_fall(baseline.fall, fall) else NEW


def _not_tested(inputs: Inputs) -> list[str]:
    lines = ["Cues that neither the files nor the lists of terms hold, and cues in several parts."]
    lines += ["Whether the cues' links hold in production, since no --unlabelled was given."] * (
        inputs.production is None
    )
    lines += ["What the training rows taught, since no --train was given."] * ("train" not in inputs.files)
    return lines + ["A challenge set, since none was given."] * (inputs.challenge is None)
