"""Choosing among a method's candidate settings, and counting what the method cost.

A config may list several learning rates, or several values for a method's setting. Each combination is a
*candidate*, and the tables show the one with the best worst-group accuracy on the validation rows. A *group*
is the rows with one label and one value of the cue. Without a cue, all rows are one group. A *refit* only
fits a new last layer, and tries all its values of C in one job.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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
    def is_decided(self) -> bool:
        """Whether `run` is the one to show, as opposed to an unfinished one among several."""
        return len(self.tried) == 1 or bool(self.candidates)

    @property
    def settings(self) -> str | None:
        """The chosen candidate's settings, as in "C=0.1", or None if there was no choice."""
        return next((entry["settings"] for entry in self.candidates if entry["chosen"]), None)

    @property
    def seconds(self) -> float | None:
        """The time spent on training and validating all candidates. The final scoring does not count.

        It is None for a model that the study did not train.
        """
        times = [
            run.manifests[role]["seconds"]
            for run in self.tried
            for role in ("run", "held_out", "repair")
            if role in run.manifests
        ]
        return sum(times) if times else None

    @property
    def train_rows(self) -> int | None:
        """The number of training rows, or None if the model is not trained or they are yet to be drawn."""
        run = self.run
        if "run" not in run.folders:
            return None
        if "dataset" in run.manifests:
            return run.manifests["dataset"]["rows"]["train"]
        if "training_set" in run.folders:
            return run.manifests.get("training_set", {}).get("rows")
        return run.settings["sizes.train"]

    @property
    def extra_labels(self) -> str:
        """The rows whose cue the method had to know, as in "200 pool + 200 validation".

        It is "-" for a model that the study did not train.
        """
        manifests = self.run.manifests
        if "run" not in manifests:
            return "-"
        needs = extra_labels_needed(manifests.get("repair", manifests["run"])["settings"]["method"])
        parts = []
        if needs in ("cues", "edits"):
            parts.append(f"{self.train_rows:,} train")
        if needs == "pool":
            parts.append(f"{self.run.settings['sizes.pool']:,} pool")
        if self.candidates:
            parts.append(f"{self.run.settings['sizes.validation']:,} validation")
        return " + ".join(parts) or "none"


class _Candidate(NamedTuple):
    run: StoredRun
    settings: str  # those in which the candidates differ, as in "weight=0.1"
    # The accuracy of the worst group on the validation rows, and the mean of the groups, from 0 to 1. The
    # pairs compare by the worst group first, so the mean breaks ties.
    scores: tuple[float, float]


def choose_runs(runs: Sequence[StoredRun]) -> Iterator[Choice]:
    """Yield one choice for each row of the tables. Runs that would have the same row are its candidates."""
    by_place = defaultdict(list)
    for run in runs:
        by_place[json.dumps(run.place)].append(run)
    for tried in by_place.values():
        unfinished = [run for run in tried if run.missing]
        candidates = [] if unfinished else list(_validated_candidates(tried))
        if len(candidates) < 2:
            yield Choice((unfinished or tried)[0], tried, [])
            continue
        best = max(candidates, key=lambda candidate: candidate.scores)
        rows = []
        for candidate in candidates:
            worst, mean = candidate.scores
            values = (candidate.settings, 100 * worst, 100 * mean, candidate is best)
            rows.append(dict(zip(CANDIDATE_COLUMNS, values, strict=True)))
        yield Choice(best.run, tried, rows)


def _validated_candidates(tried: Sequence[StoredRun]) -> Iterator[_Candidate]:
    """Yield each candidate with its scores. A trained method with only one is not validated, and yields none.

    A refit's run stands for each of its values of C, and holds the best one's head.
    """
    varied = [key for key in tried[0].planned_settings if len({repr(run.settings[key]) for run in tried}) > 1]
    for run in tried:
        names = [f"{key.rpartition('.')[2]}={run.settings[key]}" for key in varied]
        if refit := run.manifests.get("repair"):
            for C, scores in zip(refit["settings"]["method"]["options"]["C"], refit["merits"], strict=True):
                yield _Candidate(run, " ".join([*names, f"C={C}"]), tuple(scores))
        elif "held_out" in run.folders:
            rows = run.scan_predictions("held_out").collect()
            is_correct = (rows["prediction"] == rows["label"]).to_numpy()
            yield _Candidate(run, " ".join(names), worst_group_accuracy(is_correct, rows["group"].to_numpy()))
