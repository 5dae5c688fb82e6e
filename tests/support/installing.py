"""Building and installing the package as a user gets it, so that a test does not depend on the checkout."""

import os
import shutil
import subprocess
import sys

from support.project import Project
from support.studies import ROOT

# What building the package needs from the repository.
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
    """Build a wheel in the folder, and return its path.

    It is built by way of the sdist, which is where the profiles can get lost.
    """
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT], check=True)
    return str(next(folder.glob("*.whl")))


def git_url(folder):
    """Commit a copy of the working tree to a new repository in the folder, and return its URL for pip."""
    clone = folder / "repository"
    clone.mkdir()
    subprocess.run(["cp", "-RP", *SOURCES, clone], cwd=ROOT, check=True)
    shutil.copy(ROOT / ".gitignore", clone)
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--message", "Copy"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return f"git+{clone.as_uri()}"


def installed_project(folder, requirement):
    """Install a wheel or git URL under the folder, and return the project that this copy's `init` writes."""
    site = folder / "site"
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, requirement], check=True)
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([site / "bin/shortcut-probe", "init", "project"], cwd=folder, env=environment, check=True)

    print_origin = [sys.executable, "-c", "import shortcut_probe; print(shortcut_probe.__file__)"]
    origin = subprocess.check_output(print_origin, env=environment, text=True)
    assert origin.startswith(str(site)), origin
    return Project(folder / "project", {"PYTHONPATH": str(site)})
