"""Timing our code on the device against the usual transformers code, its *peer*.

Each makes whole passes over the same rows, one after the other. The second of two passes is timed, so that
neither pays for the first launch of its kernels. All times are in seconds.
"""

import gc
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from accelerate.state import AcceleratorState
from torch.nn.utils.rnn import pad_sequence

from benchmarks.gpu.cases import GpuCase
from benchmarks.workloads import BATCH, LEARNING_RATE, plain_mean_states
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.models.shapes import save_random_model
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import STAGES
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method

TIMED_PRODUCTS = 10  # the matrix products from which the peak rate is measured


def time_training(case: GpuCase, hardware: Hardware) -> dict[str, float]:
    """Time the second epoch of our loop, and that of Trainer with its rows grouped by length."""
    steps_per_epoch = case.rows // BATCH
    epoch_ends: list[float] = []  # our two, and then Trainer's two

    def note_epoch_end(step: int) -> None:
        if step in (steps_per_epoch, 2 * steps_per_epoch):
            epoch_ends.append(_now())

    class NotingEpochs(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
            note_epoch_end(state.global_step)

    train(Method(case.run(hardware, epochs=2)), lambda step, _: note_epoch_end(step))
    reset_between_runs()
    arguments = transformers.TrainingArguments(
        str(case.scratch),
        per_device_train_batch_size=BATCH,
        num_train_epochs=2,
        learning_rate=LEARNING_RATE,
        optim="adamw_torch_fused",
        bf16=hardware.dtype == torch.bfloat16,
        use_cpu=hardware.is_cpu,
        train_sampling_strategy="group_by_length",
        save_strategy="no",
        disable_tqdm=True,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # Trainer would use every GPU that it sees
    model = case.model(hardware.device)
    transformers.Trainer(
        model, arguments, _pad_batch, _trainer_rows(case), callbacks=[NotingEpochs()]
    ).train()
    return {"ours": epoch_ends[1] - epoch_ends[0], "peer": epoch_ends[3] - epoch_ends[2]}


def time_extraction(case: GpuCase, hardware: Hardware) -> dict[str, float]:
    """Time the mean-pooled states of all layers. The peer is a loop over padded batches, sorted by length."""
    classifier = case.classifier(hardware)
    rows = sorted(_trainer_rows(case), key=lambda row: len(row["input_ids"]))

    def batch_states(start: int) -> torch.Tensor:
        batch = _pad_batch(rows[start : start + BATCH])
        on_device = {name: values.to(hardware.device) for name, values in batch.items()}
        return plain_mean_states(classifier.model, on_device)

    def plain_loop() -> None:
        with torch.no_grad(), hardware.autocast():
            torch.cat([batch_states(start) for start in range(0, len(rows), BATCH)])

    return {
        "ours": _time_second_call(lambda: classifier.predict(case.examples.tokens, "all")),
        "peer": _time_second_call(plain_loop),
    }


def peak_flops(size: int, hardware: Hardware) -> float:
    """Return the operations per second with which the device multiplies square matrices of this size."""
    left, right = torch.randn(2, size, size, device=hardware.device, dtype=hardware.dtype)
    seconds = _time_second_call(lambda: [left @ right for _ in range(TIMED_PRODUCTS)])
    return TIMED_PRODUCTS * 2 * size**3 / seconds


def time_stages(case: GpuCase, sizes: dict[str, int]) -> dict[str, float]:
    """Time each stage of one run of the entanglement paper's sweep, without Python's start-up."""
    model_folder = case.scratch / "model"
    save_random_model(case.shape, model_folder)
    config = {
        "models": str(model_folder),
        "source": "synthetic",
        "ratios": [0.9],
        "sizes": sizes,
        "results_dir": case.scratch / "results",
        "keep": "none",
    }
    plan = Plan(config)
    seconds = {}
    for stage in STAGES:
        if plan.jobs(stage) and stage not in ("aggregate", "figures"):
            started = _now()
            for job in plan.jobs(stage):
                run_job(job)
            seconds[stage] = _now() - started
    return seconds


def reset_between_runs() -> None:
    """Free the device's memory, and reset accelerate, which would hold the process to one precision."""
    AcceleratorState._reset_state(True)
    gc.collect()
    torch.cuda.empty_cache()


def _now() -> float:
    """Read the clock, once the GPU has finished the work that is queued."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def _time_second_call(work: Callable[[], object]) -> float:
    work()
    started = _now()
    work()
    return _now() - started


def _trainer_rows(case: GpuCase) -> Any:
    """Return the case's rows as a list of dicts, which Trainer accepts as a data set."""
    pairs = zip(case.examples.tokens, case.examples.labels.tolist(), strict=True)
    return [{"input_ids": tokens.ids.tolist(), "labels": label} for tokens, label in pairs]


def _pad_batch(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    """Collate rows into a batch that is padded with the id 0, which no made-up row contains."""
    ids = pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
    return {
        "input_ids": ids,
        "attention_mask": (ids > 0).long(),
        "labels": torch.tensor([row["labels"] for row in rows]),
    }
