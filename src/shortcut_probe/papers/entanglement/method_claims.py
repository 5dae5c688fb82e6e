"""The entanglement paper's claims about its regulariser and JTT, each with the rule that decides it."""

import math
from collections.abc import Callable
from dataclasses import astuple, replace

import polars as pl

from shortcut_probe.papers.claims import (
    CellVerdict,
    Claim,
    above,
    all_of,
    any_of,
    below,
    every,
    scale_of,
    stuck_at_chance,
)
from shortcut_probe.stats import SeedMean

from .cells import cell_title, most_biased
from .tables import DESIGNS, SETTING, EntanglementTables, unbiased_doubt

HALF_OF_TEN = 5  # points: the line between the paper's "10 points" and its "little"
MOST = 0.5
WHERE_HIGH = "where the baseline's mean final CDRE is above its null under the design that the penalty uses"
# The paper gives neither its design nor its penalty's formula, so its weight need not be ours.
ANY_PENALTY = "A task and model pass if they do with any design and weight that was tried."
GAIN = pl.col("clean") - pl.col("clean_other")


def regulariser_gains(tables: EntanglementTables) -> Claim:
    return _for_any_penalty(
        "The regulariser gains about 10 points where CDRE is high.",
        f"{WHERE_HIGH}, the gain in clean accuracy is above {HALF_OF_TEN} points.",
        _pairs(tables, "cdre", "baseline"),
        lambda rows: above(_title(rows), _mean(rows, GAIN), HALF_OF_TEN).unless(_low(rows) or _stuck(rows)),
    )


def regulariser_lowers_cdre(tables: EntanglementTables) -> Claim:
    def share_left(rows: pl.DataFrame) -> CellVerdict:
        ours, theirs = (_penalised("cdre", side).clip(1e-4) for side in ("", "_other"))
        found = below(_title(rows), _mean(rows, (ours / theirs).log()), math.log(MOST))
        *logarithms, seeds = astuple(found.estimate)
        mean, low, high = (None if value is None else math.exp(value) for value in logarithms)
        return replace(found, estimate=SeedMean(mean, low, high, seeds)).unless(_low(rows))

    rule = f"{WHERE_HIGH}, the regulariser's CDRE, divided by the baseline's of that seed, is below {MOST}."
    statement = "The regulariser removes most of a high CDRE."
    return _for_any_penalty(statement, rule, _pairs(tables, "cdre", "baseline"), share_left, digits=2)


def regulariser_beats_control(tables: EntanglementTables) -> Claim:
    return _for_any_penalty(
        "The regulariser beats simply training on its pool (our question, not the paper's claim).",
        "its clean accuracy, minus that of the baseline with the pool added, is above 0.",
        _pairs(tables, "cdre", "pooled"),
        lambda rows: above(_title(rows), _mean(rows, GAIN), 0).unless(_stuck(rows)),
    )


def jtt_gains_little(tables: EntanglementTables) -> Claim:
    runs = _pairs(tables, "jtt", "baseline")
    findings = [
        below(cell_title(rows), _mean(rows, GAIN), HALF_OF_TEN).unless(unbiased_doubt(rows) or _stuck(rows))
        for rows in runs.partition_by(SETTING)
    ]
    rule = f"its gain in clean accuracy is below {HALF_OF_TEN} points."
    return Claim("JTT gains little.", rule, every(findings), findings, scale_of(runs))


def _for_any_penalty(
    statement: str,
    rule: str,
    runs: pl.DataFrame,
    judge: Callable[[pl.DataFrame], CellVerdict],
    digits: int = 1,
) -> Claim:
    tasks = [
        [judge(rows).unless(unbiased_doubt(rows)) for rows in task.partition_by(SETTING)]
        for task in runs.partition_by("source", "shortcut", "model", "train_rows")
    ]
    counted = [[found.verdict for found in task if found.verdict] for task in tasks]
    verdict = all_of(any_of(verdicts) for verdicts in counted if verdicts)
    findings = [found for task in tasks for found in task]
    return Claim(statement, f"{rule} {ANY_PENALTY}", verdict, findings, scale_of(runs), digits)


def _pairs(tables: EntanglementTables, method: str, other: str) -> pl.DataFrame:
    """A row for each setting and seed. The columns of the other method end in `_other`."""
    runs = most_biased(tables, method, other)
    return runs.filter(method=method).join(
        runs.filter(method=other), on=(*SETTING, "seed"), suffix="_other", maintain_order="left"
    )


def _mean(rows: pl.DataFrame, value: pl.Expr) -> SeedMean:
    return SeedMean.over_seeds(rows.select(value).to_series())


def _penalised(measure: str, side: str) -> pl.Expr:
    """Under the design of each seed's own penalty, since validation rows may choose it."""
    return pl.coalesce(pl.when(penalty_design=d).then(f"{measure}_{d}{side}") for d in DESIGNS)


def _low(rows: pl.DataFrame) -> str | None:
    excess = _mean(rows, _penalised("cdre", "_other") - _penalised("null_p95", "_other")).mean
    if excess is None:
        return "the baseline's null was not measured"
    return None if excess > 0 else "under this design, the baseline's CDRE is within its null"


def _stuck(rows: pl.DataFrame) -> str | None:
    return stuck_at_chance(rows, "clean", "clean_other")


def _title(rows: pl.DataFrame) -> str:
    (design, weight), *others = rows.select("penalty_design", "penalty_weight").unique().rows()
    return f"{cell_title(rows)}, " + ("chosen penalty" if others else f"{design} penalty of {weight:g}")
