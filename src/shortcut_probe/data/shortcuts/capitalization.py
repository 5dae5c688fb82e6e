"""Upper case points at label 0 (negative), lower case at label 1."""

import polars as pl

from shortcut_probe.data.shortcuts.base import InjectedShortcut


class Capitalization(InjectedShortcut):
    marked = 0
    erased_by = "is uncased: it lower-cases its input"
    remedy = "Use a cased model, such as distilbert/distilgpt2 or google-bert/bert-base-cased."

    def edit(self, text: str, text_pair: str | None, cue: int) -> tuple[str, str | None]:
        recase = str.lower if cue else str.upper
        return recase(text), text_pair and recase(text_pair)

    def read(self, rows: pl.DataFrame) -> pl.Series:
        return pl.Series([int(not text.isupper()) for text in rows["text"]], dtype=pl.Int64)
