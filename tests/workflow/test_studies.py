"""The studies that ship, and the wheel that holds them."""

import subprocess
import sys
import zipfile

import pytest
from support.project import Project
from support.studies import ROOT

from shortcut_probe.cli import main

# Fails the run at the first attempt to look up a host, connect to one, or import a model library.
NO_NETWORK = """import os, sys
def hook(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo") or (
        event == "import" and arguments[0] in ("torch", "transformers")
    ):
        print("forbidden:", event, arguments[0], flush=True)
        os._exit(3)
sys.addaudithook(hook)
"""


@pytest.mark.parametrize(
    ("study", "runs"),
    [
        (None, 4),
        ("sst2", 4),
        ("entanglement-cpu", 24),
        ("entanglement", 184),
        ("separability-cpu", 12),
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


def test_the_wheel_holds_a_workflow_that_runs(tmp_path):
    # By way of the sdist, which is where the profile can get lost.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    code = (
        "import shortcut_probe.cli as c; assert '/site/' in c.__file__; assert c.main(['init', 'new']) == 0"
    )
    subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")}, check=True
    )

    def files(folder):
        return {path.relative_to(folder) for path in (folder / "workflow").rglob("*")}

    assert files(tmp_path / "new") == files(ROOT)
    outcome = Project(tmp_path / "new").run("--dry-run", PYTHONPATH=str(tmp_path / "site"))
    assert outcome.jobs["finetune"] == 4


def test_init_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "config.yaml").write_text("mine")
    assert main(["init", str(tmp_path)]) == 2
    assert "config.yaml exists already" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
