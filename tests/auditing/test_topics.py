"""Shortcuts that come from the choice of rows: topics and sources."""

import json

import numpy as np
import polars as pl
import pytest
from support.subjects import OPINIONS, SPORT_WORDS, bag_of_words, notes, true_cost

from shortcut_probe import audit, scan
from shortcut_probe.cues.kinds.columns import find_sources
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.discovery.clusters import is_gradual
from shortcut_probe.errors import UserError

TRAIN = notes(500, 0.9, 0)
DATA = notes(500, 0.9, 1)
FAIR = notes(300, 0.5, 2)  # the subject says nothing about the label
MODEL = bag_of_words(TRAIN)
PLAIN = ["text", "label"]


def run(**options):
    return audit(MODEL, DATA[PLAIN], train=TRAIN[PLAIN], fail_above=10, **options)


def agreement(spec, rows):
    """Return the share of the rows that the cue sorts by their true subject, whichever one it marks."""
    has = parse_cue(spec, False).detect(rows.with_columns(text_pair=pl.lit(None, pl.String)))
    return max(np.mean(has == rows["is_sport"].to_numpy()), np.mean(has != rows["is_sport"].to_numpy()))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Return an audit that was given no hint, and its folder."""
    folder = tmp_path_factory.mktemp("audit")
    return run(out=folder), folder


def test_a_costly_topic_is_one_question_with_its_true_cost(first):
    result, _ = first
    (cue,) = result.questions
    assert (result.outcome, result.exit_code(), result.cues[0]) == ("inconclusive", 3, cue)
    assert "Should this decide the label? If so, accept it" in result.sentence
    assert (len(result.doubts), result.other_doubts) == (1, [])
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
    train = notes(500, 0.9, 3)[PLAIN]
    data = notes(500, 0.9, 4)[PLAIN]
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
