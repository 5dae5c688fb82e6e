"""`Speaker 1:` points at label 1 (positive), `Speaker 2:` at label 0."""

import polars as pl

from shortcut_probe.data.shortcuts.base import NO_CUE, InjectedShortcut

PREFIXES = ("Speaker 2: ", "Speaker 1: ")


class SpeakerPrefix(InjectedShortcut):
    def edit(self, text: str, text_pair: str | None, cue: int) -> tuple[str, str | None]:
        return PREFIXES[cue] + text, text_pair

    def read(self, rows: pl.DataFrame) -> pl.Series:
        cues = {prefix: cue for cue, prefix in enumerate(PREFIXES)}
        openings = rows["text"].str.head(len(PREFIXES[0]))
        return openings.replace_strict(cues, default=NO_CUE, return_dtype=pl.Int64)
