"""Choosing among a method's candidate settings, and counting what the method cost.

A config may list several values for a method's setting. Each combination is a *candidate*, and the tables
show the one with the best worst-group accuracy on the validation rows. A *group* is the rows with one label
and one value of the cue. A *refit* only fits a new last layer, and tries all its candidates in one job.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.stats import worst_group_accuracy
from shortcut_probe.training.registry import extra_labels_needed

CANDIDATE_COLUMNS = ("settings", "worst_group", "mean_of_groups", "chosen")


@dataclass(frozen=True)
class Choice:
    """The run that the tables show for one method and seed, with the candidates that it was chosen from."""

    run: StoredRun  # if any candidate's run is unfinished, no choice is possible, and this is that run
    tried: Sequence[StoredRun]
    # Each has CANDIDATE_COLUMNS, with accuracies in percent. The list is empty if there was no choice.
    candidates: list[dict[str, Any]]

    @property
    def settings(self) -> str | None:
        """The chosen candidate's settings, as in "C=0.1", or None if there was no choice."""
        return next((entry["settings"] for entry in self.candidates if entry["chosen"]), None)

    @property
    def seconds(self) -> float | None:
        """The time spent on training and validating all candidates. The final scoring does not count.

        It is None for a model that was trained elsewhere.
        """
        times = [
            run.manifests[role]["seconds"]
            for run in self.tried
            for role in ("run", "held_out", "repair")
            if role in run.manifests
        ]
        return sum(times) if times else None

    @property
    def extra_labels(self) -> str:
        """The rows whose cue the method had to know, as in "200 pool + 200 validation".

        It is "-" for a model that was trained elsewhere.
        """
        manifests = self.run.manifests
        if "run" not in manifests:
            return "-"
        method = manifests.get("repair", manifests["run"])["settings"]["method"]
        needs = extra_labels_needed(method)
        sizes = manifests["run"]["settings"]["sizes"] | manifests.get("held_out", {}).get("settings", {})
        uses = {
            "train": needs in ("cues", "edits"),
            "pool": needs == "pool",
            "validation": bool(self.candidates),
        }
        return " + ".join(f"{sizes[name]:,} {name}" for name, is_used in uses.items() if is_used) or "none"


def choose_runs(runs: Sequence[StoredRun]) -> Iterator[Choice]:
    """Yield one choice for each row of the tables. Runs that would have the same row are its candidates."""
    by_place = defaultdict(list)
    for run in runs:
        by_place[json.dumps(run.place)].append(run)
    for tried in by_place.values():
        unfinished = [run for run in tried if run.missing]
        if unfinished:
            yield Choice(unfinished[0], tried, [])
            continue
        scores = _validation_scores(tried)
        if len(scores) < 2:
            yield Choice(tried[0], tried, [])
            continue
        best = max(scores, key=lambda settings: scores[settings])
        candidates = [
            dict(zip(CANDIDATE_COLUMNS, (settings, 100 * worst, 100 * mean, settings == best), strict=True))
            for settings, (worst, mean) in scores.items()
        ]
        # A refit has one run for all its candidates, and that run holds the best one's head.
        index = list(scores).index(best) if len(tried) > 1 else 0
        yield Choice(tried[index], tried, candidates)


def _validation_scores(tried: Sequence[StoredRun]) -> dict[str, tuple[float, float]]:
    """Return each candidate's worst and mean group accuracy on the validation rows, from 0 to 1.

    A key names the settings in which the candidates differ. The pairs compare by the worst group first, so
    the mean breaks ties. A trained method with a single candidate is not validated, and gets no entry.
    """
    refit = tried[0].manifests.get("repair")
    if refit:
        c_values = refit["settings"]["method"]["options"]["C"]
        return {f"C={C}": tuple(pair) for C, pair in zip(c_values, refit["merits"], strict=True)}
    if len(tried) == 1:
        return {}
    all_options = [run.manifests["run"]["settings"]["method"]["options"] for run in tried]
    varied = [name for name in all_options[0] if len({repr(options[name]) for options in all_options}) > 1]
    scores = {}
    for run, options in zip(tried, all_options, strict=True):
        rows = run.scan_predictions("held_out").collect()
        is_correct = (rows["prediction"] == rows["label"]).to_numpy()
        settings = " ".join(f"{name}={options[name]}" for name in varied)
        scores[settings] = worst_group_accuracy(is_correct, rows["group"].to_numpy())
    return scores
