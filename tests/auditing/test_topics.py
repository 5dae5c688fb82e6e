"""Shortcuts that come from the choice of rows: topics, sources, headers, word choice and gender."""

import json
import re

import numpy as np
import polars as pl
import pytest
from support.reviews import BAD, GOOD, HONEST, THINGS, leaning_on, reviews
from support.subjects import OPINIONS, SPORT_WORDS, bag_of_words, notes, true_cost

from shortcut_probe import audit, scan
from shortcut_probe.cli import main
from shortcut_probe.cues.clusters import is_gradual
from shortcut_probe.cues.headers import Message
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.sources import find_sources
from shortcut_probe.errors import UserError

TRAIN, DATA, FAIR = notes(500, 0.9, 0), notes(500, 0.9, 1), notes(300, 0.5, 2)
MODEL = bag_of_words(TRAIN)
PLAIN = ["text", "label"]


def run(**options):
    return audit(MODEL, DATA[PLAIN], train=TRAIN[PLAIN], fail_above=10, **options)


def agreement(spec, rows):
    has = parse_cue(spec, False).detect(rows.with_columns(text_pair=pl.lit(None, pl.String)))
    return max(np.mean(has == rows["is_sport"].to_numpy()), np.mean(has != rows["is_sport"].to_numpy()))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    return run(out=folder), folder


def test_a_costly_topic_is_one_question_with_its_true_cost(first):
    result, _ = first
    (cue,) = result.questions
    assert (result.outcome, result.exit_code(), result.cues[0]) == ("inconclusive", 3, cue)
    assert "Should this decide the label?" in result.sentence
    assert cue.id.startswith("topic:") and agreement(cue.cue, FAIR) > 0.97
    assert cue.cost.low < true_cost(MODEL, DATA) < cue.cost.high
    is_sport = cue.terms[0] in SPORT_WORDS
    for example in cue.examples:
        sides = [DATA["is_sport"][example[key] - 1] for key in ("row", "row_without")]
        assert sides == [is_sport, not is_sport]
    assert len(cue.examples) == 3


def test_one_line_or_a_baseline_answers_it_for_other_rows_too(first):
    result, folder = first
    lines = (folder / "rulings.txt").read_text().splitlines()
    ruling = lines[lines.index(f"# {result.questions[0].id}")].removeprefix("# ")
    train, data = notes(500, 0.9, 3)[PLAIN], notes(500, 0.9, 4)[PLAIN]
    for options in ({"expected": [ruling]}, {"baseline": folder}):
        assert audit(bag_of_words(train), data, train=train, **options).exit_code(10) == 0


def test_named_by_its_id_or_in_full_it_is_a_shortcut(first):
    asked = first[0].questions[0]
    for name in (asked.id, asked.cue):
        (cue,) = run(cues=name).shortcuts
        assert (cue.cue, cue.status) == (asked.cue, "learned")
    with pytest.raises(UserError, match="Name other words"):
        run(cues="topic:zebra,okapi")
    with pytest.raises(UserError, match="there is no cue"):
        run(cues=asked.cue[:-9])


def test_a_model_that_ignores_the_topic_is_not_asked_about_it():
    fair = bag_of_words(notes(1500, 0.5, 5))
    assert audit(fair, DATA[PLAIN], train=TRAIN[PLAIN], expected=OPINIONS).outcome == "pass"


def test_a_scan_finds_it_with_no_model():
    (topic,) = (cue for cue in scan(TRAIN[PLAIN]).cues if cue["type"] == "topic")
    assert agreement(topic["cue"], FAIR) > 0.97 and topic["terms"]
    assert "topic" not in {cue["type"] for cue in scan(TRAIN[PLAIN], topics=False).cues}


def test_a_cluster_that_is_the_label_itself_is_no_topic():
    rng = np.random.default_rng(0)
    side = rng.random(4000) < 0.5
    assert not is_gradual(2 * side - 1 + rng.normal(0, 0.4, 4000), side ^ (rng.random(4000) < 0.1))
    assert is_gradual(2 * side - 1 + rng.normal(0, 0.8, 4000), side)


def test_many_authors_are_one_cue_with_their_words_even_if_only_data_names_them():
    author = pl.format("a{}", pl.int_range(pl.len()) % 20 + 20 * pl.col("is_sport").cast(int))
    rows = DATA.select(*PLAIN, author=author)
    result = audit(MODEL, rows, train=TRAIN[PLAIN], text="text", label="label")
    (cue,) = result.questions
    assert cue.id == "column:author" and cue.terms
    assert len({int(name[1:]) // 20 for name in json.loads(cue.cue.partition("=")[2])}) == 1


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%B %d, %Y", "%Y-%m-%dT10:00:00Z"])
def test_dates_are_cut_where_the_labels_change(form):
    days = pl.date_range(pl.date(2020, 1, 1), pl.date(2020, 12, 31), eager=True)
    rows = pl.DataFrame(
        {"column:day": days.dt.strftime(form), "label": np.where(days.dt.month() < 4, "a", "b")}
    )
    (cue,) = find_sources(rows, [])
    assert cue.spec(False) == "since:day=2020-04-01"
    assert (parse_cue(cue.spec(False), False).detect(rows) == (rows["label"] == "b").to_numpy()).all()
    assert cue.detect(rows[[4, 91]]).tolist() == [False, True]  # which alone do not show the order


def edited(edit):
    """Rows whose second argument is mostly whether their label is neg."""
    for size, seed in ((600, 11), (300, 2)):
        rows, rng = reviews(size, seed), np.random.default_rng(seed)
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
    assert Message.of(text).surroundings == ""


@pytest.mark.usefixtures("no_topics")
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
def test_the_command_prints_the_id_to_rule_on(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reviews(600, 2).write_csv("dev.csv")
    (tmp_path / "counting.py").write_text("from support.reviews import leaning_on\nmodel = leaning_on()\n")
    assert (
        main(["audit", "--model", "counting:model", "--data", "dev.csv", "--out", "a", "--fail-above", "10"])
        == 3
    )
    ids = [line.split("Its id: ")[1] for line in capsys.readouterr().out.splitlines() if "Its id: " in line]
    assert ids and all({*name.removeprefix("family:").split(",")} <= {*GOOD, *BAD} for name in ids)
