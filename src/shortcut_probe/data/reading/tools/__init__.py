"""What labelling and fine-tuning tools export. Each reader returns None for a table that is not its own."""

import json
from dataclasses import dataclass, field
from typing import Any

import polars as pl


@dataclass(frozen=True)
class Export:
    rows: pl.DataFrame
    answers: list[str]  # the columns that hold what the annotators chose
    notes: list[str]
    doubts: list[str] = field(default_factory=list)  # why an audit on `answers` could not clear a model


def objects_in(cell: str) -> list[dict[str, Any]]:
    """The objects of a JSON list, or none."""
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        return []
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
