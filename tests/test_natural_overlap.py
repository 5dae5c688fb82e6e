"""The example study of a natural shortcut, as it is shipped, with a tiny model and made-up rows."""

from statistics import median

import numpy as np
import polars as pl
import pytest
import yaml
from support.oracles import input_rows, markdown_tables, mean_and_interval, plain_accuracy
from support.studies import ROOT, run_in_process

from shortcut_probe import load_study
from shortcut_probe.data.sources import NLI
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.training.registry import method_entry

SHIPPED = yaml.safe_load((ROOT / "workflow/studies/natural-overlap.yaml").read_text())
METHODS = SHIPPED["methods"]
SEEDS = SHIPPED["seeds"]
SET_TITLES = {"mnli_m": "MNLI-m", "hans": "HANS", "hans+": "HANS+", "hans-": "HANS-"}


@pytest.fixture(scope="module")
def plan(tiny_model, data_dir, tmp_path_factory):
    overrides = {
        "models": [{"id": str(tiny_model("bert")), "name": "tiny"}],
        # With fewer training rows, the regulariser's warm-up would not end.
        "sizes": {"train": 804, "eval": 60, "track": 8, "probe": 20, "pool": 360, "validation": 20},
        "precision": "fp32",  # as plain transformers computes
        "data_dir": data_dir,
        "results_dir": tmp_path_factory.mktemp("results"),
    }
    return run_in_process(SHIPPED | overrides, until="figures")


@pytest.fixture(scope="module")
def study(plan):
    return load_study(plan.folder)


@pytest.fixture(scope="module")
def accuracies(study):
    """The accuracy by plain transformers, for each method and set, with a value for each seed."""
    found = {(method, name): [] for method in METHODS for name in SET_TITLES}
    for method in METHODS:
        for seed in SEEDS:
            run = study.run(method=method, seed=seed)
            sets = {name: read_rows(run.folders[f"rows:{name}"]) for name in SHIPPED["evaluate"]}
            sets["hans+"] = sets["hans"].filter(label="entailment")
            sets["hans-"] = sets["hans"].filter(label="non-entailment")
            for name, rows in sets.items():
                found[method, name].append(plain_accuracy(run, rows))
    return found


def title(method):
    return method_entry(method).title


def test_each_runs_accuracy_on_each_set_is_that_of_plain_transformers(study, accuracies):
    assert study.runs.select("method", "seed").rows() == [(m, seed) for m in METHODS for seed in SEEDS]
    for (method, name), expected in accuracies.items():
        found = study.runs.filter(method=method)[f"accuracy_{name}"]
        assert found.to_list() == pytest.approx(expected, abs=1e-3)
    assert accuracies["dfr", "mnli_m"] != accuracies["baseline", "mnli_m"]  # the new head matters


def test_the_table_of_methods_by_sets_has_the_means_and_the_paired_gains(plan, study, accuracies):
    means, gains, separability = markdown_tables(plan.folder / "tables" / plan.main_table)
    assert [row["Method"] for row in means] == [title(method) for method in METHODS]
    for name, heading in SET_TITLES.items():
        assert [row[heading] for row in means] == [mean_and_interval(accuracies[m, name]) for m in METHODS]
        paired = [np.subtract(accuracies[m, name], accuracies["baseline", name]) for m in METHODS[1:]]
        assert [row[heading] for row in gains] == [mean_and_interval(values, "+") for values in paired]
    for method, row in zip(METHODS, separability, strict=False):
        scores = study.scores.filter(method=method, set="hans")
        assert row["HANS"] == mean_and_interval(scores["cross_validated"].to_list())


@pytest.mark.parametrize("method", METHODS)
def test_the_gap_is_that_of_plain_transformers(plan, study, method):
    run = study.run(method=method, seed=SEEDS[0])
    row = study.runs.filter(method=method, seed=SEEDS[0]).row(0, named=True)
    views = ("aligned", "clean", "conflicting")
    expected = {view: plain_accuracy(run, input_rows(plan, run, "final", view, NLI)) for view in views}
    expected["gap"] = expected["aligned"] - expected["clean"]
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_the_ratio_is_the_share_of_training_rows_in_which_overlap_points_at_the_label(plan, study, data_dir):
    def shared_words(hypothesis):
        return sum(word in "abcd" for word in hypothesis.rstrip("!").split())

    threshold = median(map(shared_words, pl.read_parquet(data_dir / "mnli/train.parquet")["hypothesis"]))
    ratios = []
    for seed in SEEDS:
        rows = input_rows(plan, study.run(method="baseline", seed=seed), "run", "train", NLI)
        pairs = rows.select("text_pair", "label").rows()
        assert len(pairs) == 804
        agrees = [(shared_words(text) > threshold) == (label == "entailment") for text, label in pairs]
        ratios.append(np.mean(agrees))

    assert study.runs["train_ratio"].to_list() == pytest.approx(ratios * len(METHODS), abs=1e-4)
    assert study.runs.select("ratio", "natural").unique().rows() == [(round(np.mean(ratios), 3), True)]


def line_of(panel, method):
    """Return the points that a panel has for a method."""
    (line,) = (line for line in panel.lines if line.get_label() == title(method))
    return line.get_xydata()


def test_the_figure_of_both_measures_has_each_runs_point(study):
    cdre_panel, ls_panel = study.figure("cdre_and_ls").axes
    for method in METHODS:
        runs = study.runs.filter(method=method)
        assert runs["ls"].count() == len(SEEDS)
        np.testing.assert_allclose(line_of(cdre_panel, method), runs.select("gap", "cdre_crossed"))
        np.testing.assert_allclose(line_of(ls_panel, method), runs.select("gap", "ls"))


def test_the_figure_by_layer_has_the_means_over_seeds_and_ends_at_each_runs_ls(study):
    panels = [panel for panel in study.figure("ls_by_layer").axes if panel.get_visible()]
    columns = {"conflicting": "ls", "mnli_m": "cross_validated_mnli_m", "hans": "cross_validated_hans"}
    for panel, (name, column) in zip(panels, columns.items(), strict=True):
        for method in set(METHODS) - {"dfr"}:  # a refit has the baseline's states
            layers = study.ls_layers.filter(method=method, set=name)
            means = layers.group_by("layer").agg(pl.mean("ls")).sort("layer")
            assert means["layer"].to_list() == [0, 1, 2, 3]
            np.testing.assert_allclose(line_of(panel, method), means)
            assert means["ls"][-1] == pytest.approx(study.runs.filter(method=method)[column].mean())


def test_the_report_has_both_tables_and_both_figures(plan):
    page = (plan.folder / "report.html").read_text(encoding="utf-8")
    for text in ("Methods by set", "Head or encoder", "CDRE and LS against the gap", "LS by layer"):
        assert text in page
    assert all(path.exists() for path in plan.table_files + plan.figure_files)
