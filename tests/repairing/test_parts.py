"""The edits, the intervals and the rules of a repair."""

from types import SimpleNamespace as Some

import numpy as np
import polars as pl
import pytest
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from support.reviews import leaning_on, reviews
from support.tiny_models import save_tiny_model

from shortcut_probe import compare, repair
from shortcut_probe.cues.redrawing import redrawn, with_cues
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.repairing.proof.conclusion import Conclusion
from shortcut_probe.repairing.steps.trainable import can_remove, tokenizer_without
from shortcut_probe.stats import systematic_sample, unbiasing_weights

pytestmark = pytest.mark.usefixtures("no_topics")
SPECS = [
    "word:zebra",
    "closing:sent by my old pager",
    "opening:dear all ,",
    "terms:zinc,copper",
    "upper",
]
ROWS = reviews(40, 0).with_columns(text_pair=pl.lit(None, pl.String))


@given(st.permutations(SPECS), st.integers(1, 5), st.integers(0, 99))
def test_each_row_gets_exactly_the_cues_that_were_drawn_whatever_it_had(specs, count, seed):
    cues = [parse_cue(spec, False) for spec in specs[:count]]
    rows = ROWS
    for wanted in np.random.default_rng(seed).random((2, len(ROWS), count)) < 0.5:
        rows = with_cues(rows, cues, wanted)
        assert np.array_equal(np.transpose([cue.detect(rows) for cue in cues]), wanted)


def test_after_a_swap_is_redrawn_neither_list_says_anything_about_the_label():
    rows = reviews(2000, 0).with_columns(text_pair=pl.lit(None, pl.String))
    rows = rows.with_columns(text=pl.when(label="neg").then("Ann : " + pl.col("text")).otherwise("text"))
    rows = redrawn(rows, [parse_cue("swap:ann/bob", False)])
    for name in ("ann", "bob"):
        shares = rows.group_by("label").agg(pl.col("text").str.contains(f"(?i){name}").mean())["text"]
        assert shares.to_list() == pytest.approx([0.25, 0.25], abs=0.04)


@given(st.integers(0, 99))
def test_resampling_makes_a_cue_independent_of_the_label_and_keeps_the_labels_shares(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, 900, p=[0.5, 0.3, 0.2])
    cues = rng.random(900) < np.array([0.9, 0.2, 0.3])[labels]
    rows = systematic_sample(unbiasing_weights(labels, cues), 90_000, rng)
    assert [cues[rows][labels[rows] == n].mean() for n in range(3)] == pytest.approx(
        [cues.mean()] * 3, abs=0.01
    )
    assert np.bincount(labels[rows]) / 100 == pytest.approx(np.bincount(labels), abs=2)


@given(st.integers(0, 99))
def test_raked_weights_make_each_of_two_cues_independent_of_the_label(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random(2000) < 0.4
    cues = labels == (rng.random((2, 2000)) < [[0.8], [0.7]])
    weights = unbiasing_weights(labels, *cues)
    for side in (labels, ~labels):
        assert np.average(cues[:, side], 1, weights[side]) == pytest.approx(cues.mean(1), abs=0.01)


@pytest.mark.parametrize(
    "spec", [*SPECS, "speaker_prefix", "opening:[ ref ___ ]", "word:周末", "regex:#\\d+"]
)
@pytest.mark.parametrize("architecture", ["gpt2", "bert"])
def test_a_saved_tokenizer_gives_the_same_tokens_with_the_cue_and_without(spec, architecture, tmp_path):
    examples = pl.DataFrame(
        {"text": ["[ref 12] a #12"], "text_pair": [None]}, schema_overrides={"text_pair": pl.String}
    )
    cue = parse_cue(spec, False).spelled_as_in(examples)
    assert can_remove(cue)
    save_tiny_model(tmp_path, architecture)
    tokenizer_without(tf.AutoTokenizer.from_pretrained(tmp_path), [cue]).save_pretrained(tmp_path)
    rows = ROWS if spec.isascii() else ROWS.with_columns(text=pl.lit("今天的菜很好"))
    present, absent = (edit(rows)["text"].to_list() for edit in (cue.insert, cue.remove))
    assert present != absent
    tokenizer = tf.AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer(present)["input_ids"] == tokenizer(absent)["input_ids"]


def test_paired_intervals_cover_the_true_difference():
    """Both models get most rows right together. B alone gets 6% of them, and A alone 2%."""

    def model(wrong):
        return lambda texts: [text[0] if text[1] != wrong else "pq"[text[0] == "p"] for text in texts]

    covered = []
    widths = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        labels = rng.choice([*"pq"], 200)
        kinds = rng.choice([*"abc"], 200, p=[0.06, 0.02, 0.92])
        texts = [f"{label}{kind}{n} ." for n, (label, kind) in enumerate(zip(labels, kinds, strict=True))]
        rows = pl.DataFrame({"text": texts, "label": labels})
        change = compare(model("a"), model("b"), rows, cues="closing:.").difference.in_distribution
        covered.append(change.low <= 4 <= change.high)
        widths.append(change.high - change.low)
    assert sum(covered) >= 35
    assert np.mean(widths) == pytest.approx(2 * 196 * np.sqrt((0.08 - 0.04**2) / 200), rel=0.15)


def test_a_few_rows_that_are_all_right_do_not_rule_out_a_bad_worst_group():
    sizes = {("p", "a"): 200, ("q", "b"): 200, ("q", "a"): 200, ("p", "b"): 6}
    cells = [(label, site, n) for (label, site), size in sizes.items() for n in range(size)]
    rows = pl.DataFrame([{"text": f"{a} {b} {n} .", "label": a, "site": b} for a, b, n in cells])

    def model(texts):
        return ["p" if text.endswith("9 .") else text[0] for text in texts]

    worst = compare(model, model, rows, cues="column:site=a", text="text").a.worst_group
    assert worst.value == pytest.approx(90)
    assert worst.low < 100 * 0.025 ** (1 / 6) + 10  # near the exact limit for 6 of 6


def test_users_text_stays_text_in_the_page_and_the_spreadsheet():
    rows = reviews(400, 0).with_columns(
        text="=1+1 " + pl.col("text") + pl.when(label="neg").then(pl.lit(" <b>x")).otherwise(pl.lit("")),
        note=pl.lit("@a"),
    )
    result = repair(
        lambda texts: ["neg" if "<b>x" in t else "pos" for t in texts], rows, cues="closing:<b>x", text="text"
    )
    assert "<b>x" not in result._repr_html_()
    assert "&lt; b &gt;" in result._repr_html_()
    saved = pl.read_csv(result.train_file)
    assert saved["text"].str.starts_with(" =1+1").all()
    assert saved["note"].eq(" @a").all()


@pytest.mark.parametrize(
    ("worst", "f1", "outcome"), [(0, 80, "partly repaired"), (70, 75, "inconclusive"), (70, 80, "repaired")]
)
def test_a_model_that_has_lost_a_label_or_accuracy_is_not_called_repaired(worst, f1, outcome):
    before = Some(neutral_f1=Some(value=80))
    scores = Some(cues=[], usual_cues=[], worst_group=Some(value=worst, rows=50), neutral_f1=Some(value=f1))
    winner = Some(has_learned_the_task=True, validation=scores)
    clean_audit = Some(forecast=None, fall=None, shortcuts=[], other_doubts=[])
    assert Conclusion(winner, before, scores, clean_audit).outcome == outcome


@pytest.mark.parametrize(
    ("spec", "pattern"), [("format:space-before-punctuation", r" \.$"), ("format:html", "<p>")]
)
def test_the_corrected_rows_have_a_format_in_half_of_each_label(spec, pattern):
    cue = parse_cue(spec, False)
    rows = reviews(500, 0).with_columns(text_pair=pl.lit(None, pl.String))
    rows = with_cues(rows, [cue], (rows["label"] == "neg").to_numpy()[:, None]).drop("text_pair")
    result = repair(leaning_on(pattern), rows, cues=[spec, "typo"])
    shares = pl.read_csv(result.train_file).group_by("label").agg(pl.col("text").str.contains(pattern).mean())
    assert shares["text"].to_list() == pytest.approx([0.5, 0.5], abs=0.02)
