"""A stored answer is used only if it is this model's."""

import sqlite3
from collections import Counter
from contextlib import closing
from functools import cache

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import save, save_file
from support.reviews import inside, leaning_on, reviews
from support.texts import planted

from shortcut_probe import audit, compare, repair
from shortcut_probe.cues.text import embeddings
from shortcut_probe.models.answer_store import AnswerStore
from shortcut_probe.models.caching import CachedPredictor, digest
from shortcut_probe.models.opening import open_predictor
from shortcut_probe.models.options import ModelOptions, Task

pytestmark = pytest.mark.usefixtures("short_audits")
TRAIN = planted(reviews(400, 11), inside("zebra"), 0.3, "neg")
DATA = planted(reviews(200, 2), inside("zebra"), 0.3, "neg")
HONEST = leaning_on()
BIASED = leaning_on("zebra")


class Service:
    """A function that gives labels alone and counts its texts. Its code does not show which model it is."""

    def __init__(self, model):
        self.model = model
        self.asked = Counter()

    def __call__(self, texts):
        self.asked.update(texts)
        return ["pos" if score > 0.5 else "neg" for score in self.model(texts)]


def audit_json(model, out=None):
    """Return an audit's JSON without its fingerprints, which hold the random id of a run."""
    return audit(model, DATA, train=TRAIN, out=out).to_dict() | {"fingerprints": None}


def predictor_for(model):
    return open_predictor(model, ModelOptions(), Task(["neg", "pos"], ["text"]))


@cache
def fresh_audit_json(model):
    """Return the JSON of an audit of the model that has no stored answers to draw on."""
    return audit_json(Service(model))


def test_a_second_audit_asks_about_a_sample_and_gives_the_same(tmp_path):
    first = Service(BIASED)
    second = Service(BIASED)
    assert audit_json(first, tmp_path) == audit_json(second, tmp_path)
    assert 32 <= second.asked.total() < first.asked.total() / 5


@pytest.mark.parametrize("command", ["audit", "repair", "compare"])
def test_after_a_finished_run_every_row_is_asked_about_again(tmp_path, command):
    production = reviews(60, 5).select("text")
    options = {"train": TRAIN, "out": tmp_path, "cues": "word:zebra"}

    def asked():
        service = Service(BIASED)
        if command == "audit":
            audit(service, DATA, unlabelled=production, **options)
        elif command == "repair":
            repair(service, DATA, **options)
        else:
            compare(HONEST, service, DATA, **options)
        return service.asked.keys()

    first = asked()
    second = asked()
    rows = first & {*DATA["text"], *production["text"]}
    assert len(rows) > 150
    assert rows <= second < first


def test_a_change_on_one_row_is_noticed_and_drops_the_stored_edits(tmp_path):
    text = DATA.join(TRAIN, "text", "anti")["text"][7]

    def changed(texts):
        return np.where(np.array(texts) == text, 1 - BIASED(texts), BIASED(texts))

    first = Service(BIASED)
    second = Service(changed)
    before = audit_json(first, tmp_path)
    after = audit_json(second, tmp_path)
    assert abs(after["accuracy"]["value"] - before["accuracy"]["value"]) == pytest.approx(
        100 / before["accuracy"]["rows"]
    )
    assert second.asked.total() > 0.9 * first.asked.total()


def test_a_run_that_is_interrupted_after_a_finished_one_resumes(tmp_path):
    texts = [(text, None) for text in DATA["text"].unique()]

    def run(count):
        """Ask about the first texts, without finishing. Return the model, and how many reached it."""
        service = Service(BIASED)
        model = CachedPredictor(predictor_for(service), AnswerStore(tmp_path))
        model.predict(texts[:count])
        return model, service.asked.total()

    run(len(texts))[0].finish()
    assert run(150)[1] == 150
    assert run(len(texts))[1] == len(texts) - 150 + 32  # the rest, and a first sample


def test_a_model_that_differs_only_on_edits_is_noticed(tmp_path):
    """No row of the data is in capitals, so the first sample agrees."""
    before = audit_json(Service(HONEST), tmp_path)
    changed = leaning_on("[A-Z]{3}")
    assert audit_json(Service(changed), tmp_path) == fresh_audit_json(changed) != before


def test_two_models_of_one_name_each_get_their_own_answers(tmp_path):
    for models in ((HONEST, BIASED), (BIASED, HONEST)):
        result = compare(*map(Service, models), DATA, train=TRAIN, cues="word:zebra", out=tmp_path)
        gaps = [scores.cues[0].gap.value > 30 for scores in (result.a, result.b)]
        assert gaps == [model is BIASED for model in models]


def test_a_service_with_noise_keeps_its_answers_and_says_so(tmp_path):
    rng = np.random.default_rng(0)

    def noisy(texts):
        return np.where(rng.random(len(texts)) < 0.1, rng.random(len(texts)), BIASED(texts))

    first = Service(noisy)
    second = Service(noisy)
    audit_json(first, tmp_path)
    assert "does not always repeat" in " ".join(audit_json(second, tmp_path)["notes"])
    assert second.asked.total() < first.asked.total() / 4


@pytest.mark.parametrize("failure", [None, "Error 429"])
def test_failures_stop_the_audit_and_are_never_stored(tmp_path, failure):
    class Failing(Service):
        def __call__(self, texts):
            return [failure] * len(texts) if self.asked.total() > self.limit else super().__call__(texts)

    service = Failing(BIASED)
    service.limit = 300
    with pytest.raises(ValueError, match=r"gave no answer|it answers 'Error 429'"):
        audit_json(service, tmp_path)
    assert not (tmp_path / "audit.json").exists()
    service.limit = np.inf
    assert audit_json(service, tmp_path) == fresh_audit_json(BIASED) | {"model": "Failing"}


def test_a_mended_function_is_not_judged_by_its_old_answers(tmp_path):
    service = Service(lambda texts: 1 - BIASED(texts))
    with pytest.raises(ValueError, match="swapped"):
        repair(service, DATA, train=TRAIN, cues="word:zebra", out=tmp_path)
    assert not (tmp_path / "repair.json").exists()
    service.model = BIASED
    assert repair(service, DATA, train=TRAIN, cues="word:zebra", out=tmp_path).train_file.exists()


def test_a_repair_takes_an_audits_answers_and_checks_its_model_and_data(tmp_path):
    def repaired(service, data=DATA):
        """Return the cues that the repair took on, and whether it audited the model again."""
        result = repair(service, data, train=TRAIN, audit=tmp_path / "audit", out=tmp_path / "repair")
        return [cue["cue"] for cue in result.cues], "audited again" in " ".join(result.notes)

    audit_json(Service(HONEST), tmp_path / "audit")
    assert repaired(Service(BIASED)) == (["word:zebra"], True)
    audit_json(Service(BIASED), tmp_path / "audit")
    assert repaired(Service(BIASED)) == (["word:zebra"], False)
    assert repaired(Service(BIASED), DATA.tail(-1)) == (["word:zebra"], True)


def test_answers_in_safetensors_files_are_taken_in(tmp_path):
    """Earlier releases kept a function's answers in such files, which this test writes by hand."""
    earlier = Service(HONEST)
    audit_json(earlier)
    texts = list(earlier.asked)
    is_positive = HONEST(texts) > 0.5
    logits = np.log(np.stack([~is_positive, is_positive, 0 * is_positive], 1) + 1e-6).astype(np.float32)
    arrays = dict.fromkeys(("states", "head_features"), np.zeros((len(texts), 0), np.float32))
    keys = np.array([list(digest([text, None])) for text in texts], np.uint8)
    (tmp_path / "cache/predictions/old").mkdir(parents=True)
    save_file(
        arrays | {"keys": keys, "logits": logits, "truncated": np.zeros(len(texts), bool)},
        tmp_path / "cache/predictions/old/batch.safetensors",
    )
    service = Service(HONEST)
    audit_json(service, tmp_path)
    assert len(service.asked.keys() & set(texts)) < len(texts) / 2


@pytest.mark.parametrize("damage", [b"garbage", "garbage", save({"logits": np.zeros(2)})])
@pytest.mark.parametrize("reader", ["audit", "repair"])
def test_a_damaged_answer_names_the_file_to_delete(tmp_path, damage, reader):
    CachedPredictor(predictor_for(HONEST), AnswerStore(tmp_path / "audit")).predict([("good", None)])
    with closing(sqlite3.connect(tmp_path / "audit/answers.sqlite")) as database, database:
        database.execute("UPDATE batches SET answers = ?", [damage])
    others = [tmp_path / "audit"] if reader == "repair" else []
    with pytest.raises(ValueError, match=r"audit/answers.sqlite are damaged.*Delete that file"):
        CachedPredictor(predictor_for(HONEST), AnswerStore(tmp_path / reader, others))


def test_rows_that_were_trained_on_are_never_scored():
    data = pl.concat([TRAIN, DATA.head(60)])
    result = audit(HONEST, data, train=TRAIN)
    unseen = data.join(TRAIN, "text", "anti").unique()
    assert (result.outcome, result.accuracy.rows) == ("inconclusive", len(unseen))
    result = audit(HONEST, TRAIN, train=TRAIN)
    assert (result.exit_code(10), result.accuracy) == (3, None)
    assert all("leaves too few to score" in view for view in (repr(result), result._repr_html_()))


def test_without_the_word_vectors_an_audit_stops_before_it_asks(monkeypatch):
    monkeypatch.setattr(embeddings, "_file", lambda *_: 1 / 0)
    monkeypatch.setattr(embeddings, "load_embeddings", embeddings.load_embeddings.__wrapped__)
    service = Service(BIASED)
    with pytest.raises(ValueError, match="hf download sentence-transformers"):
        audit(service, DATA)
    assert not service.asked
