"""Which measure of a model's hidden states best predicts that it relies on a shortcut?

A *signal* is such a measure, taken at the end of training: CDRE, one of its rivals, or a user's own metric.
The *gap* is accuracy on rows whose cue points at the label, minus accuracy on rows where the cue is no help.

Within one model and cue, almost anything that rises with the bias follows the gap. A signal is of use only if
its value means the same elsewhere. So `ranking` predicts the gap of a model or a cue that was held out.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from scipy.stats import t

from shortcut_probe.report.typesetting import Panel
from shortcut_probe.stats import value_numbers
from shortcut_probe.training.registry import METHODS

from .cells import setting_title, with_task_titles
from .tables import own_metric_titles

BUILT_IN_SIGNALS = {
    "cdre_crossed": "CDRE, crossed",
    "cdre_applied": "CDRE, applied",
    "mean_cosine": "Cosine of the means",
    "shortcut_accuracy": "Shortcut-probe accuracy",
    "cka": "CKA with the cue",
    "head_sensitivity": "Head sensitivity",
    "ls": "LS",
}
# These read only the cue's value, and the applied probe rows of a cue that is written in never conflict.
WITHOUT_LABELS = ("shortcut_accuracy", "cka")
MIN_RUNS = 4  # a correlation over fewer runs is not reported, and no line is fitted to fewer
RESAMPLES = 1000
HELD_OUT = {"cue": "shortcut", "model": "model"}  # what can be held out, and its column
RANKING_SCHEMA = {
    "held_out": pl.String,
    "runs": pl.Int64,
    "signal": pl.String,
    **dict.fromkeys(("error", "error_without_signal", "gain", "gain_low", "gain_high"), pl.Float64),
}
RANKING_LEGEND = (
    "For each model or cue in turn, a straight line from the signal to the gap is fitted on all other runs, "
    "and predicts that one's gaps. The error is the mean absolute one, in points. The gain is how much lower "
    "it is than that of the other runs' mean gap, so a useless signal gains nothing or less. Its 95% "
    "interval comes from resampling the seeds of each task and model, so it does not say how far a further "
    "model or cue would differ. A signal that needs labelled rows in which the cue conflicts saves no "
    "labelling: on those rows, the gap itself can be measured."
)


def signal_titles(runs: pl.DataFrame) -> dict[str, str]:
    """Return each signal's heading, by the name of its column in `runs`."""
    return BUILT_IN_SIGNALS | own_metric_titles(runs)


def distinct_runs(runs: pl.DataFrame) -> pl.DataFrame:
    """Return each finished fine-tuning once, whichever experiments share it, with a `task` column.

    A method that only refits the head is left out, because its hidden states are the baseline's.
    """
    refits = [name for name, method in METHODS.items() if method.refits]
    trained = runs.filter(~pl.col("method").is_in(refits)).drop_nulls("run")
    # A run on natural rows may be measured with several cues.
    distinct = trained.unique(["run", "shortcut"], keep="first", maintain_order=True)
    # The experiments are pooled, so their names must not split a task's title.
    return with_task_titles(distinct.with_columns(experiment=pl.lit("")))


def ranking(runs: pl.DataFrame) -> pl.DataFrame:
    """Return how well each signal predicts the gap of a held-out cue and of a held-out model, best first."""
    rows = []
    for compared, signals in _comparable_runs(distinct_runs(runs), list(signal_titles(runs))):
        weights = _resampling_weights(compared)
        spare_seeds = compared.n_unique(["task", "model", "seed"]) - compared.n_unique(["task", "model"])
        gaps = compared["gap"].to_numpy()
        for held_out, column in HELD_OUT.items():
            units = value_numbers(compared[column].to_numpy())
            if len(units) - np.bincount(units).max() < MIN_RUNS:
                continue
            without_signal = held_out_errors(np.zeros(len(gaps)), gaps, units, weights)
            scores = []
            for signal in signals:
                errors = held_out_errors(compared[signal].to_numpy(), gaps, units, weights)
                gains = without_signal - errors
                interval = _interval(gains, spare_seeds)
                scores.append((signal, errors[0], without_signal[0], gains[0], *interval))
            scores.sort(key=lambda score: score[1])
            rows += [(held_out, len(compared), *score) for score in scores]
    return pl.DataFrame(rows, RANKING_SCHEMA, orient="row")


def _comparable_runs(runs: pl.DataFrame, signals: list[str]) -> Iterator[tuple[pl.DataFrame, list[str]]]:
    """Yield runs with the signals that they all have, since errors on different runs cannot be ranked.

    First come the runs that have every signal. If some run lacks one, all runs follow, with fewer signals.
    """
    measured = [signal for signal in signals if runs[signal].count()]
    complete = runs.drop_nulls(measured)
    if len(complete):
        yield complete, measured
    if len(complete) < len(runs):
        yield runs, [signal for signal in measured if not runs[signal].has_nulls()]


def _resampling_weights(runs: pl.DataFrame) -> np.ndarray:
    """Return how often each run counts, as [1 + resamples, runs]: first once each, and then in each resample.

    A seed's runs share their rows, so they are drawn together. Of a task and model's n seeds, n - 1 are
    drawn, which keeps a few seeds from giving too narrow an interval (Rao and Wu, 1988).
    """
    generator = np.random.default_rng(0)
    weights = np.ones((1 + RESAMPLES, len(runs)))
    for setting in runs.with_row_index().partition_by("task", "model"):
        seeds = value_numbers(setting["seed"].to_numpy())
        count = seeds.max() + 1
        if count > 1:
            drawn = generator.multinomial(count - 1, np.full(count, 1 / count), RESAMPLES)
            weights[1:, setting["index"].to_numpy()] = drawn[:, seeds] * count / (count - 1)
    return weights


def _interval(values: np.ndarray, degrees_of_freedom: int) -> tuple[float | None, float | None]:
    """Return Student's 95% interval around the first value, with the spread of the resamples after it."""
    if not degrees_of_freedom:
        return None, None
    margin = t.ppf(0.975, degrees_of_freedom) * values[1:].std()
    return values[0] - margin, values[0] + margin


def held_out_errors(
    signal: np.ndarray, gaps: np.ndarray, units: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the mean absolute error of predicting each unit's gaps by a line that is fitted on the others.

    The first three arrays are [runs]. There is one error for each row of `weights` [resamples, runs]. A
    prediction stays within the gaps that the line was fitted on, and a constant signal predicts their mean.
    """
    errors = np.empty_like(weights)
    for unit in np.unique(units):
        is_held_out = units == unit
        shares = weights * ~is_held_out
        shares /= shares.sum(1, keepdims=True)
        centred = signal - (shares @ signal)[:, None]
        variance = np.sum(shares * centred**2, axis=1)
        varies = variance > 1e-12 * (1 + np.max(signal**2))
        slope = np.divide((shares * centred) @ gaps, variance, out=np.zeros_like(variance), where=varies)
        predicted = (shares @ gaps)[:, None] + slope[:, None] * centred[:, is_held_out]
        seen = gaps[~is_held_out]
        errors[:, is_held_out] = np.abs(predicted.clip(seen.min(), seen.max()) - gaps[is_held_out])
    return np.asarray(np.average(errors, axis=1, weights=weights))


def ranking_panels(runs: pl.DataFrame) -> list[Panel]:
    """Return the table of `ranking` as the report shows it, with a panel for each comparison."""
    titles = signal_titles(runs)
    panels = []
    for scores in ranking(runs).partition_by("held_out", "runs"):
        rows = []
        for score in scores.to_dicts():
            gain = f"{score['gain']:+z.1f}"
            if score["gain_low"] is not None:
                gain += f" ({score['gain_low']:+z.1f} to {score['gain_high']:+z.1f})"
            row = {"Signal": titles[score["signal"]], "Error": f"{score['error']:.1f}", "Gain": gain}
            rows.append(row | {"Needs": _rows_needed(score["signal"])})
        held_out, count, error = scores.select("held_out", "runs", "error_without_signal").row(0)
        caption = (
            f"How well each signal predicts the gap for a {held_out} that was held out, over the {count} "
            f"runs that have these signals. With no signal, the error is {error:.1f} points."
        )
        panels.append(Panel(caption, rows))
    return panels


def _rows_needed(signal: str) -> str:
    """Say which rows someone needs in order to measure a signal on their own model."""
    if signal in WITHOUT_LABELS:
        return "rows with each value of the cue"
    if signal.endswith("_applied"):
        return "labelled rows; conflicting ones too if the cue cannot be written in"
    return "labelled rows that conflict"


def correlation_with_gap(runs: pl.DataFrame, signal: str) -> float | None:
    """Return Spearman's rho, or None if there are too few runs, or the signal or the gap never varies.

    Values that agree to four decimals count as ties.
    """
    ranks = runs.drop_nulls(signal).select(pl.col(signal, "gap").round(4).rank())
    if len(ranks) < MIN_RUNS or min(column.n_unique() for column in ranks) < 2:
        return None
    return float(np.corrcoef(ranks.to_numpy().T)[0, 1])


def correlations(runs: pl.DataFrame) -> pl.DataFrame:
    """Return each signal's correlation with the gap, in a column of the signal's name.

    There is a row for all runs, one for the baseline's, and one for each task and model. The column `over`
    says which, and `runs` counts them.
    """
    runs = distinct_runs(runs)
    signals = signal_titles(runs)
    subsets = {"All runs": runs, "Baseline runs": runs.filter(method="baseline")}
    for subset in runs.partition_by("task", "model"):
        subsets[setting_title(subset)] = subset
    rows = []
    for title, subset in subsets.items():
        values = [correlation_with_gap(subset, signal) for signal in signals]
        rows.append((title, len(subset), *values))
    schema = {"over": pl.String, "runs": pl.Int64} | dict.fromkeys(signals, pl.Float64)
    return pl.DataFrame(rows, schema, orient="row")


def correlation_panel(runs: pl.DataFrame) -> Panel:
    """Return the table of `correlations` as the report shows it."""
    rows = []
    for subset in correlations(runs).to_dicts():
        row = {"Over": subset["over"], "Runs": str(subset["runs"])}
        for signal, title in signal_titles(runs).items():
            row[title] = "-" if subset[signal] is None else f"{subset[signal]:+z.2f}"
        rows.append(row)
    caption = (
        "Spearman's rank correlation of each signal, at the end of training, with the gap. Nothing is held "
        f"out here. A dash means that fewer than {MIN_RUNS} runs have the signal, or that it never varies. "
        "Runs share seeds and rows, so they are not independent."
    )
    return Panel(caption, rows)


def signal_notes(ranked: Sequence[Panel]) -> list[str]:
    """Return the note that explains the panels of the ranking, or says why the study has none."""
    if ranked:
        return [RANKING_LEGEND]
    return [f"To rank the signals, a study needs two models or two cues, each with {MIN_RUNS} runs or more."]
