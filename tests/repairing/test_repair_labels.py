"""Labels from production are enough for a repair, and are never the judge of a model that has seen them."""

import shlex

import joblib
import numpy as np
import polars as pl
import pytest
from support.subjects import BLAME, OPINIONS, PRAISE, accuracy, bag_of_words, filled_in, notes

from shortcut_probe import RepairResult, audit, repair
from shortcut_probe.cli import main
from shortcut_probe.errors import UserError
from shortcut_probe.repairing.adapting.teacher import Teacher

pytestmark = pytest.mark.usefixtures("short_audits", "shallow_encoder", "no_topics")


def rows(count, seed, share=0.5):
    return notes(count, 0.5, seed, share).drop("is_sport")


def in_slang(table):
    """Return the notes with words of opinion that the model has never seen. They are model-written."""
    slang = {word: ("lit", "dope")[number % 2] for number, word in enumerate(PRAISE)}
    slang |= {word: ("meh", "whack")[number % 2] for number, word in enumerate(BLAME)}
    return table.with_columns(pl.col("text").str.replace_many(slang))


TRAIN = rows(600, 0)
DATA = rows(600, 1)
MODEL = bag_of_words(TRAIN)
PRODUCTION = in_slang(rows(500, 2))
FRESH = in_slang(rows(3000, 3))  # more of production, which no repair sees
GIVEN = {"train": TRAIN, "expected": OPINIONS}


def labels_for(production, count):
    asked = audit(MODEL, DATA, unlabelled=production["text"], to_label=count, **GIVEN)
    return filled_in(asked, production)


def repaired(production, labels, **options):
    return repair(MODEL, DATA, unlabelled=production["text"], labelled=labels, **GIVEN | options)


@pytest.fixture(scope="module")
def labels(shallow_encoder, no_topics):
    return labels_for(PRODUCTION, 150)


@pytest.fixture(scope="module")
def result(labels, tmp_path_factory):
    return repaired(PRODUCTION, labels, out=tmp_path_factory.mktemp("repair"))


def test_labels_alone_repair_a_model_and_the_reported_figures_cover_the_truth(result, labels):
    model = joblib.load(result.model_file)
    truth = accuracy(model, FRESH)
    gain = result.gain_in_production
    assert (result.outcome, result.exit_code, result.cues) == ("repaired", 0, [])
    assert 0 < gain.low < truth - accuracy(MODEL, FRESH) < gain.high
    assert result.adaptation.after.low < truth < result.adaptation.after.high
    assert truth > accuracy(MODEL, DATA) - 5 > accuracy(MODEL, FRESH) + 25
    assert [*result.adaptation.tried] == ["taught", "weighted", "edited", "labels", "none"]
    assert f"--to-label {round(len(labels) / 25) * 50}." in repr(result)
    assert f"In production, by your {len(labels)} labels" in result._repr_html_()


def test_it_is_stored_whole_and_is_not_trained_again(result, labels, tmp_path, monkeypatch):
    result.save(tmp_path)
    assert RepairResult.load(tmp_path) == result
    monkeypatch.setattr("shortcut_probe.repairing.run.Offer", None)
    assert repaired(PRODUCTION, labels, out=result.model_file.parent) == result


def test_labels_that_are_noise_prove_nothing_though_the_new_model_knows_them_by_heart():
    """Each text gets a word of its own, so a model can learn any labels."""
    noise = np.random.default_rng(0).integers(2, size=len(PRODUCTION)).astype(str)
    own_word = pl.format("{} ticket{}", "text", pl.int_range(pl.len()))
    production = PRODUCTION.with_columns(text=own_word, label=noise)
    labels = labels_for(production, 100)
    result = repaired(production, labels, steps="weighted")
    assert result.exit_code == 3
    assert result.adaptation.tried["weighted"].high < 65
    if result.step:
        assert accuracy(joblib.load(result.model_file), labels) > 75
        assert "too few to prove a gain" in result.sentence


def test_a_model_is_never_judged_by_the_labels_that_it_was_trained_on(result, labels):
    model = joblib.load(result.model_file)
    options = GIVEN | {"unlabelled": PRODUCTION["text"]}
    for command in (audit, repair):
        with pytest.raises(UserError, match=f"A repair trained this model on {len(labels)} rows"):
            command(model, DATA, labelled=labels, **options)
    asked = audit(model, DATA, to_label=200, **options)
    assert {row["text"] for row in asked.to_label}.isdisjoint(labels["text"])
    forecast = audit(model, DATA, labelled=filled_in(asked, PRODUCTION), **options).forecast
    assert forecast.low < accuracy(model, FRESH) < forecast.high


def test_labels_that_were_not_drawn_at_random_are_trained_on_but_prove_nothing():
    result = repaired(PRODUCTION, PRODUCTION.head(100))
    assert (result.outcome, result.gain_in_production) == ("inconclusive", None)
    assert "too few to prove" in result.sentence
    assert accuracy(joblib.load(result.model_file), FRESH) > accuracy(MODEL, FRESH) + 20


def test_a_class_that_production_lacks_is_not_forgotten():
    production = rows(500, 4, share=0)
    result = repaired(production, labels_for(production, 150))
    model = joblib.load(result.model_file)
    others = DATA.filter(label="1")
    plain = bag_of_words(pl.concat([TRAIN, production, production]))
    assert accuracy(plain, others) < accuracy(MODEL, others) - 5 < accuracy(model, others)
    assert result.adaptation.scarce_classes.after.value == pytest.approx(accuracy(model, others))


def test_no_model_is_offered_that_gains_accuracy_by_giving_up_a_rare_class():
    """In production, nothing shows which rows have the rare label, so it pays never to give it."""
    production = rows(500, 6).with_columns(label=(pl.int_range(pl.len()) % 8 == 0).cast(int).cast(str))
    result = repaired(production, labels_for(production, 300), steps=["taught", "weighted"])
    assert (result.step, result.exit_code) == (None, 3)
    assert sum("loses too much on a class" in note for note in result.notes) == 2


def test_a_correction_that_harms_the_model_is_left_out_of_training_on_labels(labels):
    """The named words carry the whole label, so a model without them is no use."""
    cues = [f"terms:{','.join(words)}" for words in (PRAISE, BLAME)]
    result = repaired(PRODUCTION, labels, cues=cues, expected=None)
    assert result.outcome == "partly repaired"
    assert accuracy(joblib.load(result.model_file), DATA) > 75  # the correction would leave 50


def test_where_nothing_has_changed_no_repair_is_claimed():
    production = rows(500, 5)
    result = repaired(production, labels_for(production, 100))
    assert (result.outcome, result.exit_code) == ("nothing to repair", 0)


def test_labels_that_cannot_rule_out_a_large_fall_never_leave_nothing_to_repair():
    production = rows(500, 5)
    is_right = pl.Series(MODEL.predict(production["text"]) == production["label"].to_numpy())
    few = pl.concat([production.filter(is_right).head(13), production.filter(~is_right).head(7)])
    labels = few.with_columns(stands_for=len(production) / len(few))
    audited = audit(MODEL, DATA, unlabelled=production["text"], labelled=labels, **GIVEN)
    assert audited.fall.low < 0 and audited.fall.high > 25 and audited.outcome == "inconclusive"
    assert repaired(production, labels, audit=audited).outcome == "inconclusive"


def test_the_teacher_reads_only_the_labels_that_it_is_given_and_follows_a_better_model():
    labelled, unlabelled = (
        part.with_columns(text_pair=pl.lit(None, pl.String)) for part in (PRODUCTION[:90], PRODUCTION[90:])
    )
    train = TRAIN.with_columns(text_pair=pl.lit(None, pl.String))
    is_known = np.arange(90) < 60

    def taught(labelled, chances):
        teacher = Teacher(
            train, labelled, unlabelled, chances, ["0", "1"], "sentence-transformers/all-MiniLM-L6-v2"
        )
        return teacher.taught_rows(is_known)["label"]

    no_help = np.full((len(PRODUCTION), 2), 0.5)
    changed = labelled.with_columns(label=pl.when(pl.Series(is_known)).then("label").otherwise(pl.lit("1")))
    assert taught(labelled, no_help).equals(taught(changed, no_help))
    perfect = np.eye(2)[PRODUCTION["label"].cast(int)]
    alone, helped = (
        (taught(labelled, chances) == unlabelled["label"]).mean() for chances in (no_help, perfect)
    )
    assert 0.75 < alone < 0.93 < helped


def test_the_audit_prints_the_command_that_trains_on_the_labels(labels, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tables = {"train": TRAIN, "data": DATA, "unlabelled": PRODUCTION.drop("label"), "labelled": labels}
    for role, table in tables.items():
        table.write_csv(f"{role}.csv")
    joblib.dump(MODEL, "model.joblib")
    (tmp_path / "rulings.txt").write_text("\n".join(OPINIONS))
    flags = ["--expected=rulings.txt", *(f"--{role}={role}.csv" for role in tables)]
    assert (
        main(["audit", "--model=model.joblib", "--allow-pickle", *flags, "--out=a", "--fail-above=10"]) == 1
    )
    output = capsys.readouterr().out
    assert output.count("Failed. Accuracy falls by about") == 1
    assert main(shlex.split(output.splitlines()[-1])[1:]) == 0
    assert accuracy(joblib.load("a/repair/model.joblib"), FRESH) > accuracy(MODEL, FRESH) + 20
