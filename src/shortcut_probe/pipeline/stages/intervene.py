"""The `intervene` stage, which asks whether a model's answers depend on the direction in which a cue lies.

It erases the cue's direction from one layer at a time, and scores the first rows of each view again. Two
controls get the same treatment: a random direction, which should change nothing, and the label's. The
directions are differences of means on the crossed probe rows, none of which is scored.

A job's files are like those of an extraction, so a run does this work while its weights are in memory too.
The predictions have the further columns `layer` and `erased`, and the file of states holds the directions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from transformers import PreTrainedModel

from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.models.architecture import is_decoder, output_labels
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.fast.erasing import Erasure, erasable_layers, logits_after_erasing, reaching_states
from shortcut_probe.models.hardware import keep_freed_memory
from shortcut_probe.models.tokenizing import Texts, Tokens
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import ERASED, NOTHING_ERASED, VIEWS
from shortcut_probe.pipeline.settings import InterveneSettings
from shortcut_probe.pipeline.stages.opening import (
    cached_tokenizing,
    open_checkpoint,
    open_classifier,
    open_fetched,
    shrink_frozen_weights,
)
from shortcut_probe.pipeline.store.arrays import predictions_writer, states_writer
from shortcut_probe.pipeline.store.artefacts import scan_rows, task_labels
from shortcut_probe.pipeline.store.manifest import read_manifest


def run(job: Job, settings: InterveneSettings) -> dict[str, Any]:
    """Intervene on the weights with which a run ended, or on a model that was fine-tuned elsewhere."""
    keep_freed_memory()
    if "run" in job.inputs:
        model, tokenizer = open_checkpoint(job)
        step = read_manifest(job.input("run"))["snapshot_steps"][-1]
        facts = {}
    else:
        model, tokenizer = open_fetched(job, settings)
        step = 0
        facts = {"task_labels": task_labels(job, settings.labels)}
    shrink_frozen_weights(job, settings, model)
    intervention = make_intervention(job, settings, model, tokenizer, job)
    intervention.write(Path(job.folder), [step])
    return intervention.facts() | facts


@dataclass(frozen=True)
class Intervention:
    """A classifier, the rows that give its directions, and the rows that it is scored on without them."""

    classifier: Classifier
    tokenize: Callable[[Sequence[Texts]], list[Tokens]]
    rows: pl.LazyFrame  # every set of the job's data set
    settings: InterveneSettings

    def write(self, folder: Path, steps: Sequence[int]) -> None:
        """Store the directions and the predictions. `steps` has the one step that the weights are from."""
        (step,) = steps
        probe_rows = self.rows.filter(set="probe_crossed").collect()
        states = reaching_states(self.classifier, self.tokenize(probe_rows.select(TEXT_COLUMNS).rows()))
        directions = _directions(states, probe_rows, self.settings.direction_seed)
        with states_writer(folder, step) as add_states:
            add_states(directions)

        layers = erasable_layers(self.classifier.model, states.shape[1] - 1)
        erasures = []
        trials: list[tuple[int | None, str]] = [(None, NOTHING_ERASED)]
        for layer in evenly_spaced(layers, self.settings.layers):
            mean_state = states[:, layer].mean(0, dtype=np.float64)
            for name, direction in zip(ERASED, directions[:, layer], strict=True):
                erasures.append(Erasure(layer, direction, float(mean_state @ direction)))
                trials.append((layer, name))

        views = [self.rows.filter(set=view).slice(0, self.settings.scored) for view in VIEWS]
        rows = pl.concat(views).collect()
        logits = self._logits(rows, erasures)
        with predictions_writer(folder) as add_predictions:
            for (erased_layer, name), of_trial in zip(trials, logits, strict=True):
                add_predictions(
                    rows.select("set", "id", "label", "group").with_columns(
                        step=pl.lit(step, pl.Int64),
                        layer=pl.lit(erased_layer, pl.Int64),
                        erased=pl.lit(name),
                        logits=pl.Series(of_trial),
                        prediction=pl.Series(of_trial.argmax(1)),
                    )
                )

    def facts(self) -> dict[str, Any]:
        """Return the manifest's entries: the hardware, and the names of the model's outputs."""
        hardware = self.classifier.hardware
        return hardware.describe() | hardware.memory_use() | {"labels": output_labels(self.classifier.model)}

    def _logits(self, rows: pl.DataFrame, erasures: Sequence[Erasure]) -> np.ndarray:
        """Return the rows' logits [1 + erasures, rows, labels]. A text that two views share is run once."""
        texts = rows.select(TEXT_COLUMNS).rows()
        distinct = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        logits = logits_after_erasing(self.classifier, self.tokenize(list(distinct)), erasures)
        return logits[:, [distinct[text] for text in texts]]


def make_intervention(
    job: Job, settings: InterveneSettings, model: PreTrainedModel, tokenizer: Any, running_job: Job
) -> Intervention:
    """Set up the work of an `intervene` job. `running_job` does that work: it is `job` itself, or its run."""
    classifier = open_classifier(running_job, settings, model)
    tokenize = cached_tokenizing(running_job, settings, tokenizer, is_decoder(model))
    return Intervention(classifier, tokenize, scan_rows(job.input("dataset")), settings)


def evenly_spaced(layers: range, count: int | None) -> list[int]:
    """Return `count` of the layers at even distances, ending with the last. With None, return them all."""
    count = min(count or len(layers), len(layers))
    return [layers[len(layers) * number // count - 1] for number in range(1, count + 1)]


def _directions(states: np.ndarray, rows: pl.DataFrame, seed: int) -> np.ndarray:
    """Return the directions of ERASED as [3, layers, features], each of length 1, or 0 if there is none.

    `states` is [rows, layers, features]. In the crossed probe rows, the cue is independent of the label.
    """

    def difference_of_means(column: str) -> np.ndarray:
        is_one = rows[column].to_numpy() == 1
        return np.asarray(
            states[is_one].mean(0, dtype=np.float64) - states[~is_one].mean(0, dtype=np.float64)
        )

    is_used = states.any(axis=0)  # zeros fill a layer that is narrower than the others
    directions = {
        "cue": difference_of_means("attribute"),
        "random": np.random.default_rng(seed).normal(size=is_used.shape) * is_used,
        "label": difference_of_means("concept"),
    }
    stacked = np.stack([directions[name] for name in ERASED])
    lengths = np.linalg.norm(stacked, axis=-1, keepdims=True)
    return np.asarray(stacked / np.where(lengths > 0, lengths, 1), dtype=np.float32)
