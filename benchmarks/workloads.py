"""The rows and models that the speed benchmarks run on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import torch

from shortcut_probe.cues.shortcuts import capitalization
from shortcut_probe.models.architecture import is_decoder
from shortcut_probe.models.fast.classifier import Classifier, make_classifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.models.loading import load_pretrained, load_tokenizer
from shortcut_probe.models.tokenizing import Tokenizing, Tokens
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.training.run import Examples, Run, Schedule

BATCH = 32
LEARNING_RATE = 2e-5
MAX_LENGTH = 128


@dataclass(frozen=True)
class Workload:
    """A model and some rows. It loads nothing until asked, so it is cheap to send to another process."""

    model: Path  # a checkpoint's folder
    rows: pl.DataFrame  # columns: text, text_pair (null for single texts), and label as a number
    precision: str = "fp32"

    @property
    def classes(self) -> int:
        return self.rows["label"].n_unique()

    def tokenizer(self) -> Any:
        return load_tokenizer(self.model)

    def texts(self) -> list[list[str]]:
        """Return the arguments for a transformers tokenizer: one list of texts, or two for pairs."""
        columns = self.rows.select("text", "text_pair")
        return [column.to_list() for column in columns if not column.has_nulls()]

    def classifier(self) -> Classifier:
        """Load the model with a new head, as our own code runs it."""
        labels = [str(label) for label in range(self.classes)]
        model = load_pretrained(self.model, labels, self.tokenizer().pad_token_id, seed=0)
        return make_classifier(model, detect_hardware(self.precision), MAX_LENGTH)

    def tokenizing(self, classifier: Classifier) -> Tokenizing:
        """Return our tokenizer's wrapper. A decoder has no separator token, so a new line joins its pairs."""
        pair_template = "{text}\n{text_pair}" if is_decoder(classifier.model) else None
        return Tokenizing(self.tokenizer(), MAX_LENGTH, pair_template)

    def tokens(self, classifier: Classifier) -> list[Tokens]:
        """Tokenise all rows as our own code does."""
        return self.tokenizing(classifier)(self.rows.select("text", "text_pair").rows())

    def training_run(self, work: Path) -> Run:
        """Return a run of one epoch. The model is loaded and the rows are tokenised now, to go untimed."""
        classifier = self.classifier()
        examples = Examples(self.tokens(classifier), self.rows["label"].to_numpy())
        return Run("ours", lambda: classifier, examples, {}, plain_schedule(epochs=1), 0, work)


def plain_schedule(epochs: int) -> Schedule:
    """Return a schedule whose decay and clipping are the defaults of transformers' Trainer."""
    return Schedule(epochs, BATCH, 1, LEARNING_RATE, "linear", weight_decay=0.0, clip_norm=1.0)


def plain_mean_states(model: Any, batch: Any) -> torch.Tensor:
    """Return a padded batch's mean states [rows, layers, features] in the usual way, to compare ours with."""
    mask = batch["attention_mask"][..., None]
    layers = model(**batch, output_hidden_states=True).hidden_states
    return torch.stack([(layer * mask).sum(1) / mask.sum(1) for layer in layers], dim=1).cpu()


def training_rows(source: str, data_dir: Path | None, scratch: Path) -> pl.DataFrame:
    """Fetch a data set into `scratch`, and return its training rows, shuffled, in a `Workload`'s columns."""
    (job,) = Plan({"source": source, "data_dir": data_dir, "results_dir": scratch}).jobs("fetch_data")
    run_job(job)
    rows = read_rows(job.path("")).filter(split="train").sample(fraction=1, shuffle=True, seed=0)
    return rows.select("text", "text_pair", label=pl.col("label").rank("dense").cast(pl.Int64) - 1)


def with_capitalization_cue(rows: pl.DataFrame, column: str = "label") -> pl.DataFrame:
    """Write each text in upper case where `column` is 0, and in lower case where it is 1."""
    return capitalization(rows, []).inject(rows, pl.col(column))
