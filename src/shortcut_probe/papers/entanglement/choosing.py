"""Of a method's candidate settings, the one that the validation rows prefer; and what the method cost."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shortcut_probe.pipeline.store.results import RunResult
from shortcut_probe.stats import worst_group_accuracy
from shortcut_probe.training.registry import needs_of

CANDIDATE = ("settings", "worst_group", "mean_of_groups", "chosen")


@dataclass(frozen=True)
class Choice:
    result: RunResult  # the chosen run; or an unfinished one, since a choice needs them all
    tried: Sequence[RunResult]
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


def choices(results: Sequence[RunResult]) -> Iterator[Choice]:
    by_cell = defaultdict(list)
    for result in results:
        by_cell[json.dumps(result.cell)].append(result)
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


def _validation_scores(tried: Sequence[RunResult]) -> dict[str, tuple[float, float]]:
    if repair := tried[0].manifests.get("repair"):
        strengths = repair["settings"]["method"]["options"]["C"]
        return {f"C={C}": tuple(found) for C, found in zip(strengths, repair["merits"], strict=True)}
    if len(tried) == 1:
        return {}
    options = [result.manifests["run"]["settings"]["method"]["options"] for result in tried]
    varied = [name for name in options[0] if len({repr(own[name]) for own in options}) > 1]
    scores = {}
    for result, own in zip(tried, options, strict=True):
        rows, settings = result.predictions("held_out").collect(), " ".join(f"{n}={own[n]}" for n in varied)
        correct = (rows["prediction"] == rows["label"]).to_numpy()
        scores[settings] = worst_group_accuracy(correct, rows["group"].to_numpy())
    return scores
