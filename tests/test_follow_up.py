"""The project examples/follow-up, run as docs/extending.md describes: from a wheel, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import polars as pl
import pytest
from support.installing import built_wheel, installed_project
from support.project import REPORT
from support.studies import ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from shortcut_probe import load_study

EXAMPLE = ROOT / "examples/follow-up"
MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def python(project, *arguments):
    """Run Python in the project's folder with the installed package, and return what it prints."""
    environment = os.environ | project.environment
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=project.folder, env=environment, text=True
    )


def rewrite(path, old, new):
    """Replace a text in a file, and assert that the file held it."""
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def finished(tiny_model, tmp_path_factory):
    """Return the example's project, with a tiny model, after its main study has run."""
    folder = tmp_path_factory.mktemp("follow-up")
    project = installed_project(folder, built_wheel(folder / "dist"))
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)
    for config in project.folder.glob("*.yaml"):
        rewrite(config, MODEL, str(tiny_model("bert")))
    project.edit(log_with="tensorboard", parallel_runs=1)
    python(project, "make_data.py")
    project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    """Return a copy of the finished project, which the test may change."""
    project = finished.copy(tmp_path / "project")
    project.environment = finished.environment
    return project


def test_the_pages_code_is_the_examples():
    """A comment before a block of code on the page names the example's file that the block is from."""
    page = (ROOT / "docs/extending.md").read_text()
    shown = re.findall(r"<!-- (\S+) -->\n```\w+\n(.*?)```", page, re.DOTALL)
    assert len(shown) >= 8
    assert [block for file, block in shown if block not in (EXAMPLE / file).read_text()] == []


def test_the_study_has_its_own_parts_in_every_table_and_figure(finished):
    study = load_study(finished.folder / "results/focal")
    assert study.runs.select("ratio", "method").rows() == [
        (0.5, "baseline"),
        (0.95, "baseline"),
        (0.95, "focal"),
    ]
    assert study.candidates["settings"].to_list() == ["gamma=1", "gamma=2"]
    assert {"norm_crossed", "norm_applied"} <= set(study.signals.columns)
    assert {"norm_crossed", "norm_applied"} <= set(study.dynamics.columns)
    assert not study.layers["norm"].has_nulls()
    figures = {path.stem for path in study.folder.glob("figures/*.png")}
    assert {"figure3", "figure6", "cue-forwarded", "layers-norm", "dynamics-norm", "training"} <= figures
    assert (study.folder / "report.html").read_text().count("<figure>") == len(figures)
    assert b"DejaVuSerif" in (study.folder / "figures/training.pdf").read_bytes()  # from its matplotlibrc


def test_the_log_and_tensorboard_have_the_runs_losses(finished):
    run = load_study(finished.folder / "results/focal").run(ratio=0.5)
    logs = finished.folder / "results/logs"
    log = (logs / "finetune" / f"{run.key}.log").read_text()
    for step in (1, 30):
        loss = run.losses["task_loss"][step - 1]
        assert re.search(rf"step {step} of 30, loss {loss:.3f}, \d\d:\d\d left", log)
    events = EventAccumulator(str(logs / "tensorboard" / run.key)).Reload()
    for name in ("task_loss", "penalty", "gradient_norm"):
        assert [event.step for event in events.Scalars(name)] == run.losses["step"].to_list()
        assert [event.value for event in events.Scalars(name)] == pytest.approx(run.losses[name].to_list())


def test_the_notebook_and_the_own_rule_run(finished):
    assert "(40, 16)" in python(finished, "notebook.py")
    assert finished.run("mistakes/baseline-42.csv").jobs == {"mistakes": 1}
    rows = load_study(finished.folder / "results/focal").run(method="baseline", ratio=0.95).predictions
    wrong = (rows["prediction"] != rows["label"]).sum()
    assert pl.read_csv(finished.folder / "mistakes/baseline-42.csv")["len"].sum() == wrong
    refused = finished.attempt("--dry-run", "mistakes/jtt-42.csv")
    assert refused.code != 0
    assert "For method, choose from: baseline, focal" in refused.output


def test_an_edit_runs_just_what_depends_on_it(project):
    """The first edit changes the example's own metric, and the second its own training method."""
    code = project.folder / "mine.py"
    rewrite(code, "axis=1).mean()", "axis=1).max()")
    assert project.pending() == {"own_metric": 5} | REPORT

    rewrite(code, "self.gamma * losses", "self.gamma * losses / 2")
    pending = project.pending("--profile", "slurm")
    assert pending["finetune"] == 2
    assert pending["check_method"] == 2
    assert "dataset" not in pending
    installed_command = f"{project.environment['PYTHONPATH']}/bin/shortcut-probe"
    assert "mine:Focal changed, 2 runs" in python(project, installed_command, "plan")


def test_the_other_two_studies_run(project, tiny_model):
    project.run("--configfile", "separability.yaml")
    runs = load_study(project.folder / "results/challenge").runs
    assert runs["train_rows"].to_list() == [800]
    assert 0 <= runs["cross_validated_reversed"].item() <= 100

    python(project, "train_elsewhere.py", tiny_model("bert"))
    assert "finetune" not in project.run("--configfile", "checkpoints.yaml").jobs
    study = load_study(project.folder / "results/checkpoints")
    assert study.dynamics["step"].to_list() == [0, 10, 20, 25]
    assert study.run().steps == [0, 10, 20, 25]
