"""What the tables say of a run besides its scores.

That is which of a method's candidate settings the validation rows prefer, what the method cost, and the sizes
of the run's groups. A group is one label with one value of the cue.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shortcut_probe.pipeline.registry import OWN_SHORTCUT, SHORTCUTS
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.stats import worst_group_accuracy
from shortcut_probe.training.registry import needs_of

CANDIDATE = ("settings", "worst_group", "mean_of_groups", "chosen")


@dataclass(frozen=True)
class Choice:
    result: StoredRun  # the chosen run; or an unfinished one, since a choice needs them all
    tried: Sequence[StoredRun]
    candidates: list[dict[str, Any]]  # settings, their scores on the validation rows, and whether chosen

    @property
    def settings(self) -> str | None:
        return next((entry["settings"] for entry in self.candidates if entry["chosen"]), None)

    @property
    def seconds(self) -> float | None:
        """Of every job that went into the model, and into choosing it. Scoring it does not count."""
        manifests = [
            result.manifests.get(role) for result in self.tried for role in ("run", "held_out", "repair")
        ]
        return sum(manifest["seconds"] for manifest in manifests if manifest) if any(manifests) else None

    @property
    def extra_labels(self) -> str:
        """Rows whose cue the method had to know."""
        if "run" not in (manifests := self.result.manifests):
            return "-"
        needs = needs_of(manifests.get("repair", manifests["run"])["settings"]["method"])
        sizes = manifests["run"]["settings"]["sizes"] | manifests.get("held_out", {}).get("settings", {})
        kinds = {
            "train": needs in ("cues", "edits"),
            "pool": needs == "pool",
            "validation": bool(self.candidates),
        }
        return " + ".join(f"{sizes[kind]:,} {kind}" for kind, is_used in kinds.items() if is_used) or "none"


def choices(results: Sequence[StoredRun]) -> Iterator[Choice]:
    by_cell = defaultdict(list)
    for result in results:
        by_cell[json.dumps(result.place)].append(result)
    for tried in by_cell.values():
        if unfinished := [result for result in tried if result.missing]:
            yield Choice(unfinished[0], tried, [])
            continue
        scores = _validation_scores(tried)
        best = max(scores, key=scores.__getitem__, default=None)
        candidates = [
            dict(zip(CANDIDATE, (settings, 100 * worst, 100 * mean, settings == best), strict=True))
            for settings, (worst, mean) in scores.items()
        ]
        chosen = tried[list(scores).index(best)] if best and len(tried) > 1 else tried[0]
        yield Choice(chosen, tried, candidates if len(candidates) > 1 else [])


def _validation_scores(tried: Sequence[StoredRun]) -> dict[str, tuple[float, float]]:
    if repair := tried[0].manifests.get("repair"):
        strengths = repair["settings"]["method"]["options"]["C"]
        return {f"C={C}": tuple(found) for C, found in zip(strengths, repair["merits"], strict=True)}
    if len(tried) == 1:
        return {}
    options = [result.manifests["run"]["settings"]["method"]["options"] for result in tried]
    varied = [name for name in options[0] if len({repr(own[name]) for own in options}) > 1]
    scores = {}
    for result, own in zip(tried, options, strict=True):
        rows, settings = (
            result.scan_predictions("held_out").collect(),
            " ".join(f"{n}={own[n]}" for n in varied),
        )
        correct = (rows["prediction"] == rows["label"]).to_numpy()
        scores[settings] = worst_group_accuracy(correct, rows["group"].to_numpy())
    return scores


def task_labels(result: StoredRun) -> list[str]:
    """In the order of the rows' numbers, which an outside checkpoint's outputs need not have."""
    final = result.manifests[result.roles("final")[0]]
    return list(final.get("task_labels", final["labels"]))


def group_sizes(result: StoredRun) -> list[dict[str, Any]]:
    """Return each group's label, cue and numbers of rows.

    `train_rows` is None for a model that was trained elsewhere, or by a release that did not count them.
    """
    train, rows = (
        result.manifests.get("run", {}).get("groups"),
        result.scan_predictions("final").select("set", "group"),
    )
    counts = Counter(rows.collect().iter_rows())
    labels, entry = task_labels(result), SHORTCUTS.get(result.place["shortcut"], OWN_SHORTCUT)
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
