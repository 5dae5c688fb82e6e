"""The methods against each other at the highest ratio, and the advice on which of them to use."""

from itertools import combinations

import polars as pl

from shortcut_probe.papers.claims import MIN_SEEDS
from shortcut_probe.report.typesetting import MISSING, Panel
from shortcut_probe.stats import SeedMean
from shortcut_probe.training.registry import ELSEWHERE, METHODS, method_entry

from .cells import score_title, setting_cells, with_task_titles
from .tables import SETTING, EntanglementTables, top_ratio, unbiased_doubt, varying

WON_BACK, SHORTFALL = 95, 5  # our aim: percent of the loss, and points below clean
PAIRED = ("clean", "worst_group")
LEGEND = (
    "Accuracies (%) are means over seeds, with 95% t intervals. A gain is paired by seed, against the "
    "baseline. Won back is that gain as a share of the clean accuracy that the bias cost; a star says that "
    "this loss is itself uncertain, as its interval does not exclude 0. Our aim is to win back "
    f"{WON_BACK}%, with neither the aligned nor the conflicting view more than {SHORTFALL} points below "
    "clean. Extra labels are rows whose cue the method must know. Seconds include the baseline's training "
    "for a refit, and every candidate that was tried."
)

MIN_GAIN = 10  # points for the worst group
SCORES = ("aligned", "clean", "conflicting", "worst_group")
OVERVIEW_LEGEND = (
    "Accuracy (%) on held-out rows. In the aligned rows the cue points at the right label, in the "
    "conflicting rows at a wrong one, and in the clean rows it says nothing. A group is one label with one "
    f"value of the cue. A method works if it lifts the worst group by {MIN_GAIN} points and to chance or "
    f"above, in every seed, and loses at most {SHORTFALL} points of clean accuracy. Of those, the best "
    "worst group is named; it was picked on these same rows, so its lead is a little flattering."
)


def compared(runs: pl.DataFrame) -> pl.DataFrame:
    return with_task_titles(top_ratio(varying(runs, "method")))


def paired(runs: pl.DataFrame, value: pl.Expr, method: str, other: str) -> SeedMean:
    """Within each seed of one setting, `value` under `method` minus that under `other`."""
    ours, theirs = (runs.filter(method=name).select("seed", value=value) for name in (method, other))
    both = ours.join(theirs, on="seed", maintain_order="left")
    return SeedMean.over_seeds(both["value"] - both["value_right"])


def differences(runs: pl.DataFrame) -> pl.DataFrame:
    """Every pair of methods."""
    rows = [
        setting.select(*SETTING, "ratio").row(0, named=True)
        | {"method": method, "against": other, "measure": measure}
        | vars(paired(setting, pl.col(measure), method, other))
        for setting in compared(runs).partition_by(SETTING)
        for other, method in combinations(setting["method"].unique(maintain_order=True), 2)
        for measure in PAIRED
    ]
    return pl.DataFrame(
        rows,
        [*SETTING, "ratio", "method", "against", "measure", "mean", "low", "high", "seeds"],
        infer_schema_length=None,
    )


def _against_aim(setting: pl.DataFrame, method: str) -> dict[str, str]:
    """The share of the baseline's loss of clean accuracy that a method undoes, and if that meets our aim."""
    seeds = setting.filter(method=method).drop_nulls("clean")["seed"]
    baseline = setting.filter(pl.col("seed").is_in(seeds.implode()), method="baseline")
    loss = SeedMean.over_seeds(baseline["unbiased_clean"] - baseline["clean"])
    gain = paired(setting, pl.col("clean"), method, "baseline")
    if gain.mean is None or loss.mean is None or loss.mean <= 0:
        return {}
    views = setting.filter(method=method).select(pl.mean("aligned", "clean", "conflicting"))
    (aligned, clean, conflicting), share = views.row(0), 100 * gain.mean / loss.mean
    is_met = share >= WON_BACK and min(aligned, conflicting) >= clean - SHORTFALL
    doubt = "*" if loss.low is None or loss.low <= 0 else ""
    return {"Won back": f"{share:z.0f}%{doubt}", "Aim": "met" if is_met else "missed"}


def cost_cells(runs: pl.DataFrame) -> dict[str, str]:
    """Of one method's runs in one cell."""
    done = runs.drop_nulls("seconds")
    if done.is_empty():
        return dict.fromkeys(("Extra labels", "Seconds"), "-" if runs["run"].count() else MISSING)
    return {"Extra labels": done["extra_labels"][0], "Seconds": f"{done['seconds'].to_numpy().mean():,.0f}"}


def repair_panels(runs: pl.DataFrame) -> list[Panel]:
    panels = []
    for setting in compared(runs).partition_by(SETTING):
        rows = [_repair_row(setting, own) for own in setting.partition_by("method")]
        unbiased = SeedMean.over_seeds(
            setting.unique("seed", keep="first", maintain_order=True)["unbiased_clean"]
        )
        reference = (
            "The study has no baseline at the neutral ratio, so the loss is unknown."
            if unbiased.mean is None
            else f"With no bias, the baseline's clean accuracy is {unbiased.text()}."
        )
        place = ", ".join(setting_cells(setting.row(0, named=True)).values())
        panels.append(Panel(f"{place}. {reference}", rows))
    return panels


def _repair_row(setting: pl.DataFrame, own: pl.DataFrame) -> dict[str, str]:
    method = own["method"][0]
    row = {"Method": method_entry(method).title, "Seeds": str(own["clean"].count())}
    for score in ("aligned", "clean", "conflicting", "worst_group"):
        row[score_title(score)] = SeedMean.over_seeds(own[score]).text()
    row |= dict.fromkeys(("Clean gain", "Won back", "Aim"), "-")
    if method != "baseline" and "baseline" in setting["method"]:
        row["Clean gain"] = paired(setting, pl.col("clean"), method, "baseline").text(sign="+")
        row |= _against_aim(setting, method)
    return row | cost_cells(own)


def difference_panel(runs: pl.DataFrame) -> Panel:
    """Each method against the baseline, and the regularisers against their control."""
    methods = dict.fromkeys([*METHODS, *runs["method"]])
    pairs = [(method, "baseline") for method in methods if method != "baseline"]
    pairs += [("cdre", "pooled"), ("adaptive_cdre", "cdre"), ("leace", "dfr")]
    rows = [
        setting_cells(setting.row(0, named=True))
        | {"Method": method_entry(method).title, "Against": method_entry(other).title}
        | {score_title(name): paired(setting, pl.col(name), method, other).text(sign="+") for name in PAIRED}
        for setting in compared(runs).partition_by(SETTING)
        for method, other in pairs
        if {method, other} <= set(setting["method"])
    ]
    return Panel(
        "Differences in points, paired by seed, with 95% t intervals. differences.csv has every pair.", rows
    )


def overview_panels(runs: pl.DataFrame) -> list[Panel]:
    panels = []
    for setting in compared(runs).partition_by(SETTING):
        rows = [
            {"Method": method_entry(own["method"][0]).title}
            | {score_title(score): SeedMean.over_seeds(own[score]).text() for score in SCORES}
            for own in setting.partition_by("method")
        ]
        panels.append(Panel(f"{_place(setting)} {advice(setting)}", rows))
    return panels


def advice(setting: pl.DataFrame) -> str:
    runs = setting.drop_nulls("worst_group")
    means = runs.group_by("method", maintain_order=True).agg(pl.mean(*SCORES, "chance"))
    others = means.filter(pl.col("method") != "baseline").sort(
        "worst_group", descending=True, maintain_order=True
    )
    if means["method"].to_list() == [ELSEWHERE]:
        return "To learn which method to use, give its base model an experiment with several methods."
    if len(others) == len(means) or others.is_empty():
        return "To learn which method to use, list both the baseline and others under methods."
    before = means.filter(method="baseline").row(0, named=True)
    working = [row for row in others.to_dicts() if _works(runs, row["method"], min(before["chance"], 50))]
    best = (working or others.to_dicts())[0]
    change = (
        f"takes the worst group from {before['worst_group']:.0f}% to {best['worst_group']:.0f}%, and clean "
        f"accuracy from {before['clean']:.0f}% to {best['clean']:.0f}%."
    )
    title = method_entry(key := best["method"]).title
    name = title if title == key else f"{title} ({key})"
    sentences = [f"Use {name}: it {change}" if working else f"No method worked. The best, {name}, {change}"]
    if not working and before["aligned"] - before["worst_group"] < MIN_GAIN:
        sentences.append("But the baseline's groups are nearly level, so there was little to repair.")
    if (
        unbiased := SeedMean.over_seeds(
            runs.unique("seed", keep="first", maintain_order=True)["unbiased_clean"]
        ).mean
    ) is not None:
        sentences.append(f"With no bias, clean accuracy is {unbiased:.0f}%.")
        if doubt := unbiased_doubt(runs):
            sentences.append(f"Do not rely on this: {doubt}.")
    if (seeds := len(runs.filter(method=best["method"]))) < MIN_SEEDS:
        sentences.append(f"This is from {seeds} seed{'s' if seeds > 1 else ''}; use {MIN_SEEDS} to be sure.")
    return " ".join(sentences)


def _works(runs: pl.DataFrame, method: str, chance: float) -> bool:
    both = runs.filter(method=method).join(runs.filter(method="baseline"), on="seed", suffix="_before")
    lifts = (both["worst_group"] - both["worst_group_before"] >= MIN_GAIN) & (both["worst_group"] >= chance)
    cost = paired(runs, pl.col("clean"), method, "baseline").mean
    return cost is not None and cost >= -SHORTFALL and lifts.all()


def group_panels(tables: EntanglementTables) -> list[Panel]:
    panels = []
    for setting in compared(tables.runs).partition_by(SETTING):
        cell = setting.select(*SETTING, "ratio").row(0, named=True)
        if tables.groups.is_empty() or (groups := tables.groups.filter(**cell)).is_empty():
            continue
        columns = {"train_rows": "Train", "scored_rows": "Aligned or conflicting", "clean_rows": "Clean"}
        rows = [
            {"Label": group["label"], "Cue": group["cue"]}
            | {title: "-" if group[name] is None else f"{group[name]:,}" for name, title in columns.items()}
            for group in groups.filter(seed=groups["seed"][0]).to_dicts()
        ]
        panels.append(Panel(f"{_place(setting)} Rows in each group, for seed {groups['seed'][0]}.", rows))
    return panels


def _place(setting: pl.DataFrame) -> str:
    task, model, ratio = setting_cells(setting.row(0, named=True)).values()
    return f"{task}, {model}, at a ratio of {ratio}."
