"""The separability paper's claims, each with the rule that decides it. LS is cross-validated."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import fdtri, polygamma
from scipy.stats import gmean

from shortcut_probe.data.sources import source_title
from shortcut_probe.papers.claims import (
    MOST_SEEDS,
    CellVerdict,
    Claim,
    Side,
    Verdict,
    above,
    below,
    doubt_about,
    enough_seeds,
    every,
    judged,
    scale_of,
    stuck_at_chance,
)
from shortcut_probe.stats import SeedMean

from .config import ordinary_sets
from .tables import SeparabilityTables, cell_title, first_experiment, full_runs

DROP = 10  # points below ordinary accuracy, from which a set counts as failed
FIX = 5  # points on HANS
ABOVE_CONTROL = 10  # points; the paper has 4 for PAWS, and 29 or more for every NLI set
STEADIER = 2  # the paper's HANS accuracy varies nearly four times as much as its LS
HIGH_LS = 85  # the paper's is 88 to 96, and a bag of words gets about 80
LS, ACCURACY = pl.col("cross_validated"), pl.col("accuracy")
MODEL = ("source", "model")


def claims(tables: SeparabilityTables) -> list[Claim]:
    rules = (
        ls_stays_high,
        ls_shows_knowledge,
        ls_grows_with_data,
        ls_grows_with_steps,
        ls_is_stable,
        balancing_does_not_fix_hans,
        paws_is_not_separable,
    )
    return [rule(tables) for rule in rules]


def ls_stays_high(tables: SeparabilityTables) -> Claim:
    # The paper says it of these models only. Its own SNLI models would fail, on the sets made from MNLI.
    runs, is_ordinary = _full(tables).filter(source="mnli"), pl.col("set").is_in(ordinary_sets("mnli"))
    run = (*MODEL, "seed")
    runs = runs.with_columns(ordinary=ACCURACY.filter(is_ordinary).first().over(run))
    runs = runs.filter((pl.col("ordinary") - ACCURACY).mean().over(*MODEL, "set") >= DROP)
    findings = _each(tables, runs, LS - (pl.col("ordinary") + ACCURACY) / 2, above, 0)
    rule = (
        f"on each set where an MNLI model's accuracy is {DROP} points or more below its ordinary one, LS "
        "makes up more than half of that drop. Measured is LS minus that midpoint."
    )
    return Claim("LS stays high where accuracy fails.", rule, every(findings), findings, scale_of(runs))


def ls_shows_knowledge(tables: SeparabilityTables) -> Claim:
    runs = _full(tables).filter(set="hans").drop_nulls("words_cross_validated")
    lead = LS - pl.max_horizontal("words_cross_validated", "untuned_cross_validated")
    findings = []
    for rows in runs.partition_by(MODEL):
        (found,), doubt = _each(tables, rows, lead, above, 0), None
        if (mean := rows.select(LS.mean()).item()) < HIGH_LS:
            doubt = f"its LS on HANS is {mean:.1f}, so there is no high LS to explain"
        elif rows["untuned_cross_validated"].has_nulls() and found.verdict != Verdict.FAILS:
            doubt = "its untuned encoder was not scored. Name it as the checkpoint's `base`"
        findings.append(found.unless(found.reason or doubt))
    rule = (
        f"where LS on HANS is {HIGH_LS} or more, that LS, minus the better of a bag of words and the untuned "
        "encoder, is above 0."
    )
    return Claim(
        "HANS's high LS comes from learning the task.", rule, every(findings), findings, scale_of(runs)
    )


def ls_grows_with_data(tables: SeparabilityTables) -> Claim:
    runs = tables.scores.filter(selection="all").drop_nulls("cross_validated")
    runs = runs.filter(pl.col("fraction").n_unique().over("experiment", *MODEL, "set", "seed") > 1)
    runs = first_experiment(runs, *MODEL, "set")
    ends = LS.sort_by("fraction")
    changes = runs.group_by(*MODEL, "set", "seed", maintain_order=True).agg(
        pl.first("experiment"), change=ends.last() - ends.first()
    )
    findings = _each(tables, changes, pl.col("change"), above, 0)
    rule = "on each set, LS with the most training rows, minus LS with the fewest, is above 0."
    return Claim("LS grows with the training data.", rule, every(findings), findings, scale_of(runs))


def ls_grows_with_steps(tables: SeparabilityTables) -> Claim:
    runs = _full(tables).filter(source="mnli").drop_nulls(["seed", "untuned_cross_validated"])
    findings = _each(tables, runs, LS - pl.col("untuned_cross_validated"), above, 0)
    rule = "on each set, LS after training on MNLI, minus LS on the same rows before it, is above 0."
    return Claim("LS grows with the training steps.", rule, every(findings), findings, scale_of(runs))


def ls_is_stable(tables: SeparabilityTables) -> Claim:
    """A few seeds say little about one model's spread, so the models are judged together."""
    hans = tables.scores.filter(set="hans", selection="all", fraction=1.0).drop_nulls(
        ["seed", "cross_validated"]
    )
    runs = first_experiment(hans.filter(pl.len().over("experiment", *MODEL) > 1), *MODEL)
    models = [
        (rows, task_doubt(tables, rows) or stuck_at_chance(rows, "accuracy") or _steadiness([rows]).reason)
        for rows in runs.partition_by(MODEL)
    ]
    counted = [rows for rows, doubt in models if not doubt]
    findings = [_steadiness(counted)] if counted else []
    findings += [_steadiness([rows]).unless(doubt) for rows, doubt in models if doubt]
    rule = (
        "on HANS, accuracy's standard deviation over seeds, divided by that of LS, is above 1, as a "
        f"geometric mean over the models (an F interval). It does not hold if that ratio is below {STEADIER}."
    )
    return Claim(
        "LS is stable over seeds, while accuracy is not.", rule, every(findings), findings, scale_of(runs), 2
    )


def _steadiness(models: Sequence[pl.DataFrame]) -> CellVerdict:
    spreads = [rows.select(ACCURACY.std().clip(1e-6) / LS.std().clip(1e-6)).item() for rows in models]
    ratio, seeds = float(gmean(spreads)), [len(rows) for rows in models]
    reach = _margin(seeds)
    room = max(ratio, STEADIER / ratio)
    needs = enough_seeds(n for n in range(min(seeds), MOST_SEEDS + 1) if _margin([n] * len(seeds)) < room)
    estimate = SeedMean(ratio, ratio / reach, ratio * reach, min(seeds))
    title = "; ".join(map(cell_title, models))
    return judged(title, estimate, ratio / reach > 1, ratio * reach < STEADIER, needs)


def _margin(seeds: Sequence[int]) -> float:
    """Of the F distribution whose logarithm varies as much as the models' mean does. Exact for one model."""
    variance = polygamma(1, (np.array(seeds) - 1) / 2).sum() / len(seeds) ** 2
    freedom = brentq(lambda freedom: polygamma(1, freedom / 2) - variance, 0.5, 1e6)
    return math.sqrt(fdtri(freedom, freedom, 0.975))


def balancing_does_not_fix_hans(tables: SeparabilityTables) -> Claim:
    runs = against_all(tables.scores).filter(set="hans", selection="balanced")
    findings = [
        found.unless(
            found.reason or task_doubt(tables, rows, "balanced") or stuck_at_chance(rows, "accuracy", "plain")
        )
        for rows in runs.partition_by(MODEL)
        for found in _each(tables, rows, pl.col("change"), below, FIX)
    ]
    rule = (
        "HANS accuracy after training on overlap-balanced rows, minus that after training on all, is below "
        f"{FIX} points."
    )
    return Claim("Balancing overlap does not fix HANS.", rule, every(findings), findings, scale_of(runs))


def against_all(scores: pl.DataFrame) -> pl.DataFrame:
    """The runs on selected rows, with `change`: their accuracy minus that of the same seed on all rows."""
    keys = ("experiment", *MODEL, "fraction", "set", "seed")
    plain = scores.filter(selection="all").select(*keys, plain=ACCURACY)
    runs = scores.filter(pl.col("selection") != "all").join(plain, on=keys, maintain_order="left")
    runs = first_experiment(
        runs.filter(pl.col("fraction") == pl.col("fraction").max().over(MODEL)), *MODEL, "selection", "set"
    )
    return runs.with_columns(change=ACCURACY - pl.col("plain"))


def paws_is_not_separable(tables: SeparabilityTables) -> Claim:
    runs = _full(tables).filter(set="paws")
    lead = LS - pl.max_horizontal("cross_validated_control", "chance")
    findings = _each(tables, runs, lead, below, ABOVE_CONTROL)
    rule = (
        "LS on PAWS, minus the higher of LS with shuffled labels and the commonest label's share, is below "
        f"{ABOVE_CONTROL} points."
    )
    return Claim("PAWS is not separable.", rule, every(findings), findings, scale_of(runs))


def _full(tables: SeparabilityTables) -> pl.DataFrame:
    return full_runs(tables.scores).drop_nulls(["accuracy", "cross_validated"])


def task_doubt(tables: SeparabilityTables, cell: pl.DataFrame, selection: str = "all") -> str | None:
    """Why a cell's model cannot count: its accuracy on rows like those that it was trained on."""
    experiment, source, model = cell.select("experiment", *MODEL).row(0)
    runs = tables.scores.filter(
        pl.col("set").is_in(ordinary_sets(source)), source=source, model=model, selection=selection
    )
    runs = runs.drop_nulls("accuracy").sort(pl.col("experiment") != experiment, maintain_order=True)
    for column in ("experiment", "set"):
        runs = runs.filter(pl.col(column) == pl.col(column).first())
    runs = runs.filter(pl.col("fraction") == pl.col("fraction").max())
    where = f"on {source_title(source)}" + (" after balancing" if selection == "balanced" else "")
    return doubt_about(runs["accuracy"], runs["chance"][0] if len(runs) else None, where)


def _each(
    tables: SeparabilityTables, runs: pl.DataFrame, value: pl.Expr, side: Side, bound: float
) -> list[CellVerdict]:
    return [
        side(cell_title(rows), _estimate(rows, value), bound).unless(task_doubt(tables, rows))
        for rows in runs.partition_by(*MODEL, "set")
    ]


def _estimate(rows: pl.DataFrame, value: pl.Expr) -> SeedMean:
    values = rows.select(value).to_series()
    if rows["seed"][0] is not None:
        return SeedMean.over_seeds(values)
    # A finished checkpoint has no seeds: take the widest interval of a difference of two independent shares.
    half = 196 * math.sqrt(0.5 / rows["rows"][0])
    return SeedMean(values[0], values[0] - half, values[0] + half)
