"""Estimate the time, memory and disk that a job needs, from the sizes of its model and its rows.

Every estimate of time starts from the same count of the job's `Work`, and differs only in the speed that it
assumes. A SLURM time limit assumes the GPU that the profile names, or else an old one. `shortcut-probe plan`
also assumes a fast and a slow `Card`, or the speed of the finished jobs. A *run* is a training job, and an
*extraction* stores a model's predictions and hidden states. Nothing here uses the network.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.models.shapes import SHAPES
from shortcut_probe.pipeline.estimates.gpus import Gpu
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES, PROBE_STAGES
from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.pipeline.store.model_size import BF16_BYTES, FP32_BYTES, ModelSize

# This stands in for a model that has not been fetched. It is as large as any in the papers.
UNFETCHED = ModelSize(parameters=1_250_000_000, layers=26, width=2048)

# Work.
TRAINING_FLOPS = 6  # for each weight and token
EXTRACTION_FLOPS = 2  # for each weight and token
UPDATE_BYTES = 50  # what an optimiser step moves to and from memory, for each weight

# The speeds behind a time limit, which must hold on slow hardware.
START_MINUTES = 10
SLOW_GPU_FLOPS = 5e12  # per second, for an old card in fp32
WRITTEN_BYTES_PER_SECOND = 5e7
PROBED_BYTES_PER_SECOND = 1e6  # of stored states
LOADED_WEIGHTS_PER_SECOND = 1e7

# What a job is expected to reach on a GPU that the profile names. None of this has been measured.
BF16_SHARE = 0.2  # of the card's peak. Much of a step is spent outside the matrix products.
FP32_SHARE = 0.6  # the same in fp32, whose slower products take most of a step
BANDWIDTH_SHARE = 0.75
LAUNCH_SECONDS = 0.004  # to launch one layer's kernels for a pass of training, which no GPU makes faster
RECOMPUTING_FACTOR = 4 / 3  # gradient checkpointing repeats the forward pass
MARGIN = 3  # a time limit allows so many times what is expected
JOB_SECONDS = 120  # and this for each job, to read and tokenise its rows or to fit its smallest probes

# Memory and disk.
BASE_MB = 2000  # for each process: the interpreter and the libraries
CUDA_MB = 3000  # for each process: CUDA's libraries, and pinned buffers. An allowance, not a measurement.
ROW_BYTES = 1500  # for each training row, as text
TOKEN_BYTES = 40  # for each token of a training row
PROBE_BYTES = 40  # for each row and feature that a probe is fitted on
MAX_PROBE_ROWS = 100_000  # a probe job is assumed to hold no more rows of one input at a time
PREDICTION_BYTES = 40  # on disk, for each row


@dataclass(frozen=True)
class Work:
    """What a job that runs a model has to do, whatever the hardware."""

    flops: int  # floating-point operations
    steps: float  # of the optimiser; 0 for an extraction
    update_bytes: float  # what all those steps move to and from the GPU's memory
    starts: int  # 1, or 0 for an extraction that its run does, since that loads no libraries and no model


@dataclass(frozen=True)
class Card:
    """The assumed speed of a kind of GPU. None of these figures has been measured."""

    teraflops: float  # sustained, on short texts
    terabytes: float  # per second, to and from its memory
    step_seconds: float  # the least that a step takes, to launch its kernels
    start_seconds: float  # to import the libraries and load the model
    unknown_model: ModelSize  # stands in for a model that has not been fetched

    def seconds(self, work: Work) -> float:
        """Estimate the time of some work on this card. Kernels are launched while earlier ones compute."""
        computing = work.flops / (1e12 * self.teraflops)
        updating = work.update_bytes / (1e12 * self.terabytes)
        launching = work.steps * self.step_seconds
        return work.starts * self.start_seconds + max(computing + updating, launching)


# These two bound the range of GPU hours: a small model on a card like an H100, and a large one on a V100.
SMALL_MODEL = ModelSize(parameters=20_000_000, layers=6, width=384)
FAST = Card(teraflops=200, terabytes=2.5, step_seconds=0.015, start_seconds=15, unknown_model=SMALL_MODEL)
SLOW = Card(teraflops=15, terabytes=0.7, step_seconds=0.06, start_seconds=60, unknown_model=UNFETCHED)


@dataclass(frozen=True)
class Costs:
    """The estimates for the jobs of one study."""

    plan: Plan
    gpus: Mapping[str, Gpu] = field(default_factory=dict)  # by stage, where the profile names one

    def model_size(self, job: Job) -> ModelSize | None:
        """Return the size of the model that a job runs, or whose states it reads. Without one, it is zero.

        None means that the size is not known yet, as for a hub model that is not one of the papers' and has
        not been fetched.
        """
        if "model" not in job.settings:
            states = job.inputs_like("states")
            return self.model_size(self.plan.job_in(states[0])) if states else ModelSize(0, 0, 0)
        fetch = self.plan.job("fetch_model", job.settings["model"])
        if fetch.context.folder:
            return ModelSize.read(Path(fetch.context.folder))
        shape = SHAPES.get(fetch.settings["id"])
        if shape:
            return ModelSize(shape.parameters, shape.layers, shape.width, shape.vocabulary)
        try:
            size = read_manifest(Path(fetch.folder)).get("size")
        except UserError:
            return None
        return ModelSize(**size) if size else None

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
        """Estimate what a model job leaves on disk: a run's weights, or an extraction's results."""
        size = self._assumed_size(job)
        keep = self.plan.study.keep
        load = job.context.load
        if job.stage == "finetune":
            # Snapshots are counted in fp32, although under bf16 most take half of that.
            copies = {"none": 0, "final": 1, "all": 1 + load.snapshots}[keep]
            return copies * FP32_BYTES * size.parameters
        vectors = load.states.get("last", 0) + load.states.get("all", 0) * (size.layers + 1)
        is_bf16 = keep == "none" and self.may_use_bf16(job)
        value_bytes = BF16_BYTES if is_bf16 else FP32_BYTES
        return value_bytes * size.width * vectors + PREDICTION_BYTES * load.rows

    def temporary_bytes(self, job: Job) -> int:
        """Estimate the disk that a run's state to resume from takes. It exists twice while it is replaced."""
        return 2 * self._assumed_size(job).resume_bytes(job)

    def gpu_bytes(self, job: Job) -> int:
        """Estimate a model job's peak memory on each GPU, under bf16 unless a named GPU will not use it."""
        size = self._assumed_size(job)
        activations = size.activation_bytes(job)
        if job.stage in self.gpus and not self.may_use_bf16(job):
            activations *= FP32_BYTES // BF16_BYTES
        return size.gpu_bytes(job, activations)

    def memory_mb(self, job: Job, attempt: int) -> int:
        """Return the main memory to ask a cluster for. A second attempt asks for twice as much, and so on."""
        size = self._assumed_size(job)
        processes = job.context.processes
        if job.stage in PROBE_STAGES:
            rows = sum(min(other.context.load.rows, MAX_PROBE_ROWS) for other in self._extractions_read(job))
            data_bytes = PROBE_BYTES * size.width * rows
        else:
            load = job.context.load
            row_bytes = ROW_BYTES + TOKEN_BYTES * load.tokens / max(load.rows, 1)
            data_bytes = processes * (size.host_bytes(job) + round(row_bytes * load.distinct_rows))
        library_mb = BASE_MB + CUDA_MB if job.stage in GPU_STAGES else BASE_MB
        return attempt * (processes * library_mb + math.ceil(data_bytes / 1e6))

    def may_use_bf16(self, job: Job) -> bool:
        """Return whether a model job will compute in bf16, as far as its config and the profile tell."""
        gpu = self.gpus.get("finetune" if "run" in job.inputs else job.stage)
        return job.settings.get("precision") == "auto" and (gpu is None or gpu.bf16_teraflops > 0)

    def fits_named_gpu(self, job: Job) -> bool:
        """Return whether a job's time request is the close one of a profile that names its GPU."""
        return job.stage in self.gpus or (job.stage in PROBE_STAGES and bool(self.gpus))

    def minutes(self, job: Job, attempt: int, sharing: int = 1) -> int:
        """Return the time limit to ask a cluster for. A second attempt asks for twice as long, and so on.

        With a named GPU, the `sharing` jobs of a submission divide the time of its start among them.
        """
        seconds = self._working_seconds(job)
        loading = self._assumed_size(job).parameters / LOADED_WEIGHTS_PER_SECOND
        if not self.fits_named_gpu(job):
            return attempt * (START_MINUTES + math.ceil((seconds + loading) / 60))
        if job.stage in GPU_STAGES:
            seconds += loading
        return attempt * math.ceil(START_MINUTES / sharing + (JOB_SECONDS + seconds) / 60)

    def expected_seconds(self, job: Job) -> float:
        """Estimate how long a model job computes on the GPU that the profile names, with no margin.

        The parts are added up, although a GPU overlaps some of them. A run includes its extractions.
        """
        gpu = self.gpus[job.stage]
        layers = self._assumed_size(job).layers
        seconds = 0.0
        for part in (job, *job.context.extractions):
            teraflops = FP32_SHARE * gpu.fp32_teraflops
            if self.may_use_bf16(part):
                teraflops = BF16_SHARE * gpu.bf16_teraflops
            work = self.work(part)
            passes = max(work.steps, part.context.load.tokens / part.context.token_budget)
            launching = passes * layers * LAUNCH_SECONDS
            if part.stage != "finetune":
                launching *= EXTRACTION_FLOPS / TRAINING_FLOPS
            computing = launching + work.flops / (1e12 * teraflops)
            if part.context.gradient_checkpointing:
                computing *= RECOMPUTING_FACTOR
            seconds += computing + work.update_bytes / (1e12 * BANDWIDTH_SHARE * gpu.terabytes)
        return seconds

    def _working_seconds(self, job: Job) -> float:
        """Return the seconds that a time limit allows for a job's computing, and for writing its files."""
        if job.stage in PROBE_STAGES:
            return sum(map(self.kept_bytes, self._extractions_read(job))) / PROBED_BYTES_PER_SECOND
        if job.stage not in GPU_STAGES:
            return 0
        parts = (job, *job.context.extractions)
        written = sum(map(self.kept_bytes, parts))
        if job.stage not in self.gpus:
            flops = sum(self.work(part).flops for part in parts)
            return flops / SLOW_GPU_FLOPS + written / WRITTEN_BYTES_PER_SECOND
        computing = MARGIN * self.expected_seconds(job)
        if job.stage == "finetune":
            # A state to resume from is saved at most once for each step.
            pause = max(60 * job.context.save_every_minutes, computing / max(self.work(job).steps, 1))
            written += int(computing / pause) * self._assumed_size(job).resume_bytes(job) if pause else 0
        return computing + written / WRITTEN_BYTES_PER_SECOND

    def _assumed_size(self, job: Job) -> ModelSize:
        return self.model_size(job) or UNFETCHED

    def _extractions_read(self, probe: Job) -> list[Job]:
        """Return the jobs whose stored states a probe job reads."""
        return [self.plan.job_in(folder) for folder in probe.inputs_like("states")]
