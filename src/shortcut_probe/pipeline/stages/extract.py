"""The three extraction stages, which run a model over rows and store its predictions and hidden states.

They differ in the weights: those of a fetched model, of a run's snapshots, or of its end. A *snapshot* is the
model at one step of its training. Rows go from disk to disk in chunks, so memory grows with neither the rows
nor the snapshots. A run usually does this work as it trains, through `in_memory.py`.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from transformers import PreTrainedModel

from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.errors import UserError
from shortcut_probe.models.architecture import is_decoder, last_linear, output_labels
from shortcut_probe.models.fast.classifier import Classifier, Layers
from shortcut_probe.models.hardware import keep_freed_memory
from shortcut_probe.models.tokenizing import Texts, Tokens
from shortcut_probe.pipeline.job import Job, readable_part
from shortcut_probe.pipeline.settings import ExtractSettings
from shortcut_probe.pipeline.stages.opening import (
    cached_tokenizing,
    open_checkpoint,
    open_classifier,
    open_fetched,
    shrink_frozen_weights,
)
from shortcut_probe.pipeline.stages.prompting import errors_in_config_terms, open_prompted
from shortcut_probe.pipeline.store.arrays import predictions_writer, states_writer
from shortcut_probe.pipeline.store.artefacts import scan_rows, task_labels
from shortcut_probe.pipeline.store.handover import SNAPSHOTS
from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.progress import progress_bar
from shortcut_probe.training.snapshots import load_snapshot

CHUNK_ROWS = 1024  # held in memory at once


def pretrained(job: Job, settings: ExtractSettings) -> dict[str, Any]:
    """Extract from a model as it was fetched: a tuned or prompted one, or step 0 of the runs from it."""
    if settings.prompt:
        facts = _extract_prompted(job, settings)
    else:
        model, tokenizer = open_fetched(job, settings)
        facts = _extract(job, settings, model, tokenizer, [0])
    if "dataset" in job.inputs:
        facts["task_labels"] = task_labels(job, settings.labels)
    return facts


def final(job: Job, settings: ExtractSettings) -> dict[str, Any]:
    """Extract from the weights with which a run ended."""
    model, tokenizer = open_checkpoint(job)
    last = read_manifest(job.input("run"))["snapshot_steps"][-1]
    return _extract(job, settings, model, tokenizer, [last])


def snapshots(job: Job, settings: ExtractSettings) -> dict[str, Any]:
    """Extract from each snapshot of a run. The last goes first: it is the checkpoint, which is loaded."""
    *earlier, last = read_manifest(job.input("run"))["snapshot_steps"]
    model, tokenizer = open_checkpoint(job)
    return _extract(job, settings, model, tokenizer, [last, *earlier])


def _extract(
    job: Job, settings: ExtractSettings, model: PreTrainedModel, tokenizer: Any, steps: Sequence[int]
) -> dict[str, Any]:
    """Write a job's files and return its manifest's entries. `model` has the weights of the first step."""
    keep_freed_memory()
    shrink_frozen_weights(job, settings, model)
    extraction = make_extraction(job, settings, model, tokenizer, job)

    def load_weights(step: int) -> None:
        if step != steps[0]:
            load_snapshot(extraction.classifier, job.input("run") / SNAPSHOTS, step)

    extraction.write(Path(job.folder), steps, load_weights)
    return extraction.facts()


@errors_in_config_terms()
def _extract_prompted(job: Job, settings: ExtractSettings) -> dict[str, Any]:
    """Write the files of a language model that answers a prompt, and return the manifest's entries."""
    keep_freed_memory()
    classifier = open_prompted(job, settings, settings.precision)
    tokenize = classifier.tokenize
    extraction = _extraction_of(job, settings, classifier, tokenize)
    extraction = replace(extraction, count_tokens=tokenize.counts_within_limit)
    extraction.write(Path(job.folder), [0])
    return extraction.facts()


@dataclass(frozen=True)
class Inference:
    """Rows to run a model over, and which of their states to keep.

    The inferences of one extraction share a file, so those that keep any states must keep the same layers.
    """

    rows: pl.LazyFrame
    layers: Layers = "none"
    pooling: str = "mean"  # how the states of a text's tokens become one vector


@dataclass(frozen=True)
class Extraction:
    """A classifier and the rows that it is to be run over, at one training step or several."""

    name: str  # of its progress bar
    classifier: Classifier
    tokenize: Callable[[Sequence[Texts]], list[Tokens]]
    inferences: Sequence[Inference]
    as_bf16: bool = False  # whether the states are stored in bf16, and not in fp32
    is_quiet: bool = False  # whether the progress bar is hidden
    # It gives the column `tokens`, where that is not the number of tokens that the model reads.
    count_tokens: Callable[[Sequence[Texts]], np.ndarray] | None = None
    # The logits of each chunk that these same weights have read, by `_digest`. Extractions may share it.
    known_logits: dict[bytes, np.ndarray] | None = None

    def write(
        self, folder: Path, steps: Sequence[int], load: Callable[[int], None] = lambda step: None
    ) -> None:
        """Store the predictions and states of each step. `load(step)` gives the classifier its weights."""
        sizes = [inference.rows.select(pl.len()).collect().item() for inference in self.inferences]
        with (
            predictions_writer(folder) as add_predictions,
            progress_bar(self.name, len(steps) * sum(sizes), "row", hidden=self.is_quiet) as bar,
        ):
            for step in steps:
                load(step)
                with states_writer(folder, step, self.as_bf16) as add_states:
                    for inference, rows in self._chunks(sizes):
                        add_predictions(self._infer(inference, rows, step, add_states))
                        bar.update(len(rows))

    def facts(self) -> dict[str, Any]:
        """Return the manifest's entries: the hardware, the outputs' names, and what a head refit needs."""
        model = self.classifier.model
        hardware = self.classifier.hardware
        facts: dict[str, Any] = hardware.describe() | hardware.memory_use()
        facts["labels"] = output_labels(model)
        if any(inference.layers == "readout" for inference in self.inferences):
            layer = last_linear(model)
            facts["last_linear"] = {
                "name": next(name for name, module in model.named_modules() if module is layer),
                "features": layer.in_features,
                "has_bias": layer.bias is not None,
            }
        return facts

    def _chunks(self, sizes: Sequence[int]) -> Iterator[tuple[Inference, pl.DataFrame]]:
        """Read each inference's rows a chunk at a time. `sizes` are their numbers of rows."""
        for inference, size in zip(self.inferences, sizes, strict=True):
            for start in range(0, size, CHUNK_ROWS):
                yield inference, inference.rows.slice(start, CHUNK_ROWS).collect()

    def _infer(
        self, inference: Inference, rows: pl.DataFrame, step: int, add_states: Callable[[np.ndarray], int]
    ) -> pl.DataFrame:
        """Run the classifier over a chunk, store its states, and return its rows of the predictions.

        Each distinct text is run and stored once, because the sets of a study share many of theirs.
        """
        texts = rows.select(TEXT_COLUMNS).rows()
        distinct = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        text_of_row = np.array([distinct[text] for text in texts])
        tokens = self.tokenize(list(distinct))
        logits, states = self._predict(inference, tokens)
        if not (np.isfinite(logits).all() and np.isfinite(states).all()):
            raise UserError(
                f"The model's output at step {step} is NaN or infinite. "
                "Lower training.learning_rate, or set `precision: fp32`."
            )
        if self.count_tokens:
            token_counts = self.count_tokens(list(distinct))
        else:
            token_counts = np.array([len(example) for example in tokens])
        return rows.drop(TEXT_COLUMNS).with_columns(
            step=pl.lit(step, pl.Int64),
            tokens=pl.Series(token_counts[text_of_row]),
            logits=pl.Series(logits[text_of_row]),
            prediction=pl.Series(logits.argmax(1)[text_of_row]),
            state_row=pl.Series(add_states(states) + text_of_row) if states.size else pl.lit(None, pl.Int64),
        )

    def _predict(self, inference: Inference, tokens: Sequence[Tokens]) -> tuple[np.ndarray, np.ndarray]:
        """Return a chunk's logits and states. If only logits are wanted, known ones are not computed again.

        A pass for mean states is not remembered, since it skips less and so may round differently.
        """
        wants_states = inference.layers != "none"
        if self.known_logits is None or (wants_states and inference.pooling == "mean"):
            return self.classifier.predict(tokens, inference.layers, inference.pooling)
        key = _digest(tokens, self.classifier.hardware.dtype)
        if key in self.known_logits and not wants_states:
            return self.known_logits[key], np.empty(0)
        logits, states = self.classifier.predict(tokens, inference.layers, inference.pooling)
        self.known_logits[key] = logits
        return logits, states


def _digest(tokens: Sequence[Tokens], dtype: torch.dtype) -> bytes:
    """Return a hash of what decides a chunk's logits, apart from the weights."""
    digest = hashlib.sha256(str(dtype).encode())
    for example in tokens:
        digest.update(len(example).to_bytes(8) + example.ids.tobytes())
        if example.types is not None:
            digest.update(example.types.tobytes())
    return digest.digest()


def make_extraction(
    job: Job, settings: ExtractSettings, model: PreTrainedModel, tokenizer: Any, running_job: Job
) -> Extraction:
    """Set up the work of an extraction job. `running_job` does that work: it is `job` itself, or its run."""
    classifier = open_classifier(running_job, settings, model)
    tokenize = cached_tokenizing(running_job, settings, tokenizer, is_decoder(model))
    return _extraction_of(job, settings, classifier, tokenize)


def _extraction_of(
    job: Job,
    settings: ExtractSettings,
    classifier: Classifier,
    tokenize: Callable[[Sequence[Texts]], list[Tokens]],
) -> Extraction:
    """Return the extraction that runs this classifier over a job's rows."""
    inferences = []
    for reading in settings.readings:
        rows = scan_rows(job.input(reading.input)).filter(pl.col("set").is_in(reading.sets))
        inferences.append(Inference(rows, reading.layers, reading.pooling))
    return Extraction(
        f"{readable_part(job.key)} (inference)",
        classifier,
        tokenize,
        inferences,
        as_bf16=job.context.keep == "none" and classifier.hardware.dtype == torch.bfloat16,
    )
