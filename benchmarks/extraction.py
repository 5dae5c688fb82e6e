"""Timing our extraction of hidden states against a plain transformers loop.

Both start from text, and compute every layer's mean over the tokens. Only ours also writes its files. race.py
explains `order` and `pause`.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel

from benchmarks.race import Pause, comparison, race, run_laps
from benchmarks.workloads import BATCH, MAX_LENGTH, Workload, plain_mean_states
from shortcut_probe.models.hardware import detect_hardware, keep_freed_memory
from shortcut_probe.pipeline.stages.extract import Extraction, Inference


def measure(workload: Workload) -> dict[str, Any]:
    """Race the two over all of the workload's rows, and return the entry of speed.json."""
    contenders = {"ours": partial(_our_extraction, workload), "peer": partial(_plain_loop, workload)}
    return comparison(**race(contenders, rounds=[[0]], seconds=20))


def _our_extraction(workload: Workload, order: list[int], pause: Pause) -> None:
    """Extract all rows in each lap, as a study's `extract` stage does."""
    keep_freed_memory()
    classifier = workload.classifier()
    inference = Inference(workload.rows.lazy(), "all")
    extraction = Extraction("ours", classifier, workload.tokenizing(classifier), [inference])
    with tempfile.TemporaryDirectory() as folder:
        run_laps(lambda _: extraction.write(Path(folder), [0]), order, pause)


def _plain_loop(workload: Workload, order: list[int], pause: Pause) -> None:
    """Extract all rows in each lap, in padded batches that keep the rows' order."""
    hardware = detect_hardware(workload.precision)
    tokenizer = workload.tokenizer()
    columns = workload.texts()
    model = AutoModel.from_pretrained(workload.model, dtype=torch.float32).to(hardware.device)

    def batch_states(start: int) -> torch.Tensor:
        texts = [column[start : start + BATCH] for column in columns]
        batch = tokenizer(*texts, padding=True, truncation=True, max_length=MAX_LENGTH, return_tensors="pt")
        return plain_mean_states(model, batch.to(hardware.device))

    def extract(_: int) -> torch.Tensor:
        with torch.no_grad(), hardware.autocast():
            return torch.cat([batch_states(start) for start in range(0, len(workload.rows), BATCH)])

    run_laps(extract, order, pause)
