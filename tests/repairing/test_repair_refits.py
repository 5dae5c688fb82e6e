"""A scikit-learn model is really fitted again, whatever it is wrapped in, or else the repair says why not."""

import joblib
import numpy as np
import polars as pl
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline, make_pipeline
from support.subjects import OPINIONS, accuracy, bag_of_words, notes

from shortcut_probe import repair
from shortcut_probe.errors import UserError

pytestmark = pytest.mark.usefixtures("short_audits", "shallow_encoder", "no_search")
TRAIN = notes(600, 0.9, 0)
DATA = notes(600, 0.8, 1)
CONFLICTING = notes(1000, 0, 2)  # the subject points away from the label in every row
BIASED = bag_of_words(TRAIN)
FAIR_ACCURACY = accuracy(bag_of_words(notes(600, 0.5, 3)), CONFLICTING)


class DeafToWeights(LogisticRegression):
    def fit(self, features, labels, sample_weight=None):
        return super().fit(features, labels)


class RefusingWeights(LogisticRegression):
    def fit(self, features, labels, sample_weight=None):
        if sample_weight is not None:
            raise NotImplementedError
        return super().fit(features, labels)


class Demanding(LogisticRegression):
    """Like a booster with early stopping, it needs more than rows and labels."""

    def fit(self, features, labels, eval_set=None):
        if eval_set is None:
            raise ValueError("Must have an eval_set.")
        return super().fit(features, labels)


class Cautious(LogisticRegression):
    """It has a threshold of its own."""

    def predict(self, features):
        return self.classes_[(self.decision_function(features) > 0.3).astype(int)]


class Unteachable(ClassifierMixin, BaseEstimator):
    classes_ = BIASED.classes_

    def fit(self, texts, labels):
        return self

    def predict(self, texts):
        return BIASED.predict(texts)


class Sampler(BaseEstimator):
    """A stand-in for those of imbalanced-learn. It sorts the rows by label, and can leave a label out."""

    def __init__(self, dropped=None):
        self.dropped = dropped

    def fit_resample(self, features, labels):
        order = np.argsort(labels, kind="stable")
        order = order[labels[order] != self.dropped]
        return features[order], labels[order]

    def transform(self, features):
        return features


class SamplingPipeline(Pipeline):
    def fit(self, texts, labels, **settings):
        features, labels = self[1].fit_resample(self[0].fit_transform(texts), np.asarray(labels))
        self[2].fit(features, labels, sample_weight=settings.get("last__sample_weight"))
        return self


def sampling():
    return SamplingPipeline(
        [("words", CountVectorizer()), ("sampler", Sampler()), ("last", LogisticRegression(C=0.1))]
    )


def after_words(last):
    return make_pipeline(CountVectorizer(), last)


def search():
    return GridSearchCV(LogisticRegression(), {"C": [0.1, 0.2]}, cv=2)


def fitted(model, rows=TRAIN, **settings):
    return model.fit(rows["text"].to_list(), rows["label"].to_numpy(), **settings)


def repaired(model, step="refit", train=TRAIN, data=DATA):
    return repair(model, data, train=train, cues="column:is_sport=true", expected=OPINIONS, steps=[step])


def refitted(model, step="refit"):
    """Return the new model, once it is shown to have won back most of what the shortcut cost."""
    before = accuracy(model, CONFLICTING)
    result = repaired(model, step)
    new = joblib.load(result.model_file)
    assert accuracy(new, CONFLICTING) - before > 0.6 * (FAIR_ACCURACY - before) > 5
    return new


def with_a_third_label(rows):
    others = [f"no opinion was given on visit {len(rows) + number}" for number in range(len(rows) // 5)]
    more = pl.DataFrame({"text": others, "label": "2", "is_sport": np.arange(len(others)) % 2 == 0})
    return pl.concat([rows, more])


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(after_words(LogisticRegression(C=0.1)), cv=2),
        after_words(DeafToWeights(C=0.1)),
        after_words(RefusingWeights(C=0.1)),
        sampling(),
    ],
    ids=["only the calibration", "ignored", "refused", "a sampler"],
)
def test_rows_are_resampled_where_weights_would_not_reach_the_classifier(model):
    assert type(refitted(fitted(model))) is type(model)


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(FrozenEstimator(BIASED), cv=2),
        FixedThresholdClassifier(FrozenEstimator(BIASED), threshold=0.55),
        TunedThresholdClassifierCV(BIASED, cv="prefit", refit=False),
    ],
    ids=["calibrated", "fixed threshold", "tuned threshold"],
)
def test_a_classifier_that_was_fitted_before_its_wrapper_is_fitted_again_inside_it(model):
    weights = BIASED[-1].coef_.copy()
    new = refitted(fitted(model))
    assert type(new) is type(model)
    assert getattr(new, "threshold", None) == getattr(model, "threshold", None)
    assert np.array_equal(BIASED[-1].coef_, weights)


@pytest.mark.parametrize("step", ["refit", "adjust"])
def test_a_search_in_a_pipeline_keeps_its_choice_and_a_frozen_vocabulary_stays(step):
    words = FrozenEstimator(CountVectorizer().fit([*TRAIN["text"], "zebra"]))
    model = fitted(make_pipeline(words, search()))
    new = refitted(model, step)
    assert type(new[-1]) is LogisticRegression
    assert new[-1].get_params()["C"] == model[-1].best_params_["C"]
    assert "zebra" in new[0].vocabulary_


def test_a_search_under_a_tuned_threshold_keeps_its_choice():
    model = fitted(TunedThresholdClassifierCV(after_words(search()), cv=2))
    assert type(refitted(model).estimator_[-1]) is LogisticRegression


def test_a_threshold_in_a_linear_models_own_predict_is_applied_once():
    model = fitted(after_words(Cautious(C=0.1)))
    result = repaired(model, "adjust")
    texts = TRAIN["text"].to_list()
    share = np.mean(joblib.load(result.model_file).decision_function(texts) > 0)
    assert share == pytest.approx(np.mean(model.decision_function(texts) > 0), abs=0.01)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Unteachable(), "fitting it again changed none of its scores"),
        (
            fitted(after_words(Demanding(C=0.1)), demanding__eval_set=[]),
            "fitting failed (ValueError: Must have an eval_set)",
        ),
    ],
    ids=["unchanged", "failed"],
)
def test_a_fit_that_did_not_happen_is_no_candidate_and_its_cause_is_given(model, cause):
    result = repaired(model)
    assert (result.outcome, result.candidates, result.model_file) == ("not repaired", [], None)
    assert f"The step 'refit' gave no model: {cause}" in result.sentence


def test_a_fit_that_loses_a_label_is_no_candidate():
    train = with_a_third_label(TRAIN)
    model = fitted(sampling(), train).set_params(sampler__dropped="2")
    result = repaired(model, train=train, data=with_a_third_label(DATA[:500]))
    assert (result.candidates, result.model_file) == ([], None)
    assert "the new fit lost the label '2'" in result.sentence


def test_a_label_of_the_model_that_no_training_row_has_is_named():
    with pytest.raises(UserError, match="has the model's label '2', so a new model would never give it"):
        repaired(bag_of_words(with_a_third_label(TRAIN)))
