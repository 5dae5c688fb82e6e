"""Timing our training loop against transformers' Trainer, on the same rows.

A whole epoch would take too long, so a few typical optimiser steps are timed. An array of `steps` is
[steps, rows], and holds the row indices of each. race.py explains rounds, `order` and `pause`.
"""

import statistics
import tempfile
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.trainer_pt_utils import LengthGroupedSampler

from benchmarks.race import Contender, Pause, comparison, race, run_laps
from benchmarks.workloads import BATCH, LEARNING_RATE, MAX_LENGTH, Workload
from shortcut_probe.models.hardware import detect_hardware, keep_freed_memory
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import StepPlan

TIMED_STEPS = 6
# The steps are sorted by size, so each round pairs a small one with a large one.
ROUNDS = [[step, TIMED_STEPS - 1 - step] for step in range(TIMED_STEPS // 2)]
MATRIX_SIZE = 2048  # of the square matrices whose product shows the machine's peak rate
PRODUCTS_PER_LAP = 3
FLOPS_PER_WEIGHT = 6  # for each token: two in the forward pass, and four in the backward pass


def measure(workload: Workload, accumulation: int) -> dict[str, Any]:
    """Return the entry of speed.json for optimiser steps of `accumulation` batches.

    It compares our loop with Trainer on shuffled rows, with Trainer on rows that are grouped by length, and
    with the rate at which the machine multiplies large matrices.
    """
    ids = workload.tokenizer()(*workload.texts(), truncation=True, max_length=MAX_LENGTH)["input_ids"]
    lengths = np.array([len(example) for example in ids])
    step_rows = BATCH * accumulation
    shuffled_epoch = _whole_steps(np.random.default_rng(0).permutation(len(lengths)), step_rows)
    torch.manual_seed(0)  # for the sampler
    sampler = LengthGroupedSampler(step_rows, lengths=lengths.tolist())
    grouped_epoch = _whole_steps(np.array(list(sampler)), step_rows)
    shuffled = _typical_steps(shuffled_epoch, lengths)
    grouped = _typical_steps(grouped_epoch, lengths)
    contenders: dict[str, Contender] = {
        "ours": partial(_our_loop, workload, shuffled),
        "padded": partial(_trainer, workload, shuffled),
        "grouped": partial(_trainer, workload, grouped),
        "peak": partial(_matrix_products, workload.precision),
    }
    times = race(contenders, ROUNDS, seconds=30)

    # Grouping puts other rows in a step, so its time is scaled to the number of real tokens in ours.
    scaled_rounds = [
        seconds * float(lengths[shuffled[steps]].sum() / lengths[grouped[steps]].sum())
        for seconds, steps in zip(times["grouped"].rounds, cycle(ROUNDS))
    ]
    peak_round_flops = len(ROUNDS[0]) * PRODUCTS_PER_LAP * 2 * MATRIX_SIZE**3
    peak_rate = peak_round_flops / statistics.median(times["peak"].rounds)
    round_flops = _training_flops(workload, [shuffled[steps].ravel() for steps in ROUNDS])
    our_rates = [flops / seconds for seconds, flops in zip(times["ours"].rounds, cycle(round_flops))]
    return comparison(times["ours"], times["padded"]) | {
        "against_grouped": comparison(times["ours"], replace(times["grouped"], rounds=scaled_rounds)),
        "matmul_peak_gflops": round(peak_rate / 1e9),
        "share_of_peak": round(statistics.median(our_rates) / peak_rate, 2),
        # These show whether the timed steps have as much padding as the whole epoch.
        "slots_per_token": {
            name: round(float(_padded_sizes(lengths[steps]).sum() / lengths[steps].sum()), 2)
            for name, steps in (("timed", shuffled), ("epoch", shuffled_epoch))
        },
    }


def _whole_steps(rows: np.ndarray, step_rows: int) -> np.ndarray:
    """Cut an epoch's row indices into steps, and drop a last step that is incomplete."""
    return rows[: len(rows) // step_rows * step_rows].reshape(-1, step_rows)


def _padded_sizes(lengths: np.ndarray) -> np.ndarray:
    """Return each step's tokens when every batch is padded to its longest row. `lengths` is [steps, rows]."""
    by_batch = lengths.reshape(len(lengths), -1, BATCH)
    return BATCH * by_batch.max(2).sum(1)


def _typical_steps(steps: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Choose TIMED_STEPS of an epoch's steps, at evenly spaced ranks of padded size and smallest first.

    Whole steps are kept, because batches made anew from a few rows would not pad as a real run's do.
    """
    by_size = np.argsort(_padded_sizes(lengths[steps]), kind="stable")
    ranks = ((np.arange(TIMED_STEPS) + 0.5) * len(steps) / TIMED_STEPS).astype(int)
    return steps[by_size[ranks]]


def _training_flops(workload: Workload, row_sets: list[np.ndarray]) -> list[int]:
    """Return the operations that our loop spends in the blocks' linear layers to train on each set of rows.

    Only real tokens count. A layer that we run on just the token that the head reads counts once for a row.
    """
    classifier = workload.classifier()
    lengths = np.array([len(example) for example in workload.tokens(classifier)])
    skipping = {module for part in classifier.skippable for end in part for module in end.modules()}
    weights_per_row = 0
    weights_per_token = 0
    for name, module in classifier.model.base_model.named_modules():
        if not isinstance(module, torch.nn.Linear | transformers.Conv1D) or "pooler" in name:
            continue
        if module in skipping:
            weights_per_row += module.weight.numel()
        else:
            weights_per_token += module.weight.numel()
    return [
        FLOPS_PER_WEIGHT * (weights_per_row * len(rows) + weights_per_token * int(lengths[rows].sum()))
        for rows in row_sets
    ]


def _matrix_products(precision: str, order: list[int], pause: Pause) -> None:
    """Multiply large matrices in each lap. Racing this measures the peak rate under the same load."""
    hardware = detect_hardware(precision)
    left, right, product = torch.randn(3, MATRIX_SIZE, MATRIX_SIZE).to(hardware.device, hardware.dtype)

    def multiply(_: int) -> None:
        for _ in range(PRODUCTS_PER_LAP):
            torch.mm(left, right, out=product)

    run_laps(multiply, order, pause)


def _our_loop(workload: Workload, steps: np.ndarray, order: list[int], pause: Pause) -> None:
    """Train with our loop, taking one of `steps` in each lap."""

    class GivenSteps(Method):
        def steps(self) -> StepPlan:
            return [list(steps[piece].reshape(-1, BATCH)) for piece in order]

    keep_freed_memory()
    with tempfile.TemporaryDirectory() as work:
        # The run holds all rows, so that it trains as many embeddings as a whole run would.
        train(GivenSteps(workload.training_run(Path(work))), lambda step, classifier: pause())


def _trainer(workload: Workload, steps: np.ndarray, order: list[int], pause: Pause) -> None:
    """Train with transformers' Trainer and dynamic padding, taking one of `steps` in each lap."""

    class Pausing(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            pause()

        on_step_end = on_train_begin

    tokenizer = workload.tokenizer()
    in_order = replace(workload, rows=workload.rows[steps[order].ravel()])
    encoded = tokenizer(*in_order.texts(), truncation=True, max_length=MAX_LENGTH)
    columns = dict(encoded, labels=in_order.rows["label"])
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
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
            learning_rate=LEARNING_RATE,
            optim="adamw_torch_fused",
            bf16=hardware.dtype == torch.bfloat16,
            use_cpu=hardware.is_cpu,
            train_sampling_strategy="sequential",
            save_strategy="no",
            disable_tqdm=True,
        )
        transformers.Trainer(
            model, arguments, train_dataset=rows, processing_class=tokenizer, callbacks=[Pausing()]
        ).train()
