"""Our training loop against transformers' Trainer, on the same rows."""

import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.trainer_pt_utils import LengthGroupedSampler

from benchmarks.race import Contender, comparison, looped, race
from benchmarks.workloads import MAX_LENGTH, Workload
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.hardware import detect_hardware, keep_freed_memory
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Examples, Run, Schedule

BATCH, STEPS, RATE = 32, 6, 2e-5
ROUNDS = [[step, STEPS - 1 - step] for step in range(STEPS // 2)]  # a small step and a large one
PEAK_SIZE, PEAK_REPEATS = 2048, 3


def measure(workload: Workload, accumulation: int) -> dict[str, Any]:
    ids = workload.tokenizer()(*workload.texts(), truncation=True, max_length=MAX_LENGTH)["input_ids"]
    lengths, size = np.array([len(example) for example in ids]), BATCH * accumulation
    torch.manual_seed(0)
    epoch = np.random.default_rng(0).permutation(len(lengths))
    shuffled = _typical_steps(epoch, lengths, size)
    grouped = _typical_steps(
        np.array(list(LengthGroupedSampler(size, lengths=lengths.tolist()))), lengths, size
    )
    contenders: dict[str, Contender] = {
        "ours": partial(_ours, workload, shuffled),
        "padded": partial(_trainer, workload, shuffled),
        "grouped": partial(_trainer, workload, grouped),
        "peak": partial(_matmuls, workload.precision),
    }
    times = race(contenders, ROUNDS, seconds=30)

    # Grouping makes other steps, so its time is scaled to the real tokens of ours.
    shares = cycle(float(lengths[shuffled[steps]].sum() / lengths[grouped[steps]].sum()) for steps in ROUNDS)
    scaled = replace(times["grouped"], rounds=[taken * next(shares) for taken in times["grouped"].rounds])
    peak = len(ROUNDS[0]) * PEAK_REPEATS * 2 * PEAK_SIZE**3 / statistics.median(times["peak"].rounds)
    work = cycle(_flops(workload, [shuffled[steps].ravel() for steps in ROUNDS]))
    rate = statistics.median(next(work) / taken for taken in times["ours"].rounds)
    return comparison(times["ours"], times["padded"]) | {
        "against_grouped": comparison(times["ours"], scaled),
        "matmul_peak_gflops": round(peak / 1e9),
        "share_of_peak": round(rate / peak, 2),
        "slots_per_token": {
            name: round(float(_slots(lengths[rows]).sum() / lengths[rows].sum()), 2)
            for name, rows in (("timed", shuffled), ("epoch", _whole_steps(epoch, size)))
        },
    }


def _whole_steps(epoch: np.ndarray, size: int) -> np.ndarray:
    return epoch[: len(epoch) // size * size].reshape(-1, size)


def _slots(lengths: np.ndarray) -> np.ndarray:
    """For each step, its tokens after dynamic padding. lengths: [steps, rows]."""
    return BATCH * lengths.reshape(len(lengths), -1, BATCH).max(2).sum(1)


def _typical_steps(epoch: np.ndarray, lengths: np.ndarray, size: int) -> np.ndarray:
    """[STEPS, size]: the steps of a whole epoch that stand at evenly spaced ranks of padded size.

    Batches made anew from a few steps' rows would not pad as a real run's do.
    """
    steps = _whole_steps(epoch, size)
    ranks = ((np.arange(STEPS) + 0.5) * len(steps) / STEPS).astype(int)
    return steps[np.argsort(_slots(lengths[steps]), kind="stable")[ranks]]


def _flops(workload: Workload, parts: list[np.ndarray]) -> list[int]:
    """For each part of the rows, six for each weight of a block and real token, less what we skip."""
    classifier = workload.classifier()
    lengths = np.array([len(example) for example in workload.tokens(classifier)])
    skipped = {module for part in classifier.skippable for end in part for module in end.modules()}
    linear = torch.nn.Linear | transformers.Conv1D
    return [
        sum(
            6 * module.weight.numel() * (len(rows) if module in skipped else int(lengths[rows].sum()))
            for name, module in classifier.model.base_model.named_modules()
            if isinstance(module, linear) and "pooler" not in name
        )
        for rows in parts
    ]


def _matmuls(precision: str, order: list[int], pause: Callable[[], None]) -> None:
    hardware = detect_hardware(precision)
    a, b, product = torch.randn(3, PEAK_SIZE, PEAK_SIZE).to(hardware.device, hardware.dtype)
    looped(lambda _: [torch.mm(a, b, out=product) for _ in range(PEAK_REPEATS)], order, pause)


def _ours(workload: Workload, steps: np.ndarray, order: list[int], pause: Callable[[], None]) -> None:
    class GivenSteps(Schedule):
        def plan(self, rows: int, seed: int) -> list[list[np.ndarray]]:
            return [list(steps[piece].reshape(-1, BATCH)) for piece in order]

    def on_step(step: int, classifier: Classifier) -> None:
        pause()

    keep_freed_memory()
    classifier = workload.classifier()
    # All of the rows, so that the vocabulary in use is a whole run's.
    examples = Examples(workload.tokens(classifier), workload.rows["label"].to_numpy())
    schedule = GivenSteps(1, BATCH, steps.shape[1] // BATCH, RATE, "linear", 0.0, 1.0)
    with tempfile.TemporaryDirectory() as work:
        train(Method(Run("ours", lambda: classifier, examples, {}, schedule, 0, Path(work))), on_step)


def _trainer(workload: Workload, steps: np.ndarray, order: list[int], pause: Callable[[], None]) -> None:
    class Pausing(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            pause()

        on_step_end = on_train_begin

    tokenizer = workload.tokenizer()
    chosen = replace(workload, rows=workload.rows[steps[order].ravel()])
    encoded = dict(
        tokenizer(*chosen.texts(), truncation=True, max_length=MAX_LENGTH), labels=chosen.rows["label"]
    )
    rows = [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        workload.model, num_labels=workload.classes, pad_token_id=tokenizer.pad_token_id, dtype=torch.float32
    )
    hardware = detect_hardware(workload.precision)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=BATCH,
            gradient_accumulation_steps=steps.shape[1] // BATCH,
            num_train_epochs=1,
            learning_rate=RATE,
            optim="adamw_torch_fused",
            bf16=hardware.dtype == torch.bfloat16,
            use_cpu=hardware.device.type == "cpu",
            train_sampling_strategy="sequential",
            save_strategy="no",
            disable_tqdm=True,
        )
        transformers.Trainer(
            model, arguments, train_dataset=rows, processing_class=tokenizer, callbacks=[Pausing()]
        ).train()
