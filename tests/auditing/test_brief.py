"""The page, the terminal and the summary open alike, and leave out what a reader has no use for."""

import html
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from support.reviews import HONEST, leaning_on, reviews
from support.texts import planted

from shortcut_probe import audit
from shortcut_probe.auditing.reporting.brief import Brief, cues_to_report
from shortcut_probe.discovery.candidate import Evidence

MODEL = leaning_on("pager")
SHOP = pl.when(pl.int_range(pl.len()) < 29).then(pl.lit("kiosk")).otherwise(pl.lit("superstore"))
TRAIN, DATA = (planted(reviews(600, seed), "{} sent by my old pager".format, 0.7, "neg") for seed in (1, 2))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("audit")


@pytest.fixture(scope="module")
def result(folder, no_topics, shallow_encoder):
    data = DATA.with_columns(shop=SHOP)
    return audit(MODEL, data, train=TRAIN, expected=HONEST, slices="shop", fail_above=10, out=folder)


def views(result, folder):
    """Return the words of the terminal, the page and the summary, without their markup."""
    page = html.unescape(
        re.sub("<[^>]+>", " ", (folder / "report.html").read_text().partition("</style>")[2])
    )
    return [repr(result), page, re.sub("[`*]", "", (folder / "summary.md").read_text())]


def test_every_view_gives_the_same_brief_once_and_in_order(result, folder):
    brief = Brief.of(result)
    parts = [brief.verdict, *(number.title for number in brief.numbers), brief.cues[0].text, brief.next_step]
    assert re.fullmatch(r'Failed\. The model leans on a shortcut \(.*pager"\)\.', brief.verdict)
    for view in views(result, folder):
        assert [view.count(part) for part in parts] == [1] * len(parts)
        assert sorted(parts, key=view.index) == parts
        assert "--" not in view[: view.index(brief.next_step) + len(brief.next_step)]


def test_the_numbers_are_the_models(result):
    rows = DATA.unique().join(TRAIN, "text", "anti")
    is_right = (MODEL(rows["text"]) > 0.5) == (rows["label"] == "pos").to_numpy()
    by_class = {label: np.mean(is_right[rows["label"] == label]) for label in ("neg", "pos")}
    on_dev, in_production, weakest = Brief.of(result).numbers
    assert on_dev.value == f"{np.mean(is_right):.0%}"
    assert in_production.value == "unknown"
    assert (weakest.remark, weakest.value) == (
        min(by_class, key=by_class.get),
        f"{min(by_class.values()):.0%}",
    )


def test_a_cue_has_one_example_but_the_summary_quotes_no_row(result, folder):
    terminal, page, summary = views(result, folder)
    example = Brief.of(result).cues[0].example
    assert example["prediction_with"] != example["label"] == example["prediction_without"]
    assert terminal.count("For example") == 1
    assert example["without"][0][-25:] in terminal
    assert example["without"][0][-25:] in page.partition("Next step")[0]
    assert example["without"][0][-25:] not in summary


def test_small_slices_and_cues_with_nothing_to_report_are_only_in_the_json(result, folder):
    idle = [cue.name for cue in result.cues if cue.status == "no clear reliance" and ":" in cue.name]
    assert idle
    assert "kiosk" in [part.value for part in result.slices]
    for view in views(result, folder):
        assert "superstore" in view
        assert "kiosk" not in view
        assert not any(name in view.partition("The words that best predict the label")[0] for name in idle)


@pytest.mark.parametrize(
    ("terms", "status", "is_shown"),
    [
        ("the of and book", "for review", False),
        ("book the film and", "for review", True),
        ("the of and book", "learned", True),
    ],
)
def test_a_topic_named_by_stop_words_is_left_out_unless_it_decides_the_outcome(
    result, terms, status, is_shown
):
    topic = replace(
        result.cues[0],
        id="topic:x",
        terms=tuple(terms.split()),
        status=status,
        cost=None,
        evidence=Evidence(),
    )
    assert bool(cues_to_report(replace(result, cues=[topic]))) == is_shown


@pytest.mark.parametrize(("correlation", "is_question"), [(0.8, True), (0.2, False)])
def test_a_style_that_goes_closely_with_the_label_is_a_question(result, correlation, is_question):
    evidence = Evidence("style", correlation=correlation)
    style = replace(result.cues[0], status="for review", cost=None, evidence=evidence)
    assert (style.is_question, style.is_shortcut) == (is_question, False)
