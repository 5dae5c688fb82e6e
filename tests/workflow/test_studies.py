"""The studies that ship, and the wheel that holds them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.installing import built_wheel, git_url, installed_project
from support.project import Project
from support.studies import ROOT

from shortcut_probe.cli import main
from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan

# A sitecustomize.py that ends the run if it looks up a host, connects to one, or imports a slow library.
NO_NETWORK = """import os, sys
def hook(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo") or (
        event == "import" and arguments[0] in ("polars", "torch", "transformers")
    ):
        print("forbidden:", event, arguments[0], flush=True)
        os._exit(3)
sys.addaudithook(hook)
"""


@pytest.mark.parametrize(
    ("study", "runs"),
    [
        (None, 5),
        ("sst2", 4),
        ("entanglement-cpu", 48),
        ("entanglement", 456),
        ("repairs", 180),
        ("separability-cpu", 12),
        ("separability-base", 45),
        ("separability", 67),
    ],
)
def test_a_dry_run_needs_no_network_and_shows_every_run(tmp_path, study, runs):
    project = Project.create(tmp_path / "project")
    (tmp_path / "sitecustomize.py").write_text(NO_NETWORK)
    arguments = ["--configfile", f"workflow/studies/{study}.yaml"] if study else []
    outcome = project.run("--dry-run", *arguments, PYTHONPATH=str(tmp_path))
    assert outcome.jobs["finetune"] == runs
    assert ("synthetic" in outcome.output) == (study is None)  # the default study leaks into no other


def test_the_base_study_has_its_runs():
    config = load_config(ROOT / "workflow/studies/entanglement-base.yaml", [])
    assert len(Plan(config).jobs("finetune")) == 504


def workflow_paths(folder):
    """Return the paths under a folder's workflow/, relative to the folder."""
    return {path.relative_to(folder) for path in (folder / "workflow").rglob("*")}


@pytest.mark.parametrize("package", [built_wheel, git_url])
def test_an_installed_package_writes_a_project_that_plans_the_default_study(tmp_path, package):
    """The project gets all of workflow/ but the rules, which stay in the package."""
    project = installed_project(tmp_path, package(tmp_path))
    shipped = {path for path in workflow_paths(ROOT) if not path.is_relative_to("workflow/rules")}
    assert workflow_paths(project.folder) == shipped
    assert not list(project.folder.rglob("*.smk"))
    assert project.pending()["finetune"] == 5
    assert project.pending("--profile", "slurm")["collect_run"] == 5


def test_one_command_plans_both_papers_for_the_cluster(tmp_path):
    project = Project.create(tmp_path / "project")
    scripts = Path(sys.executable).parent
    environment = os.environ | {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "workflow/papers.sh", "--dry-run", "--quiet", "rules"]
    output = subprocess.check_output(
        command, cwd=project.folder, env=environment, stderr=subprocess.STDOUT, text=True
    )
    run_counts = set()
    for table in output.split("Job stats:")[1:]:
        counts = re.findall(r"^finetune +(\d+)$", table, re.MULTILINE)
        run_counts.add(sum(map(int, counts)))
    assert run_counts == {456, 67}


def test_init_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "config.yaml").write_text("mine")
    assert main(["init", str(tmp_path)]) == 2
    assert "config.yaml exists already" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_without_a_cluster_a_check_takes_a_model_jobs_share_of_the_machine(tmp_path):
    project = Project.create(tmp_path / "project")
    output = project.run("--dry-run", "--cores", "6", "--until", "check").output
    check = output.partition("rule check:")[2].partition("\n\n")[0]
    assert "threads: 3" in check  # the default study has two runs at a time
    assert "gpu=1" in check


def test_on_a_cluster_a_runs_extractions_need_no_submission_and_none_asks_for_too_long(tmp_path):
    project = Project.create(tmp_path / "project")
    outcome = project.run("--dry-run", "--profile", "slurm", "--resources", "turn=1", "max_minutes=12")
    assert outcome.jobs["collect"] == 27
    assert not {"extract_final", "intervene"} & set(outcome.jobs)
    minutes = re.findall(r"runtime=(\d+)", outcome.output)
    assert max(map(int, minutes)) == 12
