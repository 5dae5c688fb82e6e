"""The forecast's intervals and the test for another kind of text, in simulations whose truth is known."""

import numpy as np
import polars as pl
import pytest
from support.subjects import in_other_words, notes

from shortcut_probe.cues.text.embeddings import ENGLISH
from shortcut_probe.production.forecast import labelled_forecast
from shortcut_probe.production.labelling import ProductionLabels, sample_to_label
from shortcut_probe.production.novelty import ANOTHER_KIND, novelty_auc

ROWS = 2000
TRIALS = 400
GUESSES = {
    "sure of every row": lambda rng: np.full(ROWS, 0.97),
    "unsure of some": lambda rng: rng.beta(3, 0.4, ROWS),
}
REPEATS = {
    "each text once": np.ones(ROWS),
    "a few texts very often": np.round(300 / np.arange(1, ROWS + 1)).clip(1),
}


def drawn(chances, repeats, seed):
    """Draw a sample to label, and return how many texts each text stands for, or 0 if it was not drawn."""
    places, weights = sample_to_label(chances, repeats, 50, seed)
    stands_for = np.zeros(len(chances))
    stands_for[places] = weights
    return stands_for


@pytest.mark.parametrize("repeats", REPEATS.values(), ids=REPEATS)
@pytest.mark.parametrize("guess", GUESSES.values(), ids=GUESSES)
@pytest.mark.parametrize("points_off", [0, 5, 8, 10, 15, 25])
def test_labels_cover_the_truth_however_wrong_the_guess_is(points_off, guess, repeats):
    """The model's true accuracy is `points_off` below the guessed one."""
    rng = np.random.default_rng(points_off)
    is_covered = []
    errors = []
    widths = []
    for seed in range(TRIALS):
        chances = guess(rng)
        correct = rng.random(ROWS) < chances * (1 - points_off / 100 / chances.mean())
        given = ProductionLabels(np.full(ROWS, ""), drawn(chances, repeats, seed), repeats)
        forecast = labelled_forecast(chances, correct * given.is_labelled, given)
        truth = 100 * np.average(correct, weights=repeats)
        is_covered.append(forecast.low <= truth <= forecast.high + 1e-9)
        errors.append(forecast.value - truth)
        widths.append(forecast.high - forecast.low)
        assert forecast.unknown == 0
    assert np.mean(is_covered) > 0.92
    assert abs(np.mean(errors)) < 1.2
    assert np.mean(widths) < 32


@pytest.mark.parametrize("are_blank", [True, False], ids=["left blank", "deleted"])
def test_leaving_out_the_models_mistakes_widens_the_interval_to_the_truth(are_blank):
    rng = np.random.default_rng(0)
    is_covered = []
    for seed in range(100):
        chances = rng.beta(3, 1, ROWS)
        correct = rng.random(ROWS) < chances
        stands_for = drawn(chances, np.ones(ROWS), seed)
        blank_rows = np.count_nonzero(stands_for[~correct]) if are_blank else 0
        given = ProductionLabels(np.full(ROWS, ""), stands_for * correct, np.ones(ROWS), blank_rows)
        forecast = labelled_forecast(chances, given.is_labelled.astype(float), given)
        is_covered.append(forecast.low <= 100 * correct.mean() <= forecast.high)
    assert np.mean(is_covered) > 0.92


DATA = notes(300, 0.5, 1)
MORE = notes(600, 0.5, 2)


@pytest.mark.usefixtures("shallow_encoder")
@pytest.mark.parametrize(
    ("new", "is_another_kind"),
    [
        (MORE.head(200), False),
        (MORE.filter(label="1").head(200), False),
        (MORE.filter("is_sport").head(200), False),
        (DATA, False),
        (in_other_words(MORE.head(200)), True),
        (in_other_words(MORE.head(50)), True),
        (pl.concat([DATA.head(200), in_other_words(MORE.head(200))]), True),
        (MORE.head(200).with_columns(pl.col("text").str.to_uppercase()), True),
    ],
    ids=["alike", "one label", "one topic", "the same", "reworded", "few", "half shared", "upper case"],
)
def test_only_another_kind_of_text_is_told_apart(new, is_another_kind):
    answers = DATA["label"].to_numpy(), new["label"].to_numpy()
    auc = novelty_auc(DATA["text"], new["text"], *answers, np.ones(len(new)), ENGLISH)
    assert (auc >= ANOTHER_KIND) == is_another_kind
