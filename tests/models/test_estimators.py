"""An object is scored by what its `predict` gives, on the input that it was fitted on."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support.reviews import reviews

from shortcut_probe.errors import UserError
from shortcut_probe.models.answer_store import AnswerStore
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.opening import open_predictor
from shortcut_probe.models.options import ModelOptions, Task

TEXTS, LABELS = (column.to_list() for column in reviews(200, 0))
ROWS = [(text, None) for text in TEXTS]
TRANSFORMED = []  # every text that has gone through `record_texts`


def predictor_for(model, labels=("neg", "pos"), target=None):
    return open_predictor(model, ModelOptions(allow_pickle=True), Task(labels, ["text"], target))


def predicted_labels(predictor, rows=ROWS):
    """Return the label that the predictor gives each row."""
    return [predictor.labels[best] for best in predictor.predict(rows).logits.argmax(1)]


def record_texts(texts):
    """Serve as a pipeline's first step, to show how often the pipeline makes its features."""
    TRANSFORMED.extend(texts)
    return texts


def pipeline(first=record_texts, last=None):
    return make_pipeline(FunctionTransformer(first), TfidfVectorizer(), last or LogisticRegression())


def with_high_threshold(model):
    """Wrap the model so that it says "pos" only at 0.8 or more, and not whenever that is likelier."""
    return FixedThresholdClassifier(model, threshold=0.8)


class Wrapper:
    """It names no classes, and its `predict` gives the number of a column."""

    def __init__(self, model):
        self.predict_proba = model.predict_proba

    def predict(self, texts):
        return (self.predict_proba(texts)[:, 1] >= 0.8).astype(int)


@pytest.mark.parametrize(
    "model",
    [
        with_high_threshold(pipeline()),
        pipeline(last=with_high_threshold(LogisticRegression())),
        GridSearchCV(with_high_threshold(pipeline()), {"threshold": [0.8]}, cv=2),
        TunedThresholdClassifierCV(pipeline(), thresholds=[0.75, 0.8], cv=2),
    ],
)
def test_the_answer_is_that_of_predict_and_the_features_are_made_once(model):
    model.fit(TEXTS, LABELS)
    expected = model.predict(TEXTS)
    probabilities = model.predict_proba(TEXTS)
    agrees = model.classes_[probabilities.argmax(1)] == expected
    assert 0.1 < agrees.mean() < 0.9
    for given in (model, model.predict_proba):
        predictor = predictor_for(given)
        assert predicted_labels(predictor) == expected.tolist()
    TRANSFORMED.clear()
    logits = predictor.predict(ROWS).logits
    assert TRANSFORMED == TEXTS
    np.testing.assert_allclose(softmax(logits, 1)[agrees], probabilities[agrees], atol=1e-5)


def test_a_calibrated_pipeline_makes_its_features_as_often_as_predict_does():
    model = CalibratedClassifierCV(pipeline(), ensemble=False, cv=2).fit(TEXTS, LABELS)
    predictor = predictor_for(model)
    assert predicted_labels(predictor) == model.predict(TEXTS).tolist()
    TRANSFORMED.clear()
    predictor.predict(ROWS)
    assert TRANSFORMED == TEXTS


def test_a_wrapper_may_predict_the_number_of_a_column():
    model = with_high_threshold(pipeline()).fit(TEXTS, LABELS)
    assert predicted_labels(predictor_for(Wrapper(model))) == model.predict(TEXTS).tolist()


def test_with_a_target_any_other_class_is_its_absence():
    model = with_high_threshold(pipeline()).fit(TEXTS, LABELS)
    expected = np.where(model.predict(TEXTS) == "pos", "pos", "not pos").tolist()
    assert predicted_labels(predictor_for(model, ["not pos", "pos"], "pos")) == expected


def test_answers_that_were_stored_from_the_probabilities_alone_are_not_used(tmp_path):
    model = Wrapper(pipeline().fit(TEXTS, LABELS))
    earlier = predictor_for(model)
    earlier.has_both_outputs = False
    CachedPredictor(earlier, AnswerStore(tmp_path)).predict(ROWS)
    assert CachedPredictor(earlier, AnswerStore(tmp_path)).stored == len(set(ROWS))
    assert CachedPredictor(predictor_for(model), AnswerStore(tmp_path)).stored == 0


@pytest.mark.parametrize(
    ("first", "given"),
    [
        (lambda frame: frame["text"], pd.DataFrame({"text": TEXTS})),
        (lambda series: series.str.lower(), pd.Series(TEXTS)),
        (lambda series: series.fillna(""), pd.Series(TEXTS)),  # on a frame, it gives one answer
    ],
)
def test_a_pipeline_gets_the_frame_or_series_that_it_was_fitted_on(first, given):
    model = pipeline(first).fit(given, LABELS)
    vars(model[0]).pop("feature_names_in_", None)  # as a step of one's own does not record them
    assert type(predictor_for(model).as_input(ROWS[:1])) is type(given)
    assert predicted_labels(predictor_for(model)) == model.predict(given).tolist()


def test_a_pipeline_that_takes_none_of_the_inputs_says_how_each_failed():
    model = pipeline(lambda frame: frame["body"]).fit(pd.DataFrame({"body": TEXTS}), LABELS)
    del model[0].feature_names_in_
    with pytest.raises(UserError, match=r"a list \(TypeError.*a frame of text \(KeyError: 'body'\).*wrap it"):
        predicted_labels(predictor_for(model))


@pytest.fixture
def pickled(tmp_path, monkeypatch):
    """A pipeline's pickle, whose first step is in a module that is no longer imported, and its answers."""
    (tmp_path / "own_cleaning.py").write_text("def clean(texts):\n    return [text[:30] for text in texts]")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        model = pipeline(__import__("own_cleaning").clean).fit(TEXTS, LABELS)
        (tmp_path / "saved/code").mkdir(parents=True)
        (tmp_path / "saved/model.pkl").write_bytes(pickle.dumps(model))
    del sys.modules["own_cleaning"]
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield model.predict(TEXTS).tolist()
    sys.modules.pop("own_cleaning", None)


@pytest.mark.parametrize("place", ["current", "saved", "saved/code"])
def test_a_pickle_finds_its_own_module_and_opens_from_an_mlflow_folder(pickled, place, tmp_path, monkeypatch):
    (tmp_path / "current").mkdir()
    monkeypatch.chdir(tmp_path / "current")
    (tmp_path / "own_cleaning.py").rename(tmp_path / place / "own_cleaning.py")
    (tmp_path / "saved/MLmodel").write_text("flavors:\n  sklearn:\n    pickled_model: model.pkl\n")
    for name in ("saved/model.pkl", "saved"):
        assert predicted_labels(predictor_for(tmp_path / name)) == pickled
    with pytest.raises(UserError, match="--allow-pickle"):
        open_predictor(tmp_path / "saved", ModelOptions(), Task(["neg", "pos"], ["text"]))


@pytest.mark.usefixtures("pickled")
def test_a_pickle_whose_code_is_missing_names_it(tmp_path):
    with pytest.raises(UserError, match="needs the module own_cleaning"):
        predictor_for(tmp_path / "saved/model.pkl")
    (tmp_path / "script.pkl").write_bytes(b"c__main__\nmy_split\n.")
    with pytest.raises(UserError, match=r"my_split.*move it to a module"):
        predictor_for(tmp_path / "script.pkl")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["MLmodel", "python_model.pkl"], "MLflow's format.*file.py:function"),
        (["config.json", "model.safetensors", "model_head.pkl"], "SetFit's format"),
        (["config.json", "model.onnx"], "no weights for PyTorch"),
        (["model.joblib"], r"Name one in it: .*model.joblib"),
        (["checkpoint-5/config.json"], r"Name one in it: .*checkpoint-5"),
    ],
)
def test_a_folder_of_another_format_says_what_to_give(files, message, tmp_path):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match=message):
        predictor_for(tmp_path)
