"""Audit and repair the models of the real pairs, with a few labels from production.

A *draw* is one random sample of production's rows for the user to label. A *plain refit* trains the model
afresh on its training rows and the labelled ones, with no help from this package.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import joblib
import numpy as np
import polars as pl

from benchmarks.zoo.auditing import FAIL_ABOVE
from benchmarks.zoo.pairs import Pair
from benchmarks.zoo.production import rounded_interval
from benchmarks.zoo.training import CACHE, TEXT_COLUMNS, is_correct, pipeline_inputs, train_if_missing
from shortcut_probe import AuditResult, audit, repair
from shortcut_probe.production.forecast import labelled_forecast
from shortcut_probe.production.labelling import ProductionLabels, sample_to_label

FEW_LABELS = 50
MANY_LABELS = 200
FORECAST_DRAWS = 20
GATE_DRAWS = 5  # each is a whole audit
LARGE_FALL = 20  # points; over this, the gate should fail
SMALL_FALL = 3  # under this, it should pass
EXTRA_WEIGHT = 10  # of a labelled row, in the weighted plain refit


def measure_pair(pair: Pair, kind: str, data_dir: Path) -> dict[str, Any]:
    """Return the record of one model: its audits, its repairs, and the truth. Accuracies are in percent."""
    model = pair.model(kind, data_dir)
    train, data = pair.rows(data_dir)
    given, fresh = pair.production(data_dir)
    files: dict[str, Any] = {"train": train, "unlabelled": given.select(TEXT_COLUMNS), "allow_pickle": True}
    folder = CACHE / "pairs" / pair.name / kind
    run_audit = partial(audit, model, data, out=folder, fail_above=FAIL_ABOVE, **files)
    first, rows, chances = _audit_with_its_guesses(run_audit, given)
    assert first.accuracy
    assert first.drift
    correct = is_correct(model, rows)
    fall = first.accuracy.value - 100 * correct.mean()
    record = {
        "dev": round(first.accuracy.value, 1),
        "production": round(100 * correct.mean(), 1),
        "auc": round(first.drift.auc, 2),
        "moved_cues": [cue.cue for cue in first.drift.cues],
        "exit_code": first.exit_code(),
        "forecasts": [_forecast(rows, chances, correct, seed) for seed in range(FORECAST_DRAWS)],
        "gates": [],
        "repairs": {},
    }
    if not SMALL_FALL <= fall <= LARGE_FALL:
        draws = (_draw(rows, chances, MANY_LABELS, seed) for seed in range(GATE_DRAWS))
        record["gates"] = [run_audit(labelled=labelled).exit_code() for labelled in draws]

    for size in (FEW_LABELS, MANY_LABELS):
        labelled = _draw(rows, chances, size, seed=0)
        result = repair(model, data, labelled=labelled, audit=run_audit(labelled=labelled), **files)
        print(f"{pair.name}, {kind}, {size} labels: {result}", flush=True)
        new_model = str(result.model_file or result.model_folder or model)
        record["repairs"][str(size)] = {
            "outcome": result.outcome,
            "step": result.step,
            "cues": [cue["name"] for cue in result.cues],
            "reported_gain": rounded_interval(result.gain_in_production),
            "original": _accuracy(model, fresh),
            "repaired": _accuracy(new_model, fresh),
            "plain": [_plain_refit(pair, kind, data_dir, labelled, weight) for weight in (1, EXTRA_WEIGHT)],
            "recall_on_dev": {
                label: [_accuracy(which, part) for which in (model, new_model)]
                for (label,), part in data.sort("label").group_by("label", maintain_order=True)
            },
        }
    return record


def _audit_with_its_guesses(
    run_audit: Callable[[], AuditResult], production: pl.DataFrame
) -> tuple[AuditResult, pl.DataFrame, np.ndarray]:
    """Audit with no labels. Also return production's rows in the audit's order, and its guess for each.

    A guess is the chance that the model is right. The audit draws the rows to label by them, so with them the
    draw can be repeated without the rest of the audit.
    """
    with patch("shortcut_probe.production.run.sample_to_label", wraps=sample_to_label) as drawing:
        result = run_audit()
    order = np.random.default_rng(result.seed).permutation(len(production))
    chances, *_ = drawing.call_args.args
    drawn, _ = sample_to_label(*drawing.call_args.args)
    assert [row["row"] for row in result.to_label] == (order[drawn] + 1).tolist()
    return result, production[order], chances


def _draw(rows: pl.DataFrame, chances: np.ndarray, size: int, seed: int) -> pl.DataFrame:
    """Return what an audit would write as to_label.csv, with the true labels filled in."""
    drawn, stands_for = sample_to_label(chances, np.ones(len(rows)), size, seed)
    return rows.with_row_index("row")[drawn].with_columns(stands_for=stands_for)


def _forecast(rows: pl.DataFrame, chances: np.ndarray, correct: np.ndarray, seed: int) -> list[float] | None:
    """Return the forecast from one draw of few labels."""
    drawn = _draw(rows, chances, FEW_LABELS, seed)
    stands_for = np.zeros(len(rows))
    stands_for[drawn["row"]] = drawn["stands_for"]
    labels = ProductionLabels(rows["label"].to_numpy(), stands_for, np.ones(len(rows)))
    return rounded_interval(labelled_forecast(chances, correct.astype(float), labels))


def _plain_refit(pair: Pair, kind: str, data_dir: Path, labelled: pl.DataFrame, weight: int) -> float:
    """Return a plain refit's accuracy on fresh rows of production. A network sees a row `weight` times."""
    train = pair.rows(data_dir).train
    labelled = labelled.select(train.columns)
    with TemporaryDirectory() as folder:
        path = Path(folder, "model")
        if kind == "minilm":
            train_if_missing(pl.concat([train, *[labelled] * weight]), pair.recipe(kind, data_dir), path)
        else:
            rows = pl.concat([train, labelled])
            weights = np.r_[np.ones(len(train)), np.full(len(labelled), weight)]
            pipeline = joblib.load(pair.model(kind, data_dir))
            pipeline.fit(pipeline_inputs(rows), rows["label"], logisticregression__sample_weight=weights)
            joblib.dump(pipeline, path)
        return _accuracy(str(path), pair.production(data_dir).fresh)


def _accuracy(model: str, rows: pl.DataFrame) -> float:
    return round(100 * float(is_correct(model, rows).mean()), 1)
