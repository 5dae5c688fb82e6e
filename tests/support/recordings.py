"""Recorded results, which later versions of the code must give again."""

import json
import os


def recorded(path, found):
    """Return the mapping that the file holds. With UPDATE_GOLDEN set, a missing file is first written."""
    if not path.exists() and os.environ.get("UPDATE_GOLDEN"):
        lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in found.items()]
        path.parent.mkdir(exist_ok=True)
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return json.loads(path.read_text())
