"""doccano's JSONL and CSV. Its lists of labels are read as any others are; older releases need more."""

import json

import polars as pl

from shortcut_probe.data.reading.tools import Export, objects_in


def read_export(table: pl.DataFrame) -> Export | None:
    if {"Comments", "label"} <= set(table.columns):
        return Export(table.drop("Comments"), ["label"], [])
    if not {"text", "annotations", "annotation_approver"} <= set(table.columns):
        return None
    ids = [json.dumps([entry.get("label") for entry in objects_in(cell)]) for cell in table["annotations"]]
    rows = table.drop("annotations", "annotation_approver").with_columns(label=pl.Series(ids))
    return Export(
        rows, ["label"], ["It is from doccano, which stored its labels' numbers and not their names."]
    )
