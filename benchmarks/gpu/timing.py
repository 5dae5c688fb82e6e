"""Whole passes over the same rows, one contender after another. Each figure is in seconds."""

import gc
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers as tf
from accelerate.state import AcceleratorState
from torch.nn.utils.rnn import pad_sequence

from benchmarks.gpu.shapes import BATCH, RATE, Shape
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import STAGES
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def clear() -> None:
    """accelerate keeps one precision for a process, and Trainer's is not ours."""
    AcceleratorState._reset_state(True)
    gc.collect()
    torch.cuda.empty_cache()


def training(shape: Shape, hardware: Hardware) -> dict[str, float]:
    """The second of two passes, so that neither pays for its first kernels."""
    steps, marks = shape.rows // BATCH, list[float]()

    def mark(step: int) -> None:
        if step in (steps, 2 * steps):
            marks.append(now())

    class Marking(tf.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
            mark(state.global_step)

    train(Method(shape.run(hardware, epochs=2)), lambda step, _: mark(step))
    clear()
    arguments = tf.TrainingArguments(
        str(shape.scratch),
        per_device_train_batch_size=BATCH,
        num_train_epochs=2,
        learning_rate=RATE,
        optim="adamw_torch_fused",
        bf16=hardware.dtype == torch.bfloat16,
        use_cpu=hardware.is_cpu,
        train_sampling_strategy="group_by_length",
        save_strategy="no",
        disable_tqdm=True,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)
    model = shape.model(hardware.device)
    tf.Trainer(model, arguments, _padded, _rows(shape), callbacks=[Marking()]).train()
    return {"ours": marks[1] - marks[0], "peer": marks[3] - marks[2]}


def extraction(shape: Shape, hardware: Hardware) -> dict[str, float]:
    """All layers, mean-pooled. The peer is a transformers loop over batches sorted by length."""
    classifier, rows = shape.classifier(hardware), sorted(_rows(shape), key=lambda row: len(row["input_ids"]))

    def pooled(start: int) -> torch.Tensor:
        batch = {
            name: part.to(hardware.device) for name, part in _padded(rows[start : start + BATCH]).items()
        }
        mask = batch["attention_mask"][..., None]
        layers = classifier.model(**batch, output_hidden_states=True).hidden_states
        return torch.stack([(layer * mask).sum(1) / mask.sum(1) for layer in layers], dim=1).cpu()

    def plain() -> None:
        with torch.no_grad(), hardware.autocast():
            torch.cat([pooled(start) for start in range(0, len(rows), BATCH)])

    return {"ours": _second(lambda: classifier.predict(shape.examples.tokens, "all")), "peer": _second(plain)}


def peak_flops(size: int, hardware: Hardware) -> float:
    a, b = torch.randn(2, size, size, device=hardware.device, dtype=hardware.dtype)
    return 10 * 2 * size**3 / _second(lambda: [a @ b for _ in range(10)])


def whole_run(shape: Shape, hardware: Hardware, sizes: dict[str, int]) -> dict[str, float]:
    """One run of the first paper's sweep, by stage, without Python's start-up."""
    config = {
        "models": str(shape.save()),
        "source": "synthetic",
        "ratios": [0.9],
        "sizes": sizes,
    }
    plan, seconds = Plan(config | {"results_dir": shape.scratch / "results", "keep": "none"}), {}
    for stage in (stage for stage in STAGES if plan.jobs(stage) and stage not in ("aggregate", "figures")):
        started = now()
        for job in plan.jobs(stage):
            run_job(job)
        seconds[stage] = now() - started
    return seconds


def _second(work: Callable[[], object]) -> float:
    work()
    started = now()
    work()
    return now() - started


def _rows(shape: Shape) -> Any:
    pairs = zip(shape.examples.tokens, shape.examples.labels.tolist(), strict=True)
    return [{"input_ids": tokens.ids.tolist(), "labels": label} for tokens, label in pairs]


def _padded(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    ids = pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
    return {
        "input_ids": ids,
        "attention_mask": (ids > 0).long(),
        "labels": torch.tensor([row["labels"] for row in rows]),
    }
