"""The separability paper's claims, each with the rule that decides it. `papers/claims.py` explains verdicts.

LS (linear separability) is the accuracy of a linear probe on a model's states. Here it is always the
cross-validated figure. A cell is one model on one evaluation set. A model's *ordinary* sets are those that
are like its training rows, such as MNLI's validation rows for a model that was tuned on MNLI. Accuracy and LS
are in percent, and their differences in points.
"""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import fdtri, polygamma
from scipy.stats import gmean

from shortcut_probe.data.sources import source_title
from shortcut_probe.papers.claims import (
    MAX_SUGGESTED_SEEDS,
    BoundTest,
    CellVerdict,
    Claim,
    Verdict,
    cell_verdict,
    claim_over_cells,
    judge_above,
    judge_below,
    seeds_needed_text,
    stuck_at_chance,
    weak_model_reason,
)
from shortcut_probe.papers.columns import is_first, is_largest, varies
from shortcut_probe.papers.scale import StudySize, judge_claims
from shortcut_probe.pipeline.config.evaluation_sets import ordinary_sets
from shortcut_probe.stats import SeedMean

from .tables import (
    MODEL_KEYS,
    SeparabilityTables,
    cell_title,
    first_experiment,
    full_runs,
    paired_with_all_rows,
    seeds_on_hans,
)

FAILING_DROP = 10  # a model fails on a set if its accuracy there is this many points below its ordinary one
FIXING_GAIN = 5  # a method fixes a challenge set if it gains this many points there
# LS must be this many points above its control for a set to be separable. The paper has 4 for PAWS, and 29 or
# more for every NLI set.
SEPARABLE_LEAD = 10
# LS is not the steadier if accuracy varies less than this many times as much. The paper's HANS accuracy
# varies nearly four times as much as its LS.
MIN_SPREAD_RATIO = 2
PAPER_SCALE = StudySize(weights=66e6, rows=392_702)  # DistilBERT, on MNLI

LS = pl.col("cross_validated")
ACCURACY = pl.col("accuracy")


def claims(tables: SeparabilityTables) -> list[Claim]:
    """Judge every claim, in the order in which the report shows them."""
    rules = (
        ls_stays_high,
        ls_shows_knowledge,
        ls_grows_with_data,
        ls_grows_with_steps,
        ls_is_stable,
        balancing_does_not_fix_hans,
        paws_is_not_separable,
    )
    return judge_claims(rules, tables, tables.scores, PAPER_SCALE)


def ls_stays_high(tables: SeparabilityTables) -> Claim:
    """Judge whether LS makes up most of the accuracy that a model loses on the sets that it fails.

    The paper says this of its MNLI models only. Its own SNLI models would fail, on the sets made from MNLI.
    """
    runs = _scored_full_runs(tables).filter(source="mnli")
    is_ordinary = pl.col("set").is_in(ordinary_sets("mnli"))
    runs = runs.with_columns(ordinary=ACCURACY.filter(is_ordinary).first().over(*MODEL_KEYS, "seed"))
    mean_drop = (pl.col("ordinary") - ACCURACY).mean().over(*MODEL_KEYS, "set")
    runs = runs.filter(mean_drop >= FAILING_DROP)
    midpoint = (pl.col("ordinary") + ACCURACY) / 2
    findings = _judge_cells(tables, runs, LS - midpoint, judge_above, 0)
    rule = (
        f"on each set where an MNLI model's accuracy is {FAILING_DROP} points or more below its ordinary "
        "one, LS makes up more than half of that drop. Measured is LS minus that midpoint."
    )
    return claim_over_cells("LS stays high where accuracy fails.", rule, findings, runs)


def ls_shows_knowledge(tables: SeparabilityTables) -> Claim:
    """Judge whether LS on HANS beats both of the controls that owe nothing to fine-tuning.

    Without the untuned encoder's LS, a cell can still fail against the bag of words, but it cannot hold.
    """
    runs = _scored_full_runs(tables).filter(set="hans").drop_nulls("words_cross_validated")
    lead = LS - pl.max_horizontal("words_cross_validated", "untuned_cross_validated")
    findings = []
    for rows in runs.partition_by(MODEL_KEYS):
        (finding,) = _judge_cells(tables, rows, lead, judge_above, 0)
        reason = None
        if rows["untuned_cross_validated"].has_nulls() and finding.verdict != Verdict.FAILS:
            reason = "its untuned encoder was not scored. Name it as the checkpoint's `base`"
        findings.append(finding.excluded_if(finding.reason or reason))
    rule = "LS on HANS, minus the better of a bag of words and the untuned encoder, is above 0."
    return claim_over_cells("HANS's high LS comes from learning the task.", rule, findings, runs)


def ls_grows_with_data(tables: SeparabilityTables) -> Claim:
    """Judge whether LS is higher at the largest fraction of the training rows than at the smallest."""
    runs = tables.scores.filter(selection="all").drop_nulls("cross_validated")
    runs = runs.filter(varies("fraction", ("experiment", *MODEL_KEYS, "set", "seed")))
    runs = first_experiment(runs, *MODEL_KEYS, "set")
    ls_by_fraction = LS.sort_by("fraction")
    changes = runs.group_by(*MODEL_KEYS, "set", "seed", maintain_order=True).agg(
        pl.first("experiment"), change=ls_by_fraction.last() - ls_by_fraction.first()
    )
    findings = _judge_cells(tables, changes, pl.col("change"), judge_above, 0)
    rule = "on each set, LS with the most training rows, minus LS with the fewest, is above 0."
    return claim_over_cells("LS grows with the training data.", rule, findings, runs)


def ls_grows_with_steps(tables: SeparabilityTables) -> Claim:
    """Judge whether LS is higher after training than before. Finished checkpoints are left out."""
    runs = _scored_full_runs(tables).filter(source="mnli").drop_nulls(["seed", "untuned_cross_validated"])
    findings = _judge_cells(tables, runs, LS - pl.col("untuned_cross_validated"), judge_above, 0)
    rule = "on each set, LS after training on MNLI, minus LS on the same rows before it, is above 0."
    return claim_over_cells("LS grows with the training steps.", rule, findings, runs)


def ls_is_stable(tables: SeparabilityTables) -> Claim:
    """Judge whether accuracy on HANS varies more over seeds than LS does.

    A few seeds say little about one model's spread, so all the models that count are judged as one cell.
    """
    runs = seeds_on_hans(tables.scores.drop_nulls(["seed", "cross_validated"]))
    models_that_count = []
    findings = []
    for rows in runs.partition_by(MODEL_KEYS):
        alone = _judge_spread_ratio([rows])
        reason = untrained_reason(tables, rows) or stuck_at_chance(rows, "accuracy") or alone.reason
        if reason:
            findings.append(alone.excluded_if(reason))
        else:
            models_that_count.append(rows)
    if models_that_count:
        findings.insert(0, _judge_spread_ratio(models_that_count))
    rule = (
        "on HANS, accuracy's standard deviation over seeds, divided by that of LS, is above 1, as a "
        "geometric mean over the models (an F interval). It does not hold if that ratio is below "
        f"{MIN_SPREAD_RATIO}."
    )
    return claim_over_cells("LS is stable over seeds, while accuracy is not.", rule, findings, runs, digits=2)


def _judge_spread_ratio(models: Sequence[pl.DataFrame]) -> CellVerdict:
    """Judge the ratio of accuracy's standard deviation to that of LS, as a geometric mean over the models.

    Each model's table has a row for each seed. The cell holds if the ratio's whole interval is above 1, and
    otherwise fails if all of it is below MIN_SPREAD_RATIO.
    """
    spread_ratio = ACCURACY.std().clip(1e-6) / LS.std().clip(1e-6)  # either may be exactly 0
    ratio = float(gmean([rows.select(spread_ratio).item() for rows in models]))
    seed_counts = [len(rows) for rows in models]
    factor = _interval_factor(seed_counts)
    low = ratio / factor
    high = ratio * factor

    deciding_factor = max(ratio, MIN_SPREAD_RATIO / ratio)  # with any smaller one, it would hold or fail
    needs = seeds_needed_text(
        count
        for count in range(min(seed_counts), MAX_SUGGESTED_SEEDS + 1)
        if _interval_factor([count] * len(models)) < deciding_factor
    )
    title = "; ".join(map(cell_title, models))
    estimate = SeedMean(ratio, low, high, min(seed_counts))
    return cell_verdict(title, estimate, low > 1, high < MIN_SPREAD_RATIO, needs)


def _interval_factor(seed_counts: Sequence[int]) -> float:
    """Return the factor by which to divide and multiply a ratio of standard deviations for its 95% interval.

    The ratio is a geometric mean over models with these numbers of seeds. For one model, its square follows
    an F distribution, and the factor is exact. For several, we take the F distribution whose logarithm varies
    as much as the mean of the models' logarithms does. That variance is given by the trigamma function.
    """
    variance = polygamma(1, (np.array(seed_counts) - 1) / 2).sum() / len(seed_counts) ** 2
    degrees_of_freedom = brentq(lambda degrees: polygamma(1, degrees / 2) - variance, 0.5, 1e6)
    return math.sqrt(fdtri(degrees_of_freedom, degrees_of_freedom, 0.975))


def balancing_does_not_fix_hans(tables: SeparabilityTables) -> Claim:
    """Judge whether training on rows with balanced word overlap gains little accuracy on HANS.

    A cell counts only if its model can do its task both with and without balancing.
    """
    runs = paired_with_all_rows(tables.scores).filter(set="hans", selection="balanced")
    findings = []
    for rows in runs.partition_by(MODEL_KEYS):
        (finding,) = _judge_cells(tables, rows, pl.col("change"), judge_below, FIXING_GAIN)
        reason = untrained_reason(tables, rows, "balanced") or stuck_at_chance(rows, "accuracy", "plain")
        findings.append(finding.excluded_if(finding.reason or reason))
    rule = (
        "HANS accuracy after training on overlap-balanced rows, minus that after training on all, is below "
        f"{FIXING_GAIN} points."
    )
    return claim_over_cells("Balancing overlap does not fix HANS.", rule, findings, runs)


def paws_is_not_separable(tables: SeparabilityTables) -> Claim:
    """Judge whether LS on PAWS stays close to what a probe gets without reading the label from the states."""
    runs = _scored_full_runs(tables).filter(set="paws")
    lead = LS - pl.max_horizontal("cross_validated_control", "chance")
    findings = _judge_cells(tables, runs, lead, judge_below, SEPARABLE_LEAD)
    rule = (
        "LS on PAWS, minus the higher of LS with shuffled labels and the commonest label's share, is below "
        f"{SEPARABLE_LEAD} points."
    )
    return claim_over_cells("PAWS is not separable.", rule, findings, runs)


def _scored_full_runs(tables: SeparabilityTables) -> pl.DataFrame:
    """Return the scores of the runs on all training rows, where both accuracy and LS have been measured."""
    return full_runs(tables.scores).drop_nulls(["accuracy", "cross_validated"])


def untrained_reason(tables: SeparabilityTables, cell: pl.DataFrame, selection: str = "all") -> str | None:
    """Return why a cell's model does not count as having learned its task, or None if it has learned it.

    The evidence is the model's accuracy on one ordinary set, after training on the largest fraction of this
    selection of rows. It comes from the cell's own experiment if that has any, and otherwise from another.
    """
    experiment, source, model = cell.select("experiment", *MODEL_KEYS).row(0)
    is_ordinary = pl.col("set").is_in(ordinary_sets(source))
    runs = tables.scores.filter(is_ordinary, source=source, model=model, selection=selection)
    runs = runs.drop_nulls("accuracy").sort(pl.col("experiment") != experiment, maintain_order=True)
    runs = first_experiment(runs, *MODEL_KEYS).filter(is_first("set", MODEL_KEYS))
    runs = runs.filter(is_largest("fraction", MODEL_KEYS))
    condition = f"on {source_title(source)}"
    if selection == "balanced":
        condition += " after balancing"
    chance = runs["chance"][0] if len(runs) else None
    return weak_model_reason(runs["accuracy"], chance, condition)


def _judge_cells(
    tables: SeparabilityTables, runs: pl.DataFrame, measure: pl.Expr, judge: BoundTest, bound: float
) -> list[CellVerdict]:
    """Compare a measure with a bound for each model and set. A model that has not learned does not count."""
    findings = []
    for rows in runs.partition_by(*MODEL_KEYS, "set"):
        finding = judge(cell_title(rows), _estimate(rows, measure), bound)
        findings.append(finding.excluded_if(untrained_reason(tables, rows)))
    return findings


def _estimate(cell: pl.DataFrame, measure: pl.Expr) -> SeedMean:
    """Return a measure's mean in one cell, with a 95% interval over the cell's seeds.

    A finished checkpoint has no seeds, so its interval is over the evaluation rows. It is the widest normal
    interval that a difference of two independent shares can have, which is when both shares are one half.
    """
    values = cell.select(measure).to_series()
    if cell["seed"][0] is not None:
        return SeedMean.over_seeds(values)
    half_width = 196 * math.sqrt(0.5 / cell["rows"][0])  # 1.96 standard errors, in points
    return SeedMean(values[0], values[0] - half_width, values[0] + half_width)
