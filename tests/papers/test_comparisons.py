"""Methods and signals against each other, and the page, from made-up runs."""

import base64
import io
import re

import numpy as np
import polars as pl
import pytest
from PIL import Image
from scipy import stats
from support.made_up import entanglement_tables

from shortcut_probe.papers.entanglement import figures, repairs, signals
from shortcut_probe.papers.entanglement.rendering import write_tables
from shortcut_probe.papers.page import write_page
from shortcut_probe.papers.published import Paper
from shortcut_probe.report.typesetting import Panel


def scores(cell):
    """Return a run's accuracies. The bias costs the baseline 30 points, and only CDRE-Reg varies by seed."""
    clean = {"baseline": 50, "cdre": 53 + cell["seed"] ** 2, "jtt": 79, "pooled": 79.4}[cell["method"]]
    conflicting = clean - (20.0 if cell["method"] == "jtt" else 4.0)
    return {"clean": float(clean), "aligned": clean + 2.0, "conflicting": conflicting, "unbiased_clean": 80.0}


TABLES = entanglement_tables(scores)


def test_differences_are_paired_by_seed():
    shuffled = TABLES.runs.sample(fraction=1, shuffle=True, seed=0).sort("method", maintain_order=True)
    differences = repairs.differences(shuffled)
    row = differences.filter(method="cdre", against="baseline", measure="clean").row(0, named=True)
    expected = stats.ttest_rel([53, 54, 57], [50] * 3).confidence_interval()
    assert (row["low"], row["high"]) == pytest.approx(expected)


def test_the_aim_needs_the_loss_won_back_and_both_other_views():
    rows = repairs.repair_panels(TABLES.runs)[0].rows
    assert [(row["Method"], row["Won back"], row["Aim"]) for row in rows] == [
        ("Baseline", "-", "-"),
        ("CDRE-Reg", "16%", "missed"),
        ("JTT", "97%", "missed"),
        ("Pool added", "98%", "met"),
    ]


def test_a_share_of_an_uncertain_loss_is_starred():
    runs = TABLES.runs.with_columns(unbiased_clean=50.0 + 30 * pl.col("seed"))
    assert repairs.repair_panels(runs)[0].rows[-1]["Won back"] == "98%*"


def test_a_method_with_fewer_seeds_is_set_against_the_loss_in_those_seeds():
    runs = TABLES.runs.with_columns(unbiased_clean=80.0 + 10 * pl.col("seed"))
    few = runs.filter(pl.col("seed") < 2)
    uneven = pl.concat([few, runs.filter(seed=2, method="baseline")])
    found, expected = (repairs.repair_panels(table)[0].rows[-1]["Won back"] for table in (uneven, few))
    assert found == expected


def test_the_figure_draws_each_methods_mean():
    panel = figures.repairs_figure(TABLES).axes[0]
    assert [label.get_text() for label in panel.get_yticklabels()][::3] == ["Baseline", "Pool added"]
    np.testing.assert_allclose(panel.lines[0].get_xdata(), [50, 164 / 3, 79, 79.4])


def test_correlations_are_spearmans_over_distinct_runs():
    """The experiment that compares methods shares its baseline runs with the sweep, and they count once."""
    rng = np.random.default_rng(0)
    runs = entanglement_tables(lambda _: {"gap": float(rng.integers(9)), "cka": rng.random()}).runs
    distinct = runs.filter((pl.col("experiment") == "sweep") | (pl.col("method") != "baseline"))
    row = signals.correlations(runs).row(0, named=True)
    assert (row["runs"], row["shortcut_accuracy"]) == (42, None)
    assert row["cka"] == pytest.approx(stats.spearmanr(distinct["cka"], distinct["gap"]).statistic)


def test_published_figures_stand_beside_ours_and_are_marked():
    ours = Panel("Ours.", [{"Set": "HANS-", "m": "1.0"}, {"Set": "Other", "m": "2.0"}])
    both = Paper("separability").beside(ours, "table1")
    assert dict(zip(both.columns, both.cells[0], strict=True))["BERT (published)"] == "32.4 ± 5.5"
    assert both.cells[1] == ["Other", "2.0", "-", "-", "-"]
    assert "Delbari and Pilehvar, Table 1" in both.caption


def test_the_page_needs_nothing_else_and_text_stays_text(tmp_path):
    tables = tmp_path / "tables"
    tables.mkdir()
    write_tables(TABLES, ["Label: <script>alert(1)</script>"], tables)
    Image.new("RGB", (30, 20)).save(tmp_path / "a.png")
    write_page(tmp_path / "report.html", tables, {tmp_path / "a.png": '"><b>'})
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert '"><b>"' not in page
    # Every link is to a place on the page ("#") or holds its own data ("data:").
    assert {link[:1] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"#", "d"}
    (picture,) = re.findall('base64,([^"]*)', page)
    assert Image.open(io.BytesIO(base64.b64decode(picture))).size == (30, 20)
    assert page.index("JTT gains little.") < page.index("Llama 3.2 1B (published)")
    assert not any("Llama" in path.read_text() for path in tables.glob("*.csv"))


def test_a_mean_on_a_rounding_boundary_is_shown_the_same_way_every_time():
    """The mean of these values is 84.45, and the order of their sum decides which way it rounds."""
    unbiased = (84.1, 84.2, 84.6, 84.9)
    runs = entanglement_tables(lambda cell: {"unbiased_clean": unbiased[cell["seed"]]}, range(4)).runs
    captions = {repairs.repair_panels(runs)[0].caption for _ in range(30)}
    assert len(captions) == 1
