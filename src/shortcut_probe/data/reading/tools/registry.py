"""The tools whose exports are recognised."""

import polars as pl

from shortcut_probe.data.reading.tools import Export, chat, doccano, label_studio, preferences, prodigy

TOOLS = (label_studio, prodigy, doccano, preferences, chat)


def as_export(table: pl.DataFrame) -> Export:
    """Any other table stays as it is."""
    return next(filter(None, (tool.read_export(table) for tool in TOOLS)), Export(table, [], []))
