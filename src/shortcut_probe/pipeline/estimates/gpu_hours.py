"""A rough range of GPU hours, from arithmetic alone. No figure here has been measured on a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass

from shortcut_probe.pipeline.estimates.costs import UNFETCHED, Costs
from shortcut_probe.pipeline.estimates.model_size import ModelSize
from shortcut_probe.pipeline.job import Job

UPDATE_BYTES = 50  # that an optimiser step moves for each weight


@dataclass(frozen=True)
class Card:
    teraflops: float  # sustained, on short texts
    terabytes: float  # a second, to and from its memory
    step_seconds: float  # the least that a step takes, to launch its kernels
    start_seconds: float
    unknown_model: ModelSize  # stands in for one that has not been fetched

    def seconds(self, costs: Costs, job: Job) -> float:
        parameters, load = (costs.model_size(job) or self.unknown_model).parameters, job.context.load
        start = 0 if "run" in job.inputs else self.start_seconds  # a run does its own extractions
        forward = 2 * parameters * load.tokens / (1e12 * self.teraflops)
        if job.stage != "finetune":
            return start + forward
        training = job.settings["training"]
        steps = load.rows / (training["batch_size"] * training["accumulation"])
        update = UPDATE_BYTES * parameters * job.trains_all_weights / (1e12 * self.terabytes)
        return start + max(3 * forward + steps * update, steps * self.step_seconds)


FAST = Card(200, 2.5, 0.015, 15, ModelSize(20_000_000, 6, 384))
SLOW = Card(15, 0.7, 0.06, 60, UNFETCHED)


def gpu_hours(costs: Costs, jobs: Sequence[Job]) -> str:
    low, high = (sum(card.seconds(costs, job) for job in jobs) / 3600 for card in (FAST, SLOW))
    text = (
        f"GPU hours: roughly {_rounded(low)} to {_rounded(high)}, from a card like an H100 to one like a "
        "V100. That is arithmetic, not a measurement: 6 operations for each weight and token in training and "
        f"2 in extraction, at {FAST.teraflops:g} to {SLOW.teraflops:g} TFLOP/s; {UPDATE_BYTES} bytes a "
        f"weight for each step, at {FAST.terabytes:g} to {SLOW.terabytes:g} TB/s; at least "
        f"{1000 * FAST.step_seconds:g} to {1000 * SLOW.step_seconds:g} ms a step; and "
        f"{FAST.start_seconds:g} to {SLOW.start_seconds:g} s to start a job."
    )
    if any(costs.model_size(job) is None for job in jobs):
        text += (
            f" A model that has not been fetched counts as {FAST.unknown_model.parameters / 1e6:,.0f} to "
            f"{SLOW.unknown_model.parameters / 1e6:,.0f} million weights."
        )
    return text


def _rounded(hours: float) -> str:
    return f"{float(f'{hours:.2g}'):,g}"
