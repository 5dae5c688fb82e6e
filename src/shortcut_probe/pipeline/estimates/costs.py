"""What a job needs in time, memory and disk, estimated from the sizes of its model and its rows.

Every estimate of time starts from the same count of the job's `Work`, and differs only in the speed that it
assumes: an old GPU's for a SLURM time limit, and a fast or a slow `Card`'s, or that of the finished jobs, for
`shortcut-probe plan`. Nothing here uses the network.
"""

import math
from dataclasses import dataclass
from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.models.shapes import SHAPES
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES, PROBE_STAGES
from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.pipeline.store.model_size import ModelSize

UNFETCHED = ModelSize(parameters=1_250_000_000, layers=26, width=2048)  # as large as any in the papers
SLOW_GPU_FLOPS = 5e12  # a time limit must hold for an old card in fp32
START_MINUTES = 10
TRAINING_FLOPS = 6  # for each weight and token
EXTRACTION_FLOPS = 2
UPDATE_BYTES = 50  # that an optimiser step moves for each weight
BASE_MB = 2000  # the interpreter and the libraries
CUDA_MB = 3000  # for each process: CUDA's libraries, and pinned buffers. An allowance, not a measurement.
ACTIVATION_BYTES = 70  # for each token, layer and feature, with a gated MLP in bf16


@dataclass(frozen=True)
class Work:
    """What a job that runs a model has to do, whatever the hardware."""

    flops: int  # floating-point operations
    steps: float  # of the optimiser; 0 for an extraction
    update_bytes: float  # that all those steps move to and from the GPU's memory
    starts: int  # 1, or 0 for an extraction that its run does, since that loads no libraries and no model


@dataclass(frozen=True)
class Card:
    """The assumed speed of a kind of GPU. None of these figures has been measured."""

    teraflops: float  # sustained, on short texts
    terabytes: float  # a second, to and from its memory
    step_seconds: float  # the least that a step takes, to launch its kernels
    start_seconds: float
    unknown_model: ModelSize  # stands in for a model that has not been fetched

    def seconds(self, work: Work) -> float:
        computing = work.flops / (1e12 * self.teraflops)
        updating = work.update_bytes / (1e12 * self.terabytes)
        launching = work.steps * self.step_seconds
        return work.starts * self.start_seconds + max(computing + updating, launching)


FAST = Card(200, 2.5, 0.015, 15, ModelSize(20_000_000, 6, 384))  # like an H100
SLOW = Card(15, 0.7, 0.06, 60, UNFETCHED)  # like a V100


@dataclass(frozen=True)
class Costs:
    plan: Plan

    def model_size(self, job: Job) -> ModelSize | None:
        """None until a hub model has been fetched, unless it is one of the papers'."""
        while "model" not in job.settings and (states := job.inputs_like("states")):
            job = self.plan.job_in(states[0])
        if "model" not in job.settings:
            return ModelSize(0, 0, 0)
        fetch = self.plan.job("fetch_model", job.settings["model"])
        if fetch.context.folder:
            return ModelSize.read(Path(fetch.context.folder))
        if shape := SHAPES.get(fetch.settings["id"]):
            return ModelSize(shape.parameters, shape.layers, shape.width, shape.vocabulary)
        try:
            size = read_manifest(Path(fetch.folder)).get("size")
        except UserError:
            return None
        return size and ModelSize(**size)

    def work(self, job: Job, unknown_model: ModelSize = UNFETCHED) -> Work:
        """Count a model job's work. `unknown_model` stands in for a model that has not been fetched."""
        weights = (self.model_size(job) or unknown_model).parameters
        load = job.context.load
        if job.stage != "finetune":
            starts = 0 if "run" in job.inputs else 1
            return Work(EXTRACTION_FLOPS * weights * load.tokens, steps=0, update_bytes=0, starts=starts)
        training = job.settings["training"]
        steps = load.rows / (training["batch_size"] * training["accumulation"])
        update_bytes = steps * UPDATE_BYTES * weights if job.trains_all_weights else 0
        return Work(TRAINING_FLOPS * weights * load.tokens, steps, update_bytes, starts=1)

    def kept_bytes(self, job: Job) -> int:
        size, keep = self._size(job), self.plan.study.keep
        if job.stage == "finetune":
            return (0 if keep == "none" else 4 * size.parameters) + self._snapshot_bytes(job)
        states = job.context.load.states
        vectors = states.get("last", 0) + states.get("all", 0) * (size.layers + 1)
        is_bf16 = keep == "none" and job.settings.get("precision") == "auto"
        return (2 if is_bf16 else 4) * size.width * vectors + 40 * job.context.load.rows

    def temporary_bytes(self, job: Job) -> int:
        """Of a run in training: the state to resume from, twice while it is replaced."""
        return 2 * (12 if job.trains_all_weights else 4) * self._size(job).parameters

    def gpu_bytes(self, job: Job) -> int:
        size = self._size(job)
        if job.stage != "finetune":
            per_feature = 2 * ACTIVATION_BYTES
        elif job.context.recomputes_activations:  # it also keeps each block's input, in fp32
            per_feature = 2 * ACTIVATION_BYTES + 4 * size.layers
        else:
            per_feature = size.layers * ACTIVATION_BYTES
        return size.gpu_bytes(job, per_feature * size.width * job.context.tokens_per_pass)

    def memory_mb(self, job: Job, attempt: int) -> int:
        size = self._size(job)
        if job.stage in PROBE_STAGES:
            extra = 40 * size.width * self._rows_at_once(job)
        else:  # fp32 weights beside the file that they came from; in training, the optimiser's state too
            extra = (
                (20 if job.stage in ("finetune", "check_method") else 10)
                * size.parameters
                * job.context.processes
            )
            load = job.context.load
            row_bytes = 1500 + 40 * load.tokens / max(load.rows, 1)  # as text and as tokens
            extra += job.context.processes * round(row_bytes * load.distinct_rows)
        libraries = (BASE_MB + (CUDA_MB if job.stage in GPU_STAGES else 0)) * job.context.processes
        return attempt * (libraries + math.ceil(extra / 1e6))

    def minutes(self, job: Job, attempt: int) -> int:
        size, seconds = self._size(job), 0.0
        if job.stage in GPU_STAGES:
            parts = [job, *job.context.extractions]
            seconds = sum(
                self.work(part).flops / SLOW_GPU_FLOPS + self.kept_bytes(part) / 5e7 for part in parts
            )
        elif job.stage in PROBE_STAGES:
            fitted = sum(self.kept_bytes(self.plan.job_in(folder)) for folder in job.inputs_like("states"))
            seconds = fitted / 1e6
        return attempt * (START_MINUTES + math.ceil((seconds + size.parameters / 1e7) / 60))

    def _size(self, job: Job) -> ModelSize:
        return self.model_size(job) or UNFETCHED

    def _snapshot_bytes(self, job: Job) -> int:
        """In fp32. Under bf16 most take half."""
        if self.plan.study.keep != "all":
            return 0
        return 4 * self._size(job).parameters * job.context.load.snapshots

    def _rows_at_once(self, job: Job) -> int:
        loads = [self.plan.job_in(folder).context.load for folder in job.inputs_like("states")]
        return sum(min(load.rows, 100_000) for load in loads)
