"""What a user sees when something is wrong: one message, no traceback, and no training."""

import pytest
from support.mock_hub import COMMIT, mock_hub
from support.project import Project
from support.studies import small_config

from shortcut_probe import hub


@pytest.fixture
def project(tiny_model, tmp_path):
    """Return a project with a small study that has not run yet."""
    return Project.create(tmp_path / "project", small_config(tiny_model("gpt2")))


def assert_refused(outcome, message):
    """Assert that Snakemake failed before any training, and gave the message once and no traceback."""
    assert outcome.code != 0
    assert outcome.output.count(message) == 1, outcome.output
    assert "Traceback" not in outcome.output
    assert "finetune" not in outcome.started


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"trainig": {"epochs": 1}}, "Did you mean 'training'?"),
        ({"ratios": [99]}, "For 99%, write 0.99."),
        ({"methods": ["dro"]}, "there is no method 'dro'"),
        ({"source": "sst2", "data_dir": "absent"}, "absent/sst2/train.parquet is missing"),
    ],
)
def test_a_wrong_config(project, edit, message):
    project.edit(**edit)
    assert_refused(project.attempt(), message)
    assert not (project.folder / "results/logs").exists()


def test_too_few_rows_in_one_experiment_stop_all_training(project):
    project.edit(experiments={"fine": None, "greedy": {"ratios": [0.1, 0.2], "sizes": {"train": 50000}}})
    assert_refused(project.attempt("--keep-going"), "Too few rows for sizes.train = 50,000")


def test_one_uncased_model_stops_all_training(project, tiny_model):
    project.edit(models=[str(tiny_model("gpt2")), str(tiny_model("bert", lowercase=True))], parallel_runs=2)
    assert_refused(project.attempt("--keep-going", "--cores", "2"), "is uncased")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            "acme/gated",
            "is gated. Accept its licence at https://huggingface.co/acme/gated, then run `hf auth login`",
        ),
        ("acme/unknown", "acme/unknown is not on the hub"),
        ("acme/forbidden", "acme/forbidden was refused by the hub (HTTP 403)"),
        ({"id": "acme/x", "revision": "no-such-branch"}, "has no revision 'no-such-branch'"),
    ],
)
def test_a_model_that_the_hub_refuses(project, tmp_path, model, message):
    project.edit(models=[model])
    with mock_hub() as address:
        outcome = project.attempt("--until", "fetch_model", HF_ENDPOINT=address, HF_HOME=str(tmp_path))
    assert_refused(outcome, message)


def test_a_data_set_without_internet(project):
    project.edit(source="sst2")
    assert_refused(project.attempt(HF_HUB_OFFLINE="1"), "Without internet, set data_dir")


def test_a_data_sets_commit_comes_from_the_hub(monkeypatch):
    with mock_hub() as address:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        assert hub.dataset_commit("acme/open", "main") == COMMIT


def test_a_nan_loss_fails_the_job(project):
    project.edit(training={"learning_rate": 1e30})
    outcome = project.attempt()
    assert outcome.code != 0
    assert outcome.output.count("Training diverged") == 1
    assert "Traceback" not in outcome.output
    assert not list(project.folder.glob("results/cache/finetune/*/*"))

    project.edit(training={"learning_rate": 1e-3}, sizes={"train": 50000})
    assert "diverged" not in project.attempt().output  # an old failure is not reported again
