"""What a study says to do: the method to use, the figures behind that, and the groups that they refer to."""

import polars as pl

from shortcut_probe.papers.eligibility import MIN_SEEDS
from shortcut_probe.report.typesetting import Panel
from shortcut_probe.stats import SeedMean
from shortcut_probe.training.registry import ELSEWHERE, method_entry

from .repairs import SHORTFALL, compared, paired
from .tables import SETTING, EntanglementTables, unbiased_doubt
from .titles import score_title, setting_cells

MIN_GAIN = 10  # points for the worst group
SCORES = ("aligned", "clean", "conflicting", "worst_group")
LEGEND = (
    "Accuracy (%) on held-out rows. In the aligned rows the cue points at the right label, in the "
    "conflicting rows at a wrong one, and in the clean rows it says nothing. A group is one label with one "
    f"value of the cue. A method works if it lifts the worst group by {MIN_GAIN} points and to chance or "
    f"above, in every seed, and loses at most {SHORTFALL} points of clean accuracy. Of those, the best "
    "worst group is named; it was picked on these same rows, so its lead is a little flattering."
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
    if (unbiased := SeedMean.over_seeds(runs.unique("seed")["unbiased_clean"]).mean) is not None:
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
