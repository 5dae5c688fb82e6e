"""Measure CDRE and the cosine of the means on made-up states whose true cosine is known.

The states are standard normal noise, plus a label and a cue of -1 or 1, each along a direction of its own.
`make bench-calibration` writes the values and their figure into results/measured.
"""

from itertools import product

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from benchmarks.measured.studies import MEASURED
from shortcut_probe import cdre, mean_cosine
from shortcut_probe.report.style import colour, grid, house_style, save_figure, with_legend

ROWS = 200
FEATURES = 384
LABEL_STRENGTH = 3  # in standard deviations of the noise, like the cue's
CUE_STRENGTHS = (1, 3, 10, 30)
TRUE_COSINES = (0.0, 0.25, 0.5, 0.75, 0.9)
DRAWS = 50
TOLERANCE = 0.1  # the figure shades this distance from the truth
TITLES = {"cdre": "CDRE", "mean_cosine": "Cosine of the means"}


def planted_states(
    cosine: float, cue_strength: float, generator: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Return states [rows, features], with their label and their cue, which are independent."""
    along_label, across = np.linalg.qr(generator.normal(size=(FEATURES, 2)))[0].T
    along_cue = cosine * along_label + np.sqrt(1 - cosine**2) * across
    label = np.tile([-1, 1], ROWS // 2)
    cue = np.repeat([-1, 1], ROWS // 2)
    signal = LABEL_STRENGTH * np.outer(label, along_label) + cue_strength * np.outer(cue, along_cue)
    return signal + generator.normal(size=(ROWS, FEATURES)), label, cue


def measure() -> pl.DataFrame:
    """Return each measure's mean and standard deviation over the draws, for each cosine and strength."""
    generator = np.random.default_rng(2027)
    rows = []
    for cue_strength, cosine in product(CUE_STRENGTHS, TRUE_COSINES):
        draws = [planted_states(cosine, cue_strength, generator) for _ in range(DRAWS)]
        values = {
            "cdre": np.array([cdre(*draw, permutations=1).value for draw in draws]),
            "mean_cosine": np.array([mean_cosine(*draw) for draw in draws]),
        }
        for name, of_measure in values.items():
            row = {"measure": name, "cue_strength": cue_strength, "true_cosine": cosine}
            row |= {"mean": of_measure.mean(), "sd": of_measure.std(ddof=1)}
            rows.append(row | {"share_within_tolerance": np.mean(np.abs(of_measure - cosine) <= TOLERANCE)})
    return pl.DataFrame(rows)


def draw(values: pl.DataFrame) -> Figure:
    """Draw each measure against the truth, with a line for each strength of the cue."""
    figure, (panels,) = grid("Both measures on planted geometry", 1, len(TITLES))
    ends = np.array([0, 1])
    for panel, (name, title) in zip(panels, TITLES.items(), strict=True):
        label = f"The truth ± {TOLERANCE}"
        panel.fill_between(ends, ends - TOLERANCE, ends + TOLERANCE, color="0.88", linewidth=0, label=label)
        for index, rows in enumerate(values.filter(measure=name).partition_by("cue_strength")):
            # The lines are moved a little apart, so that their error bars can be seen.
            truth = rows["true_cosine"] + 0.008 * (index - 1.5)
            label = f"Cue of strength {rows['cue_strength'][0]}"
            style = f"{'osD^'[index]}-"
            panel.errorbar(
                truth, rows["mean"], rows["sd"], fmt=style, markersize=4, color=colour(index), label=label
            )
        panel.set(visible=True, title=title, xlabel="True cosine", ylabel="Measured (mean ± SD of the draws)")
        panel.set(xlim=(-0.05, 0.95), ylim=(-0.15, 1.05))
    return with_legend(figure)


def main() -> None:
    """Store the values and their figure."""
    values = measure()
    values.write_csv(MEASURED / "calibration.csv", float_precision=4)
    with house_style():
        save_figure(draw(values), MEASURED / "calibration")
    (MEASURED / "calibration.pdf").unlink()


if __name__ == "__main__":
    main()
