"""Turn a study's measurements into a verdict on a paper's claim. Each paper's folder has its own claims.

A claim is tested in one or more *cells*. A cell is one model on one task or evaluation set, with a figure
that is averaged over its seeds. The figure's 95% interval is compared with a bound that the claim sets.

A cell *counts* only if it could have shown an effect. One with too few seeds, or whose model has not learned
its task, is listed with the reason but has no say in the claim's verdict.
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

from shortcut_probe.data.sources import source_title
from shortcut_probe.errors import counted
from shortcut_probe.papers.columns import needed_accuracy
from shortcut_probe.pipeline.analysis import MIN_SHARE_ABOVE_CHANCE
from shortcut_probe.report.spreadsheets import write_csv
from shortcut_probe.report.typesetting import Panel, write_panels
from shortcut_probe.stats import SeedMean

MIN_SEEDS = 3  # a cell with fewer does not count
MAX_SUGGESTED_SEEDS = 100  # the search for a number of seeds that would decide a cell stops here
MAX_SPREAD = 4  # points: the largest standard deviation of accuracy over seeds in a cell that counts
CHANCE_MARGIN = 2  # points: an accuracy that is nearer than this to chance is taken to be at chance

NOT_COUNTED = "does not count"  # stands in place of the verdict of such a cell
HOW_CLAIMS_ARE_JUDGED = (
    "A claim is tested in cells. A cell is one model on one task or set, averaged over its seeds. A cell "
    "holds if its whole 95% interval is on the claim's side of the rule's bound, and does not hold if the "
    "whole interval is on the other side. A claim holds if every cell that counts holds, and does not hold "
    f"if any of them does not. A cell counts only if it has at least {MIN_SEEDS} seeds and its model can do "
    f"the task: trained with no bias, the model must get {MIN_SHARE_ABOVE_CHANCE:.0%} of the way from chance "
    "to 100% (70% on two balanced classes, 60% on three), with a standard deviation over seeds of at most "
    f"{MAX_SPREAD} points. Where we say how many seeds would decide a cell, we assume that its mean and its "
    "spread stay as measured. A model with under a tenth of the weights or the training rows of the paper's "
    "smallest can show that a claim holds, but not that it fails, and it gives way to larger models."
)


class Verdict(StrEnum):
    """The verdict on a cell or a claim. `all_of` and `any_of` rely on this order, from best to worst."""

    HOLDS = "holds"
    UNKNOWN = "not enough evidence"
    FAILS = "does not hold"
    UNTESTED = "not tested at the paper's scale"  # only a claim gets this, from `scale.py`


@dataclass(frozen=True)
class CellVerdict:
    """What one cell says about a claim."""

    cell: str  # its title
    estimate: SeedMean
    verdict: Verdict | None  # None if the cell does not count
    reason: str | None = None  # why the cell does not count
    needs: str | None = None  # what would decide a cell that counts, but whose interval includes the bound

    def excluded_if(self, reason: str | None) -> "CellVerdict":
        """Return the cell as one that does not count, for this reason. With no reason, it is unchanged."""
        return replace(self, verdict=None, reason=reason, needs=None) if reason else self

    @property
    def verdict_text(self) -> str:
        """The verdict, followed by its reason and by what would decide it, where the cell has those."""
        parts = (self.verdict or NOT_COUNTED, self.reason, self.needs)
        return ": ".join(part for part in parts if part)

    def estimate_text(self, digits: int) -> str:
        """Format the estimate as in "4.2 (1.0 to 7.4), 3 seeds"."""
        estimate = self.estimate
        if estimate.mean is None:
            return "not defined"
        text = f"{estimate.mean:z.{digits}f}"
        if estimate.low is not None:
            text += f" ({estimate.low:z.{digits}f} to {estimate.high:z.{digits}f})"
        if estimate.seeds is not None:
            text += f", {counted(estimate.seeds, 'seed')}"
        return text


@dataclass(frozen=True)
class Claim:
    """One of a paper's claims, with our verdict on it and the cells that led to that verdict."""

    statement: str
    rule: str  # in words, what is measured in each cell and the bound that it is compared with
    verdict: Verdict
    findings: Sequence[CellVerdict]
    scale: str  # the models, training rows and seeds that the verdict rests on
    digits: int = 1  # the decimals with which the cells' estimates are shown
    largest_model: str = ""  # of those that decide the verdict or, if none does, of those that were tried

    @property
    def is_tested(self) -> bool:
        """Whether any of the cells counts."""
        return any(finding.verdict for finding in self.findings)

    @property
    def tally(self) -> str:
        """The number of cells with each verdict, as in "holds: 2; does not hold: 1".

        Only the cells that count are in it. It is empty if those agree.
        """
        counts = Counter(finding.verdict for finding in self.findings if finding.verdict)
        if len(counts) < 2:
            return ""
        return "; ".join(f"{verdict}: {counts[verdict]}" for verdict in Verdict if counts[verdict])

    @property
    def reason(self) -> str:
        """The reasons why none of the cells counts, each once. Empty if any cell counts."""
        if self.is_tested:
            return ""
        return "; ".join(dict.fromkeys(str(finding.reason) for finding in self.findings))

    @property
    def evidence(self) -> Panel:
        """A table with each cell's estimate and verdict."""
        rows = [
            {
                "Cell": finding.cell,
                "Measured": finding.estimate_text(self.digits),
                "Verdict": finding.verdict_text,
            }
            for finding in self.findings
        ]
        return Panel(f"{self.statement} Rule: {self.rule}", rows)


def weak_model_reason(
    accuracies: Iterable[float | None], chance: float | None, condition: str = "with no bias"
) -> str | None:
    """Return why a model is too weak or too unsteady for its cell to count, or None if it can do its task.

    `accuracies` has one percentage for each seed, or None where that was not measured. `condition` says in
    the message how they were measured, such as "on MNLI".
    """
    measured = [accuracy for accuracy in accuracies if accuracy is not None]
    if not measured or chance is None:
        return f"the study does not measure its accuracy {condition}"
    mean = np.mean(measured)
    needed = needed_accuracy(chance)
    if mean < needed:
        return f"{condition}, the model gets {mean:.1f}%, and it needs {needed:.1f}%"
    spread = np.std(measured, ddof=1) if len(measured) > 1 else 0
    if spread > MAX_SPREAD:
        return (
            f"{condition}, the model varies by {spread:.1f} points over seeds, and the limit is {MAX_SPREAD}"
        )
    return None


def stuck_at_chance(runs: pl.DataFrame, *columns: str) -> str | None:
    """Return a reason not to count a cell whose accuracies, in these columns, are at chance in every run.

    An accuracy that never leaves chance cannot test a claim that accuracy does or does not move.
    """
    is_near_chance = (pl.col(columns) - pl.col("chance")).abs() < CHANCE_MARGIN
    if len(runs) and runs.select(pl.all_horizontal(is_near_chance).all()).item():
        return f"in every run, this accuracy is within {CHANCE_MARGIN} points of chance"
    return None


BoundTest = Callable[[str, SeedMean, float], CellVerdict]  # `judge_above` or `judge_below`


def judge_above(cell: str, estimate: SeedMean, bound: float) -> CellVerdict:
    """Judge the claim that a cell's figure is above the bound."""
    holds = estimate.low is not None and estimate.low > bound
    fails = estimate.high is not None and estimate.high <= bound
    return cell_verdict(cell, estimate, holds, fails, what_would_decide(estimate, bound))


def judge_below(cell: str, estimate: SeedMean, bound: float) -> CellVerdict:
    """Judge the claim that a cell's figure is below the bound."""
    holds = estimate.high is not None and estimate.high < bound
    fails = estimate.low is not None and estimate.low >= bound
    return cell_verdict(cell, estimate, holds, fails, what_would_decide(estimate, bound))


def cell_verdict(cell: str, estimate: SeedMean, holds: bool, fails: bool, needs: str | None) -> CellVerdict:
    """Return a cell's verdict, given whether its interval shows that the claim holds or that it fails.

    Whatever those two say, a cell with no interval or too few seeds does not count. `needs` says what would
    decide the cell, and is kept only if the cell counts and is undecided.
    """
    if estimate.mean is None:
        return CellVerdict(cell, estimate, None, "the measure is not defined")
    if estimate.low is None or (estimate.seeds is not None and estimate.seeds < MIN_SEEDS):
        reason = f"it has {estimate.seeds} of the {MIN_SEEDS} seeds that it needs"
        return CellVerdict(cell, estimate, None, reason)
    if holds or fails:
        return CellVerdict(cell, estimate, Verdict.HOLDS if holds else Verdict.FAILS)
    return CellVerdict(cell, estimate, Verdict.UNKNOWN, needs=needs)


def what_would_decide(estimate: SeedMean, bound: float) -> str | None:
    """Say how many seeds would make the t interval too narrow to include the bound.

    The mean and the spread are assumed to stay as measured. A finished checkpoint has no seeds, so the answer
    is in evaluation rows. Return None if there is no interval, or if it has no width.
    """
    half_width = estimate.half_width
    if estimate.mean is None or not half_width:
        return None
    distance = abs(estimate.mean - bound)
    if estimate.seeds is None:
        # The interval narrows with the square root of the number of rows.
        times = math.ceil((half_width / max(distance, 1e-3)) ** 2)
        return f"about {times:,} times the rows would decide it"
    seed_counts = np.arange(estimate.seeds, MAX_SUGGESTED_SEEDS + 1)
    relative_widths = t.ppf(0.975, seed_counts - 1) / np.sqrt(seed_counts)
    half_widths = half_width * relative_widths / relative_widths[:1]
    return seeds_needed_text(seed_counts[half_widths < distance])


def seeds_needed_text(sufficient_counts: Iterable[int]) -> str:
    """Name the first of these rising numbers of seeds that would decide a cell, or say that there is none."""
    fewest = next(iter(sufficient_counts), None)
    if fewest is None:
        return f"it is so near the bound that {MAX_SUGGESTED_SEEDS} seeds would not decide it"
    return f"about {fewest} seeds in all would decide it"


def claim_over_cells(
    statement: str, rule: str, findings: list[CellVerdict], runs: pl.DataFrame, digits: int = 1
) -> Claim:
    """Return a claim that must hold in every cell that counts. `runs` are those that the cells come from."""
    return Claim(statement, rule, verdict_over_cells(findings), findings, describe_scale(runs), digits)


def verdict_over_cells(findings: Iterable[CellVerdict]) -> Verdict:
    """Return the verdict on a claim that must hold in every cell that counts."""
    return all_of(finding.verdict for finding in findings if finding.verdict)


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the worst of the verdicts, for a claim that needs all of its parts. With none, it is unknown."""
    return max(verdicts, key=list(Verdict).index, default=Verdict.UNKNOWN)


def any_of(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the best of the verdicts, for a claim that needs one of its parts. With none, it is unknown."""
    return min(verdicts, key=list(Verdict).index, default=Verdict.UNKNOWN)


def describe_scale(runs: pl.DataFrame) -> str:
    """Describe the runs that a claim rests on, as in "bert on MNLI (2,000 training rows, 3 seeds)"."""
    parts = []
    for (model, source), rows in runs.group_by("model", "source", maintain_order=True):
        sizes = rows["train_rows"].drop_nulls().to_list()
        seeds = rows["seed"].drop_nulls().n_unique()
        training = "a finished checkpoint"
        if sizes:
            training = f"{counted(max(sizes), 'training row')}, {counted(seeds, 'seed')}"
            if min(sizes) < max(sizes):
                training = f"{min(sizes):,} to {training}"
        parts.append(f"{model} on {source_title(source)} ({training})")
    return "; ".join(parts) or "This study has no runs that could test it."


def write_claims(folder: Path, claims: Sequence[Claim]) -> None:
    """Write claims.md, claims.tex and claims.csv. The CSV file has a row for each cell of each claim."""
    verdicts = [
        {
            "Claim": claim.statement,
            "Verdict": claim.verdict.value,
            "Largest model": claim.largest_model or "-",
            "Scale": claim.scale,
        }
        for claim in claims
    ]
    evidence = [claim.evidence for claim in claims]
    write_panels(folder / "claims", [Panel("Claims.", verdicts), *evidence], [HOW_CLAIMS_ARE_JUDGED])

    rows: list[dict[str, object]] = []
    for claim in claims:
        about_claim: dict[str, object] = {
            "claim": claim.statement,
            "verdict": claim.verdict.value,
            "scale": claim.scale,
            "largest_model": claim.largest_model or None,
        }
        if not claim.findings:
            rows.append(about_claim)
        for finding in claim.findings:
            about_cell = {
                "cell": finding.cell,
                "cell_verdict": finding.verdict.value if finding.verdict else None,
                "reason": finding.reason,
                "needs": finding.needs,
            }
            rows.append(about_claim | about_cell | vars(finding.estimate))
    schema = {
        **dict.fromkeys(("claim", "verdict", "scale", "cell", "cell_verdict"), pl.String),
        **dict.fromkeys(("mean", "low", "high"), pl.Float64),
        "seeds": pl.Int64,
        "reason": pl.String,
        "needs": pl.String,
        "largest_model": pl.String,
    }
    write_csv(pl.DataFrame(rows, schema), folder / "claims.csv")
