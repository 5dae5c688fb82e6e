"""The settings and fixtures that all tests share, and the split between `make test` and `make test-slow`."""

import gc
import os
import sys
from functools import cache
from unittest.mock import patch

import pytest
from hypothesis import settings

# The tests' numbers are the CPU's, and their models are too small to gain from threads.
os.environ |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# Snakemake gives a job threads anyway. Beside other tests, threads that spin while they wait slow it sixfold.
os.environ |= {"OMP_WAIT_POLICY": "PASSIVE", "POLARS_MAX_THREADS": "1", "RAYON_NUM_THREADS": "1"}
gc.set_threshold(100_000)  # as the command does
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# A test is slow if its path starts with one of these. They run many whole workflows, audits or repairs.
SLOW = (
    "auditing/test_audit",
    "auditing/test_drift.py::test_an_audit",
    "auditing/test_finding",
    "auditing/test_guardrails",
    "auditing/test_pooling",
    "auditing/test_production",
    "auditing/test_python",
    "auditing/test_retraining",
    "auditing/test_stored_answers",
    "auditing/test_topics",
    "auditing/test_writing",
    "frozen/test_frozen_results",
    "models/test_on_a_gpu",
    "models/test_server.py::test_a_real_server",
    "outputs/test_any_sequence",
    "papers/test_either_analysis",
    "papers/test_entanglement_study",
    "papers/test_natural_studies",
    "papers/test_one_target.py::test_a_target_made",
    "papers/test_own_",
    "papers/test_planned_claims",
    "papers/test_separability_study",
    "papers/test_untrained_models",
    "pipeline/test_combined_studies.py::test_the_command",
    "pipeline/test_early_snapshots",
    "pipeline/test_gpu_memory",
    "pipeline/test_in_memory",
    "pipeline/test_lora_in_bf16",
    "pipeline/test_shared_process",
    "pipeline/test_training_job",
    "released/",
    "repairing/test_repair",
    "test_follow_up",
    "test_gpu_benchmark",
    "test_natural_overlap",
    "test_tutorial",
    "training/test_counterfactual",
    "training/test_loop",
    "workflow/test_environments.py::test_only_model_jobs",
    "workflow/test_errors",
    "workflow/test_pilot",
    "workflow/test_reruns",
    "workflow/test_studies",
)
# These files take longest, so they start first, and no worker is left alone with one at the end.
LONGEST_FILES = ("test_cache.py", "test_follow_up.py", "test_frozen_results.py", "test_repair.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the slow tests, and put the longest files first."""
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(SLOW):
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)
    gc.freeze()  # every training run ends in a collection, which would walk all the imported libraries
    sys.dont_write_bytecode = True  # tests edit modules within a second, which bytecode would not notice


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Return a function from an architecture, such as "gpt2", to a checkpoint that no test may change."""
    from support.tiny_models import save_tiny_model

    @cache
    def folder(architecture, **options):
        return save_tiny_model(tmp_path_factory.mktemp(architecture), architecture, **options)

    return folder


@pytest.fixture(scope="module")
def no_topics():
    """Skip the search for topics, whose sentence encoder takes most of a small audit's time."""
    with patch("shortcut_probe.discovery.clusters.MIN_ROWS", 10**9):
        yield


@pytest.fixture(scope="module")
def shallow_encoder():
    """Keep one of the sentence encoder's six layers, for a test that is not about finding topics."""
    from shortcut_probe.cues.text.embeddings import SentenceEncoder, load_encoder

    def shallow(self, repository, load=SentenceEncoder.__init__):
        load(self, repository)
        del self._model.encoder.layer[1:]

    load_encoder.cache_clear()
    with patch.object(SentenceEncoder, "__init__", shallow):
        yield
    load_encoder.cache_clear()


@pytest.fixture
def short_audits(monkeypatch, no_topics):
    """Lower the audit's budget of edits, for a test that names its cue or plants an obvious one."""
    monkeypatch.setattr("shortcut_probe.auditing.finding.MOST_EDITS", 1500)


@pytest.fixture
def no_search(monkeypatch):
    """Turn the finders off, for a repair of a named cue whose closing audit is not under test."""
    monkeypatch.setattr("shortcut_probe.discovery.finders.FINDERS", [])


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    """Return a folder with small made-up versions of the built-in sources."""
    from support.studies import write_data_dir

    return write_data_dir(tmp_path_factory.mktemp("data"))
