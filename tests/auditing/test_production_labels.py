"""Audits of production that differs from --data, and of the labels that users give for it."""

import unicodedata

import numpy as np
import polars as pl
import pytest
from support.subjects import OPINIONS, accuracy, bag_of_words, filled_in, in_other_words, notes, relabelled

from shortcut_probe import AuditResult, audit
from shortcut_probe.auditing.reading.inputs import prepare_inputs, read_files
from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.errors import UserError
from shortcut_probe.repairing.proof.no_repair import without_targets

pytestmark = pytest.mark.usefixtures("short_audits", "shallow_encoder")
TRAIN, DATA, ALIKE = (notes(300, 0.5, seed).drop("is_sport") for seed in range(3))
MODEL = bag_of_words(TRAIN)
OTHER = in_other_words(ALIKE)  # another kind of text
WORSE = relabelled(OTHER)  # the same text, with labels on which the model does worse


def run(rows, **options):
    """Audit the model with the texts of these rows as production."""
    options = {"train": TRAIN, "expected": OPINIONS, "fail_above": 10} | options
    return audit(MODEL, DATA, unlabelled=rows["text"], **options)


@pytest.fixture(scope="module")
def unlabelled(shallow_encoder, no_topics):
    """Return the audit of another kind of text, before the user has labelled any of it."""
    return run(OTHER)


def test_another_kind_of_text_gets_no_forecast_and_no_pass(unlabelled):
    assert (unlabelled.forecast, unlabelled.outcome, unlabelled.exit_code()) == (None, "inconclusive", 3)
    assert unlabelled.sentence.count("There is no forecast") == 1
    assert 45 <= len(unlabelled.to_label) <= 55
    assert not any(cue.evidence.in_production for cue in unlabelled.cues)


def test_a_doubt_that_is_no_question_still_counts_after_loading(unlabelled, tmp_path):
    unlabelled.save(tmp_path)
    assert unlabelled.doubts[0] in unlabelled.other_doubts
    assert unlabelled.doubts[0] in AuditResult.load(tmp_path).other_doubts


def test_a_shortcut_fails_with_no_forecast_too():
    result = run(OTHER, cues="terms:good,great,lovely,excellent,superb,pleasant", expected=None)
    assert (result.forecast, result.outcome, result.exit_code()) == (None, "shortcut", 1)
    assert "There is no forecast" in result.sentence


def test_labels_that_show_no_fall_let_it_pass(unlabelled):
    result = run(OTHER, labelled=filled_in(unlabelled, OTHER))
    assert result.forecast.low < accuracy(MODEL, OTHER) < result.forecast.high
    assert (result.exit_code(), result.to_label) == (0, [])


def test_a_sure_fall_fails_whatever_was_accepted_unless_the_baseline_had_it(unlabelled, tmp_path):
    labels = filled_in(unlabelled, WORSE)
    accepted = [*OPINIONS, *(cue.id for cue in unlabelled.cues)]
    result = run(WORSE, labelled=labels, expected=accepted, out=tmp_path)
    truth = accuracy(MODEL, DATA) - accuracy(MODEL, WORSE)
    assert result.fall.low < truth < result.fall.high
    assert (result.shortcuts, result.exit_code(), result.exit_code(90)) == ([], 1, 0)
    assert result.outcome != "pass"
    assert result.sentence.startswith("Failed. Accuracy falls by about")
    assert AuditResult.load(tmp_path).exit_code() == 1

    assert run(WORSE, labelled=labels, baseline=unlabelled).exit_code() == 1
    known = run(WORSE, labelled=labels, baseline=tmp_path / "baseline.json")
    assert (known.exit_code(), known.sentence[:7]) == (0, "Passed.")
    assert without_targets(known, False, lambda cue: False)["outcome"] == "inconclusive"

    unsure = run(WORSE, labelled=labels, fail_above=result.fall.low + 1)
    assert unsure.exit_code() == 3


def test_blank_rows_leave_the_audit_inconclusive(unlabelled):
    labels = filled_in(unlabelled, WORSE)
    is_right = pl.Series(MODEL.predict(labels["text"]) == labels["label"].to_numpy())
    result = run(WORSE, labelled=labels.with_columns(label=pl.when(is_right).then("label")))
    assert result.forecast.low < accuracy(MODEL, WORSE)
    assert result.exit_code() == 3


def test_a_repeated_text_counts_as_often_as_it_occurs():
    wrong = ALIKE.filter(MODEL.predict(ALIKE["text"]) != ALIKE["label"].to_numpy()).head(3)
    rows = pl.concat([ALIKE, *[wrong] * 100])
    first = run(rows)
    assert first.forecast.low < accuracy(MODEL, rows) < first.forecast.high
    assert first.forecast.value == pytest.approx((accuracy(MODEL, ALIKE) + 50) / 2, abs=4)
    assert first.exit_code() == 3
    second = run(rows, labelled=filled_in(first, rows))
    assert second.forecast.value == pytest.approx(accuracy(MODEL, rows), abs=7)
    assert second.exit_code() == 1


def test_a_class_that_the_labelled_rows_lack_is_not_taken_for_a_mistake():
    texts = [f"{text} refund refund refund" for text in notes(120, 0.5, 9)["text"]]
    refunds = pl.DataFrame({"text": texts, "label": "refund"})
    model = bag_of_words(pl.concat([TRAIN, refunds.head(60)]))
    rows = pl.concat([ALIKE, refunds.tail(60)])
    forecast = audit(model, DATA, unlabelled=rows["text"]).forecast
    assert forecast.low < accuracy(model, rows) < forecast.high
    assert "(refund)" in forecast.assumes


def production_of(unlabelled, **options):
    """Return production's rows as an audit would prepare them, without calling the model."""
    request = Request(MODEL, DATA, unlabelled=unlabelled, **options)
    return prepare_inputs(request, read_files(request), ["0", "1"]).production


def test_a_sample_of_a_long_file_keeps_each_texts_share():
    texts = [f"text {n}" for n in range(3000)] + ["often"] * 2000 + [f"twice {n}" for n in range(500)] * 2
    rows = production_of(texts, max_rows=400)
    kinds = rows.group_by(pl.col("text").str.head(4)).agg(pl.sum("repeats") / rows["repeats"].sum())
    assert len(rows) == 400
    assert dict(kinds.rows()) == pytest.approx({"text": 1 / 2, "ofte": 1 / 3, "twic": 1 / 6}, abs=0.05)


TEXTS = [f"Le café n°{n} est très bon\N{HORIZONTAL ELLIPSIS}" for n in range(60)]
SAMPLE = pl.DataFrame({"text": TEXTS[:20], "label": ["0", "1"] * 10, "stands_for": 3})


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (SAMPLE.write_csv().encode("mac_roman"), "mac_roman"),
        (SAMPLE.write_csv().encode("utf-8"), "mac_roman"),
        (SAMPLE.write_csv().encode("ascii", "replace"), None),
        (unicodedata.normalize("NFD", SAMPLE.write_csv()).encode(), None),
        (SAMPLE.rename(str.upper).write_csv().encode(), None),
        (SAMPLE.reverse().with_columns(pl.col("text").str.replace(" ", "  ")).write_csv().encode(), None),
    ],
)
def test_labels_find_their_texts_however_the_file_was_saved(content, encoding, tmp_path):
    (tmp_path / "back.csv").write_bytes(content)
    rows = production_of(TEXTS, labelled=tmp_path / "back.csv", options=ReadOptions(encoding=encoding))
    found = rows.drop_nulls("label").sort("row").select(SAMPLE.columns)
    assert (len(rows), found.rows()) == (len(TEXTS), SAMPLE.rows())


def test_labels_of_other_text_are_refused_before_the_model_is_asked():
    with pytest.raises(UserError, match="lacks the text of 15 rows"):
        audit(lambda texts: 1 / 0, DATA, unlabelled=[*TEXTS[15:], *DATA["text"]], labelled=SAMPLE)


def test_one_row_that_a_spreadsheet_has_spoilt_counts_as_blank():
    spoilt = SAMPLE.with_columns(text=pl.Series(["#NAME?", *TEXTS[1:20]]))
    request = Request(MODEL, DATA, unlabelled=TEXTS, labelled=spoilt)
    given = prepare_inputs(request, read_files(request), ["0", "1"]).labels
    assert (np.sum(given.is_labelled), given.missing_share) == (19, pytest.approx(1 / 20))
