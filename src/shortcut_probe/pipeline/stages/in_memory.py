"""Doing a run's extractions while its weights are in memory, so that they are neither written nor loaded.

An *extraction* is a job that stores a model's hidden states and predictions: at each *snapshot*, which is a
chosen step of the training, or only at the end. The results wait in the run's folder, and the extraction's
own job later moves them into place (see `store/handover.py`).
"""

import logging
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from shortcut_probe.errors import first_line
from shortcut_probe.files import write_json
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import PREDICTIONS
from shortcut_probe.pipeline.settings import ExtractSettings, InterveneSettings
from shortcut_probe.pipeline.stages.extract import Extraction, make_extraction
from shortcut_probe.pipeline.stages.intervene import Intervention, make_intervention
from shortcut_probe.pipeline.store.arrays import predictions_writer, scan_table
from shortcut_probe.pipeline.store.handover import EXTRACTED, FACTS, SNAPSHOTS, waiting_folder
from shortcut_probe.pipeline.store.manifest import MANIFEST
from shortcut_probe.training.lora import has_adapters
from shortcut_probe.training.snapshots import changing_weights, read_snapshot, save_snapshot, snapshot_weights

Weights = Iterable[tuple[str, torch.Tensor]]  # a model's parameters, with their names

logger = logging.getLogger(__name__)


class InMemory:
    """The extractions of one run, which write into its work folder.

    They use a *twin* of the model: a copy with no weights of its own and none of training's hooks, which
    borrows the weights for as long as it runs. If the model has LoRA's adapters, then so has the twin, which
    shares the frozen weights and borrows only the others.
    """

    def __init__(self, run: Job, work: Path, tokenizer: Any) -> None:
        self._run = run
        self._work = work
        self._tokenizer = tokenizer
        # A run that is trained again does not wait for its extractions' rows, so some may be missing.
        ready = [
            job
            for job in run.context.extractions
            if all((folder / MANIFEST).exists() for folder in job.inputs_like("dataset"))
        ]
        self._snapshot_jobs = [job for job in ready if job.stage == "extract_snapshots"]
        # Those that store states go first, since the others can often take their logits.
        self._final_jobs = sorted(
            (job for job in ready if job.stage == "extract_final"), key=_stores_no_states
        )
        self._final_jobs += [job for job in ready if job.stage == "intervene"]
        self._final_logits: dict[bytes, np.ndarray] = {}
        self._extractions: dict[str, Extraction | Intervention] = {}  # by the job's key
        self.seconds: dict[str, float] = defaultdict(float)  # spent on each job, by its key
        self._twin: Any = None

    def make_twin(self, model: PreTrainedModel) -> None:
        """Copy a model without its weights. Call it before training changes the model."""
        # deepcopy takes these for the copies that it has made of the parameters already.
        copies: dict[int, Any] = {id(weight): weight for weight in model.parameters()}
        for weight in changing_weights(model).values():
            copies[id(weight)] = torch.nn.Parameter(torch.empty(0))
        self._twin = deepcopy(model, copies)

    def drop_twin(self) -> None:
        """Let go of the twin, which would keep its model's frozen weights on the GPU beside the next's."""
        self._twin = None

    def snapshot(self, classifier: Classifier, step: int) -> None:
        """Extract a snapshot's states. Save its weights only if they are kept, or cannot be read now."""
        in_fp32 = self._run.settings.get("fp32_snapshots", False)
        as_adapters = has_adapters(self._twin)
        if self._run.context.keep == "all" or not self._snapshot_jobs:
            save_snapshot(classifier, self._work / SNAPSHOTS, step, in_fp32, as_adapters)
        for job in self._snapshot_jobs:
            self._extract_snapshot(job, snapshot_weights(classifier, in_fp32, as_adapters), step)

    def finish(self, classifier: Classifier, steps: Sequence[int]) -> bool:
        """Extract from the final weights, and leave all results waiting for their jobs.

        `steps` are those of the snapshots, and end with the final step. Return whether every extraction of
        the run has been done. If not, the others will need its checkpoint.
        """
        *earlier, last = steps
        final_weights = changing_weights(classifier.model).items()
        for job in self._snapshot_jobs:
            for step in earlier:
                # An earlier attempt may have saved the weights instead.
                if not self._predictions_file(job, step).exists():
                    saved = read_snapshot(self._work / SNAPSHOTS, step, has_adapters(self._twin))
                    self._extract_snapshot(job, saved.items(), step)
            self._extract_snapshot(job, final_weights, last)
            with predictions_writer(waiting_folder(self._work, job)) as append:
                for step in (last, *earlier):  # the order in which the job itself would write them
                    append(scan_table(self._predictions_file(job, step)).collect())
        done = list(self._snapshot_jobs)
        for job in self._final_jobs:
            try:
                self._extract(job, final_weights, last)
                done.append(job)
            except Exception as error:  # a failure here must not cost the training
                logger.warning("%s is left to its own job: %s", job.key, first_line(error))

        # Remove what a failed extraction, or an earlier attempt with other extractions, has left.
        (self._work / EXTRACTED).mkdir(exist_ok=True)
        whole = {waiting_folder(self._work, job) for job in done}
        for folder in set((self._work / EXTRACTED).iterdir()) - whole:
            shutil.rmtree(folder)
        for job in done:
            facts = self._extractions[job.key].facts() | {"seconds": round(self.seconds[job.key], 2)}
            write_json(waiting_folder(self._work, job) / FACTS, facts)
        return len(done) == len(self._run.context.extractions)

    def _extract_snapshot(self, job: Job, weights: Weights, step: int) -> None:
        """Extract one step, and set its predictions aside so that the next step does not overwrite them."""
        self._extract(job, weights, step)
        (waiting_folder(self._work, job) / PREDICTIONS).replace(self._predictions_file(job, step))

    def _predictions_file(self, job: Job, step: int) -> Path:
        return waiting_folder(self._work, job) / f"{step}-{PREDICTIONS}"

    def _extract(self, job: Job, weights: Weights, step: int) -> None:
        """Lend the twin these weights, write a job's states and predictions, and take the weights back."""
        started = time.monotonic()
        twin_weights = changing_weights(self._twin)
        for name, weight in weights:
            twin_weights[name].data = weight.detach().float()
        if job.key not in self._extractions:
            self._extractions[job.key] = self._set_up(job)
        extraction = self._extractions[job.key]
        extraction.classifier.to(extraction.classifier.hardware.device)
        extraction.write(waiting_folder(self._work, job), [step])
        for weight in twin_weights.values():  # the next step's gradients need the room
            weight.data = torch.empty(0)
        self.seconds[job.key] += time.monotonic() - started

    def _set_up(self, job: Job) -> Extraction | Intervention:
        """Return the work of a job, to be done by the twin."""
        if job.stage == "intervene":
            intervening = InterveneSettings.model_validate(job.settings)
            return make_intervention(job, intervening, self._twin, self._tokenizer, self._run)
        settings = ExtractSettings.model_validate(job.settings)
        extraction = make_extraction(job, settings, self._twin, self._tokenizer, self._run)
        if job in self._snapshot_jobs:
            return replace(extraction, is_quiet=True)
        return replace(extraction, known_logits=self._final_logits)


def _stores_no_states(job: Job) -> bool:
    return all(reading["layers"] == "none" for reading in job.settings["readings"])
