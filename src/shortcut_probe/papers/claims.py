"""How measurements become a verdict on a claim. Each paper has its own claims.

A cell counts only if it could have shown an effect: a model that has not learned its task shows nothing.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import t

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.analysis import HEADWAY
from shortcut_probe.report.spreadsheets import write_csv
from shortcut_probe.report.typesetting import Panel, write_panels
from shortcut_probe.stats import SeedMean

MIN_SEEDS = 3
MAX_SPREAD = 4  # points: the standard deviation over seeds
AT_CHANCE = 2  # points
RULE = (
    f"A cell counts only if it has {MIN_SEEDS} seeds and its model can do the task. Trained with no bias, "
    f"that model must get {HEADWAY:.0%} of the way from chance to 100% (70% on two balanced classes, 60% on "
    f"three), with a standard deviation over seeds of at most {MAX_SPREAD} points."
)

METHOD = (
    "A cell holds if its whole 95% interval is on the claim's side of the bound, and does not hold if the "
    "whole of it is on the other. A claim holds if every cell that counts holds, and does not hold if any "
    f"one does not. {RULE} A count of seeds that would decide a cell assumes that its mean and its spread "
    "stay as measured."
)
MOST_SEEDS = 100


def doubt_about(
    accuracies: Iterable[float | None], chance: float | None, model: str = "with no bias"
) -> str | None:
    """Why a cell cannot count, given its unbiased model's accuracy for each seed; or None if it can."""
    found = [value for value in accuracies if value is not None]
    if not found or chance is None:
        return f"the study does not measure its accuracy {model}"
    if (mean := float(np.mean(found))) < (bar := chance + HEADWAY * (100 - chance)):
        return f"{model}, the model gets {mean:.1f}%, and it needs {bar:.1f}%"
    if len(found) > 1 and (spread := float(np.std(found, ddof=1))) > MAX_SPREAD:
        return f"{model}, the model varies by {spread:.1f} points over seeds, and the limit is {MAX_SPREAD}"
    return None


def stuck_at_chance(runs: pl.DataFrame, *accuracies: str) -> str | None:
    """A claim that accuracy does or does not move is not tested by one that never leaves chance."""
    is_near = (pl.col(accuracies) - pl.col("chance")).abs() < AT_CHANCE
    is_stuck = len(runs) and runs.select(pl.all_horizontal(is_near).all()).item()
    return f"in every run, this accuracy is within {AT_CHANCE} points of chance" if is_stuck else None


class Verdict(StrEnum):
    HOLDS = "holds"
    UNKNOWN = "not enough evidence"
    FAILS = "does not hold"


@dataclass(frozen=True)
class CellVerdict:
    cell: str
    estimate: SeedMean
    verdict: Verdict | None  # None: it does not count
    reason: str | None = None  # why it does not count, or why it cannot hold
    needs: str | None = None  # what would decide a cell that counts, but is open

    def unless(self, doubt: str | None) -> "CellVerdict":
        return replace(self, verdict=None, reason=doubt, needs=None) if doubt else self

    @property
    def outcome(self) -> str:
        return ": ".join(filter(None, (self.verdict or Verdict.UNKNOWN, self.reason, self.needs)))

    def text(self, digits: int) -> str:
        mean, low, high, seeds = vars(self.estimate).values()
        if mean is None:
            return "not defined"
        interval = "" if low is None else f" ({low:z.{digits}f} to {high:z.{digits}f})"
        return f"{mean:z.{digits}f}{interval}" + (
            "" if seeds is None else f", {seeds} seed{'' if seeds == 1 else 's'}"
        )


@dataclass(frozen=True)
class Claim:
    statement: str
    rule: str
    verdict: Verdict
    findings: Sequence[CellVerdict]
    scale: str
    digits: int = 1

    @property
    def tally(self) -> str:
        """How its cells came out, if they differ."""
        counts = Counter(finding.verdict or Verdict.UNKNOWN for finding in self.findings)
        return "; ".join(f"{name}: {counts[name]}" for name in Verdict if counts[name] and len(counts) > 1)

    @property
    def reason(self) -> str:
        """Why there is no verdict, if no cell counts."""
        if any(finding.verdict for finding in self.findings):
            return ""
        return "; ".join(dict.fromkeys(str(finding.reason) for finding in self.findings))

    @property
    def obstacle(self) -> str:
        """Say why an open claim's cells could not hold, although they count."""
        if self.verdict != Verdict.UNKNOWN:
            return ""
        reasons = [finding.reason for finding in self.findings if finding.verdict and finding.reason]
        return "; ".join(dict.fromkeys(reasons))

    @property
    def evidence(self) -> Panel:
        rows = [
            {"Cell": found.cell, "Measured": found.text(self.digits), "Verdict": found.outcome}
            for found in self.findings
        ]
        return Panel(f"{self.statement} Rule: {self.rule}", rows)


Side = Callable[[str, SeedMean, float], CellVerdict]  # `above` or `below`


def judged(cell: str, estimate: SeedMean, holds: bool, fails: bool, needs: str | None) -> CellVerdict:
    if estimate.low is None or (estimate.seeds is not None and estimate.seeds < MIN_SEEDS):
        seeds = f"it has {estimate.seeds} of the {MIN_SEEDS} seeds that it needs"
        return CellVerdict(
            cell, estimate, None, "the measure is not defined" if estimate.mean is None else seeds
        )
    if holds or fails:
        return CellVerdict(cell, estimate, Verdict.HOLDS if holds else Verdict.FAILS)
    return CellVerdict(cell, estimate, Verdict.UNKNOWN, needs=needs)


def above(cell: str, estimate: SeedMean, bound: float) -> CellVerdict:
    holds, fails = (estimate.low or 0) > bound, (estimate.high or 0) <= bound
    return judged(cell, estimate, holds, fails, to_decide(estimate, bound))


def below(cell: str, estimate: SeedMean, bound: float) -> CellVerdict:
    holds, fails = (estimate.high or 0) < bound, (estimate.low or 0) >= bound
    return judged(cell, estimate, holds, fails, to_decide(estimate, bound))


def to_decide(estimate: SeedMean, bound: float) -> str | None:
    """The seeds, or for a finished checkpoint the rows, at which the interval would clear the bound."""
    if estimate.mean is None or not (half := estimate.half_width):
        return None
    distance = abs(estimate.mean - bound)
    if estimate.seeds is None:
        times = math.ceil((half / max(distance, 1e-3)) ** 2)
        return f"about {times:,} times the rows would decide it"
    counts = np.arange(estimate.seeds, MOST_SEEDS + 1)
    widths = t.ppf(0.975, counts - 1) / np.sqrt(counts)
    return enough_seeds(counts[half * widths / widths[:1] < distance])


def enough_seeds(counts: Iterable[int]) -> str:
    """`counts` are those that would do, from the fewest up."""
    if (fewest := next(iter(counts), None)) is None:
        return f"it is so near the bound that {MOST_SEEDS} seeds would not decide it"
    return f"about {fewest} seeds in all would decide it"


def every(findings: Iterable[CellVerdict]) -> Verdict:
    return all_of(finding.verdict for finding in findings if finding.verdict)


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=list(Verdict).index, default=Verdict.UNKNOWN)


def any_of(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=list(Verdict).index, default=Verdict.UNKNOWN)


def scale_of(runs: pl.DataFrame) -> str:
    """The models, training rows and seeds of the runs that a claim read."""

    def span(values: pl.Series, unit: str) -> str:
        ends = sorted({min(values), max(values)})
        return " to ".join(f"{end:,}" for end in ends) + f" {unit}{'' if ends == [1] else 's'}"

    parts = []
    for (model, source), rows in runs.group_by("model", "source", maintain_order=True):
        sizes, seeds = rows["train_rows"].drop_nulls(), rows["seed"].drop_nulls().n_unique()
        training = (
            f"{span(sizes, 'training row')}, {span(pl.Series([seeds]), 'seed')}"
            if len(sizes)
            else "a finished checkpoint"
        )
        parts.append(f"{model} on {SOURCES[source].title if source in SOURCES else source} ({training})")
    return "; ".join(parts) or "This study has no runs that could test it."


def write_claims(folder: Path, claims: Sequence[Claim]) -> None:
    verdicts = [
        {"Claim": claim.statement, "Verdict": claim.verdict.value, "Scale": claim.scale} for claim in claims
    ]
    write_panels(
        folder / "claims", [Panel("Claims.", verdicts), *(claim.evidence for claim in claims)], [METHOD]
    )
    rows = []
    for claim in claims:
        cells = [
            {"cell": found.cell, "cell_verdict": found.verdict and found.verdict.value}
            | vars(found.estimate)
            | {"reason": found.reason, "needs": found.needs}
            for found in claim.findings
        ]
        whole = {"claim": claim.statement, "verdict": claim.verdict.value, "scale": claim.scale}
        rows += [whole | cell for cell in cells or [{}]]
    schema = dict.fromkeys(("claim", "verdict", "scale", "cell", "cell_verdict"), pl.String)
    numbers = dict.fromkeys(("mean", "low", "high"), pl.Float64) | {"seeds": pl.Int64, "reason": pl.String}
    write_csv(pl.DataFrame(rows, schema | numbers | {"needs": pl.String}), folder / "claims.csv")
