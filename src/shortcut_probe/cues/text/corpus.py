"""A shuffled sample of labelled rows, small enough for the many passes that the search for cues makes."""

from functools import cache

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import TEXT_FIELDS, text_fields, texts_of
from shortcut_probe.cues.text.lexicon import Lexicon
from shortcut_probe.cues.text.meaning import Meaning

# The sample has about MAX_CHARACTERS of text, within these limits on its rows.
MAX_CHARACTERS = 5_000_000
MIN_ROWS = 200
MAX_ROWS = 30_000


class Corpus:
    """A sample of the given rows, in a random order that is the same on every run.

    `labels` holds each row's label as a position in the sorted `label_names`, and `fields` names the one or
    two columns of text. `lexicon(field)` and `meaning(field)` describe the words of one field, and each is
    computed on first use.
    """

    def __init__(self, rows: pl.DataFrame) -> None:
        characters = sum(rows[name].str.len_chars().cast(pl.Int64).sum() for name in TEXT_FIELDS)
        affordable_rows = int(len(rows) * MAX_CHARACTERS / max(characters, 1))
        size = min(MAX_ROWS, max(MIN_ROWS, affordable_rows))
        order = np.random.default_rng(0).permutation(len(rows))
        self.rows = rows[order[:size]]
        self.fields = text_fields(self.rows)

        names, self.labels = np.unique(self.rows["label"], return_inverse=True)
        self.label_names: list[str] = names.tolist()
        self.lexicon = cache(self._lexicon)
        self.meaning = cache(self._meaning)
        # Whether each field holds sentences, and not mere lists of words. Discovery fills this in.
        self.grammar: dict[str, bool] = {}

    def _lexicon(self, field: str) -> Lexicon:
        return Lexicon(texts_of(self.rows, field), self.labels, len(self.label_names))

    def _meaning(self, field: str) -> Meaning:
        return Meaning(self.lexicon(field), self.label_names)
