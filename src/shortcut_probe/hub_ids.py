"""Telling a hub id from a path, without the hub's slow import."""

import re
from pathlib import Path

TABLE_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xls", ".xlsx")


def is_data_set_id(source: str) -> bool:
    """A missing file in a folder that exists is a typo, and must not go to the network."""
    path = Path(source)
    is_file = path.suffix.lower() in (*TABLE_ENDINGS, ".txt", ".gz", ".zip")
    is_id = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and not is_file
    return bool(is_id) and not path.parent.exists()
