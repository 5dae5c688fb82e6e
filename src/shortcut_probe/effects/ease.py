"""How plainly a row's words show its label, with a cue held apart. Rows are matched on this."""

from functools import cached_property

import numpy as np
import polars as pl

from shortcut_probe.cues.corpus import Corpus
from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.cues.lexicon import PRIOR_ROWS, Lexicon
from shortcut_probe.cues.topics import SAMPLE_ROWS
from shortcut_probe.effects.contrasts import Target


class Ease:
    def __init__(self, rows: pl.DataFrame, corpus: Corpus) -> None:
        others = corpus.rows.head(SAMPLE_ROWS)
        self._tables = rows, others.filter(~texts_of(others, BOTH).is_in(texts_of(rows, BOTH).implode()))

    @cached_property
    def _lexicon(self) -> Lexicon:
        texts = pl.concat([texts_of(rows, BOTH).alias("text") for rows in self._tables])
        return Lexicon(texts, np.zeros(len(texts), dtype=int), 1)

    def of(self, target: Target) -> np.ndarray:
        """Naive Bayes on what the cue leaves unexplained, with each row left out of the counts."""
        marked = pl.concat([target.marked(rows).select("cue", "side") for rows in self._tables if len(rows)])
        residuals = marked.select(pl.col("side") - pl.col("side").mean().over("cue")).to_series().to_numpy()
        words, weights = self._lexicon.matrix, 1 / (self._lexicon.rows - 1 + PRIOR_ROWS)
        scores = words @ (weights * (words.T @ residuals)) - residuals * (words @ weights)
        return np.asarray(scores[: len(self._tables[0])])
