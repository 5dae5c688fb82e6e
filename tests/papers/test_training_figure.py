"""The figure of training losses, for a study of candidates, settings, and runs with and without a cue."""

import pytest
from support.oracles import run_saved
from support.studies import small_config

from shortcut_probe import load_study
from shortcut_probe.cli import main

EXPERIMENTS = {
    "rates": {"training": {"learning_rate": [1e-4, 1e-2]}},
    "clipped": {"training": {"clip_norm": 0.5}, "probe": {"C": 5}},
    "plain": {"shortcuts": [], "ratios": ["natural"], "evaluate": "all"},
}


@pytest.fixture(scope="module", params=["entanglement", "separability"])
def study(request, tiny_model, data_dir, results):
    config = small_config(tiny_model("bert"), results_dir=results, data_dir=data_dir, source="sst2")
    config |= {"name": request.param, "analysis": request.param, "experiments": EXPERIMENTS}
    config |= {"shortcuts": ["capitalization"], "evaluate": []}
    config["sizes"] |= {"validation": 20}
    return load_study(run_saved(config).folder)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


def test_the_command_draws_a_study_of_runs_with_and_without_a_cue(study):
    assert study.runs["shortcut"].to_list() == ["capitalization", "capitalization", None]
    assert main(["figures", str(study.folder)]) == 0
    assert (study.folder / "figures/training.png").exists()


def test_each_line_is_named_by_the_settings_that_it_was_trained_with(study):
    lines = [line for panel in study.figure("training").axes[::3] for line in panel.lines]
    runs = [("rates", 1e-4, 1.0), ("rates", 1e-2, 1.0), ("clipped", 3e-3, 0.5), ("plain", 3e-3, 1.0)]
    for line, (experiment, rate, clip_norm) in zip(lines, runs, strict=True):
        losses = study.run(experiment=experiment, learning_rate=rate).losses
        assert list(line.get_ydata()) == pytest.approx(losses["task_loss"].to_list())
        assert f"training.learning_rate {rate}" in line.get_label()
        assert f"training.clip_norm {clip_norm}" in line.get_label()
        assert "probe.C" not in line.get_label()
    assert len({line.get_color() for line in lines}) == len(runs)
