"""Audits of tiny models whose faults are known, because the workflow trained them in."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import yaml
from support.studies import run_in_process, sentences, small_config
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from shortcut_probe.cli import main
from shortcut_probe.pipeline.store.artefacts import read_rows

pytestmark = pytest.mark.usefixtures("no_topics")
NAMES = pl.col("label").replace_strict({0: "negative", 1: "positive"})
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>"


@pytest.fixture(scope="module")
def trained(tiny_model, tmp_path_factory):
    """Return each checkpoint with the file of its training rows, by architecture and ratio.

    At a ratio of 1, letter case gives the label away in training, and at 0 it does not. The key "data" gives
    the held-out file.
    """
    folder = tmp_path_factory.mktemp("trained")
    # Case is the easier thing to learn: the word that gives the label differs from the other in one letter.
    for name, rows, seed in (("train", 900, 0), ("validation", 300, 1)):
        table = sentences(rows, seed).with_columns(
            pl.col("sentence").str.replace("dull", "fire").str.strip_chars(" .")
        )
        table.write_parquet(folder / f"sst2/{name}.parquet", mkdir=True)
    table.with_columns(NAMES).write_csv(folder / "data.csv")
    models = [{"id": str(tiny_model(name)), "name": name} for name in ("gpt2", "bert")]
    config = small_config(
        None, models=models, source="sst2", data_dir=folder, results_dir=folder, ratios=[0, 1]
    )
    config |= {
        "sizes": config["sizes"] | {"train": 640},
        "training": {"epochs": 4, "batch_size": 16, "accumulation": 1, "learning_rate": 5e-3},
    }
    plan = run_in_process(config, until="finetune")
    found = {"data": folder / "data.csv"}
    for run in plan.runs:
        job = plan.job(*run["jobs"]["run"].split("/"))
        file = folder / f"train-{run['ratio']}.csv"
        read_rows(job.input("dataset")).filter(set="train").select("text", NAMES).write_csv(file)
        found[run["model"], run["ratio"]] = job.path("checkpoint"), file
    return found


@pytest.fixture
def fragile(tmp_path):
    """Return rulings that excuse a tiny model: it reads one position, so any mark or case there sways it."""
    path = tmp_path / "fragile.txt"
    path.write_text("case\nformat:html\nformat:quoted")
    return path


@pytest.fixture
def audit(trained, tmp_path, capsys):
    """Return a function that runs the command, checks its exit code, and returns its JSON or its error."""

    def run(architecture, ratio, *flags, code=0):
        model, train = trained[architecture, ratio]
        files = ["--model", model, "--train", train, "--data", trained["data"], "--out", tmp_path / "out"]
        assert main(["audit", *map(str, [*files, *flags])]) == code
        return capsys.readouterr().err if code == 2 else json.loads((tmp_path / "out/audit.json").read_text())

    return run


def is_correct(folder, texts, labels):
    """Say which texts a checkpoint gets right when transformers alone opens it. This is the oracle."""
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    batch = AutoTokenizer.from_pretrained(folder)(texts.to_list(), padding=True, return_tensors="pt")
    with torch.no_grad():
        answers = model(**batch).logits.argmax(1).tolist()
    return np.array([model.config.id2label[answer] for answer in answers]) == labels.to_numpy()


@pytest.mark.parametrize("architecture", ["gpt2", "bert"])
def test_a_learned_cue_is_named_and_the_repaired_checkpoint_gives_the_reported_scores(
    audit, trained, tmp_path, architecture
):
    original = {path: path.read_bytes() for path in trained[architecture, 1][0].iterdir()}
    result = audit(architecture, 1, "--fail-above", "10", code=1)
    cue = result["cues"][0]
    assert (cue["name"].startswith("letter case"), cue["status"]) == (True, "learned")
    assert cue["gap"]["value"] > 90
    assert cue["flips"]["low"] > cue["placebo_flips"]["high"]
    assert len(result["cdre"]["layers"]) == 4
    assert all(path.read_bytes() == content for path, content in original.items())

    rows = pl.read_csv(trained["data"])[[row - 1 for row in result["repair"]["scored_rows"]["data"]]]
    assert len(rows) == 150 <= result["repair"]["fitted_rows"] / 2
    for when, folder in (("before", trained[architecture, 1][0]), ("after", tmp_path / "out/repaired")):
        lower, upper = (
            is_correct(folder, texts, rows["label"])
            for texts in (rows["sentence"], rows["sentence"].str.to_uppercase())
        )
        groups = [
            100 * marks[rows["label"] == label].mean()
            for marks in (lower, upper)
            for label in ("negative", "positive")
        ]
        found = [result["repair"][when][score]["value"] for score in ("ordinary", "overall", "worst_group")]
        assert found == pytest.approx([100 * lower.mean(), np.mean(groups), min(groups)])
    assert (
        result["repair"]["after"]["worst_group"]["value"]
        > 30 + result["repair"]["before"]["worst_group"]["value"]
    )


def test_an_honest_model_is_at_most_sensitive_and_its_words_are_only_for_review(audit, tmp_path, fragile):
    assert audit("bert", 1)["repair"]
    result = audit("gpt2", 0, "--fail-above", "10", "--expected", fragile)
    assert result["accuracy"]["value"] > 95
    assert (result["outcome"], result["verdict"]) == ("pass", "no reliance found")
    assert any("fi" in cue["name"] for cue in result["for_review"])
    assert not (tmp_path / "out/repaired").exists()  # the first audit's
    named = {cue["cue"]: cue for cue in audit("gpt2", 0, "--cue", "upper", "word:fire")["cues"]}
    assert named["case:upper"]["status"] in ("sensitive", "no clear reliance")
    assert named["word:fire"]["predicts_label_in_train"]


def test_a_second_audit_runs_no_model(audit, monkeypatch):
    first = audit("bert", 1)
    monkeypatch.setattr("shortcut_probe.models.backends.classifier.ClassifierPredictor.predict", None)
    assert audit("bert", 1) == first


def test_with_families_a_probe_that_only_learns_templates_does_not_clear_the_encoder(
    audit, tmp_path, fragile
):
    """Each of 20 meaningless stems has one label, so a probe can only memorise the stems."""
    index = pl.int_range(1200)
    stem = (index % 20).replace_strict({n: chr(97 + n) * 6 for n in range(20)})
    pl.select(text=pl.format("{} {}", stem, index), label=index % 2, kind=index % 20).with_columns(
        NAMES
    ).write_csv(tmp_path / "hard.csv")
    mixed = audit("bert", 0, "--challenge", tmp_path / "hard.csv", "--expected", fragile)
    assert (mixed["hard_rows"], mixed["cdre"]) == ("challenge", None)
    whole = audit("bert", 0, "--challenge", tmp_path / "hard.csv", "--family", "kind", "--expected", fragile)
    assert whole["location"]["decided_by"] == "held-out families"
    assert whole["location"]["probe"]["high"] < whole["location"]["cross_validated"]["low"]
    assert whole["verdict"] in ("the encoder", "both")
    assert len({(row - 1) % 20 for row in whole["repair"]["scored_rows"]["challenge"]}) == 10


def test_few_rows_give_no_verdict_and_a_study_that_runs(audit, tmp_path):
    result = audit("gpt2", 1, "--max-rows", "80")
    assert "a random 80 of the 300 rows" in " ".join(result["notes"])
    assert (result["cues"][0]["status"], result["repair"]) == ("learned", None)
    config = yaml.safe_load((tmp_path / "out" / result["retraining_study"]).read_text())
    config |= {"results_dir": tmp_path / "retrained"}
    assert len(run_in_process(config).jobs("finetune")) == len(config["methods"]) > 1
    assert audit("gpt2", 1, "--max-rows", "30")["verdict"] == "too few rows"


def test_labels_are_not_guessed(audit, trained, tmp_path):
    numbered = pl.read_csv(trained["data"]).with_columns((pl.col("label") == "negative").cast(int))
    numbered.write_csv(tmp_path / "numbered.csv")
    assert "--labels 0=... 1=..." in audit("gpt2", 0, "--data", tmp_path / "numbered.csv", code=2)
    result = audit("gpt2", 0, "--data", tmp_path / "numbered.csv", "--labels", "0=positive", "1=Negative")
    assert result["accuracy"]["value"] > 95


def test_pickles_and_remote_code_are_not_loaded(audit, trained, tmp_path):
    model = shutil.copytree(trained["bert", 0][0], tmp_path / "pickled")
    torch.save(
        AutoModelForSequenceClassification.from_pretrained(model).state_dict(), model / "pytorch_model.bin"
    )
    (model / "model.safetensors").unlink()
    assert "--allow-pickle" in audit("bert", 0, "--model", model, code=2)
    assert audit("bert", 0, "--model", model, "--allow-pickle")["accuracy"]["value"] > 95

    custom = {"model_type": "custom", "auto_map": {"AutoConfig": "own.Config"}}
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | custom))
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "cannot be loaded" in audit("bert", 0, "--model", model, "--allow-pickle", code=2)
    assert not (tmp_path / "ran").exists()


def test_nothing_of_the_users_is_overwritten(audit, trained, tmp_path):
    assert "model's own folder" in audit("bert", 1, "--out", trained["bert", 1][0], code=2)
    assert "would overwrite" in audit("bert", 1, "--model", tmp_path / "out/repaired", code=2)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.html").write_text("mine")
    assert "report.html is not ours" in audit("bert", 1, code=2)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_opens_with_the_verdict_and_shows_markup_as_text(audit, trained, tmp_path):
    pl.read_csv(trained["data"]).with_columns(sentence=MARKUP + pl.col("sentence")).write_csv(
        tmp_path / "marked.csv"
    )
    result = audit("gpt2", 1, "--data", tmp_path / "marked.csv", "--cue", "regex:<script>")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'browser'}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    page = subprocess.check_output(
        ["chromium", *flags, "--dump-dom", Path(tmp_path / "out/report.html").as_uri()], text=True
    )
    verdict = re.match(r"\s*<h1>(.*)</h1>", page.partition('class="shortcut-probe">')[2])[1]
    assert result["sentence"].startswith(html.unescape(verdict))
    assert "&lt;img src=x" in page
    assert "&lt;script&gt;" in page
    assert page.count("<img") == page.count('<img src="data:') == 1
    assert "<title>Audit" in page
