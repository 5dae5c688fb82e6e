"""A run's groups: each label with each value of the cue."""

from collections import Counter
from typing import Any

from shortcut_probe.pipeline.registry import OWN_SHORTCUT, SHORTCUTS
from shortcut_probe.pipeline.store.results import RunResult


def task_labels(result: RunResult) -> list[str]:
    """In the order of the rows' numbers, which an outside checkpoint's outputs need not have."""
    final = result.manifests[result.roles("final")[0]]
    return list(final.get("task_labels", final["labels"]))


def group_sizes(result: RunResult) -> list[dict[str, Any]]:
    """The manifests of format 1 may lack the training rows' groups."""
    train, rows = (
        result.manifests.get("run", {}).get("groups"),
        result.predictions("final").select("set", "group"),
    )
    counts = Counter(rows.collect().iter_rows())
    labels, entry = task_labels(result), SHORTCUTS.get(result.cell["shortcut"], OWN_SHORTCUT)
    cues = (*entry.values, "no cue")  # which is -1
    numbers = sorted(
        tuple(map(int, group.split("/"))) for group in {*(train or ()), *(group for _, group in counts)}
    )
    return [
        {
            "label": labels[label],
            "cue": cues[cue],
            "train_rows": train and train.get(f"{label}/{cue}", 0),
            "scored_rows": counts["aligned", f"{label}/{cue}"] + counts["conflicting", f"{label}/{cue}"],
            "clean_rows": counts["clean", f"{label}/{cue}"],
        }
        for label, cue in numbers
    ]
