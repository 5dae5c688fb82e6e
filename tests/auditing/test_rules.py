"""The statistics behind an audit's last step: locating a fault, refitting the head, and retraining."""

from collections import Counter
from unittest import mock

import numpy as np
import polars as pl
import pytest
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from support.reviews import leaning_on, reviews
from support.studies import run_in_process
from support.texts import noise

from shortcut_probe import audit
from shortcut_probe.auditing.locating.location import place_of
from shortcut_probe.auditing.locating.retraining import retraining_study
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.data.reading.labelled import read_labelled
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.discovery.links import link_breaks
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.stats import share, weighted_sum, worst_group_accuracy
from shortcut_probe.training.refit import refit_head

pytestmark = pytest.mark.usefixtures("short_audits")


def test_a_difference_has_newcombes_published_interval():
    gap = weighted_sum([share(np.arange(70) < 56), share(np.arange(80) < 48)], [1, -1])
    assert (gap.value, gap.low, gap.high) == pytest.approx((20, 5.24, 33.39), abs=0.01)


def test_a_merged_label_accepts_all_but_one_answer():
    allowed = allowed_answers(pl.Series(["non-b", "b"]), ["a", "b", "c"])
    assert allowed.tolist() == [[True, False, True], [False, True, False]]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("has_bias", [True, False])
def test_on_balanced_rows_the_head_is_scikit_learns_with_the_scaler_folded_in(classes, has_bias):
    labels = np.arange(300) % classes
    features = (np.random.default_rng(0).normal(size=(300, 5)) + np.eye(5)[labels]) * np.arange(1, 6) + 2
    head = refit_head(features, labels, labels, np.arange(300), has_bias)
    scaled = StandardScaler(with_mean=has_bias).fit_transform(features)
    expected = (
        LogisticRegression(C=head.C, fit_intercept=has_bias, max_iter=5000)
        .fit(scaled, labels)
        .predict_proba(scaled)
    )
    odds = np.exp(features @ head.weights.T + head.bias)
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), expected, atol=1e-4)
    assert has_bias or not head.bias.any()


def test_the_refit_ignores_a_cue_that_a_plain_fit_follows():
    rng = np.random.default_rng(0)
    labels = np.arange(4000) % 2
    cue = np.where(rng.random(4000) < 0.95, labels, 1 - labels)
    features = np.column_stack([labels + rng.normal(0, 0.5, 4000), cue])
    groups = 2 * labels + cue
    plain = LogisticRegression().fit(features, labels)
    ours = refit_head(features, labels, groups, np.arange(4000), True)
    assert worst_group_accuracy(plain.predict(features) == labels, groups)[0] < 0.5
    assert worst_group_accuracy(ours.predict(features) == labels, groups)[0] > 0.75


@pytest.mark.parametrize(
    "spec", ["overlap:at-least-1", "first:upper", "first:opening:so:", "first:regex:^so:"]
)
def test_the_retraining_study_points_its_cue_at_the_label_that_the_file_does(tiny_model, tmp_path, spec):
    cue = parse_cue(spec, has_pairs=True)
    table = (
        noise(2400, classes=3)
        .rename({"text": "premise"})
        .with_columns(hypothesis=noise(2400, 1)["text"] + " zz")
    )
    has = pl.int_range(pl.len()) % 10 < pl.when(label="c1").then(8).otherwise(2)
    edits = {
        "overlap": {"hypothesis": pl.col("premise")},
        "case": {"premise": pl.col("premise").str.to_uppercase()},
    }
    edit = edits.get(cue.type, {"premise": "so: " + pl.col("premise")})
    path = tmp_path / "t.csv"
    columns = [pl.when(has).then(value).otherwise(name).alias(name) for name, value in edit.items()]
    table.with_columns(columns).write_csv(path)
    config = yaml.safe_load(
        retraining_study(str(tiny_model("gpt2")), 16, ReadOptions(), read_labelled(path, ReadOptions()), cue)
    )
    job = run_in_process(config | {"results_dir": tmp_path}, until="dataset").jobs("dataset")[0]
    sets = read_rows(job.path(""))
    agrees = sets.with_columns(agrees=pl.Series(cue.detect(sets)) == (pl.col("label") == 1))
    shares = [
        agrees.filter(set=name)["agrees"].mean() for name in ("train", "aligned", "clean", "conflicting")
    ]
    assert shares == pytest.approx([0.8, 1, 0.5, 0], abs=0.01)


def places(rows, probe, head=0.05, trials=400):
    """Return how often each place is blamed, for a probe with these true accuracies in its four groups."""
    rng = np.random.default_rng(0)
    found = Counter()
    for _ in range(trials):
        groups = [share(rng.random(rows) < accuracy) for accuracy in probe]
        twins = [groups[index] for index in (1, 0, 3, 2)]
        found[place_of(share(rng.random(rows) < head), groups, twins, 50)[0]] += 1 / trials
    return found


@pytest.mark.parametrize("rows", [30, 100, 400])
@pytest.mark.parametrize("accuracy", [0.7, 0.85])
def test_a_sound_encoder_is_blamed_in_at_most_one_trial_in_twenty(rows, accuracy):
    found = places(rows, [accuracy] * 4)
    assert found["both"] + found["the encoder"] <= 0.05


def test_with_enough_rows_each_place_is_found_and_a_damaged_encoder_is_not_cleared():
    assert places(400, [0.85] * 4, trials=50)["the head"] > 0.95
    assert places(400, [0.85, 0.55, 0.6, 0.85], trials=50)["both"] > 0.95
    assert places(150, [0.5] * 4, head=0, trials=50)["the encoder"] > 0.95
    assert places(30, [0.85, 0.55, 0.6, 0.85])["the head"] <= 0.05


def test_a_new_head_repairs_two_cues_or_says_which_remains():
    class Linear(Predictor):
        """A model whose states are a review's meaning and whether it has each of two words."""

        labels = ("neg", "pos")
        has_states = has_head = has_bias = True

        def __init__(self, hides):
            self.hides = hides

        def identity(self):
            return None

        def with_all_layers(self):
            return Linear(None)

        def predict(self, texts):
            texts = pl.Series([text for text, _ in texts])
            first, second = (texts.str.contains(word).to_numpy() for word in ("zebra", "okapi"))
            meaning = np.log(1 / leaning_on()(texts) - 1)
            # Where it hides, the second cue is mixed into the meaning, and no head can take it out.
            states = np.column_stack(
                [meaning + 2 * second * bool(self.hides), first, second * (not self.hides)]
            )
            logits = np.column_stack([meaning + 10 * first + 2 * second, 0 * meaning])
            return Predictions(
                logits, first & False, states[:, None] if self.hides is None else states, states
            )

    rows = reviews(1200, 0)
    for hides, remaining in ((False, []), (True, ['word: "okapi"'])):
        with mock.patch("shortcut_probe.auditing.run.open_predictor", return_value=Linear(hides)):
            repair = audit(None, rows, cues=["word:zebra", "word:okapi"]).repair
        assert (repair.remaining, repair.is_enough) == (remaining, not remaining)


@pytest.mark.parametrize(("agree", "conflict", "is_shifted"), [(0, 0, False), (5, 0, False), (40, 40, True)])
def test_only_rows_that_conflict_with_a_cue_show_that_the_data_does_not_follow_it(
    agree, conflict, is_shifted
):
    def table(*counts):
        return np.repeat([True, True, False, False], counts), np.repeat([True, False] * 2, counts)

    assert link_breaks(table(400, 0, 0, 400), table(agree, conflict, 150, 150)) == is_shifted
