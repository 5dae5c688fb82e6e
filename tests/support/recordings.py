"""Recorded results, which later versions of the code must give again."""

import hashlib
import json
import os
from collections import defaultdict


def recorded(path, found):
    """Return the mapping that the file holds. With UPDATE_GOLDEN set, a missing file is first written."""
    if not path.exists() and os.environ.get("UPDATE_GOLDEN"):
        write_recording(path, found)
    return json.loads(path.read_text())


def write_recording(path, entries):
    """Write a mapping as JSON with one entry a line, so that a diff shows which entries have changed."""
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items()]
    path.parent.mkdir(exist_ok=True)
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def summarise_keys(plan):
    """Return, for each stage of a study's plan, its number of jobs and a hash of their cache keys."""
    keys_by_stage = defaultdict(list)
    for job in plan.jobs():
        keys_by_stage[job.stage].append(job.key)
    summaries = {}
    for stage, keys in sorted(keys_by_stage.items()):
        digest = hashlib.sha256(" ".join(sorted(keys)).encode()).hexdigest()
        summaries[stage] = f"{len(keys)} {digest[:16]}"
    return summaries
