"""Telling a hub id from a path, without the hub's slow import."""

import re
from pathlib import Path

FILE_ENDING = r"\.(csv|tsv|txt|json|jsonl|ndjson|parquet|xlsx?|gz)$"


def is_data_set_id(source: str) -> bool:
    """A missing file in a folder that exists is a typo, and must not go to the network."""
    path = Path(source)
    is_id = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and not re.search(FILE_ENDING, source, re.IGNORECASE)
    return bool(is_id) and not path.parent.exists()
