"""Repairs of a subject that goes with the label, scored on fair rows with plain scikit-learn."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from support.subjects import OPINIONS, SPORT_WORDS, bag_of_words, notes

from shortcut_probe import AuditResult, RepairResult, audit, repair
from shortcut_probe.cli import main
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.text.embeddings import encoder_for
from shortcut_probe.discovery.candidate import Evidence
from shortcut_probe.repairing.groups import Detector
from shortcut_probe.repairing.proof.no_repair import without_targets
from shortcut_probe.repairing.result import NOTHING_TO_REPAIR
from shortcut_probe.repairing.steps.planner import pseudo_labels
from shortcut_probe.stats import Estimate

pytestmark = pytest.mark.usefixtures("short_audits", "shallow_encoder")
TRAIN = notes(1000, 0.9, 0)
DATA = notes(1200, 0.9, 1)
FAIR = notes(4000, 0.5, 2)  # the subject says nothing about the label
MODEL = bag_of_words(TRAIN)
TWIN = bag_of_words(notes(1000, 0.5, 3))  # an honest model
COLUMN = "column:is_sport=true"


def worst_group(model, rows=FAIR):
    """Return the model's lowest accuracy, in percent, over the combinations of label and subject."""
    hits = rows.with_columns(
        hit=model.predict(rows["text"].to_list()).astype(str) == rows["label"].to_numpy()
    )
    return 100 * hits.group_by("label", "is_sport").agg(pl.mean("hit"))["hit"].min()


def won_back(model, biased=MODEL, twin=TWIN):
    """Return how far its worst group has come from the biased model's to the twin's."""
    assert worst_group(twin) - worst_group(biased) > 10
    return (worst_group(model) - worst_group(biased)) / (worst_group(twin) - worst_group(biased))


def repaired(model=MODEL, data=DATA, **options):
    return repair(model, data, **{"train": TRAIN, "cues": COLUMN, "expected": OPINIONS} | options)


def test_a_pipeline_comes_back_as_a_file_that_opens_without_us_and_has_the_reported_scores(tmp_path):
    weights = MODEL[-1].coef_.copy()
    result = repaired(out=tmp_path / "out")
    model = joblib.load(result.model_file)
    test = DATA[[row - 1 for row in result.rows["test"]]]
    assert (result.outcome, result.model_folder, result.after.from_edits) == ("repaired", None, [])
    assert won_back(model) > 0.85
    assert result.after.worst_group.value == pytest.approx(worst_group(model, test))
    assert result.after.worst_group.low < worst_group(model) < result.after.worst_group.high
    before, after = (100 * m.score(test["text"], test["label"]) for m in (MODEL, model))
    assert f"falls from {before:.0f}% to {after:.0f}%" in repr(result)
    assert np.array_equal(MODEL[-1].coef_, weights)

    code = "import sys, joblib; sys.modules['shortcut_probe'] = None; joblib.load(sys.argv[1]).predict(['a'])"
    subprocess.run([sys.executable, "-c", code, result.model_file], check=True)
    RepairResult.load(tmp_path / "out").save(tmp_path / "copy")
    assert RepairResult.load(tmp_path / "copy").model_file.read_bytes() == result.model_file.read_bytes()


@pytest.mark.parametrize(
    "last",
    [LinearSVC(C=0.01), MultinomialNB(), RandomForestClassifier(30, min_samples_leaf=3, random_state=0)],
    ids=["no probabilities", "bayes", "forest"],
)
@pytest.mark.usefixtures("no_search")
def test_other_estimators_keep_their_class_and_the_type_of_their_labels(last):
    search = GridSearchCV(make_pipeline(CountVectorizer(), last), {"countvectorizer__min_df": [1, 2]}, cv=2)
    biased, twin = (
        clone(search).fit(rows["text"].to_list(), rows["label"].cast(int).to_numpy())
        for rows in (TRAIN, notes(1000, 0.5, 3))
    )
    result = repaired(biased)
    model = joblib.load(result.model_file)
    assert (type(model[-1]), model.classes_.tolist()) == (type(last), [0, 1])
    assert won_back(model, biased, twin) > 0.7


def test_a_model_that_cannot_be_saved_gets_weighted_rows_and_lines_that_use_them(tmp_path, monkeypatch):
    mine = make_pipeline(CountVectorizer(preprocessor=lambda text: text), LogisticRegression(C=0.1))
    result = repaired(mine.fit(TRAIN["text"], TRAIN["label"]), out=tmp_path)
    assert (result.outcome, result.model_file) == ("not repaired", None)
    monkeypatch.chdir(tmp_path)
    made = {}
    exec(result.code, made)
    rows = made["rows"]
    mine.fit(rows["text"], rows["label"], logisticregression__sample_weight=made["weights"])
    assert won_back(mine) > 0.7
    assert np.abs(np.diff(made["offsets"])) == pytest.approx(np.log(9), abs=0.35)


@pytest.mark.usefixtures("no_search")
def test_words_that_stand_for_a_subject_are_judged_on_real_rows_and_production_is_tried():
    train, data = (rows.head(500).drop("is_sport") for rows in (TRAIN, DATA))
    cue = f"terms:{','.join(SPORT_WORDS[:24])}"
    production = notes(200, 0.5, 4)["text"].to_list()
    biased = bag_of_words(train)
    result = repaired(biased, data, train=train, cues=cue, unlabelled=production)
    assert won_back(joblib.load(result.model_file), biased) > 0.7
    assert [tried.step for tried in result.candidates] == ["adjust", "production"]
    assert result.after.from_edits == []


@pytest.mark.usefixtures("no_search")
def test_writing_several_cues_into_the_rows_leaves_each_label_its_share_of_real_rows():
    train, data = (rows.head(500).drop("is_sport") for rows in (TRAIN, DATA))
    cues = [f"terms:{','.join(SPORT_WORDS[start : start + 8])}" for start in (0, 8, 16)]
    biased = bag_of_words(train)
    result = repaired(biased, data, train=train, cues=cues, steps="adjust")
    before, after = (
        np.sum(m.predict(train["text"]) == "1") for m in (biased, joblib.load(result.model_file))
    )
    assert after == pytest.approx(before, abs=1)  # a quantile may fall on either side of one row


@pytest.mark.usefixtures("no_search")
def test_a_column_that_only_the_data_has_is_learned_for_the_training_rows():
    train = TRAIN.head(500)
    biased = bag_of_words(train)
    result = repaired(biased, DATA.head(500), train=train.drop("is_sport"))
    assert won_back(joblib.load(result.model_file), biased) > 0.7


@pytest.mark.usefixtures("no_search")
def test_two_cues_that_cannot_be_edited_are_repaired_together():
    def with_site(rows, agreement):
        is_old = (rows["label"] == "1").to_numpy() == (np.random.default_rng(9).random(len(rows)) < agreement)
        return rows.with_columns(is_old=is_old).with_columns(
            text=pl.when("is_old").then("thus " + pl.col("text")).otherwise("text")
        )

    train = with_site(TRAIN, 0.85)
    data = with_site(DATA, 0.85)
    fair = with_site(FAIR, 0.5)
    biased = bag_of_words(train)
    result = repaired(biased, data, train=train, cues=[COLUMN, "column:is_old=true"])
    for model, scores in ((biased, result.before), (joblib.load(result.model_file), result.after)):
        truth = min(worst_group(model, rows) for rows in (fair, fair.with_columns(is_sport="is_old")))
        assert scores.worst_group.low < truth < scores.worst_group.high
    assert truth > worst_group(TWIN) - 8


@pytest.mark.usefixtures("no_search")
def test_a_footer_that_gives_the_label_away_does_not_make_the_original_look_good():
    footer = pl.col("text") + " sent by my old pager"
    train, data = (
        rows.with_columns(pl.when(label="0").then(footer).otherwise("text")) for rows in (TRAIN, DATA)
    )
    result = repaired(bag_of_words(train), data, train=train, cues=[COLUMN, "closing:sent by my old pager"])
    assert result.before.neutral.value < 70
    assert result.after.from_edits == ["neutral", "worst_group"]
    assert "Worst group (our edits)" in repr(result)
    assert (
        min(worst_group(joblib.load(result.model_file), rows) for rows in (FAIR, FAIR.with_columns(footer)))
        > 75
    )


@pytest.mark.usefixtures("no_search")
def test_with_several_labels_each_keeps_its_share():
    def third(rows):
        is_third = np.arange(len(rows)) % 4 == 0
        return rows.with_columns(
            text=pl.when(is_third).then(pl.col("text").str.replace(r"\w+$", "odd")).otherwise("text"),
            label=pl.when(is_third).then(pl.lit("2")).otherwise("label"),
        )

    train, data, fair = map(third, (TRAIN, DATA, FAIR))
    biased = bag_of_words(train)
    result = repaired(biased, data, train=train)
    model = joblib.load(result.model_file)
    before, after = (np.unique(m.predict(train["text"]), return_counts=True)[1] for m in (biased, model))
    assert after == pytest.approx(before, abs=5)
    assert worst_group(model, fair) > worst_group(biased, fair) + 20


def test_too_few_rows_that_conflict_prove_nothing_and_the_listed_ones_are_trained_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = notes(300, 0.97, 5)
    data = notes(400, 0.98, 6)
    production = notes(300, 0.5, 7)
    biased = bag_of_words(train)
    joblib.dump(biased, "model.joblib")
    for name, rows in (("train", train), ("data", data), ("new", production.drop("label"))):
        rows.write_csv(f"{name}.csv")
    flags = "repair --model model.joblib --allow-pickle --data data.csv --train train.csv --out out"
    flags = [*flags.split(), "--unlabelled", "new.csv", "--cue", COLUMN, "--steps", "adjust"]
    assert main(flags) != 0
    first = RepairResult.load("out")
    counts = [len(train.filter(is_sport=is_sport, label=str(1 - is_sport))) for is_sport in (True, False)]
    assert [lack["for_train"] for lack in first.to_collect] == [100 - count for count in counts]

    listed = pl.read_csv(first.to_label_file).drop("label")
    listed = listed.join(production.unique("text", keep="first"), "text").sort("row")  # a join has no order
    assert (listed["is_sport"] != (listed["label"] == "1")).mean() > 0.7  # half of production's are
    listed.select("row", "text", "label").write_csv(first.to_label_file)
    filled = first.to_label_file.read_bytes()
    main([*flags, "--labelled", str(first.to_label_file)])
    second = RepairResult.load("out")
    assert worst_group(joblib.load(second.model_file)) > worst_group(biased) + 40
    assert len({*listed["text"]} & {*pl.read_csv("out/weighted.csv")["text"]}) >= len(listed) // 2
    assert Path("out/conflicts_to_label.csv").read_bytes() == filled
    assert min(second.rows["test"]) < 0  # some test rows are from the list
    assert second.outcome == "inconclusive"


@pytest.mark.usefixtures("no_search")
def test_rows_that_conflict_only_in_the_data_are_trained_on_and_never_scored():
    train = notes(600, 1, 5)
    data = notes(800, 0.5, 6)
    biased = bag_of_words(train)
    result = repaired(biased, data, train=train)
    trained = {*pl.read_csv(result.train_file)["text"]}
    chosen, test = (
        {*data["text"].gather([n - 1 for n in result.rows[part]])} for part in ("validation", "test")
    )
    assert (len(trained & chosen), trained & test) == (pytest.approx(200, abs=5), set())
    assert won_back(joblib.load(result.model_file), biased) > 0.85


def test_a_fair_model_needs_enough_rows_to_be_called_so():
    assert repaired(TWIN).outcome == "nothing to repair"
    assert repaired(TWIN, DATA.head(200)).outcome != "nothing to repair"


def test_a_cue_for_review_is_not_trained_out_unless_it_is_named():
    found = audit(MODEL, DATA, train=TRAIN, expected=OPINIONS)
    question = next(cue for cue in found.cues if cue.id.startswith("column:is_sport"))
    result = repaired(cues=(), audit=found)
    assert (found.shortcuts, result.cues, result.model_file, result.exit_code) == ([], [], None, 3)
    named = repaired(cues=question.id, audit=found)
    assert won_back(joblib.load(named.model_file)) > 0.85


@pytest.fixture(scope="module")
def named(no_topics, tmp_path_factory):
    """Return an audit in which the subject was named, and so found to be a shortcut."""
    out = tmp_path_factory.mktemp("audit")  # without stored answers, a repair would audit again
    audit(MODEL, DATA, train=TRAIN, cues=COLUMN, expected=OPINIONS, out=out)
    return AuditResult.load(out)


def test_a_shortcut_that_the_user_has_accepted_is_left_alone(named):
    result = repaired(cues=(), audit=named, expected=[*OPINIONS, *(cue.id for cue in named.shortcuts)])
    assert (len(named.shortcuts), result.outcome, result.model_file) == (1, "nothing to repair", None)


def test_after_a_pass_a_link_that_may_have_broken_must_be_known_to_cost_little():
    passed = audit(TWIN, DATA.head(600), train=TRAIN.head(600), expected=OPINIONS)
    assert passed.outcome == "pass"

    def with_cue(most, left):
        cue = replace(passed.cues[0], id="word:soup", cue="word:soup", status="for review")
        link = Evidence(link_left=left and Estimate(left, left - 70, left + 70, 300))
        return replace(passed, cues=[replace(cue, cost=Estimate(3, 1, most, 600), evidence=link)])

    def outcome(most, left):
        return without_targets(with_cue(most, left), False, lambda cue: False)["outcome"]

    assert outcome(9, 15) == "inconclusive"
    assert {outcome(4, 15), outcome(9, 80), outcome(9, None)} == {NOTHING_TO_REPAIR}


@pytest.mark.parametrize(
    ("ruling", "outcome"),
    [("word:soup", NOTHING_TO_REPAIR), ("soup", NOTHING_TO_REPAIR), ("word:pie", "inconclusive")],
)
def test_with_every_shortcut_accepted_another_cue_in_doubt_needs_its_own_ruling(named, ruling, outcome):
    (shortcut,) = named.shortcuts
    doubtful = replace(shortcut, id="word:soup", cue="word:soup", status="for review", gap=None)
    doubtful = replace(doubtful, evidence=Evidence(link_left=Estimate(15, -55, 85, 300)))
    found = replace(named, cues=[shortcut, doubtful])
    assert repaired(cues=(), audit=found, expected=[shortcut.id, ruling]).outcome == outcome


def test_a_detector_corrects_most_mistakes_of_a_rough_one():
    is_wrong = np.random.default_rng(0).random(500) < 0.08
    rows = TRAIN.head(500).with_row_index("row", 1).with_columns(text_pair=pl.lit(None, pl.String))
    rows = rows.with_columns((rows["is_sport"] != pl.Series(is_wrong)).cast(str).alias("column:rough"))
    detector = Detector(parse_cue("column:rough=true", False), rows, encoder_for(SPORT_WORDS))
    assert np.sum((detector.chances(rows) > 0.5) != rows["is_sport"].to_numpy()) < is_wrong.sum() / 2
    from_production = (rows.with_columns(row=-1, label=pl.lit(label)) for label in "01")
    assert np.array_equal(*map(detector.chances, from_production))


@pytest.mark.parametrize("seed", range(5))
def test_pseudo_labels_do_not_follow_what_a_group_adds_to_the_scores(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=900)
    groups = rng.integers(3, size=900)
    scores = 3 * np.eye(3)[labels] + 4 * np.eye(3)[groups] + rng.normal(0, 0.5, (900, 3))
    assert np.mean(scores.argmax(1) == labels) < 0.5
    assert np.mean(pseudo_labels(scores, groups, ["0", "1", "2"]).cast(int).to_numpy() == labels) > 0.9
