"""The table of effects, on models whose every answer is set by the test."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.reviews import leaning_on, reviews

from shortcut_probe.cues.kinds.typography import FORMATS
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.effects.contrasts import Target, WordEvidence, edited_contrast, unedited_contrast
from shortcut_probe.effects.editing import both_forms
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.table import Estimator
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.opening import open_predictor
from shortcut_probe.models.options import ModelOptions, Task


def table(texts, labels):
    number = pl.int_range(1, pl.len() + 1)
    return pl.DataFrame({"text": texts, "label": labels}).with_columns(
        text_pair=pl.lit(None, pl.String), row=number, split_group=number
    )


def responses(model, rows, seed=0):
    predictor = open_predictor(model, ModelOptions(), Task(["neg", "pos"], ["text"]))
    return Responses(CachedPredictor(predictor), rows, seed)


def target(spec):
    return Target(parse_cue(spec, False), spec, spec, spec, ("neg",))


def effect_of_edit(model, rows, spec="word:zebra", tests=1):
    asked = responses(model, rows)
    cue = target(spec)
    forms = both_forms(cue.cue, rows, asked.model.predictor)
    return Estimator(asked, tests=tests).effect(edited_contrast(cue, forms, has_placebo=True))


def flipping(**shares):
    """Return a model that reads the label from rows such as "Pos 17", unless a word turns its answer.

    Each keyword is such a word, with the percentage of rows that it turns to neg, or if negative, to pos.
    """

    def answer(text):
        label, number = (next(w for w in text.split() if test(w)) for test in (str.istitle, str.isdigit))
        share = next((share for word, share in shares.items() if word in text), 0)
        if int(number) // 2 % 100 >= abs(share):
            return label.lower()
        return "neg" if share > 0 else "pos"

    return lambda texts: [*map(answer, texts)]


NUMBERED = table([f"{'Pos' if n % 2 else 'Neg'} {n}" for n in range(400)], ["neg", "pos"] * 200)


@pytest.mark.parametrize(
    ("cue", "placebo", "gap"),
    [(60, 0, 30), (60, 20, 20), (22, 14, 4), (20, 60, 0), (0, -60, 0), (20, -60, 10)],
)
def test_the_placebo_is_subtracted_as_far_as_it_explains_the_gap(cue, placebo, gap):
    effect = effect_of_edit(flipping(zebra=cue, anyway=placebo), NUMBERED)
    assert effect.gap.value == pytest.approx(gap)
    assert effect.gap.value == pytest.approx(
        effect.agrees.value - effect.conflicts.value - effect.placebo_gap.value
    )
    assert (effect.flips.value, effect.placebo_flips.value) == pytest.approx((cue / 2, abs(placebo) / 2))


def test_intervals_widen_with_the_number_of_cues_as_bonferronis_do():
    one, ten = (effect_of_edit(flipping(zebra=60), NUMBERED, tests=tests).gap for tests in (1, 10))
    assert (ten.high - ten.low) / (one.high - one.low) == pytest.approx(2.807 / 1.960, rel=0.001)


@pytest.mark.parametrize(("rows", "share"), [(20, 0), (20, 0.5), (120, 0.1), (120, 0.9)])
@pytest.mark.parametrize("is_edited", [True, False])
def test_the_gaps_interval_covers_the_truth(rows, share, is_edited):
    """The cue turns a share of the other label's rows, so the gap is half of that."""
    rng = np.random.default_rng(0)
    cue = target("word:zebra")
    covered = 0

    def model(texts):
        return ["neg" if "neg" in text or ("zebra" in text and "weak" in text) else "pos" for text in texts]

    for _ in range(100):
        labels = np.tile(["neg", "pos"], rows)
        has = np.repeat([not is_edited, False], rows)
        parts = zip(labels, has, rng.random(2 * rows) < share, strict=True)
        data = table(
            [f"{a} {n}{' zebra' * int(b)}{' weak' * int(c)}" for n, (a, b, c) in enumerate(parts)], labels
        )
        asked = responses(model, data)
        forms = both_forms(cue.cue, data, asked.model.predictor)
        gap = Estimator(asked).gap(
            edited_contrast(cue, forms) if is_edited else unedited_contrast(cue, data, None, has)
        )
        covered += gap.low <= 50 * share <= gap.high
    assert covered >= 91


@given(st.integers(0, 99))
def test_the_cost_is_accuracy_less_that_of_groups_weighted_as_if_independent(seed):
    rng = np.random.default_rng(seed)
    is_neg = rng.random(300) < 0.4
    has = rng.random(300) < np.where(is_neg, 0.8, 0.3)
    is_right = rng.random(300) < np.where(has == is_neg, 0.9, rng.random())
    answers = np.where(is_right == is_neg, "neg", "pos")
    rows = table(
        [f"{a} {n}{' never' * int(h)}" for n, (a, h) in enumerate(zip(answers, has, strict=True))],
        np.where(is_neg, "neg", "pos"),
    )
    fair = sum(
        side.mean() * cue.mean() * is_right[side & cue].mean()
        for side in (is_neg, ~is_neg)
        for cue in (has, ~has)
    )
    asked = responses(lambda texts: [text[:3] for text in texts], rows)
    cost = Estimator(asked).effect(unedited_contrast(target("negation"), rows, None, has)).cost
    assert cost.value == pytest.approx(100 * (is_right.mean() - fair))


def test_matching_removes_a_gap_that_only_shows_harder_rows_and_keeps_a_real_one():
    """The mark goes on the negative rows that are plain, and on the positive ones that are not."""
    rows = reviews(3000, 0)
    is_neg = (rows["label"] == "neg").to_numpy()
    lean = leaning_on()(rows["text"])
    has = np.random.default_rng(0).random(len(rows)) < np.where(lean < 0.5, 0.75, 0.25)
    rows = table(
        [text + " never" * int(h) for text, h in zip(rows["text"], has, strict=True)],
        np.where(is_neg, "neg", "pos"),
    )
    cue = target("negation")
    evidence = WordEvidence(rows, Corpus(rows)).towards(cue)

    def gap(model, matched_on):
        return Estimator(responses(model, rows)).gap(unedited_contrast(cue, rows, matched_on, has)).value

    assert gap(leaning_on(), None) > 2 * gap(leaning_on(), evidence) + 2
    assert gap(leaning_on("never"), evidence) > 45


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_written_and_taken_out_with_every_word_left_as_it_was(name):
    rows = table(
        ['Well, it\'s a "good" hotel. We stayed twice!', "Rooms aren't clean; staff shrug."], ["pos", "neg"]
    )
    cue = parse_cue(f"format:{name}", False)
    present = cue.insert(rows)
    assert cue.detect(present).all()
    assert not cue.detect(rows).any()
    assert cue.remove(present).equals(rows)
    assert all(cue.spans(text) for text in present["text"])
