"""The `fetch_data` stage gives the same rows from a folder, a copy of a repository, or the hub."""

import shutil

import datasets
import polars as pl
import pytest
from support.studies import run_in_process, sentences

from shortcut_probe.data.sources import NLI
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config.evaluation_sets import EVALUATION_SETS
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.pipeline.store.manifest import read_manifest

LABEL = pl.col("label")
CARD = """---
configs:
- config_name: sst2
  data_files:
  - {split: train, path: sst2/train*}
  - {split: validation, path: sst2/validation*}
  - {split: test, path: sst2/test*}
---
"""


@pytest.fixture
def fetch(tmp_path):
    def rows_and_counts(**config):
        (job,) = Plan({"source": "sst2", "results_dir": tmp_path / "results"} | config).jobs("fetch_data")
        run_job(job)
        return read_rows(job.path("")), read_manifest(job.path(""))["splits"]

    return rows_and_counts


@pytest.fixture
def own_data(data_dir, tmp_path):
    return shutil.copytree(data_dir, tmp_path / "my data [v*]")


def rewrite(folder, table):
    with (folder / "sst2/train.parquet").open("wb") as file:
        table.write_parquet(file)


def test_texts_are_stripped_and_labels_named(fetch, data_dir):
    rows, _ = fetch(data_dir=data_dir)
    expected = [(text[:-1], ("negative", "positive")[label]) for text, label in sentences(600, 0).iter_rows()]
    assert rows.filter(split="train").select("text", "label").rows() == expected


@pytest.mark.parametrize(
    "column",
    [
        LABEL.cast(pl.Float64),
        LABEL.cast(pl.UInt8),
        LABEL.cast(pl.String),
        LABEL.replace_strict({0: "Negative ", 1: "POSITIVE"}),
        LABEL.replace_strict({0: "negative", 1: "positive"}).cast(pl.Categorical),
        pl.col("sentence").cast(pl.Binary),
        pl.lit("extra").alias("source"),
    ],
)
def test_other_ways_to_save_a_file_give_the_same_rows(fetch, data_dir, own_data, column):
    rewrite(own_data, sentences(600, 0).with_columns(column))
    assert fetch(data_dir=own_data)[0].equals(fetch(data_dir=data_dir)[0])


def test_rows_without_a_label_or_a_text_are_counted(fetch, own_data):
    labels = [1.0, -1.0, None, float("nan"), 0.0, 0.0]
    rewrite(own_data, pl.DataFrame({"sentence": ["NA", "a", "b", "c", " ", None], "label": labels}))
    rows, counts = fetch(data_dir=own_data)
    assert counts["train"] == {"rows": 1, "unlabelled": 3, "empty": 2}
    assert rows["text"][0] == "NA"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (sentences(9, 0).rename({"sentence": "text"}), "has no column 'sentence'.*has text, label"),
        (sentences(9, 0).with_columns(LABEL + 1), "has the label '2'"),
        (sentences(9, 0).with_columns(pl.col("sentence").str.split(" ")), "'sentence' holds lists"),
        (sentences(9, 0).with_columns(sentence=pl.lit(b"\xff")), "'sentence' is not UTF-8"),
        (sentences(9, 0).head(0), "has no row"),
    ],
)
def test_a_wrong_file_is_named_with_the_cause(fetch, own_data, table, message):
    rewrite(own_data, table)
    with pytest.raises(UserError, match=f"train.parquet.*{message}"):
        fetch(data_dir=own_data)


@pytest.mark.parametrize("keep", [0, 300])
def test_a_truncated_file_is_refused(fetch, own_data, keep):
    path = own_data / "sst2/train.parquet"
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(UserError, match=r"train.parquet: it is (empty|not a whole Parquet file)"):
        fetch(data_dir=own_data)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """GLUE's layout, with hidden test labels. Its label ids are in the other order, which the names undo."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hub-cache")
    folder = tmp_path / "glue"
    features = datasets.Features(
        sentence=datasets.Value("string"), label=datasets.ClassLabel(names=["positive", "negative"])
    )
    for split, rows, seed in (("train", 600, 0), ("validation", 40, 1), ("test", 30, 2)):
        table = sentences(rows, seed).with_columns(label=-1 if split == "test" else 1 - LABEL)
        (folder / "sst2").mkdir(parents=True, exist_ok=True)
        datasets.Dataset.from_dict(table.to_dict(as_series=False), features).to_parquet(
            folder / f"sst2/{split}.parquet"
        )
    (folder / "README.md").write_text(CARD)
    return folder


def test_a_repository_gives_the_rows_of_the_folder(fetch, data_dir, repository):
    expected = fetch(data_dir=data_dir)[0].filter(pl.col("split") != "test")
    rows, counts = fetch(hub={"sst2": str(repository)})
    assert rows.equals(expected)
    assert counts["test"] == {"rows": 0, "unlabelled": 30, "empty": 0}
    assert fetch(data_dir=repository)[0].equals(expected)


def test_the_hub_is_read_at_the_commit_that_is_recorded(tmp_path, repository, monkeypatch):
    calls = []
    load = datasets.load_dataset

    def load_local_copy(*arguments, **keywords):
        calls.append((arguments, keywords))
        return load(str(repository), "sst2")

    monkeypatch.setattr("shortcut_probe.pipeline.store.sources.dataset_commit", lambda *_: "abc123")
    monkeypatch.setattr(datasets, "load_dataset", load_local_copy)
    (job,) = Plan({"source": "sst2", "results_dir": tmp_path}).jobs("fetch_data")
    run_job(job)
    assert calls == [(("nyu-mll/glue", "sst2"), {"revision": "abc123"})]
    assert read_manifest(job.path(""))["commits"] == [[job.key, "SST-2 at main", "abc123"]]


def test_a_repository_without_the_config_is_explained(tmp_path, repository, tiny_model):
    config = {"source": "mnli", "hub": {"mnli": str(repository)}, "models": str(tiny_model("gpt2"))}
    with pytest.raises(UserError, match=r"\(mnli\) could not be loaded"):
        run_in_process(config | {"results_dir": tmp_path / "results"}, until="fetch_data")


@pytest.mark.parametrize(
    ("name", "split", "columns", "label"),
    [
        ("sick", "{}", ("sentence_A", "sentence_B"), {"label": LABEL}),
        (
            "st_nu",
            "numerical_reasoning",
            ("sentence1", "sentence2"),
            {"label": 2 - LABEL, "gold_label": LABEL.replace_strict(dict(enumerate(NLI)))},
        ),
    ],
)
def test_the_hubs_own_names_of_splits_and_columns_are_read(
    tmp_path, data_dir, monkeypatch, name, split, columns, label
):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hub-cache")
    entry = EVALUATION_SETS[name]
    for ours in entry.splits:
        table = pl.read_parquet(data_dir / entry.source / f"{ours}.parquet").with_columns(**label)
        file = tmp_path / f"copy/data/{split.format(ours)}-00000-of-00001.parquet"
        for path in (file, tmp_path / "export" / entry.source / f"{split.format(ours)}.parquet"):
            table.rename(dict(zip(("premise", "hypothesis"), columns, strict=True))).write_parquet(
                path, mkdir=True
            )

    def rows(**where):
        plan = Plan(
            {"analysis": "separability", "evaluate": name, "results_dir": tmp_path / "results"} | where
        )
        (job,) = [job for job in plan.jobs("fetch_data") if job.settings["source"] == entry.source]
        run_job(job)
        return read_rows(job.path(""))

    assert rows(hub={entry.source: str(tmp_path / "copy")}).equals(rows(data_dir=data_dir))
    assert rows(data_dir=tmp_path / "export").equals(rows(data_dir=data_dir))  # which holds no MNLI


def test_a_copy_need_not_have_the_originals_config_name(fetch, data_dir, repository):
    copy = repository / "sst2"
    assert fetch(hub={"sst2": str(copy)})[0].equals(fetch(hub={"sst2": str(repository)})[0])


def test_in_offline_mode_the_cached_copy_is_asked_for(fetch, repository, monkeypatch):
    load = datasets.load_dataset
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: load(str(repository), "sst2"))
    assert fetch()[1]["train"]["rows"] == 600
