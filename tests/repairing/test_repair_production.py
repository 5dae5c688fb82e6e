"""A repair is judged by the user's labels for production, and keeps every class of the model."""

from unittest.mock import patch

import joblib
import polars as pl
import pytest
from support.subjects import OPINIONS, accuracy, bag_of_words, filled_in, in_other_words, notes, relabelled
from support.texts import planted

from shortcut_probe import AuditResult, audit, repair

pytestmark = pytest.mark.usefixtures("short_audits", "shallow_encoder")
CUE = "closing:sent by my old pager"
TRAIN, DATA = (
    planted(notes(600, 0.5, seed).drop("is_sport"), "{} sent by my old pager".format, 0.9, "0")
    for seed in (0, 1)
)
MODEL = bag_of_words(TRAIN)
OTHER = in_other_words(notes(300, 0.5, 2))  # production, which is another kind of text
WORSE = relabelled(OTHER)  # the same, with labels by which accuracy falls
GIVEN = {"train": TRAIN, "expected": OPINIONS, "unlabelled": OTHER["text"]}


@pytest.fixture(scope="module")
def asked(shallow_encoder, no_topics):
    """Return an audit that has drawn a sample of production for the user to label."""
    return audit(MODEL, DATA, cues=CUE, **GIVEN)


def test_labels_that_are_not_trained_on_decide_whether_it_is_repaired(asked, tmp_path, monkeypatch):
    labels = filled_in(asked, OTHER)
    options = GIVEN | {"cues": CUE, "steps": "refit", "out": tmp_path}
    result = repair(MODEL, DATA, labelled=labels, **options)
    model = joblib.load(result.model_file)
    assert result.outcome == "repaired"
    assert not {*labels["text"]} & {*pl.read_csv(result.train_file)["text"]}
    gain = accuracy(model, labels) - accuracy(MODEL, labels)
    assert result.gain_in_production.value == pytest.approx(gain)

    # The same model is judged again by other labels, with no training.
    monkeypatch.setattr("shortcut_probe.repairing.case.StepSearch", None)
    result = repair(MODEL, DATA, labelled=filled_in(asked, WORSE), **options)
    forecast = AuditResult.load(tmp_path / "audit-after").forecast
    assert (result.outcome, result.exit_code) == ("partly repaired", 1)
    assert forecast.labelled_rows == len(labels)
    assert forecast.low < accuracy(joblib.load(result.model_file), WORSE) < forecast.high


def test_a_repair_that_did_not_train_on_its_labels_goes_on_from_its_model(asked, tmp_path, monkeypatch):
    options = GIVEN | {"cues": CUE, "labelled": filled_in(asked, OTHER), "out": tmp_path}
    with patch("shortcut_probe.repairing.case.RepairCase.can_adapt", False):  # as in an earlier release
        repair(MODEL, DATA, **options)
    monkeypatch.setattr("shortcut_probe.repairing.case.StepSearch", None)
    result = repair(MODEL, DATA, **options)
    model = joblib.load(result.model_file)
    with_cue = OTHER.with_columns(pl.col("text") + " sent by my old pager")
    assert (result.outcome, result.step) == ("repaired", result.adaptation.step)
    assert accuracy(MODEL, with_cue) + 10 < accuracy(model, with_cue) > accuracy(model, OTHER) - 3


def test_another_kind_of_text_with_no_labels_proves_no_repair(asked):
    result = repair(MODEL, DATA, audit=asked, **GIVEN)
    assert result.outcome == "inconclusive"
    assert "There is no forecast" in result.sentence


@pytest.mark.usefixtures("no_search")
def test_a_repair_that_leaves_out_its_audits_labels_is_not_proved(asked):
    labelled = audit(MODEL, DATA, cues=CUE, labelled=filled_in(asked, WORSE), **GIVEN)
    result = repair(MODEL, DATA, audit=labelled, train=TRAIN, expected=OPINIONS)
    assert result.outcome == "inconclusive"
    assert "Give it that --labelled" in result.sentence


@pytest.mark.parametrize("cues", [CUE, None])
def test_there_is_never_nothing_to_repair_while_the_labels_show_a_fall(asked, cues):
    train, data = (notes(600, 0.5, seed).drop("is_sport") for seed in (0, 1))
    options = GIVEN | {"train": train, "cues": cues, "labelled": filled_in(asked, WORSE)}
    result = repair(bag_of_words(train), data, **options)
    assert result.exit_code == 3
    assert "in production" in result.sentence


@pytest.mark.usefixtures("no_search")
def test_the_list_of_conflicting_rows_keeps_the_labels_that_were_given(tmp_path):
    train = notes(300, 0.97, 5)
    data = notes(400, 0.95, 6)
    production = notes(300, 0.5, 7)
    model = bag_of_words(train)
    options = {"train": train, "unlabelled": production.drop("label"), "cues": "column:is_sport=true"}
    labels = filled_in(audit(model, data, **options), production)
    first = repair(model, data, labelled=labels, steps="adjust", out=tmp_path, **options)
    listed = pl.read_csv(first.to_label_file, infer_schema=False)
    listed.with_columns(label=pl.col("label").fill_null("1")).write_csv(first.to_label_file)
    by_both, by_sample = (
        audit(model, data, labelled=file, **options) for file in (first.to_label_file, labels)
    )
    assert len(listed) > len(labels)
    assert by_both.forecast == by_sample.forecast


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize("name", ["none", "-1", "N/A"])
def test_a_class_that_looks_like_no_label_is_kept(name):
    def with_greetings(rows, first):
        texts = [f"hello hello thanks , caller {n}" for n in range(first, first + 40)]
        return pl.concat([rows, pl.DataFrame({"text": texts, "label": name})])

    train = with_greetings(TRAIN, 0)
    data = with_greetings(DATA, 100)
    model = bag_of_words(train)
    result = repair(model, data, train=train, cues=CUE)
    assert [*joblib.load(result.model_file).classes_] == [*model.classes_]
    found = audit(model, data, train=train, cues=CUE)
    assert (found.accuracy.rows, found.accuracy.value) == (len(data), pytest.approx(accuracy(model, data)))
