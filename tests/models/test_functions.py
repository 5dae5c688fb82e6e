"""The forms in which a function may answer."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support.reviews import leaning_on, reviews

from shortcut_probe import audit
from shortcut_probe.models.opening import open_predictor
from shortcut_probe.models.options import ModelOptions, Task

pytestmark = pytest.mark.usefixtures("no_topics")
SCORES = np.array([0.1, 0.45, 0.55, 0.6, 0.9])
LOGITS = np.log(SCORES / (1 - SCORES))
NAMES = ["no", "no", "yes", "yes", "yes"]  # the labels that those scores mean
TEXTS = [(str(row), None) for row in range(5)]


def labels_read_from(returned, labels=("no", "yes"), target=None):
    """Return the labels that are read from a function which returns this for the five texts."""
    predictor = open_predictor(lambda texts: returned, ModelOptions(), Task(labels, ["text"], target))
    return [predictor.labels[best] for best in predictor.predict(TEXTS).logits.argmax(1)]


@pytest.mark.parametrize(
    "returned",
    [
        LOGITS,  # two of them lie between 0 and 0.5
        LOGITS[:, None].astype(np.float32),
        [(name, 0.9) for name in NAMES],
        [[("yes", score), ("no", 1 - score)] for score in SCORES],
        ([[f"__label__{name}"] for name in NAMES], [np.array([0.9])] * 5),
        [((f"__label__{name}",), np.array([0.9])) for name in NAMES],
    ],
)
def test_logits_pairs_and_fasttexts_answers_are_read(returned):
    assert labels_read_from(returned) == NAMES


def test_whole_numbers_that_are_labels_are_not_scores():
    assert labels_read_from([1.0, 2.0, 2.0, 1.0, 1.0], ["1", "2"]) == ["1", "2", "2", "1", "1"]


@pytest.mark.parametrize(
    "returned",
    [
        [{"toxic": score, "insult": 0.95} for score in SCORES],
        [{"toxic": score, "insult": 0.01} for score in LOGITS],
        {"toxic": SCORES, "insult": 1 - SCORES},
        [[{"label": "insult", "score": 0.95}, {"label": "toxic", "score": score}] for score in SCORES],
        [[], ["insult"], ["toxic"], ["insult", "toxic"], ["toxic"]],
    ],
)
def test_a_multi_label_function_is_judged_by_its_target_alone(returned):
    assert labels_read_from(returned, ["not toxic", "toxic"], "toxic") == ["not toxic"] * 2 + ["toxic"] * 3


@pytest.mark.parametrize("answer", [["yes", "no"], {"yes": "high"}, [{"name": "yes"}]])
def test_an_answer_that_cannot_be_read_shows_the_wrapper_to_write(answer):
    with pytest.raises(ValueError, match="def predict"):
        labels_read_from([answer] * 5)


@pytest.mark.parametrize("failure", [None, " ", {}, [], float("nan"), {"yes": float("nan")}])
def test_a_few_failures_count_as_wrong(failure):
    assert labels_read_from([*NAMES[:4], failure]) == [*NAMES[:4], "(another answer)"]


def test_a_pipeline_that_was_fitted_on_a_frame_gets_one():
    rows = pd.DataFrame(reviews(200, 0).to_dict(as_series=False))
    pipeline = make_pipeline(ColumnTransformer([("words", TfidfVectorizer(), "text")]), LogisticRegression())
    pipeline.fit(rows[["text"]], rows["label"])
    predictor = open_predictor(pipeline, ModelOptions(), Task(["neg", "pos"], ["review"]))
    found = predictor.predict([(text, None) for text in rows["text"]]).logits
    np.testing.assert_allclose(np.exp(found), pipeline.predict_proba(rows[["text"]]), atol=1e-5)


def test_a_challenge_set_may_have_one_class():
    hard = reviews(200, 3).filter(label="pos").select("label", text=pl.col("text") + " zebra")
    result = audit(leaning_on("zebra"), reviews(200, 2), challenge=hard)
    assert (result.challenge_failed, result.challenge_accuracy.value, result.exit_code(10)) == (True, 0, 1)
