"""One audit, from start to end."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe import __version__
from shortcut_probe.auditing.folder import REPAIRED, RETRAIN, claim
from shortcut_probe.auditing.hard_rows import HardRows
from shortcut_probe.auditing.inputs import prepare, read_files, score, task_of
from shortcut_probe.auditing.location import SHORTFALL, cdre_by_layer, locate
from shortcut_probe.auditing.reliance import Reliance, measure_reliance, planned_edits
from shortcut_probe.auditing.repair import repair
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.auditing.retraining import retraining_study
from shortcut_probe.auditing.suspects import find_suspects
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.errors import UserError
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.opening import model_name, open_predictor
from shortcut_probe.stats import MIN_GROUP, Estimate, combined, group_shares, mean_of, share

NO_STATES = (
    "Skipped: locating the fault and refitting the head, since this kind of model shows no hidden states."
)
PLACES = {
    "the head": "the fault is in the head alone, since the encoder's states still hold the right answer",
    "the encoder": "the fault is in the encoder, since a fresh head on its states does little better",
    "not located": "this kind of model does not show where the fault lies",
    "both": "the fault is in both the head and the encoder, since a fresh head fixes only part of it",
    "too few rows": "there are too few rows to tell where the fault lies",
}


def run_audit(request: Request) -> AuditResult:
    files, name = read_files(request), model_name(request.model)
    task, cache = task_of(request, files), request.out and request.out / "cache"
    named = [parse_cue(text, task.has_pairs) for text in request.cues]
    if request.out:
        claim(request.out, name, [file.name for file in files.values()])
    predictor = open_predictor(request.model, request.model_options, task, cache)
    model = CachedPredictor(predictor, cache and cache / "predictions")
    inputs = prepare(request, files, predictor.labels)
    suspects, review = find_suspects(inputs, named)
    edits = [rows for suspect in suspects for rows in planned_edits(suspect, inputs.data)[0]]
    _count_calls(
        model,
        [inputs.data, *edits, *([] if inputs.challenge is None else [inputs.challenge])],
        request.max_calls,
    )

    data = score(model, inputs.data)
    measured = [(suspect, *measure_reliance(suspect, data, model)) for suspect in suspects]
    measured.sort(
        key=lambda entry: (entry[1].status != "learned", -(entry[1].gap.low if entry[1].gap else 0))
    )
    cues, accuracy = [entry[1] for entry in measured], share(data.correct())
    suspect, worst, rows = measured[0] if cues and cues[0].status == "learned" else (None, None, None)
    hard, on_challenge = (
        None
        if rows is None
        else HardRows.of(rows, inputs.family if inputs.challenge is None else None, False),
        None,
    )
    if inputs.challenge is not None:
        challenge = HardRows.of(score(model, inputs.challenge), inputs.family, True)
        on_challenge = mean_of(list(group_shares(challenge.scored.correct(), challenge.groups).values()))
        hard = challenge if _fails(accuracy, on_challenge) else hard
    model.finish()

    location = (
        locate(hard, accuracy) if hard and predictor.has_states and hard.smallest_group >= MIN_GROUP else None
    )
    undecided = (
        hard is not None
        or len(inputs.data) < 4 * MIN_GROUP
        or any(cue.status == "too few rows" and cue.predicts_label_in_train for cue in cues[:1])
    )
    place = location.place if location else "too few rows" if undecided else "no reliance found"
    place = "not located" if hard and not predictor.has_states else place
    layers = cdre_by_layer(rows, model) if rows is not None and predictor.has_states else None
    outcome = repair(hard, data, predictor) if hard else None
    writers: dict[str, Callable[[Path], Any]] = {}
    refit = outcome[0] if isinstance(outcome, tuple) else None
    if isinstance(outcome, tuple):
        writers[REPAIRED] = partial(predictor.save_with_head, outcome[1].weights, outcome[1].bias)
    # Where only the challenge rows fail, the training rows' best cue is the one to study.
    culprit = suspect or next((other for other in suspects if other.label), None)
    is_on_disk = isinstance(request.data if request.train is None else request.train, str | os.PathLike)
    if hard and culprit and predictor.checkpoint and is_on_disk and not (refit and refit.is_enough):
        study = retraining_study(
            predictor.checkpoint, request.options, files.get("train", files["data"]), culprit.cue
        )
        writers[RETRAIN] = lambda path: path.write_text(study, encoding="utf-8")
    if cut := data.predictions.truncated.sum():
        inputs.notes.append(f"{cut:,} texts reach the limit on tokens, and may be cut.")
    result = AuditResult(
        version=__version__,
        model=name,
        files={role: file.name for role, file in files.items()},
        verdict=place,
        sentence=_sentence(
            place, worst, cues, on_challenge if hard and hard.is_challenge else None, accuracy
        ),
        accuracy=accuracy,
        challenge_accuracy=on_challenge,
        cues=cues,
        for_review=review,
        hard_rows=("challenge" if hard.is_challenge else "cue") if hard else None,
        location=location,
        cdre={"cue": worst.name, "layers": layers} if worst and layers else None,
        repair=refit,
        no_repair_because=outcome if isinstance(outcome, str) else None,
        retraining_study=RETRAIN if RETRAIN in writers else None,
        notes=[*inputs.notes, *predictor.notes()],
        skipped=[] if predictor.has_states else [NO_STATES],
        _writers=writers,
    )
    if request.out:
        result.save(request.out)
    return result


def _count_calls(model: CachedPredictor, planned: list[pl.DataFrame], limit: int | None) -> None:
    needed = len(
        model.unanswered([text for rows in planned for text in rows.select("text", "text_pair").rows()])
    )
    if limit is not None and needed > limit:
        raise UserError(
            f"The audit needs {needed:,} answers, but --max-calls is {limit:,}. Raise it, or lower "
            "--max-rows."
        )
    print(
        f"The model will be asked about {needed:,} texts. {model.stored:,} answers are stored already.",
        file=sys.stderr,
    )


def _fails(ordinary: Estimate, on_challenge: Estimate) -> bool:
    return combined([ordinary, on_challenge], [1, -1]).low > SHORTFALL


def _sentence(
    place: str, worst: Reliance | None, cues: list[Reliance], failed: Estimate | None, ordinary: Estimate
) -> str:
    faults = []
    if worst and worst.gap:
        faults.append(f"leans on a shortcut ({worst.name}; a gap of {worst.gap.value:.0f} points)")
    if failed:
        faults.append(f"falls from {ordinary.value:.0f}% to {failed.value:.0f}% on the challenge rows")
    if faults:
        return f"The model {' and '.join(faults)}; {PLACES[place]}."
    if place == "too few rows":
        return "There are too few rows to tell whether the model leans on a shortcut."
    sensitive = [cue.name for cue in cues if cue.status == "sensitive"]
    aside = f", though its predictions move with a cue ({sensitive[0]})" if sensitive else ""
    tested = f"cues tested: {len(cues)}" if cues else "no form cue predicts the label in these rows"
    return f"No reliance on a shortcut was found ({tested}){aside}."
