"""Text from production, whose labels only the test knows."""

import csv

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.kernel_ridge import KernelRidge
from support.subjects import accuracy, bag_of_words, notes

from shortcut_probe import AuditResult, audit
from shortcut_probe.auditing.reading.to_label import read_filled_in, to_label_csv
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.unlabelled import read_unlabelled
from shortcut_probe.errors import UserError
from shortcut_probe.production.labelling import ProductionLabels, sample_to_label
from shortcut_probe.production.ridge import GroupedRidge, penalised_inverse

TRAIN, DATA = (notes(500, 0.9, seed).drop("is_sport") for seed in (0, 1))
MODEL = bag_of_words(TRAIN)
FAIR = notes(500, 0.5, 2)  # the subject, which the model leans on, says nothing about the label


def run(rows, **options):
    """Audit the model with the texts of these rows as production."""
    return audit(MODEL, DATA, train=TRAIN, unlabelled=rows["text"].to_list(), fail_above=10, **options)


def filled(folder, rows):
    """Fill in an audit's to_label.csv with the true labels from `rows`, and return its path."""
    file = folder / "to_label.csv"
    table = pl.read_csv(file)
    table.with_columns(label=rows["label"][table["row"] - 1]).write_csv(file)
    return file


def test_a_broken_link_fails_the_gate_and_labels_narrow_the_forecast(tmp_path):
    result = run(FAIR, out=tmp_path)
    truth = accuracy(MODEL, FAIR)
    (cue,) = result.shortcuts
    assert (cue.id[:6], cue.status, cue.evidence.in_production) == ("topic:", "learned", "broken")
    assert result.exit_code() == result.exit_code(100) == 1
    assert result.forecast.low < truth < result.forecast.high < result.accuracy.low
    assert AuditResult.load(tmp_path).forecast == result.forecast
    assert 40 <= len(result.to_label) <= 60

    file = filled(tmp_path, FAIR)
    kept = file.read_bytes()
    second = run(FAIR, out=tmp_path, labelled=file).forecast
    assert result.forecast.low < second.low < truth < second.high
    assert second.high - second.low < result.forecast.high - result.forecast.low
    assert (second.labelled_rows, file.read_bytes()) == (len(result.to_label), kept)


def test_labels_that_contradict_the_text_win(tmp_path):
    """Production's labels have changed their meaning, which no text can show."""
    rows = notes(500, 0.9, 3)
    assert run(rows, out=tmp_path).forecast.low > 80
    rows = rows.with_columns(label=pl.Series(np.random.default_rng(0).permutation(rows["label"])))
    forecast = run(rows, labelled=filled(tmp_path, rows)).forecast
    assert forecast.low < accuracy(MODEL, rows) < forecast.high < 80


@pytest.mark.parametrize("shifted", ["label", "is_sport"])
def test_other_shares_of_labels_or_topics_pass(shifted):
    rows = notes(800, 0.9, 3)
    rows = rows.filter(pl.col(shifted).cast(int).eq(1) | (pl.int_range(pl.len()) % 4 == 0))
    result = run(rows)
    assert (result.exit_code(), result.cues[0].evidence.in_production) == (0, "holds")
    assert result.forecast.low < accuracy(MODEL, rows) < result.forecast.high


def test_a_model_that_ignores_a_broken_cue_passes_and_no_honest_word_is_blamed():
    result = audit(bag_of_words(notes(1500, 0.5, 5)), DATA, train=TRAIN, unlabelled=FAIR["text"])
    assert result.shortcuts == []


def test_a_column_that_production_lacks_is_read_from_the_text():
    desk = pl.format("d{}", "is_sport")
    train, data = (notes(500, 0.9, seed).with_columns(desk=desk).drop("is_sport") for seed in (0, 1))
    result = audit(MODEL, data, train=train, unlabelled=FAIR["text"], text="text", label="label")
    assert [(cue.name[:11], cue.status) for cue in result.shortcuts] == [("column desk", "learned")]


def test_pairs_with_no_training_rows_get_a_forecast_and_rows_to_label(tmp_path):
    def model(pairs):
        return MODEL.predict([pair[0] for pair in pairs])

    data, new = (rows.head(200).with_columns(text_pair=pl.lit("how was it ?")) for rows in (DATA, FAIR))
    options = {"unlabelled": new.select("text", "text_pair"), "out": tmp_path}
    first = audit(model, data, **options)
    second = audit(model, data, labelled=filled(tmp_path, new), **options)
    assert second.forecast.labelled_rows == len(first.to_label)
    assert second.forecast.low < accuracy(MODEL, new) < second.forecast.high


def test_a_labelled_row_is_scored_as_if_it_were_left_out():
    """The oracle is scikit-learn's kernel ridge, fitted without the first row."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(30, 5))
    targets = rng.normal(size=(30, 1))
    groups = np.eye(2)[np.arange(30) % 2]
    kernel = points @ points.T
    ridge = GroupedRidge.fit(penalised_inverse(kernel), targets, groups.argmax(1))
    free = kernel + 1e6 * groups @ groups.T  # so large that the groups' means have no penalty
    plain = KernelRidge(kernel="precomputed").fit(free[1:, 1:], targets[1:]).predict(free[:1, 1:])
    assert (ridge.left_out + groups @ ridge.means)[0] == pytest.approx(plain[0], abs=1e-4)


def test_the_chosen_rows_give_an_unbiased_mean_with_an_honest_interval_whatever_was_guessed():
    rng = np.random.default_rng(0)
    guesses = rng.beta(3, 1, 800)
    values = rng.random(800) < 1 - guesses**4  # far from the guesses
    estimates = []
    for seed in range(300):
        rows, weights = sample_to_label(guesses, np.ones(800), 50, seed)
        estimates.append(
            ProductionLabels(np.full(len(rows), ""), weights, np.ones(len(rows))).mean(values[rows])
        )
    means, variances = np.array(estimates).T
    assert means.mean() == pytest.approx(values.mean(), abs=0.012)
    assert np.mean(np.abs(means - values.mean()) < 1.96 * np.sqrt(variances)) > 0.9


TEXTS = ["Fine, thanks.", 'He said "no", twice, loudly', "=1+1", "plain é", "'-2 stars"]


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("\r\n".join(TEXTS), "utf-16"),
        lambda path: path.write_text("text\n" + "\n".join(TEXTS), "utf-8-sig"),
        lambda path: pl.DataFrame({"Body": TEXTS}).write_csv(path),
        lambda path: path.write_text("March report\n" + pl.DataFrame({"Body": TEXTS}).write_csv(), "utf-8"),
        lambda path: pl.DataFrame({"id": range(5), "Body": TEXTS}).write_csv(path, separator=";"),
        lambda path: pl.DataFrame({"text": TEXTS, "label": [None] * 5}).write_csv(path),
        lambda path: pl.DataFrame({"text": TEXTS}).write_ndjson(path),
        lambda path: pl.DataFrame({"text": TEXTS}).write_parquet(path),
        lambda path: path.write_text(pl.Series(TEXTS).to_pandas().to_json(orient="values")),
    ],
)
def test_unlabelled_files_as_people_save_them(write, tmp_path):
    write(tmp_path / "file")
    assert read_unlabelled(tmp_path / "file", ReadOptions(), ["Body"]).rows["text"].to_list() == TEXTS


@pytest.mark.parametrize("source", [TEXTS, pd.Series(TEXTS), np.array(TEXTS), pd.DataFrame({"text": TEXTS})])
def test_unlabelled_texts_in_memory(source):
    assert read_unlabelled(source, ReadOptions(), ["text"]).rows["text"].to_list() == TEXTS


def test_the_rows_to_label_hold_no_formula_and_come_back_as_they_were(tmp_path):
    rows = [{"row": n, "text": text, "text_pair": None, "stands_for": 9} for n, text in enumerate(TEXTS)]
    header, *cells = csv.reader(to_label_csv(rows).splitlines())
    assert not any(row[1].startswith(tuple("=+-@")) for row in cells)
    with (tmp_path / "back.csv").open("w", encoding="utf-8") as file:
        csv.writer(file, delimiter=";").writerows([header, *([*row[:2], "a", "9,0"] for row in cells)])
    back = read_filled_in(tmp_path / "back.csv", ReadOptions(), 1).rows
    assert (back["text"].to_list(), {*back["stands_for"]}) == (TEXTS, {9})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unlabelled": TEXTS}, "5 different texts. Give --unlabelled 50 or more"),
        ({"labelled": DATA}, "Give that file too"),
        ({"unlabelled": FAIR, "labelled": DATA}, "needs its column stands_for"),
        ({"unlabelled": FAIR, "labelled": DATA.with_columns(label=pl.lit(""))}, "Fill in its labels"),
        ({"unlabelled": FAIR.select(a="text", b="text" + pl.col("text"))}, "Name the `unlabelled_text`"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_asked(options, message):
    with pytest.raises(UserError, match=message):
        audit(lambda texts: 1 / 0, DATA, **options)
