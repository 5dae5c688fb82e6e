"""What a job needs: estimates from the size of its model and its rows. Uses no network."""

import math
from dataclasses import dataclass
from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.models.shapes import SHAPES
from shortcut_probe.pipeline.estimates.model_size import ModelSize
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES, PROBE_STAGES
from shortcut_probe.pipeline.store.manifest import read_manifest

UNFETCHED = ModelSize(parameters=1_250_000_000, layers=26, width=2048)  # as large as any in the papers
SLOW_GPU_FLOPS = 5e12  # a time limit must hold for an old card in fp32
START_MINUTES = 10
BASE_MB = 2000  # the interpreter and the libraries
CUDA_MB = 3000  # for each process: CUDA's libraries, and pinned buffers. An allowance, not a measurement.
ACTIVATION_BYTES = 70  # for each token, layer and feature, with a gated MLP in bf16


@dataclass(frozen=True)
class Costs:
    plan: Plan

    def model_size(self, job: Job) -> ModelSize | None:
        """None until a hub model has been fetched, unless it is one of the papers'."""
        while "model" not in job.settings and (states := job.inputs_like("states")):
            job = self._upstream(states[0])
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

    def flops(self, job: Job) -> float:
        per_token = 6 if job.stage == "finetune" else 2
        return per_token * self._size(job).parameters * job.context.load.tokens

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
            seconds = sum(self.flops(part) / SLOW_GPU_FLOPS + self.kept_bytes(part) / 5e7 for part in parts)
        elif job.stage in PROBE_STAGES:
            fitted = sum(self.kept_bytes(self._upstream(folder)) for folder in job.inputs_like("states"))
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
        loads = [self._upstream(folder).context.load for folder in job.inputs_like("states")]
        return sum(min(load.rows, 100_000) for load in loads)

    def _upstream(self, folder: Path) -> Job:
        return self.plan.job(folder.parent.name, folder.name)
