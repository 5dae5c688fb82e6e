import tomllib

import yaml
from support.studies import ROOT


def test_the_jobs_environment_has_every_dependency_but_snakemake():
    *conda, pip = yaml.safe_load((ROOT / "envs/jobs.yaml").read_text())["dependencies"]
    listed = {*pip["pip"], *(name.removeprefix("py") for name in conda if name.startswith("pytorch"))}
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert listed == {name for name in needed if not name.startswith("snakemake")}
