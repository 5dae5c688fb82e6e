"""Each paper's keys under the other paper's analysis, in whole studies of tiny models."""

import sys
from contextlib import chdir

import numpy as np
import polars as pl
import pytest
import yaml
from support.oracles import markdown_tables, mean_and_interval, plain_accuracy, plain_answers, run_saved
from support.studies import ROOT, pairs, small_config, small_separability

from shortcut_probe import load_study
from shortcut_probe.data.sources import NLI
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.store.artefacts import read_rows

OWN_ROWS = pairs(45, 99).with_columns(pl.col("label").replace_strict(dict(enumerate(NLI))))
SIZES = {"train": 40, "eval": 60, "track": 8, "probe": 20}


@pytest.fixture(scope="module")
def folders(data_dir, tmp_path_factory):
    """The config's keys for a project that has the module `mine` and a challenge set."""
    project = tmp_path_factory.mktemp("project")
    (project / "mine.py").write_text((ROOT / "examples/follow-up/mine.py").read_text())
    OWN_ROWS.write_csv(project / "hard.csv")
    with chdir(project):
        sys.path_importer_cache.pop("", None)
        yield {"data_dir": data_dir, "results_dir": project / "results"}
    sys.modules.pop("mine", None)


@pytest.fixture(scope="module")
def on_sets(tiny_model, folders):
    """An entanglement study of two-class MNLI, which is scored on evaluation sets."""
    config = small_config(
        tiny_model("bert"),
        name="on-sets",
        source="mnli",
        shortcuts=["lexical_overlap"],
        ratios=[0.5, 0.9],
        evaluate=["mnli_m", "hans", "hard"],
        challenge_sets={"hard": {"file": "hard.csv", "text": ["premise", "hypothesis"]}},
        sizes=SIZES,
        tokens={"eval_length": 128},
        **folders,
    )
    return run_saved(config, until="figures")


@pytest.fixture(scope="module")
def on_sst2(tiny_model, folders):
    """A separability study of SST-2, with a user's method and no cue, and a user's metric at drawn ratios."""
    experiments = {
        "plain": {"methods": ["baseline", "focal"]},
        "drawn": {
            "shortcuts": ["capitalization"],
            "ratios": [0, 0.9],
            "own_metrics": {"norm": "mine:norm"},
        },
    }
    config = small_separability(
        tiny_model("bert"),
        name="on-sst2",
        source="sst2",
        own_methods={"focal": {"class": "mine:Focal", "gamma": 2}},
        sizes=SIZES | {"eval": "all"},
        probe={"permutations": 4},
        experiments=experiments,
        **folders,
    )
    return run_saved(config, until="figures")


@pytest.mark.parametrize("ratio", [0.5, 0.9])
def test_a_two_class_model_is_scored_on_each_set_as_plain_transformers_does(on_sets, ratio):
    study = load_study(on_sets.folder)
    run = study.run(ratio=ratio)
    (printed,) = (
        row
        for row in markdown_tables(on_sets.folder / "tables/by_set.md")[0]
        if row["Ratio"] == f"{ratio:.0%}"
    )
    sets = {name: read_rows(run.folders[f"rows:{name}"]) for name in ("mnli_m", "hans")}
    sets["hard"] = OWN_ROWS.rename({"premise": "text", "hypothesis": "text_pair"})
    for (name, rows), heading in zip(sets.items(), ("MNLI-m", "HANS", "hard"), strict=True):
        is_right = (plain_answers(run, rows) == "entailment") == (rows["label"] == "entailment").to_numpy()
        expected = 100 * is_right.mean()
        assert study.runs.filter(ratio=ratio)[f"accuracy_{name}"].item() == pytest.approx(expected, abs=1e-3)
        assert printed[heading] == mean_and_interval([expected])


def test_a_runs_predictions_hold_its_views_and_its_sets(on_sets):
    run = load_study(on_sets.folder).run(ratio=0.9)
    predictions = run.predictions
    assert set(predictions["set"]) == {"aligned", "clean", "conflicting", "mnli_m", "hans", "hard"}
    assert predictions["prediction"].to_list() == plain_answers(run, predictions).tolist()
    assert predictions["correct"].equals(predictions["prediction"] == predictions["label"])


def test_a_users_method_needs_no_cue(on_sst2, data_dir):
    study = load_study(on_sst2.folder)
    validation = pl.read_parquet(data_dir / "sst2/validation.parquet")
    rows = validation.select(
        text=pl.col("sentence").str.strip_chars(),
        label=pl.col("label").replace_strict({0: "negative", 1: "positive"}),
    )
    plain = study.runs.filter(experiment="plain")
    assert plain.select("method", "shortcut", "gap").rows() == [
        ("baseline", None, None),
        ("focal", None, None),
    ]
    runs = [study.run(experiment="plain", method=method) for method in plain["method"]]
    assert plain["accuracy_sst2"].to_list() == pytest.approx([plain_accuracy(run, rows) for run in runs])
    # Both start from one model and one batch, and the focal loss weighs every row by less than 1.
    assert runs[1].losses["task_loss"][0] < runs[0].losses["task_loss"][0]


@pytest.mark.parametrize("ratio", [0, 0.9])
def test_a_users_metric_is_measured_at_drawn_ratios(on_sst2, ratio):
    study = load_study(on_sst2.folder)
    states = study.run(ratio=ratio).states(layer=-1)  # of three layers, only the last is deep
    has_cue = states.rows["attribute"].to_numpy() == 1
    shift = states.values[has_cue].mean(0) - states.values[~has_cue].mean(0)
    expected = np.linalg.norm(shift) / np.linalg.norm(states.values, axis=1).mean()
    assert study.runs.filter(ratio=ratio)["norm_crossed"].item() == pytest.approx(expected, abs=1e-3)

    (rows,) = markdown_tables(on_sst2.folder / "tables/measures.md")
    (printed,) = (row["norm, crossed"] for row in rows if row["Ratio"] == f"{ratio:.0%}")
    assert float(printed) == pytest.approx(expected, abs=1e-3)


def cached_keys(plan):
    """Return the keys of the jobs that write to the cache."""
    return {job.key for job in plan.jobs() if job.stage not in ("aggregate", "figures")}


@pytest.mark.parametrize(("fixture", "other"), [("on_sets", "separability"), ("on_sst2", "entanglement")])
def test_with_every_key_written_out_the_analysis_changes_no_job_and_no_result(request, fixture, other):
    plan = request.getfixturevalue(fixture)
    written = yaml.safe_load((plan.folder / "tables/config.yaml").read_text(encoding="utf-8"))
    assert Plan(written).runs == plan.runs

    swapped = run_saved(written | {"name": f"{fixture}-swapped", "analysis": other}, until="figures")
    assert cached_keys(swapped) == cached_keys(plan)
    for name in ("runs.csv", "by_set.md", "measures.md"):
        assert (swapped.folder / "tables" / name).read_text() == (plan.folder / "tables" / name).read_text()
