"""One audit, from start to end."""

import shutil
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from shortcut_probe.auditing.hard_rows import HardRows
from shortcut_probe.auditing.inputs import prepare, read_files, score
from shortcut_probe.auditing.location import SHORTFALL, cdre_by_layer, locate
from shortcut_probe.auditing.page import render
from shortcut_probe.auditing.reliance import Reliance, measure_reliance
from shortcut_probe.auditing.repair import Repair, repair
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.retraining import retraining_study
from shortcut_probe.auditing.suspects import find_suspects
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.errors import UserError
from shortcut_probe.files import atomic, write_json
from shortcut_probe.fingerprints import Fingerprints
from shortcut_probe.models.architecture import max_positions
from shortcut_probe.models.backends.classifier import ClassifierPredictor
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.checkpoints import model_folder, refuse_pickles
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.models.loading import load_finetuned, load_own_tokenizer
from shortcut_probe.models.tokenizing import Tokenizing
from shortcut_probe.stats import MIN_GROUP, Estimate, combined, group_shares, mean_of, share

FORMAT_VERSION = 1
REPAIRED, RETRAIN, RESULT, REPORT = "repaired", "retrain.yaml", "audit.json", "report.html"
PLACES = {
    "the head": "the fault is in the head alone, since the encoder's states still hold the right answer",
    "the encoder": "the fault is in the encoder, since a fresh head on its states does little better",
    "both": "the fault is in both the head and the encoder, since a fresh head mends only part of it",
    "too few rows": "there are too few rows to tell where the fault lies",
}


def audit(request: Request) -> dict[str, Any]:
    _protect(request)
    files, model = read_files(request), _opened(request)
    inputs = prepare(request, files, model.predictor.labels)
    suspects, review = find_suspects(
        inputs, [parse_cue(text, len(inputs.train.text_columns) > 1) for text in request.cues]
    )
    data = score(model, inputs.data)
    measured = [(suspect, *measure_reliance(suspect, data, model)) for suspect in suspects]
    measured.sort(
        key=lambda entry: (entry[1].status != "learned", -(entry[1].gap.low if entry[1].gap else 0))
    )
    cues, ordinary = [entry[1] for entry in measured], share(data.correct())
    suspect, worst, rows = measured[0] if cues and cues[0].status == "learned" else (None, None, None)

    hard, on_challenge = (
        None if rows is None else HardRows.of(rows, None if request.challenge else inputs.family, False),
        None,
    )
    if inputs.challenge is not None:
        challenge = HardRows.of(score(model, inputs.challenge), inputs.family, True)
        on_challenge = mean_of(list(group_shares(challenge.scored.correct(), challenge.groups).values()))
        hard = challenge if _fails(ordinary, on_challenge) else hard
    location = locate(hard, ordinary) if hard and hard.smallest_group >= MIN_GROUP else None
    undecided = (
        hard is not None
        or len(inputs.data) < 4 * MIN_GROUP
        or any(cue.status == "too few rows" and cue.predicts_label_in_train for cue in cues[:1])
    )
    place = location.place if location else "too few rows" if undecided else "no reliance found"
    layers = None if rows is None else cdre_by_layer(rows, model)

    # Until now, an earlier audit's results in this folder were untouched.
    shutil.rmtree(request.out / REPAIRED, ignore_errors=True)
    for name in (RETRAIN, REPORT):
        (request.out / name).unlink(missing_ok=True)
    write_json(request.out / RESULT, {"format_version": FORMAT_VERSION, "unfinished": True})
    outcome = repair(hard, data, model.predictor, request.out / REPAIRED) if hard else None
    # Where only the challenge rows fail, the training rows' best cue is the one to study.
    culprit = suspect or next((other for other in suspects if other.label), None)
    retrain = (
        hard is not None and culprit is not None and not (isinstance(outcome, Repair) and outcome.is_enough)
    )
    if culprit and retrain:
        study = retraining_study(request, files.get("train", files["data"]), culprit.cue)
        (request.out / RETRAIN).write_text(study, encoding="utf-8")
    if cut := data.predictions.truncated.sum():
        inputs.notes.append(f"{cut:,} texts reach the limit on tokens, and may be cut.")
    result = {
        "format_version": FORMAT_VERSION,
        "version": version("shortcut-probe"),
        "model": request.model,
        "files": {role: getattr(request, role) for role in files},
        "verdict": place,
        "sentence": _sentence(
            place, worst, cues, on_challenge if hard and hard.is_challenge else None, ordinary
        ),
        "accuracy": asdict(ordinary),
        "challenge_accuracy": on_challenge and asdict(on_challenge),
        "cues": [asdict(cue) for cue in cues],
        "for_review": review,
        "hard_rows": hard and ("challenge" if hard.is_challenge else "cue"),
        "location": location and asdict(location),
        "cdre": worst and layers and {"cue": worst.name, "layers": layers},
        "repair": asdict(outcome) if isinstance(outcome, Repair) else None,
        "no_repair_because": outcome if isinstance(outcome, str) else None,
        "retraining_study": RETRAIN if retrain else None,
        "notes": inputs.notes,
    }
    with atomic(request.out / REPORT) as partial:
        partial.write_text(render(result), encoding="utf-8")
    write_json(request.out / RESULT, result)
    return result


def _opened(request: Request) -> CachedPredictor:
    folder, hashes = model_folder(request.model), Fingerprints(request.out / "cache/fingerprints.json")
    if not request.allow_pickle:
        refuse_pickles(folder)
    model = load_finetuned(folder).to(detect_hardware().device)
    tokenize = Tokenizing(load_own_tokenizer(folder), min(request.max_length, max_positions(model)))
    predictor = ClassifierPredictor(model, tokenize, lambda: sorted(map(hashes.of, folder.glob("*.*"))))
    return CachedPredictor(predictor, request.out / "cache/predictions")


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


def _protect(request: Request) -> None:
    """Nothing of the user's is ever overwritten."""
    out, model = request.out.resolve(), Path(request.model).expanduser().resolve()
    if out.is_relative_to(model) or model.is_relative_to(out / REPAIRED):
        raise UserError(f"--out {request.out} would write into the model's own folder. Choose another.")
    ours = [out / name for name in (REPAIRED, RETRAIN, REPORT, RESULT)]
    for path in filter(None, (request.data, request.train, request.challenge)):
        if any(Path(path).resolve().is_relative_to(taken) for taken in ours):
            raise UserError(f"--out {request.out} would overwrite {path}. Choose another folder.")
    if not any((out / "cache" / name).is_dir() for name in ("predictions", "fetch_model")) and (
        taken := [path for path in ours if path.exists()]
    ):
        raise UserError(f"{taken[0]} exists, and is not from an audit. Choose another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"--out {request.out} cannot be made ({error.strerror}). Choose another folder."
        ) from None
