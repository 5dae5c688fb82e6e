"""`audit` and `scan` on things in memory, and functions as models."""

import json
from collections import Counter

import datasets
import joblib
import polars as pl
import pytest
import transformers as tf
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support.classifiers import plain_logits, tiny_classifier
from support.texts import noise, planted

import shortcut_probe
from shortcut_probe.cli import main

pytestmark = pytest.mark.usefixtures("short_audits")
# Only the letter case tells the labels of these rows apart.
TRAIN = planted(noise(400, 1), str.upper, 1)
DATA = planted(noise(400, 2), str.upper, 1)


def by_case(texts):
    return ["c0" if text.isupper() else "c1" for text in texts]


def gap(result):
    """Check that the audit ranks letter case first, as a learned shortcut, and return its gap in points."""
    assert (result.cues[0].name[:11], result.cues[0].status) == ("letter case", "learned")
    return result.cues[0].gap.value


@pytest.mark.parametrize("form", [pl.DataFrame.clone, pl.DataFrame.to_pandas, datasets.Dataset.from_polars])
def test_a_table_in_memory_gives_what_its_file_gives_and_nothing_is_written(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scan = shortcut_probe.scan(form(DATA))
    audit = shortcut_probe.audit(by_case, form(DATA), train=form(TRAIN))
    assert not any(tmp_path.iterdir())
    DATA.write_csv("data.csv")
    assert scan.cues == shortcut_probe.scan("data.csv").cues
    assert audit.cues == shortcut_probe.audit(by_case, "data.csv", train=TRAIN).cues
    assert (gap(audit), audit.verdict, len(audit.skipped)) == (100, "not located", 1)
    for result in (scan, audit):
        assert "letter case" in repr(result)
        assert "letter case" in result._repr_html_()


@pytest.mark.parametrize(
    "answer",
    [
        lambda upper: "C0" if upper else "C1",
        lambda upper: 0.2 if upper else 0.8,
        lambda upper: [0.9, 0.1] if upper else [0.1, 0.9],
        lambda upper: {"c1": 0.5, "c0": 0.6 if upper else 0.4},
        lambda upper: {"label": "c0" if upper else "c1", "score": 0.7},
    ],
)
def test_a_function_may_answer_with_labels_or_probabilities(answer):
    assert gap(shortcut_probe.audit(lambda texts: [answer(text.isupper()) for text in texts], DATA)) == 100


def test_a_scikit_learn_pipeline_is_audited_from_memory_and_from_its_pickle(tmp_path, capsys):
    pipeline = make_pipeline(CountVectorizer(lowercase=False), LogisticRegression()).fit(*TRAIN)
    result = shortcut_probe.audit(pipeline, DATA, train=TRAIN)
    assert result.accuracy.value == pytest.approx(100 * pipeline.score(*DATA))
    assert gap(result) > 90

    joblib.dump(pipeline, tmp_path / "model.joblib")
    DATA.write_csv(tmp_path / "data.csv")
    flags = [
        "audit",
        f"--model={tmp_path}/model.joblib",
        f"--data={tmp_path}/data.csv",
        f"--out={tmp_path}/out",
    ]
    assert main(flags) == 2
    assert "--allow-pickle" in capsys.readouterr().err
    assert main([*flags, "--allow-pickle"]) == 0
    assert shortcut_probe.AuditResult.load(tmp_path / "out").accuracy == result.accuracy


def test_a_loaded_model_and_its_pipeline_give_plain_transformers_accuracy():
    model, tokenizer = tiny_classifier("bert")
    rows = DATA.head(60)
    predicted = plain_logits(model, tokenizer, rows.select("text").rows()).argmax(1)
    expected = pytest.approx(100 * (predicted == (rows["label"] == "c1").to_numpy()).mean())
    assert shortcut_probe.audit(model, rows, tokenizer=tokenizer).accuracy.value == expected
    pipeline = tf.pipeline("text-classification", model, tokenizer=tokenizer)
    assert shortcut_probe.audit(pipeline, rows).accuracy.value == expected


@pytest.mark.parametrize("has_folder", [True, False])
def test_after_a_failure_only_a_sample_is_asked_again(has_folder, tmp_path):
    """The second audit reuses the stored answers, and asks about 32 texts again to see that they hold."""
    asked = Counter()
    outages = [ConnectionError("the service is down")]

    def remote(texts):
        if len(asked) > 100 and outages:
            raise outages.pop()
        asked.update(texts)
        return by_case(texts)

    options = {"out": tmp_path} if has_folder else {}
    with pytest.raises(ValueError, match=r"service is down.*answers so far are kept"):
        shortcut_probe.audit(remote, pl.concat([DATA, DATA]), **options)
    assert gap(shortcut_probe.audit(remote, pl.concat([DATA, DATA]), **options)) == 100
    texts_by_times_asked = Counter(asked.values())
    assert sorted(texts_by_times_asked.items())[1:] == [(2, 32)]


def test_calls_are_counted_before_the_first_and_capped(capsys):
    asked = []

    def counted(texts):
        asked.extend(texts)
        return by_case(texts)

    with pytest.raises(ValueError, match="--max-calls is 50"):
        shortcut_probe.audit(counted, DATA, max_calls=50)
    assert asked == []
    assert gap(shortcut_probe.audit(counted, DATA, max_calls=1500)) == 100
    words = capsys.readouterr().err.replace(",", "").split()
    announced = int(next(word for word in words if word.isdigit()))
    assert len(DATA) < len(asked) <= announced <= 1500


def test_an_edited_function_or_refitted_model_gets_no_stored_answers(tmp_path):
    DATA.write_csv(tmp_path / "data.csv")
    flags = [
        "audit",
        f"--model={tmp_path}/mine.py:predict",
        f"--data={tmp_path}/data.csv",
        f"--out={tmp_path}/out",
    ]
    for upper, lower, accuracy in (("c0", "c1", 100), ("c1", "c0", 0)):
        code = f"def predict(texts): return ['{upper}' if text.isupper() else '{lower}' for text in texts]"
        (tmp_path / "mine.py").write_text(code)
        assert main(flags) == 0
        assert json.loads((tmp_path / "out/audit.json").read_text())["accuracy"]["value"] == accuracy
    pipeline = make_pipeline(CountVectorizer(lowercase=False), LogisticRegression())
    for labels, accuracy in ((DATA["label"], 100), (DATA["label"].replace({"c0": "c1", "c1": "c0"}), 0)):
        result = shortcut_probe.audit(pipeline.fit(DATA["text"], labels), DATA, out=tmp_path / "out")
        assert result.accuracy.value == accuracy


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda texts: ["c0"], "one answer for each"),
        (lambda texts: ["ham"] * len(texts), "--labels"),
        (lambda texts: [[0.2, 0.3, 0.5]] * len(texts), "3 numbers"),
        (lambda texts: [[float("nan"), 1]] * len(texts), "NaN"),
        (3, "Give a folder or hub id"),
        ("absent_module:predict", "cannot be imported"),
    ],
)
def test_a_wrong_model_is_explained(model, message):
    with pytest.raises(ValueError, match=message):
        shortcut_probe.audit(model, DATA)


def test_an_unforeseen_error_exits_with_2(monkeypatch, capsys):
    monkeypatch.setattr("shortcut_probe.api.audit", lambda *_, **__: 1 / 0)
    assert main(["audit", "--model=m", "--data=d", "--out=o"]) == 2
    assert "ZeroDivisionError" in capsys.readouterr().err
