"""How rows are taken as a source has them, and how a checkpoint's labels are matched with the task's."""

from collections import Counter

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortcut_probe.data.sources import NLI
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config.evaluation_sets import EVALUATION_SETS
from shortcut_probe.pipeline.rows.plain_sets import balance_labels, evaluation_rows, with_overlap_bins
from shortcut_probe.pipeline.stages.opening import head_labels

LENGTH_SUFFIX = " and true is true and true is true and true is true and true is true and true is true"


def source(*pairs):
    """Make a source's rows from (premise, hypothesis) pairs, with their positions as ids."""
    return pl.DataFrame(
        [(str(i), a, b, "neutral") for i, (a, b) in enumerate(pairs)],
        ["id", "text", "text_pair", "label"],
        orient="row",
    )


@pytest.mark.parametrize(
    ("name", "pair", "expected"),
    [
        ("st_wo", ("It rained.", "We got wet."), ("It rained.", "We got wet and true is true.")),
        ("st_n", ("It rained.", "We got wet."), ("It rained.", "We got wet and false is not true.")),
        ("st_lm", ("It rained.", "We got wet."), (f"It rained{LENGTH_SUFFIX}.", "We got wet.")),
        ("st_lm", ("yeah it rained uh", "Wet."), (f"yeah it rained uh{LENGTH_SUFFIX}", "Wet.")),
        ("st_wo", ("A.", "Mr. Li asked why?!"), ("A.", "Mr. Li asked why and true is true?!")),
        ("st_wo", ("A.", 'She said "go."'), ("A.", 'She said "go and true is true."')),
        ("mnli_mm", ("It rained .", "Wet ."), ("It rained .", "Wet .")),
    ],
)
def test_stress_rows_have_the_form_of_the_papers_examples(name, pair, expected):
    rows = evaluation_rows(source(pair), name, EVALUATION_SETS[name].suffixes, None)
    assert rows.select("text", "text_pair").row(0) == expected


def test_a_sample_is_spread_over_the_file_and_shared_by_the_sets_built_from_it():
    rows = source(*((f"premise {index // 3}", f"h{index}") for index in range(900)))
    plain = evaluation_rows(rows, "mnli_mm", EVALUATION_SETS["mnli_mm"].suffixes, 300)
    longer = evaluation_rows(rows, "st_lm", EVALUATION_SETS["st_lm"].suffixes, 300)
    assert plain["id"].equals(longer["id"])
    assert 120 < (plain["id"].cast(int) < 450).sum() < 180
    assert plain["premise"].n_unique() == plain["text"].n_unique() == len(plain.unique(["premise", "text"]))


def test_bins_are_whole_percents():
    words = [f"w{index}" for index in range(100)]
    rows = source(*((" ".join(words[:shared]), " ".join(words)) for shared in range(101)))
    assert with_overlap_bins(rows)["bin"].to_list() == [*range(100), 99]


@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from(NLI)), min_size=1, max_size=200))
def test_each_bin_keeps_the_rarest_labels_count_of_every_label(rows):
    counts = Counter(rows)
    labels = {label for _, label in rows}
    expected = Counter()
    for overlap, label in counts:
        expected[overlap, label] = min(counts[overlap, other] for other in labels)
    kept = balance_labels(pl.DataFrame(rows, ["bin", "label"], orient="row"))
    assert Counter(kept.rows()) == +expected  # the plus drops the counts of 0


@pytest.mark.parametrize(
    ("own", "mapping"),
    [
        (["CONTRADICTION", "Entailment", "neutral"], {}),
        (
            ["LABEL_0", "LABEL_1", "LABEL_2"],
            {"LABEL_2": "neutral", "LABEL_0": "contradiction", "LABEL_1": "entailment"},
        ),
        (["c", "e", "neutral"], {"0": "contradiction", "1": "Entailment"}),
    ],
)
def test_labels_are_matched_by_name(own, mapping):
    assert head_labels("m", own, NLI, mapping) == ["contradiction", "entailment", "neutral"]


@pytest.mark.parametrize(
    ("own", "mapping", "message"),
    [
        (["LABEL_0", "LABEL_1", "LABEL_2"], {}, r"nothing is guessed.*labels: \{LABEL_0: \.\.\., "),
        (["LABEL_0", "entailment", "neutral"], {}, "nothing is guessed"),
        (["a", "b", "c"], dict.fromkeys("abc", "neutral"), "each of entailment, neutral, contradiction once"),
        (["a", "b", "c"], {"d": "neutral"}, "has no label 'd'"),
        ([*NLI, "other"], {}, "has 4 labels"),
    ],
)
def test_labels_are_never_guessed(own, mapping, message):
    with pytest.raises(UserError, match=message):
        head_labels("m", own, NLI, mapping)
