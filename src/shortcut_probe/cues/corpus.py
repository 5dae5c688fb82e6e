"""Labelled rows, or a sample of them, with their words and what those mean."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import texts_of
from shortcut_probe.cues.lexicon import Lexicon
from shortcut_probe.cues.meaning import Meaning

MIN_ROWS, MAX_ROWS, MAX_CHARACTERS = 200, 30_000, 5_000_000


@dataclass
class Corpus:
    rows: pl.DataFrame
    label_names: list[str] = field(init=False)
    grammar: dict[str, bool] = field(init=False, default_factory=dict)  # by field, once it is known

    def __post_init__(self) -> None:
        characters = sum(
            self.rows[name].str.len_chars().cast(pl.Int64).sum() for name in ("text", "text_pair")
        )
        size = min(MAX_ROWS, max(MIN_ROWS, int(len(self.rows) * MAX_CHARACTERS / max(characters, 1))))
        self.rows = self.rows[np.random.default_rng(0).permutation(len(self.rows))[:size]]
        names, self.labels = np.unique(self.rows["label"], return_inverse=True)
        self.label_names = names.tolist()
        self.lexicon, self.meaning = cache(self._lexicon), cache(self._meaning)

    @property
    def fields(self) -> list[str]:
        return ["text"] if self.rows["text_pair"].has_nulls() else ["text", "text_pair"]

    def _lexicon(self, field: str) -> Lexicon:
        return Lexicon(texts_of(self.rows, field), self.labels, len(self.label_names))

    def _meaning(self, field: str) -> Meaning:
        return Meaning(self.lexicon(field), self.label_names)
