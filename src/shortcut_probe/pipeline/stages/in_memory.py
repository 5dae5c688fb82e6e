"""Doing a run's extractions while its weights are in memory, so that they are neither written nor loaded."""

import logging
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from shortcut_probe.errors import first_line
from shortcut_probe.files import write_json
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import ExtractSettings
from shortcut_probe.pipeline.stages.extract import extraction_of, facts_of
from shortcut_probe.pipeline.stages.extraction import Extraction
from shortcut_probe.pipeline.store.arrays import PREDICTIONS, predictions_writer, scan_table
from shortcut_probe.pipeline.store.handover import EXTRACTED, FACTS, SNAPSHOTS, waiting_folder
from shortcut_probe.pipeline.store.manifest import MANIFEST
from shortcut_probe.training.snapshots import read_snapshot, save_snapshot, snapshot_weights

Weights = Iterable[tuple[str, torch.Tensor]]

logger = logging.getLogger(__name__)


class InMemory:
    """They run on a twin of the model, which has none of training's hooks, and borrows the weights."""

    def __init__(self, run: Job, work: Path, tokenizer: Any) -> None:
        self._run, self._work, self._tokenizer = run, work, tokenizer
        # A run that is trained again does not wait for its extractions' rows.
        ready = [
            job
            for job in run.context.extractions
            if all((folder / MANIFEST).exists() for folder in job.inputs_like("dataset"))
        ]
        self._tracked = [job for job in ready if job.stage == "extract_snapshots"]
        self._final = [job for job in ready if job.stage == "extract_final"]
        self._extractions: dict[str, Extraction] = {}
        self.seconds: dict[str, float] = defaultdict(float)

    def make_twin(self, model: PreTrainedModel) -> None:
        self._twin = deepcopy(model, {id(w): torch.nn.Parameter(torch.empty(0)) for w in model.parameters()})

    def snapshot(self, classifier: Classifier, step: int) -> None:
        in_fp32 = self._run.settings.get("fp32_snapshots", False)
        if self._run.context.keep == "all" or not self._tracked:
            save_snapshot(classifier, self._work / SNAPSHOTS, step, in_fp32)
        for job in self._tracked:
            self._take_step(job, snapshot_weights(classifier, in_fp32), step)

    def finish(self, classifier: Classifier, steps: Sequence[int]) -> bool:
        """Returns whether every extraction of the run has been done."""
        *earlier, last = steps
        done = []
        for job in self._tracked:
            for step in earlier:
                if not self._predictions(job, step).exists():  # an earlier attempt saved the weights instead
                    self._take_step(job, read_snapshot(self._work / SNAPSHOTS, step).items(), step)
            self._take_step(job, classifier.model.named_parameters(), last)
            with predictions_writer(waiting_folder(self._work, job)) as append:
                for step in (last, *earlier):
                    append(scan_table(self._predictions(job, step)).collect())
            done.append(job)
        for job in self._final:
            try:
                self._take(job, classifier.model.named_parameters(), last)
                done.append(job)
            except Exception as error:  # it must not cost the training
                logger.warning("%s is left to its own job: %s", job.key, first_line(error))

        (self._work / EXTRACTED).mkdir(exist_ok=True)
        for folder in {*(self._work / EXTRACTED).iterdir()} - {
            waiting_folder(self._work, job) for job in done
        }:
            shutil.rmtree(folder)
        for job in done:
            facts = facts_of(self._extractions[job.key]) | {"seconds": round(self.seconds[job.key], 2)}
            write_json(waiting_folder(self._work, job) / FACTS, facts)
        return len(done) == len(self._run.context.extractions)

    def _take_step(self, job: Job, weights: Weights, step: int) -> None:
        self._take(job, weights, step)
        (waiting_folder(self._work, job) / PREDICTIONS).replace(self._predictions(job, step))

    def _predictions(self, job: Job, step: int) -> Path:
        return waiting_folder(self._work, job) / f"{step}-{PREDICTIONS}"

    def _take(self, job: Job, weights: Weights, step: int) -> None:
        started, own = time.monotonic(), dict(self._twin.named_parameters())
        for name, weight in weights:
            own[name].data = weight.detach().float()
        if job.key not in self._extractions:
            settings = ExtractSettings.model_validate(job.settings)
            extraction = extraction_of(job, settings, self._twin, self._tokenizer, self._run)
            self._extractions[job.key] = replace(extraction, is_quiet=job in self._tracked)
        extraction = self._extractions[job.key]
        extraction.classifier.to(extraction.classifier.hardware.device)
        extraction.write(waiting_folder(self._work, job), [step])
        for weight in own.values():  # the next step's gradients need the room
            weight.data = torch.empty(0)
        self.seconds[job.key] += time.monotonic() - started
