"""Every word of a scan, with the label that it predicts most and how suspicious that is."""

import os
from pathlib import Path

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.cues.lexicon import Lexicon
from shortcut_probe.cues.tokens import written
from shortcut_probe.discovery.scan.candidates import MIN_ROWS
from shortcut_probe.discovery.scan.run import Scan
from shortcut_probe.errors import UserError
from shortcut_probe.report.spreadsheets import APOSTROPHE, write_csv


def word_table(scan: Scan) -> pl.DataFrame:
    names, corpus = list(scan.file.labels), scan.corpus
    lexicon = Lexicon(texts_of(scan.rows, BOTH), scan.labels, len(names))
    count = int(np.sum(lexicon.rows >= MIN_ROWS))
    words, labels = lexicon.words[:count], [names[label] for label in lexicon.z[:count].argmax(1)]
    meaning = scan.meaning("text" if len(scan.file.text_columns) == 1 else BOTH) if count else None
    known = np.searchsorted(corpus.label_names, labels).clip(max=len(corpus.label_names) - 1)
    columns = {
        "word": pl.Series([*map(written, words)], dtype=pl.String),
        "label": pl.Series(labels, dtype=pl.String),
        "rows": lexicon.rows[:count].astype(int),
        "z": lexicon.z[:count].max(1).astype(float).round(2),
        "suspicion": pl.Series(
            meaning.suspicion(words, known) if meaning else [None] * count, dtype=pl.Float64
        ),
    }
    return (
        pl.DataFrame(columns)
        .with_columns(pl.col("suspicion").round(4))
        .sort("z", descending=True, maintain_order=True)
    )


def write_words(table: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    try:
        write_csv(table, Path(path), APOSTROPHE, decimals=None)
    except OSError as error:
        raise UserError(
            f"--words {os.fspath(path)} cannot be written ({error.strerror}). Name another file."
        ) from None
