"""Each kind of job's peak memory at MNLI's full size, beside what it asks a cluster for.

The training rows that there are get repeated up to that size. A run is stopped after a few steps, since its
memory does not grow after those. States come from a model of one layer and the same width.
"""

import argparse
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import polars as pl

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
ROWS = SOURCES["mnli"].published_rows["train"]
STEPS = 3


def full_size(data_dir: Path, folder: Path) -> Path:
    rows = pl.read_parquet(data_dir / "mnli/train.parquet")
    copies = [rows.with_columns(pl.col("premise") + f" {copy}") for copy in range(-(-ROWS // len(rows)))]
    pl.concat(copies).head(ROWS).write_parquet(folder / "mnli/train.parquet", mkdir=True)
    (folder / "hans").symlink_to((data_dir / "hans").resolve())
    return folder


def peak_of(job: Job) -> int:
    if job.stage != "finetune":
        run_job(job)
        return peak_mb()
    from shortcut_probe.training.loop import train

    def stop(step: int, classifier: Any) -> None:
        if step == STEPS:
            raise InterruptedError

    with patch("shortcut_probe.pipeline.stages.finetune.train", lambda method, _: train(method, stop)):
        try:
            run_job(replace(job, context=replace(job.context, save_every_minutes=0)))
        except InterruptedError:
            return peak_mb()
    raise AssertionError("the run was too short")


def one_layer(folder: Path) -> None:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    labels = dict(enumerate(SOURCES["mnli"].labels))
    model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_hidden_layers=1, id2label=labels)
    for part in (model, AutoTokenizer.from_pretrained(MODEL)):
        part.save_pretrained(folder)


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(config: dict[str, Any], until: str, found: dict[str, Any]) -> None:
    """Of each stage, the job with the highest peak."""
    plan, stages = Plan(config), [*STAGES]
    for stage in stages[: stages.index(until) + 1]:
        for job in (job for job in plan.jobs(stage) if not is_done(job)):
            peak, asked = alone(peak_of, job), Costs(plan).memory_mb(job, 1)
            asked -= CUDA_MB * (stage in GPU_STAGES)  # which a CPU does not use
            is_submitted = stage not in ("fetch_model", "fetch_data", "training_set", "evaluation_set")
            if peak > found.get(stage, {}).get("peak_mb", 0):
                found[stage] = {"peak_mb": peak, "request_mb": asked if is_submitted else None}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="with mnli/train and hans/validation")
    data_dir, found = parser.parse_args().data_dir, dict[str, Any]()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        shared = {"analysis": "separability", "evaluate": "hans", "results_dir": scratch / "results"}
        shared["data_dir"] = full_size(data_dir, scratch / "data")
        measure(
            shared | {"models": MODEL, "experiments": {"all": {}, "even": {"selections": "balanced"}}},
            "training_set",
            found,
        )
        measure(shared | {"models": MODEL}, "finetune", found)
        alone(one_layer, scratch / "model")
        checkpoint = {"id": str(scratch / "model"), "finetuned": True}
        measure(shared | {"models": checkpoint, "project": "hans"}, "project", found)
    write_json(RESULTS, found)
    print(*(f"{stage}: {entry}" for stage, entry in found.items()), sep="\n")
    return int(any(entry["peak_mb"] > (entry["request_mb"] or entry["peak_mb"]) for entry in found.values()))


if __name__ == "__main__":
    sys.exit(main())
