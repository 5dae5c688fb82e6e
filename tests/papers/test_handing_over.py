"""What a study's folder tells someone else: the runs' settings, the versions, and the probes' directions."""

import json
from importlib.metadata import version

import numpy as np
import pytest
from matplotlib.text import Text
from support.oracles import markdown_tables, mean_and_interval, plain_outputs, run_saved
from support.studies import small_config

from shortcut_probe import cdre, load_study
from shortcut_probe.pipeline.store.study_tables import split_shared_rows

RATES = {"a": 1.25e-5, "b": 3e-3}  # the first would be 0 if it were rounded as the scores are
NAMES = [f"training.learning_rate {rate}" for rate in RATES.values()]


@pytest.fixture(scope="module")
def config(tiny_model, data_dir, tmp_path_factory):
    return small_config(
        tiny_model("bert"),
        results_dir=tmp_path_factory.mktemp("results"),
        data_dir=data_dir,
        source="mnli",
        nli_classes=3,
        shortcuts=["lexical_overlap"],
        ratios=["natural"],
        evaluate=["hans"],
        sizes={"train": 40, "eval": 60, "track": 24, "probe": 20},
        snapshots={"every": 4},
        probe={"permutations": 4, "layers": "all"},
        experiments={name: {"training": {"learning_rate": rate}} for name, rate in RATES.items()},
    )


@pytest.fixture(scope="module")
def plans(config):
    """The same study's tables under each analysis."""
    analyses = ("entanglement", "separability")
    return {name: run_saved(config | {"name": name, "analysis": name}) for name in analyses}


@pytest.fixture(scope="module")
def study(plans):
    return load_study(plans["entanglement"].folder)


def test_the_only_setting_that_differs_is_an_exact_column(study):
    assert [name for name in study.runs.columns if "." in name] == ["training.learning_rate"]
    assert dict(study.runs["experiment", "training.learning_rate"].rows()) == RATES


@pytest.mark.parametrize(
    ("analysis", "table"),
    [("entanglement", name) for name in ("by_set", "measures", "table1", "sweep", "overview")]
    + [("separability", name) for name in ("table1", "table2", "summary")],
)
def test_a_table_names_the_runs_by_that_setting(plans, analysis, table):
    text = (plans[analysis].folder / "tables" / f"{table}.md").read_text(encoding="utf-8")
    assert all(name in text for name in NAMES)


def test_each_name_stands_beside_its_own_runs_numbers(plans, study):
    rows = markdown_tables(plans["entanglement"].folder / "tables/by_set.md")[0]
    scores = [mean_and_interval([accuracy]) for accuracy in study.runs["accuracy_hans"]]
    assert [(row["Settings"], row["HANS"]) for row in rows] == list(zip(NAMES, scores, strict=True))


@pytest.mark.parametrize(
    ("analysis", "figure"),
    [("entanglement", name) for name in ("cdre_and_ls", "ls_by_layer", "figure1", "figure2", "figure8")]
    + [("separability", "figure7")],
)
def test_a_figure_names_the_runs_by_that_setting(plans, analysis, figure):
    drawn = load_study(plans[analysis].folder).figure(figure)
    text = " ".join(" ".join(label.get_text().split()) for label in drawn.findobj(Text))
    assert all(name in text for name in NAMES)


@pytest.fixture(scope="module")
def without_cue(config):
    return config | {"shortcuts": [], "snapshots": {"count": 1}, "probe": {"layers": "all"}}


def test_a_methods_setting_names_only_its_runs_and_each_is_compared_with_the_shared_baseline(without_cue):
    methods = {"methods": ["baseline", "jtt"]}
    experiments = {f"by-{weight}": methods | {"jtt": {"upweight": weight}} for weight in (2, 50)}
    plan = run_saved(without_cue | {"name": "weights", "experiments": experiments})
    means, gains, _ = markdown_tables(plan.folder / "tables/by_set.md")
    names = ["jtt.upweight 2", "jtt.upweight 50"]
    assert [row["Settings"] for row in means] == ["-", *names]
    baseline, *others = load_study(plan.folder).runs["accuracy_hans"]
    expected = [mean_and_interval([accuracy - baseline], "+") for accuracy in others]
    assert [(row["Settings"], row["HANS"]) for row in gains] == list(zip(names, expected, strict=True))


def test_a_run_that_is_measured_in_two_ways_keeps_both_results_and_both_controls(without_cue):
    experiments = {"weak": {"probe": {"C": 100}}, "strong": {"probe": {"C": 1e-4}}}
    plan = run_saved(without_cue | {"name": "probes", "experiments": experiments})
    study = load_study(plan.folder)
    scores = study.scores
    assert scores["cross_validated"].n_unique() == 2
    assert study.runs["run"].n_unique() == 1
    assert study.runs["probe.C"].to_list() == [100, 1e-4]
    assert study.runs["cross_validated_hans"].to_list() == scores["cross_validated"].to_list()

    rows = markdown_tables(plan.folder / "tables/by_set.md")[-1]
    printed = {(row["Method"], row["Settings"]): row["HANS"] for row in rows}
    for name, score in zip(("probe.C 100", "probe.C 0.0001"), scores.to_dicts(), strict=True):
        assert printed["Baseline", name] == f"{score['cross_validated']:.1f}"
        assert printed["Control: untuned", name] == f"{score['untuned_cross_validated']:.1f}"
    lines = [line for line in study.figure("ls_by_layer").axes[0].lines if "Baseline" in line.get_label()]
    assert [line.get_ydata()[-1] for line in lines] == scores["cross_validated"].to_list()


def test_the_versions_are_those_that_are_installed(plans):
    recorded = json.loads((plans["entanglement"].folder / "tables/versions.json").read_text())
    for package in ("torch", "transformers", "shortcut-probe"):
        assert recorded["packages"][package] == [version(package)]
    assert recorded["precisions"] == ["fp32"]


@pytest.mark.parametrize("step", [0, 4, None])
def test_the_directions_are_those_that_cdre_finds_in_the_states(study, step):
    run = study.run(experiment="b")
    states = run.states(step=step)
    directions = run.directions(step=step)
    assert directions.shape == (4, 2, 16)
    layers = split_shared_rows(study.layers).filter(experiment="b", design="crossed", step=states.step)
    for layer, value in layers["layer", "cdre"].rows():
        expected = cdre(states.values[:, layer], states.rows["concept"], states.rows["attribute"])
        np.testing.assert_allclose(directions[layer], expected.directions, atol=1e-4, rtol=1e-3)
        assert value == pytest.approx(expected.value, abs=1e-3)
    assert len(layers) == 4


def test_a_views_states_are_those_that_the_checkpoints_head_reads(study):
    run = study.run(experiment="b")
    states = run.states(set="clean")
    assert states.rows["text"].equals(run.predictions.filter(set="clean")["text"])
    outputs, _ = plain_outputs(run.checkpoint, states.rows)
    expected = np.stack([layer[:, 0] for layer in outputs.hidden_states], axis=1)
    np.testing.assert_allclose(states.values, expected, atol=1e-4)
