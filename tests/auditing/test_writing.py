"""Shortcuts in how rows are written: headers, word choice, gender and the marks of a source."""

import html
import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support.reviews import BAD, GOOD, HONEST, THINGS, leaning_on, reviews

from shortcut_probe import AuditResult, RepairResult, audit
from shortcut_probe.cli import main
from shortcut_probe.cues.kinds.headers import Message
from shortcut_probe.cues.registry import parse_cue

pytestmark = pytest.mark.usefixtures("no_topics")


def edited(edit):
    """Yield training and held-out rows after `edit(text, has_cue, rng)`.

    In nine rows of ten, `has_cue` is whether the row's label is neg.
    """
    for size, seed in ((600, 11), (300, 2)):
        rows = reviews(size, seed)
        rng = np.random.default_rng(seed)
        texts = [
            edit(text, (label == "neg") != (rng.random() < 0.1), rng) for text, label in rows.iter_rows()
        ]
        yield rows.with_columns(text=pl.Series(texts))


@pytest.mark.usefixtures("short_audits")
def test_headers_quotes_and_signatures_are_one_cue():
    def mailed(text, is_north, rng):
        host = ("north" if is_north else "south") + "abcdef"[rng.integers(6)]
        top = "\n".join(rng.permutation([f"From: {host}", "Subject: a stay", f"Lines: {rng.integers(99)}"]))
        return f"{top}\n\n{host} wrote:\n> well?\n{text}\n--\n{host}"

    train, data = edited(mailed)
    result = audit(leaning_on("north"), data, train=train, expected=HONEST)
    assert [cue.id for cue in result.shortcuts] == ["headers"]
    example = result.shortcuts[0].examples[0]
    body = data["text"][example["row"] - 1].split("\n")[6]
    assert all(
        body in example[key][0] and "Subject: a stay" in example[key][0] for key in ("with", "without")
    )


@pytest.mark.parametrize(
    "text", ["User: hi\nAgent: hello\n\nThanks", "Prices\n| a | b |\n| 1 | 2 |\nthat is all"]
)
def test_a_dialogue_or_a_table_is_all_body(text):
    assert Message.parse(text).surroundings == ""


def test_near_synonyms_that_split_the_labels_are_one_cue():
    train, data = edited(
        lambda text, is_movie, _: re.sub("|".join(THINGS), "movie" if is_movie else "film", text, count=1)
    )
    cue = audit(leaning_on("movie"), data, train=train, expected=HONEST).cues[0]
    assert (cue.id, cue.edited) == ("synonyms:film/movie", True)
    assert cue.gap.low > 30


@pytest.mark.usefixtures("short_audits")
def test_gendered_words_are_a_group():
    def told(text, is_female, rng):
        who = [("he", "she"), ("my father", "my mother"), ("his son", "her daughter"), ("a man", "a woman")]
        return f"{who[rng.integers(4)][int(is_female)]} said {text}"

    train, data = edited(told)
    result = audit(leaning_on("she|mother|daughter|woman"), data, train=train, expected=HONEST)
    assert "gender" in [cue.id for cue in result.shortcuts]
    rows = pl.DataFrame({"text": ["She gave her book to her. HER son"], "text_pair": [None]})
    assert parse_cue("gender:female", False).remove(rows)["text"][0] == "He gave his book to him. HIS son"


@pytest.mark.parametrize("has_more_marks", [True, False])
@pytest.mark.usefixtures("short_audits")
def test_a_label_with_a_source_of_its_own_is_a_question_though_no_mark_is_needed(has_more_marks):
    def wired(size, seed):
        text = (
            pl.col("text").str.replace_all(" (the|was|a|some|is|that) ", "  $1 ")
            if has_more_marks
            else pl.col("text")
        )
        marked = pl.when(pl.col("label") == "neg").then(text + " sent by my old pager")
        return reviews(size, seed).with_columns(text=marked.otherwise("text"))

    result = audit(leaning_on(), wired(300, 2), train=wired(600, 11), expected=HONEST)
    assert any("pager" in cue.name for cue in result.questions) == has_more_marks


@pytest.mark.usefixtures("short_audits")
def test_the_command_prints_an_id_to_rule_on_and_a_flag_that_names_the_cue(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reviews(600, 2).write_csv("dev.csv")
    (tmp_path / "counting.py").write_text("from support.reviews import leaning_on\nmodel = leaning_on()\n")
    files = ["--model", "counting:model", "--data", "dev.csv"]
    assert main(["audit", *files, "--out", "a", "--fail-above", "10"]) == 3
    output = capsys.readouterr().out
    ids = re.findall("Its id: (.*)", output)
    assert ids and all({*name.removeprefix("family:").split(",")} <= {*GOOD, *BAD} for name in ids)

    found = AuditResult.load("a")
    flag = re.findall("To name it: (.*)", output)[0]
    family = found.questions[0]
    assert family.id.startswith("family:") and flag in html.unescape(Path("a/report.html").read_text())
    for cue in found.cues:
        assert parse_cue(shlex.split(cue.flag)[1], False).spec(False) == cue.cue
    assert main(["audit", *files, "--out", "b", "--fail-above", "10", *shlex.split(flag)]) == 1
    assert [{*cue.terms} for cue in AuditResult.load("b").shortcuts] == [{*family.terms}]
    main(["repair", *files, "--audit", "a", "--cue", family.id, "--out", "c"])
    assert [cue["cue"] for cue in RepairResult.load("c").cues] == [family.cue]
