"""Measure each stage's peak memory at MNLI's full size, and compare it with what its jobs ask a cluster for.

The training rows at hand are repeated up to that size. Fine-tuning is stopped after a few steps, since its
memory does not grow after those. States come from a model with one layer and BERT's width. The exit code is
1 if any stage needs more than it asks for.
"""

import argparse
import math
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import polars as pl

from benchmarks.race import in_new_process
from shortcut_probe.data.sources import SOURCES
from shortcut_probe.files import write_json
from shortcut_probe.pipeline.estimates.costs import CUDA_MB, Costs
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES, STAGES
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.manifest import is_done, peak_mb

RESULTS = Path("results/measured/memory.json")
MODEL = "google-bert/bert-base-uncased"
MNLI_ROWS = SOURCES["mnli"].published_rows["train"]
TRAINING_STEPS = 3
# These run on the login node, and so ask for no memory.
LOCAL_STAGES = ("fetch_model", "fetch_data", "training_set", "evaluation_set")


def write_full_size_data(data_dir: Path, folder: Path) -> None:
    """Fill a data folder with HANS, and with MNLI's training rows repeated up to their published number."""
    rows = pl.read_parquet(data_dir / "mnli/train.parquet")
    # Each copy's premises end in its number, so that the copies are distinct rows.
    copies = [
        rows.with_columns(pl.col("premise") + f" {copy}") for copy in range(math.ceil(MNLI_ROWS / len(rows)))
    ]
    pl.concat(copies).head(MNLI_ROWS).write_parquet(folder / "mnli/train.parquet", mkdir=True)
    (folder / "hans").symlink_to((data_dir / "hans").resolve())


def run_for_peak_mb(job: Job) -> int:
    """Run a job, or the first steps of a fine-tuning, and return this process's peak memory in MB."""
    if job.stage != "finetune":
        run_job(job)
        return peak_mb()
    from shortcut_probe.training.loop import train

    def stop_early(step: int, classifier: Any) -> None:
        if step == TRAINING_STEPS:
            raise InterruptedError

    saving_at_once = replace(job.context, save_every_minutes=0)  # so that the peak includes a save
    with patch("shortcut_probe.pipeline.stages.finetune.train", lambda method, _: train(method, stop_early)):
        try:
            run_job(replace(job, context=saving_at_once))
        except InterruptedError:
            return peak_mb()
    raise AssertionError(f"the run ended before step {TRAINING_STEPS}")


def save_one_layer_model(folder: Path) -> None:
    """Save a classifier for MNLI that is quick to run, but whose states are as wide as BERT's."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    labels = dict(enumerate(SOURCES["mnli"].labels))
    model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_hidden_layers=1, id2label=labels)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)


def record_peaks(config: dict[str, Any], last_stage: str, peaks: dict[str, Any]) -> None:
    """Run a study's unfinished jobs up to a stage. `peaks` keeps each stage's highest, with its request."""
    plan = Plan(config)
    for stage in STAGES:
        for job in plan.jobs(stage):
            if is_done(job):
                continue
            peak = in_new_process(run_for_peak_mb, job)
            request = Costs(plan).memory_mb(job, 1)
            if stage in GPU_STAGES:
                request -= CUDA_MB  # a run on a CPU does not use that part
            if peak > peaks.get(stage, {}).get("peak_mb", 0):
                peaks[stage] = {"peak_mb": peak, "request_mb": None if stage in LOCAL_STAGES else request}
        if stage == last_stage:
            break


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data-dir", type=Path, required=True, help="a folder with mnli/train and hans/validation"
    )
    data_dir = parser.parse_args().data_dir
    peaks: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_full_size_data(data_dir, scratch / "data")
        config = {
            "analysis": "separability",
            "models": MODEL,
            "evaluate": "hans",
            "results_dir": scratch / "results",
            "data_dir": scratch / "data",
        }
        selections = {"all": {}, "even": {"selections": "balanced"}}
        record_peaks(config | {"experiments": selections}, "training_set", peaks)
        record_peaks(config, "finetune", peaks)
        in_new_process(save_one_layer_model, scratch / "model")
        checkpoint = {"id": str(scratch / "model"), "finetuned": True}
        record_peaks(config | {"models": checkpoint, "project": "hans"}, "project", peaks)
    write_json(RESULTS, peaks)
    for stage, memory in peaks.items():
        print(f"{stage}: {memory}")
    submitted = [memory for memory in peaks.values() if memory["request_mb"]]
    return int(any(memory["peak_mb"] > memory["request_mb"] for memory in submitted))


if __name__ == "__main__":
    sys.exit(main())
