"""The entanglement paper's claims about bias and about CDRE, each with the rule that decides it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from shortcut_probe.papers.claims import (
    CellVerdict,
    Claim,
    Side,
    Verdict,
    above,
    all_of,
    any_of,
    below,
    every,
    judged,
    scale_of,
    to_decide,
)
from shortcut_probe.stats import SeedMean

from . import method_claims
from .cells import cell_title, finished, most_biased, with_task_titles
from .signals import MIN_RUNS, UNCONTROLLED, with_gap
from .tables import CELL, DESIGNS, SETTING, EntanglementTables, unbiased_doubt

RISE = 0.05  # of CDRE; the paper's contrast is 0.23 or more against 0.01
CORRELATION = 0.3
WIDE_GAP = 10  # points
MIN_TRACKED = 200  # rows: the gap's standard error is then at most half of WIDE_GAP
BY_DESIGN = (
    "The claim holds if it does under the crossed probes. It does not hold if it fails under each design "
    "that could test it."
)
IS_CONTROL = pl.col("shortcut") == "speaker_prefix"  # the paper expects no entanglement there
Measure = Callable[[pl.DataFrame], SeedMean]


def claims(tables: EntanglementTables) -> list[Claim]:
    rules = (
        gap_grows,
        cdre_tracks_gap,
        cdre_beats_probe_accuracy,
        cdre_rises_first,
        only_capitalization_entangles,
        method_claims.regulariser_gains,
        method_claims.regulariser_lowers_cdre,
        method_claims.regulariser_beats_control,
        method_claims.jtt_gains_little,
    )
    return [rule(tables) for rule in rules]


def gap_grows(tables: EntanglementTables) -> Claim:
    runs = _sweeps(tables, 2)
    findings = _each(runs, _by_seed(lambda own: np.polyfit(own["ratio"], own["gap"], 1)[0]), above, 0)
    rule = "the slope of the baseline's gap against the ratio, in points from 0 to 100%, is above 0."
    return Claim("The gap grows with the shortcut ratio.", rule, every(findings), findings, scale_of(runs))


def cdre_tracks_gap(tables: EntanglementTables) -> Claim:
    return _within_shortcuts(
        tables,
        "Deep CDRE tracks the gap.",
        f"for any shortcut but the prefix, over the {MIN_RUNS} or more ratios of one model and seed, the "
        f"rank correlation of final deep CDRE with the gap is above {CORRELATION}.",
        lambda runs, design: with_gap(runs, f"cdre_{design}"),
        CORRELATION,
    )


def cdre_beats_probe_accuracy(tables: EntanglementTables) -> Claim:
    def lead(runs: pl.DataFrame, design: str) -> float | None:
        ours = with_gap(runs, f"cdre_{design}")
        return None if ours is None else ours - (with_gap(runs, "shortcut_accuracy") or 0)

    rule = (
        "that rank correlation, minus the same for shortcut-probe accuracy (0 if it never varies), is "
        "above 0."
    )
    return _within_shortcuts(
        tables, "CDRE predicts the gap better than shortcut-probe accuracy.", rule, lead, 0
    )


def _within_shortcuts(
    tables: EntanglementTables,
    statement: str,
    rule: str,
    measure: Callable[[pl.DataFrame, str], float | None],
    bound: float,
) -> Claim:
    runs = _sweeps(tables, MIN_RUNS).filter(~IS_CONTROL)
    by_design = [_each(runs, _by_seed(measure, design), above, bound, design) for design in DESIGNS]
    return _either(statement, rule, by_design, runs)


def cdre_rises_first(tables: EntanglementTables) -> Claim:
    runs = most_biased(tables, "baseline").filter(~IS_CONTROL)
    steps = (
        runs.select(*CELL, "task", "unbiased_clean", "unbiased_gap", "chance")
        .join(tables.dynamics.filter(pl.col("step") > 0), on=CELL, maintain_order="left_right")
        .join(_start(tables.dynamics), on=CELL, maintain_order="left")
    )
    snapshots = pl.col("step").n_unique().over(SETTING)
    steps = steps.with_columns(snapshots=snapshots).filter(
        pl.col("snapshots") == pl.col("snapshots").max().over(SETTING[1:])  # the closest that a model has
    )
    runs = runs.join(steps, on=SETTING, how="semi", maintain_order="left")
    by_design = [[_warning(rows, design) for rows in steps.partition_by(SETTING)] for design in DESIGNS]
    rule = (
        f"at the highest ratio, and for any shortcut but the prefix, CDRE is {RISE} above both its null and "
        f"its value at step 0, at the last snapshot before the gap stays {WIDE_GAP} points above the "
        "unbiased model's. Where steps lie between that snapshot and the next, the interval reaches up to "
        f"the higher of the two. A seed needs such a snapshot, and {MIN_TRACKED} tracked rows."
    )
    return _either("CDRE rises before robustness falls.", rule, by_design, runs)


def _warning(steps: pl.DataFrame, design: str) -> CellVerdict:
    """How far CDRE had surely risen before the gap opened, and how far it may have."""
    surely, possibly, lacks = [], [], None
    for own in steps.sort("step", maintain_order=True).partition_by("seed"):
        is_wide = pl.col("gap") > pl.col("unbiased_gap").fill_null(0).clip(0) + WIDE_GAP
        stays_wide = own.select(is_wide.cast(int).cum_min(reverse=True)).to_series().to_list()
        if not stays_wide[-1]:
            lacks = "the gap does not open in every seed"
        elif stays_wide[0]:
            lacks = "the gap is open at the first snapshot, so no lead could show. Set snapshots.steps"
        else:
            pair = own.slice(stays_wide.index(1) - 1, 2).select("step", _rise(design))
            (last, before), (first, after) = pair.rows()
            surely.append(before)
            possibly.append(before if before is None or first == last + 1 else max(before, after))
    sure, most = SeedMean.over_seeds(surely), SeedMean.over_seeds(possibly)
    estimate = replace(sure, high=most.high and max(most.high, sure.high or 0))
    is_straddled = (sure.mean or 0) <= RISE < (most.mean or 0)
    needs = "closer snapshots would decide it" if is_straddled else None
    needs = needs or to_decide(sure if (sure.mean or 0) > RISE else most, RISE)
    holds, fails = (estimate.low or 0) > RISE, (estimate.high or 0) <= RISE
    found = judged(cell_title(steps, design), estimate, holds, fails, needs)
    rows = steps["clean_rows"].to_numpy().min()
    too_few = f"the gap is tracked on {rows} rows, and needs {MIN_TRACKED}" if rows < MIN_TRACKED else None
    found = found.unless(unbiased_doubt(steps) or (None if found.verdict else lacks) or too_few)
    return _under_design(found, design)


def only_capitalization_entangles(tables: EntanglementTables) -> Claim:
    sides = {"capitalization": above, "speaker_prefix": below}
    runs = most_biased(tables, "baseline").filter(pl.col("shortcut").is_in(list(sides)))
    alike = ("source", "model", "train_rows")
    runs = runs.filter(pl.col("shortcut").n_unique().over(alike) == len(sides))
    runs = runs.join(_start(tables.dynamics), on=CELL, maintain_order="left")
    findings, verdicts = [], []
    for design in DESIGNS:
        rise = _by_seed(lambda own, design: own.select(_rise(design)).item(), design)
        halves = [_each(runs.filter(shortcut=name), rise, side, RISE, design) for name, side in sides.items()]
        findings += [finding for half in halves for finding in half]
        verdicts.append(all_of(map(every, halves)))
    rule = (
        "for a model that has both shortcuts on as many rows, at the highest ratio, final deep CDRE, minus "
        f"the higher of its null and its value at step 0, is above {RISE} for capitalization and below it "
        f"for the prefix. {BY_DESIGN}"
    )
    statement = "Capitalization entangles, and the speaker prefix does not."
    return Claim(statement, rule, any_of(verdicts), findings, scale_of(runs), digits=2)


def _sweeps(tables: EntanglementTables, ratios: int) -> pl.DataFrame:
    runs = finished(tables).filter(method="baseline")
    return runs.filter(pl.col("ratio").n_unique().over(*SETTING, "seed") >= ratios)


def _by_seed(measure: Callable[..., float | None], *arguments: str) -> Measure:
    return lambda rows: SeedMean.over_seeds(measure(own, *arguments) for own in rows.partition_by("seed"))


def _either(statement: str, rule: str, by_design: list[list[CellVerdict]], runs: pl.DataFrame) -> Claim:
    """A design in which there is nothing to test has no say."""
    verdict = any_of(every(findings) for findings in by_design if any(found.verdict for found in findings))
    findings = [found for findings in by_design for found in findings]
    return Claim(statement, f"{rule} {BY_DESIGN}", verdict, findings, scale_of(runs), digits=2)


def _each(
    runs: pl.DataFrame, measure: Measure, side: Side, bound: float, design: str = ""
) -> list[CellVerdict]:
    """A verdict for each task and model."""
    return [
        _under_design(
            side(cell_title(rows, design), measure(rows), bound).unless(unbiased_doubt(rows)), design
        )
        for rows in with_task_titles(runs).partition_by(SETTING)
    ]


def _under_design(found: CellVerdict, design: str) -> CellVerdict:
    """Leave a cell of the applied design open unless it fails. No number of seeds can make it hold."""
    if design == "applied" and found.verdict in (Verdict.HOLDS, Verdict.UNKNOWN):
        return replace(found, verdict=Verdict.UNKNOWN, reason=UNCONTROLLED, needs=None)
    return found


def _start(dynamics: pl.DataFrame) -> pl.DataFrame:
    return dynamics.filter(progress=0).select(
        *CELL, *(pl.col(f"cdre_{d}").alias(f"start_{d}") for d in DESIGNS)
    )


def _rise(design: str) -> pl.Expr:
    value = pl.col(f"cdre_{design}")
    return value - pl.col(f"null_p95_{design}").clip(pl.col(f"start_{design}"))
