"""Which stages get new cache keys after an edit. tests/workflow checks that Snakemake then runs them."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.keys.origins import is_tokenizer_file
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import SHORTCUTS, STAGES
from shortcut_probe.training.registry import METHODS

BASE = {"ratios": [0.9], "methods": ["baseline"]}
PROBES = {"probe", "conflict"}
RUN = {"finetune", "extract_snapshots", "extract_final", "intervene", *PROBES}  # training, and what follows
ALL = {"extract_pretrained", *RUN}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def keys(config):
    """Return the stage and the key of every cached job of a study."""
    plan = Plan(BASE | config)
    stages = set(STAGES) - {"aggregate", "figures"}
    return {(stage, job.key) for stage in stages for job in plan.jobs(stage)}


def reached(before, after):
    """Return the stages that have a new key."""
    return {stage for stage, _ in after - before}


@pytest.mark.parametrize(
    ("shared", "edit", "stages"),
    [
        ({}, {"probe": {"C": 0.1}}, PROBES),
        ({}, {"probe": {"permutations": 9}}, {"probe"}),
        ({}, {"probe": {"folds": 3}}, {"conflict"}),
        ({}, {"probe": {"layers": "last"}}, {"extract_pretrained", "extract_final", "conflict"}),
        ({"methods": "cdre"}, {"probe": {"C": 0.1, "standardize": False}}, PROBES),
        ({}, {"sizes": {"eval": 600}}, {"dataset", "extract_pretrained", "extract_final", "conflict"}),
        ({}, {"intervention": {"layers": 2, "rows": 50}}, {"intervene"}),
        ({}, {"sizes": {"pool": 40}}, set()),
        ({"methods": "cdre"}, {"sizes": {"pool": 40}}, {"dataset", *RUN}),
        ({}, {"sizes": {"train": 999}}, {"dataset", *RUN}),
        ({}, {"sizes": {"probe": 40}}, {"dataset", *ALL}),
        ({}, {"sizes": {"track": 40}}, {"dataset", *ALL}),
        ({}, {"snapshots": {"pooling": "head"}}, ALL),
        (
            {"keep": "all"},
            {"sizes": {"probe": 40}},
            {"dataset", "extract_pretrained", "extract_snapshots", "extract_final", "intervene", "probe"},
        ),
        (
            {"keep": "all"},
            {"snapshots": {"pooling": "head"}},
            {"extract_pretrained", "extract_snapshots", "extract_final", "probe"},
        ),
        ({"keep": "all"}, {"snapshots": {"count": 5}}, RUN),
        ({}, {"training": {"learning_rate": 1e-5}}, RUN),
        ({}, {"precision": "fp32"}, ALL),
        ({}, {"tokens": {"max_length": 64}}, {"check", *ALL}),
        ({}, {"tokens": {"pair_template": "{text}|{text_pair}"}}, set()),
        ({"source": "mnli"}, {"tokens": {"pair_template": "{text}|{text_pair}"}}, {"check", *ALL}),
        ({}, {"cdre": {"weight": 1}, "jtt": {"upweight": 2}, "lexical_overlap": {"threshold": 0.1}}, set()),
        ({"methods": "jtt"}, {"jtt": {"upweight": 2}}, RUN),
        ({}, {"models": {"id": "distilbert/distilgpt2", "revision": "v2"}}, {"fetch_model", "check", *ALL}),
        ({}, {"models": {"id": "distilbert/distilgpt2", "name": "small"}}, set()),
        (
            {},
            {"name": "other", "results_dir": "elsewhere", "parallel_runs": 4, "save_every_minutes": 1},
            set(),
        ),
        ({}, {"experiments": {"renamed": None}}, set()),
    ],
)
def test_an_edit_reaches_exactly_the_stages_that_it_changes(shared, edit, stages):
    assert reached(keys(shared), keys(shared | edit)) == stages


@pytest.mark.parametrize(
    ("table", "name", "stages"),
    [
        (STAGES, "probe", {"probe"}),
        (STAGES, "extract_final", {"extract_final", *PROBES}),
        (STAGES, "intervene", {"intervene"}),
        (STAGES, "extract_snapshots", RUN),
        (STAGES, "finetune", RUN),
        (STAGES, "dataset", {"dataset", *ALL}),
        (METHODS, "baseline", RUN),
        (METHODS, "jtt", set()),
        (SHORTCUTS, "capitalization", {"check", "dataset", *ALL}),
        (SOURCES, "synthetic", {"fetch_data", "check", "dataset", *ALL}),
    ],
)
def test_a_new_code_version_reaches_what_it_made(monkeypatch, table, name, stages):
    before = keys({})
    monkeypatch.setitem(table, name, replace(table[name], version=99))
    assert reached(before, keys({})) == stages


def test_local_files_count_by_content_not_by_path_or_time(tiny_model, data_dir, tmp_path):
    before = keys({"source": "sst2", "data_dir": data_dir, "models": str(tiny_model("gpt2"))})
    data = shutil.copytree(data_dir, tmp_path / "moved", copy_function=shutil.copy)
    model = shutil.copytree(tiny_model("gpt2"), tmp_path / "renamed", copy_function=shutil.copy)
    config = {"source": "sst2", "data_dir": data, "models": str(model)}
    assert keys(config) == before

    shutil.copy(tiny_model("gpt2", seed=1) / "model.safetensors", model)
    retrained = keys(config)
    assert reached(before, retrained) == {"fetch_model", "check", *ALL}
    shutil.copy(data / "sst2/test.parquet", data / "sst2/validation.parquet")
    assert reached(retrained, keys(config)) == {"fetch_data", "check", "dataset", *ALL}


def test_a_file_is_hashed_again_only_when_its_size_or_time_changes(data_dir, tmp_path, monkeypatch):
    config = {"source": "sst2", "data_dir": shutil.copytree(data_dir, tmp_path / "data")}
    config = BASE | config | {"results_dir": tmp_path}
    Plan(config).save()
    hashed = []
    file_digest = hashlib.file_digest

    def recording_digest(file, algorithm):
        hashed.append(file.name)
        return file_digest(file, algorithm)

    monkeypatch.setattr(hashlib, "file_digest", recording_digest)
    os.utime(tmp_path / "data/sst2/test.parquet")
    Plan(config).save()
    Plan(config)
    assert hashed == [str(tmp_path / "data/sst2/test.parquet")]


def test_a_job_outlives_an_edit_of_the_config():
    before = Plan(BASE)
    before.save()
    (job,) = before.jobs("finetune")
    assert Plan(BASE | {"seeds": [7]}).job("finetune", job.key) == job


def test_planning_imports_nothing_heavy():
    code = (
        "import sys, shortcut_probe.pipeline.plan as o; o.Plan({});"
        "print(*{'torch', 'transformers', 'polars', 'numpy', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_every_file_that_one_of_transformers_tokenizers_reads_is_in_the_key():
    sources = Path(find_spec("transformers").origin).parent.glob("models/*/tokenization_*.py")
    tables = [
        table
        for path in sources
        for table in re.findall(r"VOCAB_FILES_NAMES = {.*?}", path.read_text(), re.S)
    ]
    names = {name for table in tables for name in re.findall(r': "([^"]+)"', table)}
    assert "bpe.codes" in names
    assert [name for name in names if not is_tokenizer_file(name)] == []
