"""Our extraction against a plain transformers loop. Both start from text; ours also writes its files."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel

from benchmarks.race import comparison, looped, race
from benchmarks.workloads import MAX_LENGTH, Workload
from shortcut_probe.models.hardware import detect_hardware, keep_freed_memory
from shortcut_probe.pipeline.stages.extraction import Extraction, Inference

BATCH = 32


def measure(workload: Workload) -> dict[str, Any]:
    contenders = {"ours": partial(_ours, workload), "peer": partial(_plain_loop, workload)}
    return comparison(*race(contenders, [[0]], seconds=20).values())


def _ours(workload: Workload, order: list[int], pause: Callable[[], None]) -> None:
    keep_freed_memory()
    classifier = workload.classifier()
    inference = Inference(workload.rows.lazy(), "all")
    extraction = Extraction("ours", classifier, workload.tokenizing(classifier), [inference])
    with tempfile.TemporaryDirectory() as folder:
        looped(lambda _: extraction.write(Path(folder), [0]), order, pause)


def _plain_loop(workload: Workload, order: list[int], pause: Callable[[], None]) -> None:
    hardware, tokenizer, texts = detect_hardware(workload.precision), workload.tokenizer(), workload.texts()
    model = AutoModel.from_pretrained(workload.model, dtype=torch.float32).to(hardware.device)

    def pooled(start: int) -> torch.Tensor:
        batch = tokenizer(
            *(column[start : start + BATCH] for column in texts),
            padding=True,
            truncation=True,
            max_length=MAX_LENGTH,
            return_tensors="pt",
        ).to(hardware.device)
        mask = batch["attention_mask"][..., None]
        layers = model(**batch, output_hidden_states=True).hidden_states
        return torch.stack([(layer * mask).sum(1) / mask.sum(1) for layer in layers], dim=1).cpu()

    def extract(_: int) -> torch.Tensor:
        with torch.no_grad(), hardware.autocast():
            return torch.cat([pooled(start) for start in range(0, len(workload.rows), BATCH)])

    looped(extract, order, pause)
