"""Measure how much deep CDRE varies with the draw of probe rows, for several numbers of them.

The result decides `sizes.probe`. CDRE is how far the label and a cue share a direction in the hidden states,
and deep CDRE is its mean over the last third of the layers. No model is trained, and only training rows are
read.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.workloads import Workload
from shortcut_probe.cues.shortcuts import capitalization, lexical_overlap
from shortcut_probe.data.sources import SOURCES
from shortcut_probe.hub import download_model
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import DESIGNS, SHORTCUTS
from shortcut_probe.pipeline.rows.cue_sets import Sizes, build_sets
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.probes.entanglement import cdre, deep_layers
from shortcut_probe.report.spreadsheets import write_csv
from shortcut_probe.report.style import grid, house_style, save_figure, with_legend

STEM = Path("results/measured/probe-size")
SIZES = (100, 200, 500, 1000, 2000)
DRAWS = 12
POOL_ROWS = 8000  # every draw is taken from these
GROUPS = 4  # two values of the label, times two of the shortcut
# Each case is a source, a shortcut and a model.
CASES = (
    ("mnli", lexical_overlap, "cross-encoder/ms-marco-MiniLM-L6-v2"),
    ("sst2", capitalization, "distilbert/distilgpt2"),
)


def measure_draws(source: str, shortcut: Any, model: str, data_dir: Path | None) -> Iterator[dict[str, Any]]:
    """Yield one case's deep CDRE for each probe design, number of rows and draw.

    The pool's states are extracted once. A draw takes equally many of its rows from each group.
    """
    with tempfile.TemporaryDirectory() as scratch:
        (job,) = Plan({"source": source, "data_dir": data_dir, "results_dir": scratch}).jobs("fetch_data")
        run_job(job)
        # Only the probe rows are used, so the other sets are as small as a config allows.
        sizes = Sizes(train=4, eval=4, track=4, probe=POOL_ROWS, pool=20)
        labels = SOURCES[source].task_labels
        sets, _ = build_sets(read_rows(job.path("")), labels, shortcut, ratio=0.5, seed=0, sizes=sizes)
    case = f"{SHORTCUTS[shortcut.__name__].title}, {Path(model).name}"
    for design in DESIGNS:
        rows = sets.filter(set=f"probe_{design}")
        workload = Workload(download_model(model, "main"), rows, "auto")
        classifier = workload.classifier()
        states = classifier.predict(workload.tokens(classifier), "all")[1]
        concept, attribute = rows.select("concept", "attribute").to_numpy().T
        groups = [np.flatnonzero(2 * concept + attribute == group) for group in range(GROUPS)]
        for size in SIZES:
            for draw in range(DRAWS):
                rng = np.random.default_rng(draw)
                drawn = np.concatenate([rng.choice(group, size // GROUPS, replace=False) for group in groups])
                values = [
                    cdre(states[drawn, layer], concept[drawn], attribute[drawn], permutations=1).value
                    for layer in deep_layers(states.shape[1], 1 / 3)
                ]
                yield {"case": case, "design": design, "rows": size, "cdre": float(np.mean(values))}


def spreads(table: pl.DataFrame) -> pl.DataFrame:
    """Return CDRE's mean and standard deviation (`sd`) over the draws of each case, design and size.

    Draws from one pool overlap, so the standard deviation gets the finite population correction.
    """
    spread = pl.col("cdre").std() / (1 - pl.col("rows").first() / POOL_ROWS).sqrt()
    return table.group_by("case", "design", "rows", maintain_order=True).agg(pl.mean("cdre"), sd=spread)


def draw_figure(table: pl.DataFrame) -> None:
    """Save a panel for each case, with a dot for each draw. The two designs are shifted apart."""
    cases = table.partition_by("case")
    with house_style():
        figure, axes = grid("Deep CDRE before training, for each draw of the probe rows", 1, len(cases))
        for panel, case in zip(axes.flat, cases, strict=True):
            for colour, shift, rows in zip(
                ("C2", "C4"), (0.94, 1.06), case.partition_by("design"), strict=False
            ):
                means = spreads(rows)
                panel.scatter(rows["rows"] * shift, rows["cdre"], 9, color=colour, alpha=0.5, linewidths=0)
                label = f"{rows['design'][0].capitalize()}: mean and standard deviation"
                panel.errorbar(means["rows"] * shift, means["cdre"], means["sd"], color=colour, label=label)
            panel.set(visible=True, title=case["case"][0], xscale="log", xlabel="Probe rows", ylabel="CDRE")
            panel.set_xticks(SIZES, [f"{size:,}" for size in SIZES])
            panel.minorticks_off()
        save_figure(with_legend(figure), STEM)
    STEM.with_suffix(".pdf").unlink()


def main() -> None:
    """Measure every case, write the table and the figure to results/measured, and print the spreads."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="a folder of Parquet files to use instead of the hub")
    data_dir = parser.parse_args().data_dir
    rows: list[dict[str, Any]] = []
    for source, shortcut, model in CASES:
        rows += measure_draws(source, shortcut, model, data_dir)
    table = pl.DataFrame(rows)
    write_csv(table, STEM.with_suffix(".csv"))
    draw_figure(table)
    print(spreads(table).write_csv(float_precision=3))


if __name__ == "__main__":
    main()
