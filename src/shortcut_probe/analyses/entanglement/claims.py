"""The entanglement paper's claims, each with the rule that decides it."""

from collections.abc import Callable

import numpy as np
import polars as pl

from shortcut_probe.analyses.claims import (
    CellVerdict,
    Claim,
    Side,
    above,
    all_of,
    any_of,
    below,
    every,
    scale_of,
)
from shortcut_probe.stats import SeedMean

from .repairs import paired
from .signals import trained, with_gap
from .tables import CELL, DESIGNS, SETTING, EntanglementTables, top_ratio, unbiased_doubt
from .titles import with_task_titles

HIGH_RATIO = 0.9
HALF_OF_TEN = 5  # points: the line between the paper's "10 points" and its "little"
RISE = 0.05  # of CDRE; the paper's contrast is 0.23 or more against 0.01
CORRELATION = 0.3
WIDE_GAP = 10  # points
EITHER = "The claim holds if it does under either probe design."
Measure = Callable[[pl.DataFrame], SeedMean]


def claims(tables: EntanglementTables) -> list[Claim]:
    rules = (
        gap_grows,
        cdre_tracks_gap,
        cdre_beats_probe_accuracy,
        cdre_rises_first,
        only_capitalization_entangles,
        regulariser_gains,
        regulariser_lowers_cdre,
        regulariser_beats_control,
        jtt_gains_little,
    )
    return [rule(tables) for rule in rules]


def gap_grows(tables: EntanglementTables) -> Claim:
    runs = _finished(tables).filter(method="baseline")
    runs = runs.filter(pl.col("ratio").n_unique().over(*SETTING, "seed") > 1)
    findings = _each(runs, _by_seed(lambda own: np.polyfit(own["ratio"], own["gap"], 1)[0]), above, 0)
    rule = "the slope of the baseline's gap against the ratio, in points from 0 to 100%, is above 0."
    return Claim("The gap grows with the shortcut ratio.", rule, every(findings), findings, scale_of(runs))


def cdre_tracks_gap(tables: EntanglementTables) -> Claim:
    return _across_baselines(
        tables,
        "Deep CDRE tracks the gap.",
        "over a seed's baseline runs, the rank correlation of final deep CDRE with the gap is above "
        f"{CORRELATION}.",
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
    return _across_baselines(
        tables, "CDRE predicts the gap better than shortcut-probe accuracy.", rule, lead, 0
    )


def _across_baselines(
    tables: EntanglementTables,
    statement: str,
    rule: str,
    measure: Callable[[pl.DataFrame, str], float | None],
    bound: float,
) -> Claim:
    runs = trained(tables.runs).filter(method="baseline")
    settings = [(rows, unbiased_doubt(rows)) for rows in with_task_titles(runs).partition_by(SETTING)]
    left_out = [CellVerdict(_title(rows), SeedMean(None), None, doubt) for rows, doubt in settings if doubt]
    runs = pl.concat([rows for rows, doubt in settings if not doubt] or [runs.clear()])
    by_design = [[above(f"{design} probes", _by_seed(measure, design)(runs), bound)] for design in DESIGNS]
    return _either(statement, rule, [*(by_design if len(runs) else []), left_out], runs)


def cdre_rises_first(tables: EntanglementTables) -> Claim:
    runs = _most_biased(tables, "baseline").filter(pl.col("shortcut") != "speaker_prefix")
    steps = runs.select(*CELL, "task", "unbiased_clean", "chance").join(
        tables.dynamics, on=CELL, maintain_order="left_right"
    )

    def lead(own: pl.DataFrame, design: str) -> float | None:
        fails, rises = (
            own.filter(test)["progress"].to_list()
            for test in (pl.col("gap") > WIDE_GAP, _rise(design) > RISE)
        )
        if not fails or (rises and min(rises) == min(fails)):  # the snapshots cannot tell which came first
            return None
        return min(fails) - min(rises, default=100)

    later = steps.filter(pl.col("progress") > 0).join(_start(steps), on=CELL, maintain_order="left")
    by_design = [_each(later, _by_seed(lead, design), above, 0, design) for design in DESIGNS]
    rule = (
        f"at the highest ratio, and for any shortcut but the prefix, CDRE is {RISE} above both its null and "
        f"its value at step 0 earlier than the gap passes {WIDE_GAP} points. Measured is that lead, in "
        "percent of training; a CDRE that never rises counts as rising at the end. A seed in which both "
        "happen at one snapshot is left out."
    )
    return _either("CDRE rises before robustness falls.", rule, by_design, runs, digits=0)


def only_capitalization_entangles(tables: EntanglementTables) -> Claim:
    sides = {"capitalization": above, "speaker_prefix": below}
    runs = _most_biased(tables, "baseline").filter(pl.col("shortcut").is_in(list(sides)))
    runs = runs.join(_start(tables.dynamics), on=CELL, maintain_order="left")
    findings, verdicts = [], []
    for design in DESIGNS:
        rise = _by_seed(lambda own, design: own.select(_rise(design)).item(), design)
        halves = [_each(runs.filter(shortcut=name), rise, side, RISE, design) for name, side in sides.items()]
        findings += [finding for half in halves for finding in half]
        verdicts.append(all_of(map(every, halves)))
    rule = (
        "at the highest ratio, final deep CDRE, minus the higher of its null and its value at step 0, is "
        f"above {RISE} for capitalization and below it for the prefix. {EITHER}"
    )
    statement = "Capitalization entangles, and the speaker prefix does not."
    return Claim(statement, rule, any_of(verdicts), findings, scale_of(runs), digits=2)


def regulariser_gains(tables: EntanglementTables) -> Claim:
    runs = _most_biased(tables, "baseline", "cdre")
    runs = runs.filter(pl.any_horizontal(map(_is_high, DESIGNS)))
    rule = (
        "where the baseline's mean final CDRE is above its null under either design, the gain in clean "
        f"accuracy is above {HALF_OF_TEN} points."
    )
    statement = "The regulariser gains about 10 points where CDRE is high."
    return _gain(statement, rule, runs, "cdre", "baseline", above, HALF_OF_TEN)


def regulariser_lowers_cdre(tables: EntanglementTables) -> Claim:
    runs = _most_biased(tables, "baseline", "cdre")
    halved = pl.when(method="baseline").then(0.5).otherwise(1)
    by_design = [
        _each(
            runs.filter(_is_high(d)), _change(halved * pl.col(f"cdre_{d}"), "cdre", "baseline"), below, 0, d
        )
        for d in DESIGNS
    ]
    rule = (
        "where the baseline's mean final CDRE is above its null, the regulariser's minus half of the "
        "baseline's is below 0."
    )
    return _either("The regulariser removes most of a high CDRE.", rule, by_design, runs)


def regulariser_beats_control(tables: EntanglementTables) -> Claim:
    statement = "The regulariser beats simply training on its pool (our question, not the paper's claim)."
    rule = "its clean accuracy, minus that of the baseline with the pool added, is above 0."
    return _gain(statement, rule, _most_biased(tables, "pooled", "cdre"), "cdre", "pooled", above, 0)


def jtt_gains_little(tables: EntanglementTables) -> Claim:
    rule = f"its gain in clean accuracy is below {HALF_OF_TEN} points."
    runs = _most_biased(tables, "baseline", "jtt")
    return _gain("JTT gains little.", rule, runs, "jtt", "baseline", below, HALF_OF_TEN)


def _gain(
    statement: str, rule: str, runs: pl.DataFrame, method: str, other: str, side: Side, bound: float
) -> Claim:
    findings = _each(runs, _change(pl.col("clean"), method, other), side, bound)
    return Claim(statement, rule, every(findings), findings, scale_of(runs))


def _by_seed(measure: Callable[..., float | None], *arguments: str) -> Measure:
    return lambda rows: SeedMean.over_seeds(measure(own, *arguments) for own in rows.partition_by("seed"))


def _change(value: pl.Expr, method: str, other: str) -> Measure:
    return lambda rows: paired(rows, value, method, other)


def _either(
    statement: str, rule: str, by_design: list[list[CellVerdict]], runs: pl.DataFrame, digits: int = 2
) -> Claim:
    """A design in which there is nothing to test has no say."""
    verdict = any_of(every(findings) for findings in by_design if any(found.verdict for found in findings))
    findings = [found for findings in by_design for found in findings]
    return Claim(statement, f"{rule} {EITHER}", verdict, findings, scale_of(runs), digits)


def _finished(tables: EntanglementTables) -> pl.DataFrame:
    return tables.runs.drop_nulls("run")


def _most_biased(tables: EntanglementTables, *methods: str) -> pl.DataFrame:
    """The settings that have all of these methods. Of experiments that share runs, the largest."""
    runs = top_ratio(_finished(tables)).filter(pl.col("ratio") >= HIGH_RATIO, pl.col("method").is_in(methods))
    runs = runs.filter(pl.col("method").n_unique().over(SETTING) == len(methods))
    kept: list[pl.DataFrame] = []
    for setting in sorted(runs.partition_by(SETTING), key=len, reverse=True):
        if not any(set(setting["run"]) <= set(other["run"]) for other in kept):
            kept.append(setting)
    return with_task_titles(pl.concat(kept) if kept else runs)


def _each(
    runs: pl.DataFrame, measure: Measure, side: Side, bound: float, design: str = ""
) -> list[CellVerdict]:
    """A verdict for each task and model."""
    probes = design and f", {design} probes"
    settings = with_task_titles(runs).partition_by(SETTING)
    return [
        side(_title(rows) + probes, measure(rows), bound).unless(unbiased_doubt(rows)) for rows in settings
    ]


def _title(rows: pl.DataFrame) -> str:
    return f"{rows['task'][0]}, {rows['model'][0]}"


def _start(dynamics: pl.DataFrame) -> pl.DataFrame:
    return dynamics.filter(progress=0).select(
        *CELL, *(pl.col(f"cdre_{d}").alias(f"start_{d}") for d in DESIGNS)
    )


def _rise(design: str) -> pl.Expr:
    return pl.col(f"cdre_{design}") - pl.max_horizontal(f"null_p95_{design}", f"start_{design}")


def _is_high(design: str) -> pl.Expr:
    excess = pl.col(f"cdre_{design}") - pl.col(f"null_p95_{design}")
    return excess.filter(method="baseline").mean().over(SETTING) > 0
