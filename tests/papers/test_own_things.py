"""Studies of a user's own file, cue and model, as docs/own-data.md gives them."""

import importlib
import json
import re
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest
import yaml
from support.studies import ROOT, run_in_process, small_config
from support.texts import noise

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.keys.identities import Identities
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.pipeline.store.manifest import is_done

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/own-data.md").read_text(), re.DOTALL)


@pytest.fixture
def config(tiny_model, tmp_path, monkeypatch):
    """The page's YAML blocks, one on top of the other, in a folder with the files that it names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "my_cues", raising=False)
    index = pl.int_range(pl.len())
    endings = pl.format(
        "{}{}",
        (index % 2).replace_strict({0: "", 1: "!!"}),
        (index // 2 % 2).replace_strict({0: "", 1: " 42"}),
    )
    noise(1500, classes=3).select(
        message=pl.col("text") + endings,
        topic=pl.col("label").replace({"c0": "billing", "c1": "Outage", "c2": "other"}),
        channel=(index // 4 % 2).replace_strict({0: "email", 1: "chat"}),
    ).write_csv("tickets.csv", separator=";")
    Path("my_cues.py").write_text(next(code for language, code in BLOCKS if language == "python"))
    shutil.copytree(tiny_model("gpt2"), "my-model")
    config = small_config(None)
    for language, block in BLOCKS:
        config |= yaml.safe_load(block) if language == "yaml" else {}
    return config | {
        "models": config["models"][-1:],
        "sizes": small_config(None)["sizes"] | {"train": 60, "eval": 24},
    }


def test_the_docs_example_runs_with_three_classes_and_every_kind_of_cue(config):
    plan = run_in_process(
        config | {"methods": ["baseline", "cdre"], "shortcuts": [*config["shortcuts"], "capitalization"]},
        "figures",
    )
    assert len(pl.read_csv(plan.aggregate.path("runs.csv")).drop_nulls("cdre_crossed")) == 8
    assert "Text: message. Label: topic." in plan.aggregate.path("table1.md").read_text()
    assert '"2": "Outage"' in plan.jobs("finetune")[0].path("checkpoint/config.json").read_text()

    page = (plan.folder / "report.html").read_text()
    headings = re.findall("<h2[^>]*>(.*?)</h2>", page)
    assert headings[:3] == ["Which method to use", "Head or encoder", "Groups"]
    groups = pl.read_csv(plan.aggregate.path("groups.csv")).filter(shortcut="shouting")
    rows = read_rows(Path(plan.jobs("dataset")[0].folder)).filter(set="train", label=2)
    planted = groups.filter(label="Outage", cue="with the cue")["train_rows"].item()
    assert (planted, groups["train_rows"].sum()) == (rows["text"].str.contains("!!").sum(), 60)

    channels = dict(pl.read_csv("tickets.csv", separator=";").select("message", "channel").iter_rows())
    # For each cue, a plain test of whether a text has it, and the label at which it points.
    truth = [
        (lambda text: "!!" in text, 2),
        (lambda text: channels[text] == "chat", 1),
        (lambda text: "42" in text, 0),
    ]
    for job, (has_cue, label) in zip(plan.jobs("dataset"), truth, strict=False):
        sets = read_rows(job.path(""))
        sets = sets.with_columns(agrees=pl.Series(map(has_cue, sets["text"])) == (pl.col("label") == label))
        shares = {
            name: sets.filter(set=name).group_by("label").agg(pl.mean("agrees"))["agrees"].to_list()
            for name in ("train", "aligned", "clean", "conflicting")
        }
        assert shares == {"train": [0.9] * 3, "aligned": [1] * 3, "clean": [0.5] * 3, "conflicting": [0] * 3}
        assert not set(sets.filter(set="train")["text"]) & set(sets.filter(set="clean")["text"])


def run_keys(config):
    """Plan and save a study, as starting it would, and return the keys of its runs."""
    for module in ("my_cues", "other_cues"):  # as in a new process
        sys.modules.pop(module, None)
    importlib.invalidate_caches()
    plan = Plan(config)
    plan.save()
    return [job.key for job in plan.jobs("finetune")]


def test_keys_follow_what_a_function_returns_and_not_its_source(config):
    before = run_keys(config)
    Path("words.txt").write_text("42")
    Path("my_cues.py").write_text(
        "def has_number(row):\n    return open('words.txt').read() in row['text']\n"
    )
    assert run_keys(config) == before
    Path("words.txt").write_text("!!")
    assert [a == b for a, b in zip(before, run_keys(config), strict=True)] == [True, True, False]
    Path("tickets.csv").write_text(Path("tickets.csv").read_text() + "one more;other;chat\n")
    assert not set(run_keys(config)) & set(before)


def test_new_names_and_stray_files_train_nothing(config):
    before = run_keys(config)
    pl.read_csv("tickets.csv", separator=";").write_ndjson("new.jsonl")
    Path("my_cues.py").rename("other_cues.py")
    for name in ("notes.txt", "trainer_state.json"):
        Path("my-model", name).write_text("{}")
    config["cues"]["numbers"]["function"] = "other_cues:has_number"
    config["cues"] = {f"new_{name}": cue for name, cue in config["cues"].items()}
    config |= {"source": "new", "sources": {"new": config["sources"]["tickets"] | {"train": "new.jsonl"}}}
    config["shortcuts"] = [*config["cues"]]
    assert run_keys(config) == before
    assert all(map(is_done, run_in_process(config, "dataset").jobs("dataset")))
    Path("my-model/bpe.codes").write_text("a b")
    assert not set(run_keys(config)) & set(before)


def test_an_artefact_whose_identity_was_not_recorded_serves_only_if_its_rows_are_the_same(config):
    config["shortcuts"] = ["numbers"]
    before = [job.key for job in run_in_process(config, "dataset").jobs("finetune")]
    config |= {"cues": {"renamed": config["cues"]["numbers"]}, "shortcuts": ["renamed"]}
    assert [job.key for job in Plan(config).jobs("finetune")] == before
    sys.modules["my_cues"].has_number = lambda row: "!!" in row["text"]
    assert [job.key.rpartition("-")[2] for job in Plan(config).jobs("finetune")] != [before[0][-10:]]


def test_a_function_cue_from_an_earlier_release_keeps_its_key_while_it_draws_the_same_rows(
    config, monkeypatch
):
    """Earlier releases keyed the cue by a hash of its source code, and recorded no identities."""

    def old_identity(self, content, new, find_earlier=None):
        return new | {"code": "a hash of the source code"} if "code" in new else new

    config["shortcuts"] = ["numbers"]
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(Identities, "look_up", old_identity)
        old_plan = run_in_process(config, "dataset")
    (old_run,) = old_plan.jobs("finetune")
    (old_dataset,) = old_plan.jobs("dataset")
    old_rows = read_rows(old_dataset.path(""))

    module = sys.modules["my_cues"]
    # The first function draws other rows, and the second cannot draw any.
    for other_function in (lambda row: "!!" in row["text"], lambda row: False):
        with monkeypatch.context() as edit:
            edit.setattr(module, "has_number", other_function)
            assert Plan(config).jobs("finetune")[0].key != old_run.key

    assert run_keys(config) == [old_run.key]
    shutil.rmtree(old_dataset.folder)  # from now on, the recorded identity is enough
    assert run_keys(config) == [old_run.key]
    run_in_process(config, "dataset")
    assert read_rows(old_dataset.path("")).equals(old_rows)


def test_a_text_behind_a_linked_class_folder_counts(config):
    Path("texts").mkdir()
    for label in ("a", "b"):
        Path(label).mkdir()
        Path(label, "1.txt").write_text(f"about {label}")
        Path("texts", label).symlink_to(Path(label).resolve())
    config |= {"sources": {"tickets": "texts"}, "shortcuts": "capitalization"}
    before = run_keys(config)
    Path("a/1.txt").write_text("about c")
    assert run_keys(config) != before


def test_a_job_refuses_a_function_that_changed_after_its_key_was_made(config):
    job = run_in_process(config, "fetch_data").jobs("dataset")[-1]
    sys.modules["my_cues"].has_number = lambda row: "!!" in row["text"]
    with pytest.raises(UserError, match="my_cues:has_number returns has changed"):
        run_job(job)


def test_a_job_on_a_cluster_plans_from_the_saved_config_alone(config):
    plan = Plan(config)
    saved = json.loads(plan.save().read_text())
    Path("tickets.csv").write_text("changed while the job waited")
    assert [job.key for job in Plan(saved).jobs()] == [job.key for job in plan.jobs()]


def test_a_validation_file_may_spell_its_labels_in_another_case(config):
    table = pl.read_csv("tickets.csv", separator=";").head(200)
    table.with_columns(pl.col("message") + " x", pl.col("topic").str.to_uppercase()).write_ndjson("dev.jsonl")
    config["sources"]["tickets"] |= {"validation": "dev.jsonl"}
    rows = read_rows(run_in_process(config, "fetch_data").jobs("fetch_data")[0].path(""))
    assert rows.filter(split="validation")["label"].to_list() == table["topic"].to_list()


@pytest.mark.parametrize(
    ("cue", "message"),
    [
        ({"regex": "(", "label": "other"}, "not a regular expression"),
        ({"regex": "a"}, "cues.mine.label: this key is required"),
        ({"regex": "a", "function": "a:b", "label": "other"}, "exactly one of"),
        ({"regex": "a", "label": "outtage"}, "Did you mean 'Outage'"),
        ({"column": "chanel", "value": "chat", "label": "other"}, "Did you mean 'channel'"),
        ({"function": "absent:f", "label": "other"}, "module of absent:f was not found"),
        ({"function": "my_cues:absent", "label": "other"}, "my_cues:absent cannot be loaded.*no attribute"),
        ({"function": "json:loads", "label": "other"}, "json:loads failed.*keys channel, text"),
        ({"regex": "no such text", "label": "other"}, "Too few rows"),
    ],
)
def test_a_wrong_cue_is_explained_before_any_training(config, cue, message):
    with pytest.raises(UserError, match=message):
        run_in_process(config | {"cues": {"mine": cue}, "shortcuts": "mine"}, until="dataset")
