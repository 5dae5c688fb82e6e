"""How measurements become a verdict on a claim. Each analysis has its own claims."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import polars as pl

from shortcut_probe.analyses.eligibility import MIN_SEEDS, RULE
from shortcut_probe.data.sources import SOURCES
from shortcut_probe.report.typesetting import Panel, write_panels
from shortcut_probe.stats import SeedMean

METHOD = (
    "A cell holds if its whole 95% interval is on the claim's side of the bound, and does not hold if the "
    "whole of it is on the other. A claim holds if every cell that counts holds, and does not hold if any "
    f"one does not. {RULE}"
)


class Verdict(StrEnum):
    HOLDS = "holds"
    UNKNOWN = "not enough evidence"
    FAILS = "does not hold"


@dataclass(frozen=True)
class CellVerdict:
    cell: str
    estimate: SeedMean
    verdict: Verdict | None  # None: it does not count
    reason: str | None = None  # why not

    def unless(self, doubt: str | None) -> "CellVerdict":
        return replace(self, verdict=None, reason=doubt) if doubt else self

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
    def evidence(self) -> Panel:
        rows = [
            {
                "Cell": found.cell,
                "Measured": found.text(self.digits),
                "Verdict": found.verdict or f"{Verdict.UNKNOWN}: {found.reason}",
            }
            for found in self.findings
        ]
        return Panel(f"{self.statement} Rule: {self.rule}", rows)


Side = Callable[[str, SeedMean, float], CellVerdict]  # `above` or `below`


def judged(cell: str, estimate: SeedMean, holds: bool, fails: bool) -> CellVerdict:
    if estimate.low is None or (estimate.seeds is not None and estimate.seeds < MIN_SEEDS):
        seeds = f"it has {estimate.seeds} of the {MIN_SEEDS} seeds that it needs"
        return CellVerdict(
            cell, estimate, None, "the measure is not defined" if estimate.mean is None else seeds
        )
    return CellVerdict(
        cell, estimate, Verdict.HOLDS if holds else Verdict.FAILS if fails else Verdict.UNKNOWN
    )


def above(cell: str, estimate: SeedMean, bound: float) -> CellVerdict:
    return judged(cell, estimate, (estimate.low or 0) > bound, (estimate.high or 0) <= bound)


def below(cell: str, estimate: SeedMean, bound: float) -> CellVerdict:
    return judged(cell, estimate, (estimate.high or 0) < bound, (estimate.low or 0) >= bound)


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
            | {"reason": found.reason}
            for found in claim.findings
        ]
        whole = {"claim": claim.statement, "verdict": claim.verdict.value, "scale": claim.scale}
        rows += [whole | cell for cell in cells or [{}]]
    schema = dict.fromkeys(("claim", "verdict", "scale", "cell", "cell_verdict"), pl.String)
    numbers = dict.fromkeys(("mean", "low", "high"), pl.Float64) | {"seeds": pl.Int64, "reason": pl.String}
    pl.DataFrame(rows, schema | numbers).write_csv(folder / "claims.csv", float_precision=4)
