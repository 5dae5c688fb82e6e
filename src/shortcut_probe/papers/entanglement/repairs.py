"""The report's comparison of training methods, and its advice on which of them to use.

Methods are compared at the highest ratio, where the cue points at the label most often. The *baseline* is
plain fine-tuning. A parameter called `setting` holds the runs of one experiment, task and model at that
ratio: a row of the `runs` table for each method and seed. Accuracies are in percent. The two legends below
explain the views and groups.
"""

from itertools import combinations

import polars as pl

from shortcut_probe.errors import counted
from shortcut_probe.papers.claims import MIN_SEEDS
from shortcut_probe.papers.weak_runs import weak_runs, weakness_warning
from shortcut_probe.report.typesetting import MISSING, Panel
from shortcut_probe.stats import SeedMean
from shortcut_probe.training.registry import EXTERNAL_METHOD, METHODS, PROMPTED_METHOD, method_entry

from .cells import (
    compared_settings,
    doubt_about_model,
    mean_columns,
    method_title,
    one_run_per_seed,
    pair_by_seed,
    score_title,
    setting_headings,
    setting_title,
    with_ratio,
)
from .tables import SETTING, EntanglementTables

MIN_WON_BACK = 95  # percent of the clean accuracy that the bias cost
MAX_DROP = 5  # points by which an accuracy may lie below the one that it should match
MIN_GAIN = 10  # points by which a method must lift the worst group
ACCURACIES = ("aligned", "clean", "conflicting", "worst_group")
PAIRED_SCORES = ("clean", "worst_group")  # the scores whose differences between methods are reported
REPAIRS_LEGEND = (
    "Accuracies (%) are means over seeds, with 95% t intervals. Clean gain is a method's clean accuracy "
    "minus that of the baseline with the same seed. Won back is that gain as a share of the clean accuracy "
    "that the bias cost the baseline; a star says that this loss is itself uncertain, as its interval does "
    f"not exclude 0. The aim is met if a method wins back {MIN_WON_BACK}%, and neither its aligned nor its "
    f"conflicting accuracy is more than {MAX_DROP} points below its clean accuracy. Extra labels are rows "
    "whose cue the method must know. Seconds include every candidate setting that was tried and, for a "
    "refit, the baseline's training."
)
OVERVIEW_LEGEND = (
    "Accuracy (%) on held-out rows. In the aligned rows the cue points at the right label, in the "
    "conflicting rows at a wrong one, and in the clean rows it says nothing. A group is one label with one "
    f"value of the cue. A method works if it lifts the worst group by {MIN_GAIN} points and to chance or "
    f"above, in every seed, and loses at most {MAX_DROP} points of clean accuracy. Of the methods that work, "
    "the one with the best worst group is named. It was picked on these same rows, so its lead is a little "
    "flattering."
)


def paired_difference(setting: pl.DataFrame, score: str, method: str, other: str) -> SeedMean:
    """Return the mean of `method`'s score minus `other`'s, over the seeds that both have."""
    pairs = pair_by_seed(setting, method, other)
    return SeedMean.over_seeds(pairs[score] - pairs[f"{score}_other"])


def differences(runs: pl.DataFrame) -> pl.DataFrame:
    """Return the table of differences.csv: a row for each setting, pair of methods and score."""
    rows = []
    for setting in compared_settings(runs):
        key = setting.select(*SETTING, "ratio").row(0, named=True)
        for other, method in combinations(setting["method"].unique(maintain_order=True), 2):
            for score in PAIRED_SCORES:
                difference = paired_difference(setting, score, method, other)
                rows.append(key | {"method": method, "against": other, "measure": score} | vars(difference))
    columns = [*SETTING, "ratio", "method", "against", "measure", "mean", "low", "high", "seeds"]
    return pl.DataFrame(rows, columns, infer_schema_length=None)


def difference_panel(runs: pl.DataFrame) -> Panel:
    """Return the differences that the report shows.

    Each method is set against the baseline, and three are also set against the simpler method that they add
    something to.
    """
    methods = dict.fromkeys([*METHODS, *runs["method"]])
    pairs = [(method, "baseline") for method in methods if method != "baseline"]
    pairs += [("cdre", "pooled"), ("adaptive_cdre", "cdre"), ("leace", "dfr")]
    rows = []
    for setting in compared_settings(runs):
        for method, other in pairs:
            if {method, other} <= set(setting["method"]):
                row = setting_headings(setting)
                row |= {"Method": method_entry(method).title, "Against": method_entry(other).title}
                for score in PAIRED_SCORES:
                    row[score_title(score)] = paired_difference(setting, score, method, other).text(sign="+")
                rows.append(row)
    caption = "Differences in points, paired by seed, with 95% t intervals. differences.csv has every pair."
    return Panel(caption, rows)


def repair_panels(runs: pl.DataFrame) -> list[Panel]:
    """Return a table for each setting, of what each method gained and cost. REPAIRS_LEGEND explains it."""
    panels = []
    for setting in compared_settings(runs):
        rows = [_repair_row(setting, method_runs) for method_runs in setting.partition_by("method")]
        unbiased = _unbiased_accuracy(setting)
        if unbiased.mean is None:
            reference = "The study has no baseline at the neutral ratio, so what the bias cost is unknown."
        else:
            reference = f"With no bias, the baseline's clean accuracy is {unbiased.text()}."
        title = with_ratio(setting_title(setting), setting)
        panels.append(Panel(f"{title}. {reference}", rows))
    return panels


def _unbiased_accuracy(setting: pl.DataFrame) -> SeedMean:
    """Return the clean accuracy of the baseline when its training rows have no bias."""
    return SeedMean.over_seeds(one_run_per_seed(setting)["unbiased_clean"])


def _repair_row(setting: pl.DataFrame, method_runs: pl.DataFrame) -> dict[str, str]:
    """Return one method's row of its setting's table. `method_runs` are that method's rows of `setting`."""
    method = method_runs["method"][0]
    row = {"Method": method_title(method_runs), "Seeds": str(method_runs["clean"].count())}
    row |= mean_columns(method_runs, ACCURACIES)
    row |= dict.fromkeys(("Clean gain", "Won back", "Aim"), "-")
    if method != "baseline" and "baseline" in setting["method"]:
        gain = paired_difference(setting, "clean", method, "baseline")
        row["Clean gain"] = gain.text(sign="+")
        row |= _aim_columns(setting, method_runs, gain)
    return row | cost_columns(method_runs)


def _aim_columns(setting: pl.DataFrame, method_runs: pl.DataFrame, gain: SeedMean) -> dict[str, str]:
    """Return the share of the baseline's loss that a method's gain wins back, and whether the aim is met.

    The loss is the clean accuracy that the bias cost, in the seeds that the method finished. If it is unknown
    or not positive, there is nothing to win back, and the result is empty.
    """
    seeds = method_runs.drop_nulls("clean")["seed"]
    baseline = setting.filter(pl.col("seed").is_in(seeds.implode()), method="baseline")
    loss = SeedMean.over_seeds(baseline["unbiased_clean"] - baseline["clean"])
    if gain.mean is None or loss.mean is None or loss.mean <= 0:
        return {}
    won_back = 100 * gain.mean / loss.mean
    aligned, clean, conflicting = method_runs.select(pl.mean("aligned", "clean", "conflicting")).row(0)
    is_met = won_back >= MIN_WON_BACK and min(aligned, conflicting) >= clean - MAX_DROP
    star = "*" if loss.low is None or loss.low <= 0 else ""
    return {"Won back": f"{won_back:z.0f}%{star}", "Aim": "met" if is_met else "missed"}


def cost_columns(method_runs: pl.DataFrame) -> dict[str, str]:
    """Return the extra labels that one method needed, and its mean time over these runs, by heading."""
    timed = method_runs.drop_nulls("seconds")
    if timed.is_empty():
        # A run that finished and has no time is a model that was trained elsewhere.
        return dict.fromkeys(("Extra labels", "Seconds"), "-" if method_runs["run"].count() else MISSING)
    return {"Extra labels": timed["extra_labels"][0], "Seconds": f"{timed['seconds'].to_numpy().mean():,.0f}"}


def overview_panels(runs: pl.DataFrame) -> list[Panel]:
    """Return a table of each setting's accuracies by method, with the advice as its caption."""
    panels = []
    for setting in compared_settings(runs):
        rows = [
            {"Method": method_title(method_runs)} | mean_columns(method_runs, ACCURACIES)
            for method_runs in setting.partition_by("method")
        ]
        caption = f"{_caption_start(setting)} {_advice(setting)}"
        if len(weak := weak_runs(setting)):
            caption += " " + weakness_warning(weak, [method_title(of) for of in weak.partition_by("method")])
        panels.append(Panel(caption, rows))
    return panels


def _advice(setting: pl.DataFrame) -> str:
    """Say which method to use, or that none worked, and how far this setting's result can be trusted."""
    runs = setting.drop_nulls("worst_group")
    means = runs.group_by("method", maintain_order=True).agg(pl.mean(*ACCURACIES, "chance"))
    if set(means["method"]) == {PROMPTED_METHOD}:
        return "It answers a prompt and is not trained, so no training method applies to it."
    if set(means["method"]) == {EXTERNAL_METHOD}:
        return "To learn which method to use, give its base model an experiment with several methods."
    ranked = means.sort("worst_group", descending=True, maintain_order=True)
    others = ranked.filter(pl.col("method") != "baseline").to_dicts()
    if "baseline" not in means["method"] or not others:
        return (
            "To learn which method to use, list the baseline and at least one other in the config's methods."
        )

    baseline = means.filter(method="baseline").row(0, named=True)
    # "chance" is the commonest label's share of the rows. But no guess gets over 50% in every group.
    group_chance = min(baseline["chance"], 50)
    working = [row for row in others if _method_works(runs, row["method"], group_chance)]
    best = (working or others)[0]
    method = best["method"]
    title = method_entry(method).title
    name = title if title == method else f"{title} ({method})"
    change = (
        f"takes the worst group from {baseline['worst_group']:.0f}% to {best['worst_group']:.0f}%, and clean "
        f"accuracy from {baseline['clean']:.0f}% to {best['clean']:.0f}%."
    )
    sentences = [f"Use {name}: it {change}" if working else f"No method worked. The best, {name}, {change}"]
    is_level = baseline["aligned"] - baseline["worst_group"] < MIN_GAIN
    if not working and is_level and weak_runs(runs.filter(method="baseline")).is_empty():
        sentences.append("But the baseline's groups are nearly level, so there was little to repair.")
    unbiased = _unbiased_accuracy(runs).mean
    if unbiased is not None:
        sentences.append(f"With no bias, clean accuracy is {unbiased:.0f}%.")
        if doubt := doubt_about_model(runs):
            sentences.append(f"Do not rely on this: {doubt}.")
    seeds = len(runs.filter(method=method))
    if seeds < MIN_SEEDS:
        sentences.append(f"This is from {counted(seeds, 'seed')}; use {MIN_SEEDS} to be sure.")
    return " ".join(sentences)


def _method_works(setting: pl.DataFrame, method: str, chance: float) -> bool:
    """Return whether a method lifts the worst group in every seed, and costs little clean accuracy."""
    pairs = pair_by_seed(setting, method, "baseline")
    worst = pairs["worst_group"]
    is_lifted = (worst - pairs["worst_group_other"] >= MIN_GAIN) & (worst >= chance)
    clean_gain = paired_difference(setting, "clean", method, "baseline").mean
    return clean_gain is not None and clean_gain >= -MAX_DROP and is_lifted.all()


def group_panels(tables: EntanglementTables) -> list[Panel]:
    """Return a table for each setting, of how many rows each group has in its first seed."""
    if tables.groups.is_empty():
        return []
    titles = {"train_rows": "Train", "scored_rows": "Aligned or conflicting", "clean_rows": "Clean"}
    panels = []
    for setting in compared_settings(tables.runs):
        key = setting.select(*SETTING, "ratio").row(0, named=True)
        groups = tables.groups.filter(**key)
        if groups.is_empty():
            continue
        seed = groups["seed"][0]
        rows = []
        for group in groups.filter(seed=seed).to_dicts():
            row = {"Label": group["label"], "Cue": group["cue"]}
            for column, title in titles.items():
                row[title] = "-" if group[column] is None else f"{group[column]:,}"
            rows.append(row)
        panels.append(Panel(f"{_caption_start(setting)} Rows in each group, for seed {seed}.", rows))
    return panels


def _caption_start(setting: pl.DataFrame) -> str:
    return with_ratio(setting_title(setting), setting, "at a ratio of ") + "."
