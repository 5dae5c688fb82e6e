"""The conda environment of the jobs must keep in step with the package's dependencies."""

import tomllib

import yaml
from support.studies import ROOT


def test_the_jobs_environment_has_every_dependency_but_snakemake():
    """PyTorch comes from conda, where it is named `pytorch`. The rest is in the last entry, for pip."""
    environment = yaml.safe_load((ROOT / "envs/jobs.yaml").read_text())
    *conda_packages, pip_section = environment["dependencies"]
    listed = {name.removeprefix("py") for name in conda_packages if name.startswith("pytorch")}
    listed.update(pip_section["pip"])
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = pyproject["project"]["dependencies"]
    assert listed == {name for name in needed if not name.startswith("snakemake")}
