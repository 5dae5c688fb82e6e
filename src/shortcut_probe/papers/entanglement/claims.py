"""The entanglement paper's claims about bias and about CDRE, each with the rule that decides it.

A rule measures something in each seed of each *setting* (one experiment's task and model), and compares the
95% interval of the mean with a bound. That gives one *finding* for the setting, and the findings give the
claim's verdict. `papers.claims` has the parts that both papers share, and `method_claims` the other rules.

- The *ratio* is the share of training rows whose cue points at the label.
- The *gap* is accuracy on rows whose cue points at the label, minus accuracy where the cue is no help.
- *CDRE*, from 0 to 1, is how far the label and the cue share a direction in the hidden states. Its *null* is
  its 95th percentile when the shortcut is shuffled.
- CDRE is measured under two *designs* of the probe rows. In the crossed design the cue is independent of the
  label. In the applied design it is not, and CDRE can be high for random labels.
- A claim counts only CDRE's *excess*, which `excess` defines: how far it is above its null and its controls.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from shortcut_probe.papers.claims import (
    BoundTest,
    CellVerdict,
    Claim,
    Verdict,
    all_of,
    any_of,
    cell_verdict,
    claim_over_cells,
    describe_scale,
    judge_above,
    judge_below,
    verdict_over_cells,
    what_would_decide,
)
from shortcut_probe.papers.columns import is_largest
from shortcut_probe.papers.scale import StudySize, judge_claims
from shortcut_probe.pipeline.registry import DESIGNS
from shortcut_probe.stats import SeedMean

from . import method_claims
from .cells import doubt_about_model, most_biased_runs, setting_title, with_task_titles
from .excess import EXCESS_RULE, cdre_excess, missing_control
from .signals import MIN_RUNS, correlation_with_gap
from .tables import CONTROL_COLUMNS, RUN_KEY, SETTING, TASK_AND_MODEL, EntanglementTables

MIN_RISE = 0.05  # of CDRE. The paper contrasts 0.23 or more with 0.01.
MIN_CORRELATION = 0.3
WIDE_GAP = 10  # points above the unbiased model's gap, past which the gap counts as open
MIN_TRACKED_ROWS = 200  # with these, the gap's standard error is at most half of WIDE_GAP
DESIGN_RULE = (
    f"{EXCESS_RULE} The claim holds if it does under either design of the probes, and does not hold if it "
    "fails under each design that could test it."
)
PAPER_SCALE = StudySize(weights=1e9, rows=2000)  # Gemma 3 1B, on the sweeps of SST-2
IS_CONTROL = pl.col("shortcut") == "speaker_prefix"  # the paper expects no entanglement there

# Takes one seed's runs of one setting, and returns a number, or None if that is not defined.
SeedMeasure = Callable[[pl.DataFrame], float | None]


def claims(tables: EntanglementTables) -> list[Claim]:
    """Return all of the paper's claims with their verdicts, in the order of the report."""
    rules = (
        gap_grows,
        cdre_tracks_gap,
        cdre_beats_probe_accuracy,
        cdre_rises_first,
        only_capitalization_entangles,
        method_claims.regulariser_gains_as_published,
        method_claims.regulariser_gains,
        method_claims.regulariser_lowers_cdre,
        method_claims.regulariser_beats_control,
        method_claims.jtt_gains_little,
    )
    return judge_claims(rules, tables, tables.runs, PAPER_SCALE)


def gap_grows(tables: EntanglementTables) -> Claim:
    """Test whether the least-squares slope of the gap against the ratio is positive."""

    def slope(seed_runs: pl.DataFrame) -> float:
        return float(np.polyfit(seed_runs["ratio"], seed_runs["gap"], 1)[0])

    runs = _baseline_sweeps(tables, min_ratios=2)
    findings = _judge_settings(runs, slope, judge_above, 0)
    rule = "the slope of the baseline's gap against the ratio, in points from 0 to 100%, is above 0."
    return claim_over_cells("The gap grows with the shortcut ratio.", rule, findings, runs)


def cdre_tracks_gap(tables: EntanglementTables) -> Claim:
    """Test whether the ratios that give a model a wider gap also give it a higher CDRE."""
    rule = (
        f"for any shortcut but the prefix, over the {MIN_RUNS} or more ratios of one model and seed, the "
        f"rank correlation of final deep CDRE's excess with the gap is above {MIN_CORRELATION}. An excess "
        "below 0 counts as 0, and one that never varies has a correlation of 0."
    )
    return _correlation_claim(tables, "Deep CDRE tracks the gap.", rule, _cdre_correlation, MIN_CORRELATION)


def cdre_beats_probe_accuracy(tables: EntanglementTables) -> Claim:
    """Test whether the gap follows CDRE more closely than it follows the shortcut probe's accuracy."""

    def lead(design: str, seed_runs: pl.DataFrame) -> float | None:
        with_cdre = _cdre_correlation(design, seed_runs)
        with_accuracy = correlation_with_gap(seed_runs, "shortcut_accuracy") or 0
        return None if with_cdre is None else with_cdre - with_accuracy

    statement = "CDRE predicts the gap better than shortcut-probe accuracy."
    rule = (
        "that rank correlation, minus the same for shortcut-probe accuracy (0 if it never varies), is "
        "above 0."
    )
    return _correlation_claim(tables, statement, rule, lead, 0)


def _cdre_correlation(design: str, seed_runs: pl.DataFrame) -> float | None:
    """Return the rank correlation of CDRE's excess with the gap, or None if the gap never varies."""
    if seed_runs["gap"].n_unique() < 2:
        return None
    return correlation_with_gap(seed_runs.with_columns(excess=cdre_excess(design).clip(0)), "excess") or 0.0


def _correlation_claim(
    tables: EntanglementTables,
    statement: str,
    rule: str,
    measure: Callable[[str, pl.DataFrame], float | None],
    bound: float,
) -> Claim:
    """Judge a claim that `measure`, given a design and one seed's runs at all ratios, is above `bound`.

    Shortcuts are never pooled. One with both a higher CDRE and wider gaps would give a correlation by itself.
    """
    runs = _baseline_sweeps(tables, min_ratios=MIN_RUNS).filter(~IS_CONTROL)
    settings = with_task_titles(runs).partition_by(SETTING)
    by_design = []
    for design in DESIGNS:
        findings = _judge_settings(runs, partial(measure, design), judge_above, bound, design)
        # A further control could move a correlation either way.
        lacking = [missing_control(setting, design) for setting in settings]
        pairs = zip(findings, lacking, strict=True)
        by_design.append([finding.excluded_if(finding.reason or reason) for finding, reason in pairs])
    return _combine_designs(statement, rule, by_design, runs)


def cdre_rises_first(tables: EntanglementTables) -> Claim:
    """Test whether CDRE gives an early warning: whether it has risen before the gap opens in training."""
    runs = most_biased_runs(tables.runs, "baseline").filter(~IS_CONTROL)
    of_run = runs.select(*RUN_KEY, "task", "unbiased_clean", "unbiased_gap", "chance", *CONTROL_COLUMNS)
    snapshots = of_run.join(
        tables.dynamics.filter(pl.col("step") > 0), on=RUN_KEY, maintain_order="left_right"
    )
    snapshots = _with_initial_cdre(snapshots, tables.dynamics)
    # If several experiments have the same task and model, those with the most snapshots are read.
    snapshots = snapshots.with_columns(step_count=pl.col("step").n_unique().over(SETTING))
    snapshots = snapshots.filter(is_largest("step_count", TASK_AND_MODEL))
    runs = runs.join(snapshots, on=SETTING, how="semi", maintain_order="left")
    settings = snapshots.partition_by(SETTING)
    by_design = [[_judge_early_warning(setting, design) for setting in settings] for design in DESIGNS]
    rule = (
        f"at the highest ratio, and for any shortcut but the prefix, CDRE's excess and its rise since step 0 "
        f"are both above {MIN_RISE}, at the last snapshot before the gap stays {WIDE_GAP} points above the "
        "unbiased model's. Where steps lie between that snapshot and the next, the interval reaches up to "
        f"the higher of the two. A seed needs such a snapshot, and {MIN_TRACKED_ROWS} tracked rows."
    )
    return _combine_designs("CDRE rises before robustness falls.", rule, by_design, runs)


def _judge_early_warning(snapshots: pl.DataFrame, design: str) -> CellVerdict:
    """Judge whether CDRE rose before the gap opened, given a row for each snapshot and seed of one setting.

    The gap opens at an unknown step between two snapshots. CDRE's rise at the earlier one certainly came
    first, and its rise at the later one may have. The claim holds by the certain rise, and fails only if even
    the possible rise is too small.
    """
    certain_rises = []
    possible_rises = []
    why_seed_skipped = None
    is_wide = pl.col("gap") > pl.col("unbiased_gap").fill_null(0).clip(0) + WIDE_GAP
    for run in snapshots.sort("step", maintain_order=True).partition_by("seed"):
        # A snapshot has 1 if the gap is wide there and at every later snapshot.
        stays_wide = run.select(is_wide.cast(int).cum_min(reverse=True)).to_series().to_list()
        if not stays_wide[-1]:
            why_seed_skipped = "the gap does not open in every seed"
        elif stays_wide[0]:
            why_seed_skipped = (
                "the gap is open at the first snapshot, so no lead could show. Set snapshots.steps"
            )
        else:
            around_opening = run.slice(stays_wide.index(1) - 1, 2).select("step", _cdre_rise(design))
            (step_before, rise_before), (step_after, rise_after) = around_opening.rows()
            certain_rises.append(rise_before)
            if rise_before is None or step_after == step_before + 1:
                possible_rises.append(rise_before)
            else:
                possible_rises.append(max(rise_before, rise_after))

    certain = SeedMean.over_seeds(certain_rises)
    possible = SeedMean.over_seeds(possible_rises)
    high = max(possible.high, certain.high or 0) if possible.high else possible.high
    estimate = replace(certain, high=high)
    if (certain.mean or 0) > MIN_RISE:
        needs = what_would_decide(certain, MIN_RISE)
    elif (possible.mean or 0) > MIN_RISE:
        needs = "closer snapshots would decide it"
    else:
        needs = what_would_decide(possible, MIN_RISE)
    holds = (estimate.low or 0) > MIN_RISE
    fails = (estimate.high or 0) <= MIN_RISE
    finding = cell_verdict(setting_title(snapshots, design), estimate, holds, fails, needs)

    doubt = doubt_about_model(snapshots)
    if not doubt and not finding.verdict:
        doubt = why_seed_skipped
    tracked_rows = snapshots["clean_rows"].to_numpy().min()
    if not doubt and tracked_rows < MIN_TRACKED_ROWS:
        doubt = f"the gap is tracked on {tracked_rows} rows, and needs {MIN_TRACKED_ROWS}"
    return _limit_without_controls(finding.excluded_if(doubt), snapshots, design, judge_above)


def only_capitalization_entangles(tables: EntanglementTables) -> Claim:
    """Test whether training raises CDRE for capitalization, and leaves it low for the speaker prefix."""

    def rise(design: str, run: pl.DataFrame) -> float | None:
        value: float | None = run.select(_cdre_rise(design)).item()
        return value

    expected = {"capitalization": judge_above, "speaker_prefix": judge_below}
    runs = most_biased_runs(tables.runs, "baseline").filter(pl.col("shortcut").is_in(list(expected)))
    has_both = pl.col("shortcut").n_unique().over("source", "model", "train_rows") == len(expected)
    runs = _with_initial_cdre(runs.filter(has_both), tables.dynamics)
    findings = []
    design_verdicts = []
    for design in DESIGNS:
        shortcut_verdicts = []
        for shortcut, compare in expected.items():
            shortcut_runs = runs.filter(shortcut=shortcut)
            settings = _judge_settings(shortcut_runs, partial(rise, design), compare, MIN_RISE, design)
            findings += settings
            shortcut_verdicts.append(verdict_over_cells(settings))
        design_verdicts.append(all_of(shortcut_verdicts))
    statement = "Capitalization entangles, and the speaker prefix does not."
    rule = (
        "for a model that has both shortcuts on as many rows, at the highest ratio, the lower of final deep "
        f"CDRE's excess and its rise since step 0 is above {MIN_RISE} for capitalization, and below that for "
        f"the prefix. {DESIGN_RULE}"
    )
    return Claim(statement, rule, any_of(design_verdicts), findings, describe_scale(runs), digits=2)


def _baseline_sweeps(tables: EntanglementTables, min_ratios: int) -> pl.DataFrame:
    """Return the baseline's finished runs, for each setting and seed that has at least this many ratios."""
    runs = tables.runs.drop_nulls("run").filter(method="baseline")
    return runs.filter(pl.col("ratio").n_unique().over(*SETTING, "seed") >= min_ratios)


def _judge_settings(
    runs: pl.DataFrame, measure: SeedMeasure, compare: BoundTest, bound: float, design: str = ""
) -> list[CellVerdict]:
    """Return a finding for each setting: whether the measure's mean over seeds is above or below `bound`.

    `compare` is `judge_above` or `judge_below`. `design` is empty for a measure that does not come from
    the probes.
    """
    findings = []
    for setting in with_task_titles(runs).partition_by(SETTING):
        estimate = SeedMean.over_seeds(measure(seed_runs) for seed_runs in setting.partition_by("seed"))
        finding = compare(setting_title(setting, design), estimate, bound)
        finding = finding.excluded_if(doubt_about_model(setting))
        findings.append(_limit_without_controls(finding, setting, design, compare) if design else finding)
    return findings


def _limit_without_controls(
    finding: CellVerdict, setting: pl.DataFrame, design: str, compare: BoundTest
) -> CellVerdict:
    """Stop counting a finding that lacks a control, unless it says that CDRE's excess is low.

    A further control could only make the excess lower.
    """
    says_low = finding.verdict == (Verdict.FAILS if compare is judge_above else Verdict.HOLDS)
    if says_low or not finding.verdict:
        return finding
    return finding.excluded_if(missing_control(setting, design))


def _combine_designs(
    statement: str, rule: str, by_design: list[list[CellVerdict]], runs: pl.DataFrame
) -> Claim:
    """Return the claim with the more favourable of the designs' verdicts.

    A design in which no finding counts is ignored. Otherwise it would keep a failed claim open.
    """
    tested = [findings for findings in by_design if any(finding.verdict for finding in findings)]
    verdict = any_of(verdict_over_cells(findings) for findings in tested)
    all_findings = [finding for findings in by_design for finding in findings]
    return Claim(statement, f"{rule} {DESIGN_RULE}", verdict, all_findings, describe_scale(runs), digits=2)


def _with_initial_cdre(table: pl.DataFrame, dynamics: pl.DataFrame) -> pl.DataFrame:
    """Add each run's CDRE before training, as `initial_crossed` and `initial_applied`."""
    columns = [pl.col(f"cdre_{design}").alias(f"initial_{design}") for design in DESIGNS]
    initial = dynamics.filter(progress=0).select(*RUN_KEY, *columns)
    return table.join(initial, on=RUN_KEY, maintain_order="left")


def _cdre_rise(design: str) -> pl.Expr:
    """Return the lower of CDRE's excess and of how far it has risen since before training."""
    return cdre_excess(design).clip(upper_bound=pl.col(f"cdre_{design}") - pl.col(f"initial_{design}"))
