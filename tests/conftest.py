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
SLOWEST = ("test_cache.py", "test_repair.py", "test_repair_groups.py", "test_tutorial.py", "test_audit.py")
# These run whole workflows, trainings or repairs, or many whole audits.
SLOW = (
    "workflow/",
    "papers/",
    "pipeline/",
    "released/",
    "frozen/",
    "outputs/test_any_sequence",
    "repairing/test_repair",
    "auditing/test_audit",
    "auditing/test_finding",
    "auditing/test_topics",
    "auditing/test_writing",
    "auditing/test_production",
    "auditing/test_pooling",
    "auditing/test_stored_answers",
    "auditing/test_retraining",
    "models/test_on_a_gpu",
    "training/",
    "test_tutorial",
    "test_follow_up",
    "test_golden",
    "test_gpu_benchmark",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(SLOW):
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: item.path.name not in SLOWEST)  # so that no worker is left alone with one
    gc.freeze()  # every training run ends in a collection, which would walk all the imported libraries
    sys.dont_write_bytecode = True  # tests edit modules within a second, which bytecode would not notice


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """tiny_model("gpt2") is the folder of such a checkpoint. Tests must not change it."""
    from support.tiny_models import save_tiny_model

    @cache
    def folder(architecture, **options):
        return save_tiny_model(tmp_path_factory.mktemp(architecture), architecture, **options)

    return folder


@pytest.fixture(scope="module")
def no_topics():
    """The sentence encoder takes most of a small audit's time."""
    with patch("shortcut_probe.discovery.clusters.MIN_ROWS", 10**9):
        yield


@pytest.fixture(scope="module")
def shallow_encoder():
    """One of its six layers, for a test that is not about finding topics."""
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
    """For a test that names its cue or plants an obvious one, and is not about the search."""
    monkeypatch.setattr("shortcut_probe.auditing.finding.MOST_EDITS", 1500)


@pytest.fixture
def no_search(monkeypatch):
    """For a repair of a named cue, whose fresh audit is not under test. That is most of its time."""
    monkeypatch.setattr("shortcut_probe.discovery.finders.FINDERS", [])


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    from support.studies import write_data_dir

    return write_data_dir(tmp_path_factory.mktemp("data"))
