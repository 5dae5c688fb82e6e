"""The conda environment and the Apptainer image that jobs can run in."""

import csv
import json
import os
import sys
import tomllib
from pathlib import Path

import yaml
from support.project import Project
from support.studies import ROOT, small_config

import shortcut_probe

# A stand-in for `apptainer exec ... IMAGE bash -c COMMAND`, which notes its call and runs the command here.
APPTAINER = f"""#!{sys.executable}
import json, os, sys
if "--version" in sys.argv:
    sys.exit(print("apptainer version 1.4.5"))
with open("calls", "a") as file:
    print(json.dumps([sys.argv, dict(os.environ)]), file=file)
os.execvp(sys.argv[-3], sys.argv[-3:])
"""


def test_the_jobs_environment_has_every_dependency_but_snakemake():
    """PyTorch comes from conda, where it is named `pytorch`. The rest is in the last entry, for pip."""
    environment = yaml.safe_load((ROOT / "envs/jobs.yaml").read_text())
    *conda_packages, pip_section = environment["dependencies"]
    listed = {name.removeprefix("py") for name in conda_packages if name.startswith("pytorch")}
    listed.update(pip_section["pip"])
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = pyproject["project"]["dependencies"]
    assert listed == {name for name in needed if not name.startswith("snakemake")}


def test_only_model_jobs_run_in_the_image_and_they_are_shown_their_folders(tiny_model, tmp_path):
    results = tmp_path / "a, b: it's elsewhere"
    model = tiny_model("gpt2")
    project = Project.create(tmp_path / "project", small_config(model, results_dir=str(results)))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/apptainer").write_text(APPTAINER)
    (tmp_path / "bin/apptainer").chmod(0o755)
    path = os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    project.environment |= {"PATH": path, "HF_HOME": str(tmp_path / "hub")}

    refused = project.attempt("--sdm", "apptainer")
    assert (refused.code, "apptainer build" in refused.output, results.exists()) == (1, True, False)
    (project.folder / "shortcut-probe.sif").touch()
    project.run("--until", "check", "--sdm", "apptainer")

    (call,) = (project.folder / "calls").read_text().splitlines()  # the two fetch jobs ran outside
    arguments, environment = json.loads(call)
    assert (arguments[-4], "jobs/check/" in arguments[-1]) == ("shortcut-probe.sif", True)
    mounts = csv.reader(environment["APPTAINER_MOUNT"].splitlines())
    shown = {Path(source.removeprefix("source=")) for _, source, _ in mounts}
    hub = tmp_path / "hub/hub"
    assert shown == {results, Path(model), hub, Path(shortcut_probe.__file__).parent}
    assert environment["HF_HUB_CACHE"] == str(hub)
    assert len(list(results.glob("cache/check/*/manifest.json"))) == 1
