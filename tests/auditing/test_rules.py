import numpy as np
import polars as pl
import pytest
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from support.studies import run_in_process
from support.texts import noise

from shortcut_probe.auditing.location import place_of
from shortcut_probe.auditing.retraining import retraining_study
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.data.reading.labelled import read_labelled
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.pipeline.stages.artefacts import read_rows
from shortcut_probe.repairs.refit import refit_head
from shortcut_probe.stats import Estimate, combined, share, worst_group_accuracy


def test_a_difference_has_newcombes_published_interval():
    gap = combined([share(np.arange(70) < 56), share(np.arange(80) < 48)], [1, -1])
    assert (gap.value, gap.low, gap.high) == pytest.approx((20, 5.24, 33.39), abs=0.01)


@pytest.mark.parametrize(
    ("head", "probe", "place"), [(5, 85, "the head"), (5, 55, "both"), (52, 55, "the encoder")]
)
def test_the_place_follows_from_the_two_worst_groups(head, probe, place):
    assert (
        place_of(*(Estimate(value, value - 4, value + 4, 500) for value in (head, probe)), needed=75) == place
    )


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
    features, groups = np.column_stack([labels + rng.normal(0, 0.5, 4000), cue]), 2 * labels + cue
    plain, ours = (
        LogisticRegression().fit(features, labels),
        refit_head(features, labels, groups, np.arange(4000), True),
    )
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
    table.with_columns(
        pl.when(has).then(value).otherwise(name).alias(name) for name, value in edit.items()
    ).write_csv(path := tmp_path / "t.csv")
    config = yaml.safe_load(
        retraining_study(str(tiny_model("gpt2")), ReadOptions(), read_labelled(path, ReadOptions()), cue)
    )
    (job,) = run_in_process(config | {"results_dir": tmp_path}, until="dataset").jobs("dataset")
    sets = read_rows(job.path(""))
    agrees = sets.with_columns(agrees=pl.Series(cue.detect(sets)) == (pl.col("label") == 1))
    shares = [
        agrees.filter(set=name)["agrees"].mean() for name in ("train", "aligned", "clean", "conflicting")
    ]
    assert shares == pytest.approx([0.8, 1, 0.5, 0], abs=0.01)
