"""The separability paper's claims, each with the rule that decides it. LS is cross-validated."""

import math

import polars as pl
from scipy.special import fdtri

from shortcut_probe.analyses.claims import CellVerdict, Claim, Side, above, below, every, judged, scale_of
from shortcut_probe.analyses.eligibility import doubt_about
from shortcut_probe.data.sources import SOURCES
from shortcut_probe.stats import SeedMean

from .config import ORDINARY_SETS
from .tables import SeparabilityTables, cell_title, first_experiment, full_runs

DROP = 10  # points below ordinary accuracy, from which a set counts as failed
FIX = 5  # points on HANS
ABOVE_CONTROL = 10  # points; the paper has 4 for PAWS, and 29 or more for every NLI set
STEADIER = 2  # the paper's HANS accuracy varies nearly four times as much as its LS
AT_CHANCE = 2  # points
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
    runs = _full(tables).filter(pl.col("source") != "qqp")
    is_ordinary = pl.any_horizontal(
        (pl.col("source") == source) & pl.col("set").is_in(sets) for source, sets in ORDINARY_SETS.items()
    )
    run = (*MODEL, "seed")
    runs = runs.with_columns(ordinary=ACCURACY.filter(is_ordinary).first().over(run))
    runs = runs.filter((pl.col("ordinary") - ACCURACY).mean().over(*MODEL, "set") >= DROP)
    findings = _each(tables, runs, LS - (pl.col("ordinary") + ACCURACY) / 2, above, 0)
    rule = (
        f"on each NLI set where accuracy is {DROP} points or more below the model's ordinary accuracy, LS "
        "makes up more than half of that drop. Measured is LS minus that midpoint."
    )
    return Claim("LS stays high where accuracy fails.", rule, every(findings), findings, scale_of(runs))


def ls_shows_knowledge(tables: SeparabilityTables) -> Claim:
    runs = _full(tables).filter(set="hans").drop_nulls("words_cross_validated")
    findings = _each(
        tables, runs, LS - pl.max_horizontal("words_cross_validated", "untuned_cross_validated"), above, 0
    )
    rule = "LS on HANS, minus the better of a bag of words and the untuned encoder, is above 0."
    return Claim(
        "HANS's high LS comes from learning the task.", rule, every(findings), findings, scale_of(runs)
    )


def ls_grows_with_data(tables: SeparabilityTables) -> Claim:
    rule = "on each set, LS with the most training rows, minus LS with the fewest, is above 0."
    return _growth(
        tables, "LS grows with the training data.", rule, tables.scores.filter(selection="all"), "fraction"
    )


def ls_grows_with_steps(tables: SeparabilityTables) -> Claim:
    sizes = _full(tables).select(*MODEL, "seed", "train_rows").unique()
    steps = tables.dynamics.filter(selection="all", fraction=1.0).join(
        sizes, on=(*MODEL, "seed"), maintain_order="left"
    )
    rule = "on each set, LS at the last step, minus LS before training, is above 0."
    return _growth(tables, "LS grows with the training steps.", rule, steps, "step")


def _growth(tables: SeparabilityTables, statement: str, rule: str, table: pl.DataFrame, axis: str) -> Claim:
    runs = table.drop_nulls("cross_validated")
    runs = runs.filter(pl.col(axis).n_unique().over("experiment", *MODEL, "set", "seed") > 1)
    runs = first_experiment(runs, *MODEL, "set")
    ends = LS.sort_by(axis)
    changes = runs.group_by(*MODEL, "set", "seed", maintain_order=True).agg(
        pl.first("experiment"), change=ends.last() - ends.first()
    )
    findings = _each(tables, changes, pl.col("change"), above, 0)
    return Claim(statement, rule, every(findings), findings, scale_of(runs))


def ls_is_stable(tables: SeparabilityTables) -> Claim:
    hans = tables.scores.filter(set="hans", selection="all", fraction=1.0).drop_nulls(
        ["seed", "cross_validated"]
    )
    runs = first_experiment(hans.filter(pl.len().over("experiment", *MODEL) > 1), *MODEL)
    findings = []
    for rows in runs.partition_by(MODEL):
        accuracy, separability = rows.select(ACCURACY.std(), LS.std()).row(0)
        ratio, margin = (
            accuracy / max(separability, 1e-6),
            math.sqrt(fdtri(len(rows) - 1, len(rows) - 1, 0.975)),
        )
        estimate = SeedMean(ratio, ratio / margin, ratio * margin, len(rows))
        found = judged(cell_title(rows), estimate, ratio / margin > 1, ratio * margin < STEADIER)
        findings.append(found.unless(task_doubt(tables, rows) or _stuck(rows, "accuracy")))
    rule = (
        "on HANS, accuracy's standard deviation over seeds, divided by that of LS, is above 1 (an F "
        f"interval). It does not hold if that ratio is below {STEADIER}."
    )
    return Claim(
        "LS is stable over seeds, while accuracy is not.", rule, every(findings), findings, scale_of(runs), 2
    )


def balancing_does_not_fix_hans(tables: SeparabilityTables) -> Claim:
    runs = against_all(tables.scores).filter(set="hans", selection="balanced")
    findings = [
        found.unless(
            found.reason or task_doubt(tables, rows, "balanced") or _stuck(rows, "accuracy", "plain")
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
    findings = _each(tables, runs, LS - pl.col("cross_validated_control"), below, ABOVE_CONTROL)
    rule = f"LS on PAWS, minus LS with shuffled labels, is below {ABOVE_CONTROL} points."
    return Claim("PAWS is not separable.", rule, every(findings), findings, scale_of(runs))


def _full(tables: SeparabilityTables) -> pl.DataFrame:
    return full_runs(tables.scores).drop_nulls(["accuracy", "cross_validated"])


def task_doubt(tables: SeparabilityTables, cell: pl.DataFrame, selection: str = "all") -> str | None:
    """Why a cell's model cannot count: its accuracy on rows like those that it was trained on."""
    experiment, source, model = cell.select("experiment", *MODEL).row(0)
    runs = tables.scores.filter(
        pl.col("set").is_in(ORDINARY_SETS[source]), source=source, model=model, selection=selection
    )
    runs = runs.drop_nulls("accuracy").sort(pl.col("experiment") != experiment, maintain_order=True)
    for column in ("experiment", "set"):
        runs = runs.filter(pl.col(column) == pl.col(column).first())
    runs = runs.filter(pl.col("fraction") == pl.col("fraction").max())
    where = f"on {SOURCES[source].title}" + (" after balancing" if selection == "balanced" else "")
    return doubt_about(runs["accuracy"], runs["chance"][0] if len(runs) else None, where)


def _stuck(cell: pl.DataFrame, *accuracies: str) -> str | None:
    """A claim that accuracy does or does not move is not tested by one that never leaves chance."""
    is_stuck = cell.select(
        pl.all_horizontal((pl.col(accuracies) - pl.col("chance")).abs() < AT_CHANCE).all()
    ).item()
    return f"in every run, accuracy on this set is within {AT_CHANCE} points of chance" if is_stuck else None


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
