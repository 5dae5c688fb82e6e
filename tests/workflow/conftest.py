"""One small study, which the real Snakemake runs once for all the tests of the cache."""

import shutil

import pytest
from support.project import Project
from support.studies import small_config


@pytest.fixture(scope="session")
def first_run(tiny_model, data_dir, tmp_path_factory):
    """Run a study of one fine-tuning run, and return its project and the outcome. Tests must not change it.

    The model has dropout, so that equal numbers say something about the seed. The paths hold spaces and a
    quote, which the rules' shell commands must survive.
    """
    config = small_config(tiny_model("gpt2", resid_pdrop=0.1), source="sst2", data_dir="my data")
    project = Project.create(tmp_path_factory.mktemp("first") / "it's a project", config)
    shutil.copytree(data_dir, project.folder / "my data")
    return project, project.run()


@pytest.fixture
def project(first_run, tmp_path):
    """Return a copy of the finished project, which the test may change."""
    finished, _ = first_run
    return finished.copy(tmp_path / "project")
