"""The rows and models that the benchmarks run on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.cues.shortcuts import capitalization
from shortcut_probe.models.architecture import is_decoder
from shortcut_probe.models.fast.classifier import Classifier, make_classifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.models.loading import load_pretrained, load_tokenizer
from shortcut_probe.models.tokenizing import Tokenizing, Tokens
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.artefacts import read_rows

MAX_LENGTH = 128


@dataclass(frozen=True)
class Workload:
    model: Path
    rows: pl.DataFrame  # text, text_pair, label
    precision: str = "fp32"

    @property
    def classes(self) -> int:
        return self.rows["label"].n_unique()

    def tokenizer(self) -> Any:
        return load_tokenizer(self.model)

    def texts(self) -> list[list[str]]:
        return [
            column.to_list() for column in self.rows.select("text", "text_pair") if not column.has_nulls()
        ]

    def classifier(self) -> Classifier:
        labels = [str(label) for label in range(self.classes)]
        model = load_pretrained(self.model, labels, self.tokenizer().pad_token_id, seed=0)
        return make_classifier(model, detect_hardware(self.precision), MAX_LENGTH)

    def tokenizing(self, classifier: Classifier) -> Tokenizing:
        return Tokenizing(
            self.tokenizer(), MAX_LENGTH, "{text}\n{text_pair}" if is_decoder(classifier.model) else None
        )

    def tokens(self, classifier: Classifier) -> list[Tokens]:
        return self.tokenizing(classifier)(self.rows.select("text", "text_pair").rows())


def training_rows(source: str, data_dir: Path | None, scratch: Path) -> pl.DataFrame:
    """Shuffled, with labels as numbers."""
    (job,) = Plan({"source": source, "data_dir": data_dir, "results_dir": scratch}).jobs("fetch_data")
    run_job(job)
    rows = read_rows(job.path("")).filter(split="train").sample(fraction=1, shuffle=True, seed=0)
    return rows.select("text", "text_pair", label=pl.col("label").rank("dense").cast(pl.Int64) - 1)


def capitalised(rows: pl.DataFrame, cue: str = "label") -> pl.DataFrame:
    return capitalization(rows, []).inject(rows, pl.col(cue))
