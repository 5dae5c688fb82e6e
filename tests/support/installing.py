"""The package as a user gets it, apart from the checkout."""

import os
import shutil
import subprocess
import sys

from support.project import Project
from support.studies import ROOT

SOURCES = (
    "src",
    "envs",
    "workflow",
    "profiles",
    "slurm",
    "Snakefile",
    "config.yaml",
    "pyproject.toml",
    "README.md",
    "LICENSE",
)


def built_wheel(folder):
    # By way of the sdist, which is where the profiles can get lost.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT], check=True)
    return str(next(folder.glob("*.whl")))


def git_url(folder):
    """Of the working tree as it stands, committed or not."""
    (clone := folder / "repository").mkdir()
    subprocess.run(["cp", "-RP", *SOURCES, clone], cwd=ROOT, check=True)
    shutil.copy(ROOT / ".gitignore", clone)
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--message", "Copy"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return f"git+{clone.as_uri()}"


def installed_project(folder, requirement):
    """Install into a folder, and run that copy's `shortcut-probe init`."""
    site = folder / "site"
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, requirement], check=True)
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([site / "bin/shortcut-probe", "init", "project"], cwd=folder, env=environment, check=True)
    origin = [sys.executable, "-c", "import shortcut_probe; print(shortcut_probe.__file__)"]
    assert subprocess.check_output(origin, env=environment, text=True).startswith(str(site))
    return Project(folder / "project", {"PYTHONPATH": str(site)})
