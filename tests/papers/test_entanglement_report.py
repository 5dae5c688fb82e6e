"""The entanglement study's tables and figures, from made-up runs whose numbers say where they belong."""

from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support.made_up import NO_CANDIDATES, RUN, TYPES

from shortcut_probe.papers.entanglement import figures
from shortcut_probe.papers.entanglement.rendering import write_tables
from shortcut_probe.papers.entanglement.tables import (
    CDRE_COLUMNS,
    SCORES,
    EntanglementTables,
    means_over_seeds,
    read_tables,
)
from shortcut_probe.pipeline.store.study_tables import merge_shared_rows
from shortcut_probe.report.spreadsheets import write_csv

SHORTCUTS = ("capitalization", "speaker_prefix")


def made_up(cells):
    """Return the tables of these runs, each given as (experiment, shortcut, ratio, method, seed).

    Clean accuracy and crossed CDRE are sums of terms that depend on those, so a misplaced number shows.
    """
    runs = []
    dynamics = []
    layers = []
    for experiment, shortcut, ratio, method, seed in cells:
        cell = {"experiment": experiment, "source": "sst2", "shortcut": shortcut, "model": "my_model"}
        cell |= {"ratio": ratio, "method": method, "seed": seed}
        clean = 80 - 20 * ratio + seed + {"baseline": 0, "cdre": 5, "jtt": 2}[method]
        if experiment == "fix":
            clean += 1
        scores = dict.fromkeys(SCORES, 1.0) | {"aligned": 99.0, "clean": clean, "gap": 99 - clean}
        runs.append(RUN | cell | scores | dict.fromkeys(CDRE_COLUMNS, 0.5) | {"run": str(len(runs))})
        for progress in (0.0, 50.0, 100.0):
            crossed = ratio * progress / 200 + SHORTCUTS.index(shortcut) / 10 + seed / 100
            values = dict.fromkeys(CDRE_COLUMNS, 0.02) | {"cdre_crossed": crossed, "cdre_applied": 0.7}
            dynamics.append(
                cell | {"progress": progress, "step": int(progress), "clean_rows": 500} | scores | values
            )
            for design, layer in product(("crossed", "applied"), range(3)):
                layers.append(
                    cell | {"progress": progress, "design": design, "layer": layer, "cdre": layer * crossed}
                )
    return EntanglementTables(
        pl.DataFrame(runs, schema_overrides=TYPES),
        pl.DataFrame(dynamics),
        pl.DataFrame(layers),
        NO_CANDIDATES,
    )


TABLES = made_up(
    [
        *product(["sweep"], SHORTCUTS, [1.0, 0.0, 0.5], ["baseline"], [2, 0, 1]),
        *product(["fix"], SHORTCUTS[:1], [1.0], ["baseline", "cdre", "jtt"], [2, 0]),
    ]
)


def write_tidy(tables, folder):
    """Store the tables as a study does."""
    for name, table in vars(tables).items():
        write_csv(merge_shared_rows(table), folder / f"{name}.csv")


def line(panel, label):
    """Return the [x, y] points of the panel's only line with this label."""
    (found,) = [drawn for drawn in panel.lines if drawn.get_label() == label]
    return found.get_xydata().round(6).tolist()


def cells(markdown, row):
    """Return one row of a Markdown file's first table, by heading."""
    lines = [text for text in markdown.splitlines() if text.startswith("|")]
    headings, _, *body = ([cell.strip() for cell in text.split("|")] for text in lines)
    return dict(zip(headings, body[row], strict=True))


def test_table_1_is_the_first_seed_of_the_experiment_that_compares_methods(tmp_path):
    write_tables(TABLES, ["A note."], tmp_path)
    markdown = (tmp_path / "table1.md").read_text()
    row = cells(markdown, 0)
    assert [row[f"{method} OOD"] for method in ("Baseline", "CDRE-Reg", "JTT")] == ["63.0", "68.0", "65.0"]
    assert (row["Task"], row["JTT gap"]) == ("Capitalization, SST-2", "34.0")
    published = cells(markdown, 1)
    assert (published["Model"], published["JTT OOD"]) == ("Llama 3.2 1B (published)", "67.9")
    prefix = cells(markdown, 3)  # this shortcut has only the sweep
    assert (prefix["Baseline OOD"], prefix["JTT OOD"]) == ("62.0", "-")
    assert markdown.endswith("A note.\n")
    latex = (tmp_path / "table1.tex").read_text()
    assert r"my\_model" in latex
    assert r"100\%" in latex


def test_intervals_are_students_t():
    row = means_over_seeds(TABLES.runs).filter(experiment="sweep", ratio=0.0).row(0, named=True)
    interval = stats.ttest_1samp([80, 81, 82], 0).confidence_interval()
    assert (row["clean"] - row["clean_ci95"], row["clean"] + row["clean_ci95"]) == pytest.approx(interval)
    assert means_over_seeds(TABLES.runs.filter(seed=0))["clean_ci95"].is_null().all()


def test_names_that_look_like_numbers_stay_names(tmp_path):
    write_tidy(made_up([("007", "capitalization", 0.5, "jtt", 0)]), tmp_path)
    assert read_tables(tmp_path).runs["experiment"].to_list() == ["007"]


def test_a_measure_that_no_run_has_is_still_a_number(tmp_path):
    write_tidy(TABLES, tmp_path)
    assert read_tables(tmp_path).runs["penalty_on"].mean() is None


def test_sweeps_show_the_first_seed_dark_and_the_others_light():
    for draw, lines in ((figures.ratio_sweeps, 3), (figures.sweeps_by_seed, 9)):
        panel = draw(TABLES).axes[0]
        assert line(panel, "Clean (OOD)") == [[0, 82], [50, 72], [100, 62]]
        assert len(panel.lines) == lines


def test_tasks_with_different_models_leave_no_empty_panels():
    runs = TABLES.runs.with_columns(model="for_" + pl.col("shortcut"))
    panels = figures.ratio_sweeps(replace(TABLES, runs=runs)).axes
    assert [panel.get_title().split("\n")[1] for panel in panels] == [f"for_{name}" for name in SHORTCUTS]


def test_dynamics_are_those_of_the_most_biased_run():
    expected = [[0, 0.12], [50, 0.37], [100, 0.62]]
    assert line(figures.dynamics_by_seed(TABLES).axes[1], "Crossed") == expected
    assert (
        line(figures.cdre_by_shortcut(TABLES, SHORTCUTS).axes[0], "Speaker prefix, SST-2, 100%") == expected
    )
    record = figures.sweep_and_dynamics(TABLES, ["speaker_prefix"]).axes[1]
    assert line(record, "Crossed") == expected
    assert line(record, "Crossed: null, 95th pct.")[0] == [0, 0.02]


def test_heatmaps_put_the_embeddings_at_the_bottom():
    panel = figures.layer_heatmaps(TABLES, SHORTCUTS[:1]).axes[0]
    np.testing.assert_allclose(panel.collections[0].get_array(), np.outer([2, 1, 0], [0.02, 0.27, 0.52]))
    assert {tick.get_position()[1]: tick.get_text() for tick in panel.get_yticklabels()} == {
        2.5: "emb.",
        1.5: "1",
        0.5: "2",
    }


def test_a_study_without_a_baseline_names_the_method_that_it_shows():
    figure = figures.ratio_sweeps(made_up([("a", "capitalization", 0.5, "jtt", 0)]))
    assert figure.axes[0].get_title().endswith("my_model (JTT)")


def test_a_note_that_quotes_a_user_stays_text(tmp_path):
    write_tables(TABLES, ["Label: <b>\n\\input{x}"], tmp_path)
    assert (tmp_path / "table1.md").read_text().endswith("Label: \\<b> \\\\input{x}\n")
    assert (tmp_path / "table1.tex").read_text().endswith("% Label: <b> \\input{x}\n")


def test_the_papers_figures_stand_beside_ours_in_every_format(tmp_path):
    tables = made_up(product(["a"], SHORTCUTS[:1], [0.0, 0.99], ["baseline", "jtt"], [0]))
    write_tables(tables, [], tmp_path)
    for stem, figure in (("table1", "67.9"), ("sweep", "93.2")):
        assert all(figure in (tmp_path / f"{stem}.{suffix}").read_text() for suffix in ("md", "tex", "csv"))
    table1, sweep = (pl.read_csv(tmp_path / f"{stem}.csv") for stem in ("table1", "sweep"))
    assert table1.select("method", "published_clean_gemma_3_1b").rows() == [("baseline", 61.2), ("jtt", 62.7)]
    assert sweep.select("ratio", "published_clean_llama_3_2_1b").rows() == [(0, 93.2), (0.99, 49)]
    drawn = figures.ratio_sweeps(tables).axes[0].collections
    assert [[0, 93.2], [99, 49]] in [points.get_offsets().tolist() for points in drawn]


def test_a_shared_run_has_one_row_and_is_read_back_for_each_experiment(tmp_path):
    """The experiments a and c share their runs, and b has its own."""
    tables = made_up(product(["a", "b", "c"], SHORTCUTS[:1], [0.5], ["baseline"], [0, 1]))
    runs = tables.runs.with_columns(run=pl.format("{}{}", "seed", pl.col("experiment") == "b"))
    write_tidy(replace(tables, runs=runs), tmp_path)
    rows = pl.read_csv(tmp_path / "runs.csv").select("experiment", "also_in", "seed").rows()
    assert rows == [("a", "c", 0), ("a", "c", 1), ("b", None, 0), ("b", None, 1)]
    assert read_tables(tmp_path).runs.select("experiment", "run").equals(runs.select("experiment", "run"))


def test_two_shortcuts_are_compared_only_on_a_model_that_has_both():
    def with_another(table):
        other = table.filter(shortcut="capitalization").with_columns(model=pl.lit("other"))
        return pl.concat([other, table])

    tables = replace(TABLES, runs=with_another(TABLES.runs), dynamics=with_another(TABLES.dynamics))
    panels = figures.cdre_by_shortcut(tables, SHORTCUTS).axes
    assert {panel.get_title().split()[0] for panel in panels} == {"my_model"}
