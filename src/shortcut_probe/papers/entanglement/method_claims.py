"""The entanglement paper's claims about two training methods, each with the rule that decides it.

The *regulariser* (the method `cdre`) adds a penalty that is meant to lower CDRE, the measure of how far the
label and the cue share a direction in the hidden states. It needs a *pool* of extra rows. JTT (Just Train
Twice) trains again with more weight on the rows that a first model got wrong.

Each rule compares two methods seed by seed, on the most biased training rows. A parameter called `pairs`
holds the rows of `_paired_runs` for one *setting*: one experiment's task and model. `claims` explains CDRE's
designs, and `excess` how much of it counts.
"""

import math
from collections.abc import Callable
from dataclasses import astuple, replace

import polars as pl

from shortcut_probe.papers.claims import (
    BoundTest,
    CellVerdict,
    Claim,
    all_of,
    any_of,
    claim_over_cells,
    describe_scale,
    judge_above,
    judge_below,
    stuck_at_chance,
)
from shortcut_probe.pipeline.registry import DESIGNS
from shortcut_probe.stats import SeedMean

from .cells import doubt_about_model, most_biased_runs, pair_by_seed, setting_title
from .excess import EXCESS_RULE, cdre_excess, missing_control
from .tables import SETTING, TASK_AND_MODEL, EntanglementTables

LARGE_GAIN = 5  # points: the line between the paper's "10 points" and its "little"
MAX_SHARE_LEFT = 0.5  # of the baseline's CDRE, if "most" of it is to count as removed
CDRE_FLOOR = 1e-4  # a lower CDRE is raised to this, so that a quotient's logarithm is finite
CUES_THAT_GAIN = ("capitalization", "lexical_overlap")  # in the paper's Table 1
WHERE_HIGH = (
    "where the baseline's final CDRE has a mean excess above 0 under the design that the penalty uses"
)
# The paper gives neither its design nor its penalty's formula, so its weight need not be ours.
ANY_PENALTY = "A task and model pass if they do with any design and weight that was tried."


def regulariser_gains_as_published(tables: EntanglementTables) -> Claim:
    """Test whether the regulariser gains much clean accuracy on the two cues for which the paper says so."""

    def judge(pairs: pl.DataFrame) -> CellVerdict:
        return _judge_gain(pairs, _penalty_title(pairs), judge_above, LARGE_GAIN)

    runs = _paired_runs(tables, "cdre", "baseline").filter(pl.col("shortcut").is_in(CUES_THAT_GAIN))
    statement = "The regulariser gains about 10 points on capitalization and on overlap."
    rule = f"whatever the baseline's CDRE is, the gain in clean accuracy is above {LARGE_GAIN} points."
    return _regulariser_claim(statement, rule, runs, judge)


def regulariser_gains(tables: EntanglementTables) -> Claim:
    """Test whether the regulariser gains much clean accuracy, where the baseline has CDRE to remove."""

    def judge(pairs: pl.DataFrame) -> CellVerdict:
        finding = _judge_gain(pairs, _penalty_title(pairs), judge_above, LARGE_GAIN)
        return finding.excluded_if(_doubt_if_cdre_low(pairs))

    statement = "The regulariser gains about 10 points where CDRE is high."
    rule = f"{WHERE_HIGH}, the gain in clean accuracy is above {LARGE_GAIN} points. {EXCESS_RULE}"
    return _regulariser_claim(statement, rule, _paired_runs(tables, "cdre", "baseline"), judge)


def regulariser_lowers_cdre(tables: EntanglementTables) -> Claim:
    """Test whether the regulariser leaves less than half of the baseline's CDRE.

    The t interval is taken on the logarithm of that quotient, so the figure shown is a geometric mean.
    """

    def judge(pairs: pl.DataFrame) -> CellVerdict:
        regularised = _under_penalty_design("cdre").clip(CDRE_FLOOR)
        baseline = _under_penalty_design("cdre", "_other").clip(CDRE_FLOOR)
        log_share = _mean(pairs, (regularised / baseline).log())
        finding = judge_below(_penalty_title(pairs), log_share, math.log(MAX_SHARE_LEFT))
        *logarithms, seeds = astuple(log_share)
        mean, low, high = (None if value is None else math.exp(value) for value in logarithms)
        finding = replace(finding, estimate=SeedMean(mean, low, high, seeds))
        return finding.excluded_if(_doubt_if_cdre_low(pairs))

    statement = "The regulariser removes most of a high CDRE."
    rule = (
        f"{WHERE_HIGH}, the regulariser's CDRE, divided by the baseline's of that seed, is below "
        f"{MAX_SHARE_LEFT}. {EXCESS_RULE}"
    )
    return _regulariser_claim(statement, rule, _paired_runs(tables, "cdre", "baseline"), judge, digits=2)


def regulariser_beats_control(tables: EntanglementTables) -> Claim:
    """Test whether the penalty itself helps, or only the extra rows that the regulariser is given."""

    def judge(pairs: pl.DataFrame) -> CellVerdict:
        return _judge_gain(pairs, _penalty_title(pairs), judge_above, 0)

    statement = "The regulariser beats simply training on its pool (our question, not the paper's claim)."
    rule = "its clean accuracy, minus that of the baseline with the pool added, is above 0."
    return _regulariser_claim(statement, rule, _paired_runs(tables, "cdre", "pooled"), judge)


def jtt_gains_little(tables: EntanglementTables) -> Claim:
    """Test whether JTT's gain in clean accuracy over the baseline is small in every setting."""
    runs = _paired_runs(tables, "jtt", "baseline")
    findings = []
    for pairs in runs.partition_by(SETTING):
        finding = _judge_gain(pairs, setting_title(pairs), judge_below, LARGE_GAIN)
        findings.append(finding.excluded_if(doubt_about_model(pairs)))
    rule = f"its gain in clean accuracy is below {LARGE_GAIN} points."
    return claim_over_cells("JTT gains little.", rule, findings, runs)


def _regulariser_claim(
    statement: str,
    rule: str,
    runs: pl.DataFrame,
    judge: Callable[[pl.DataFrame], CellVerdict],
    digits: int = 1,
) -> Claim:
    """Return a claim that holds if, for every task and model, `judge` passes one of the penalties tried.

    Experiments with the same task, model and number of training rows count as tries of different penalties.
    A task and model with no finding that counts are ignored.
    """
    findings = []
    task_verdicts = []
    for task in runs.partition_by(*TASK_AND_MODEL, "train_rows"):
        tries = [judge(pairs).excluded_if(doubt_about_model(pairs)) for pairs in task.partition_by(SETTING)]
        findings += tries
        verdicts = [finding.verdict for finding in tries if finding.verdict]
        if verdicts:
            task_verdicts.append(any_of(verdicts))
    return Claim(
        statement, f"{rule} {ANY_PENALTY}", all_of(task_verdicts), findings, describe_scale(runs), digits
    )


def _paired_runs(tables: EntanglementTables, method: str, other: str) -> pl.DataFrame:
    """Return a row for each setting and seed at the highest ratio. `other`'s columns end in `_other`."""
    return pair_by_seed(most_biased_runs(tables.runs, method, other), method, other)


def _mean(pairs: pl.DataFrame, value: pl.Expr) -> SeedMean:
    return SeedMean.over_seeds(pairs.select(value).to_series())


def _under_penalty_design(measure: str, suffix: str = "") -> pl.Expr:
    """Return a measure under the probe design that the penalty used. The suffix "_other" reads the baseline.

    The design is looked up for each seed, since each seed's validation rows may choose another.
    """
    return pl.coalesce(
        pl.when(penalty_design=design).then(f"{measure}_{design}{suffix}") for design in DESIGNS
    )


def _doubt_if_cdre_low(pairs: pl.DataFrame) -> str | None:
    """Return why the baseline has no CDRE for the regulariser to remove, or None if it has some."""
    by_design = [pl.when(penalty_design=design).then(cdre_excess(design, "_other")) for design in DESIGNS]
    excess = _mean(pairs, pl.coalesce(by_design)).mean
    if excess is None:
        return "the baseline's null was not measured"
    if excess <= 0:
        return "under this design, the baseline's CDRE is no higher than its null and its controls"
    return missing_control(pairs, pairs["penalty_design"][0], "_other")


def _judge_gain(pairs: pl.DataFrame, title: str, compare: BoundTest, bound: float) -> CellVerdict:
    """Compare the gain in clean accuracy with a bound. It does not count if both methods stay at chance."""
    gain = SeedMean.over_seeds(pairs["clean"] - pairs["clean_other"])
    return compare(title, gain, bound).excluded_if(stuck_at_chance(pairs, "clean", "clean_other"))


def _penalty_title(pairs: pl.DataFrame) -> str:
    """Return the setting's title, with the penalty's design and weight if all seeds used the same."""
    penalties = pairs.select("penalty_design", "penalty_weight").unique()
    if len(penalties) > 1:
        return f"{setting_title(pairs)}, chosen penalty"
    design, weight = penalties.row(0)
    return f"{setting_title(pairs)}, {design} penalty of {weight:g}"
