"""What has changed in production, against planted changes whose true cost the test can compute."""

import numpy as np
import polars as pl
import pytest
from support.reviews import HONEST, leaning_on, reviews
from support.texts import planted

from shortcut_probe import AuditResult, audit
from shortcut_probe.errors import UserError
from shortcut_probe.production.labelling import sample_to_label
from shortcut_probe.production.moved_cues import find_moved_cues

pytestmark = pytest.mark.usefixtures("shallow_encoder", "short_audits")


def edited(rows, edit, share):
    """Apply the edit to this share of the rows, whatever their labels."""
    texts = [edit(text) if index < share * len(rows) else text for index, text in enumerate(rows["text"])]
    return rows.with_columns(text=pl.Series(texts))


def moved(data, production):
    tables = (rows.select("text", text_pair=pl.lit(None, pl.String)) for rows in (data, production))
    return [cue.spec(False) for cue in find_moved_cues(*tables)]


def accuracy(model, rows):
    return 100 * np.mean((model(rows["text"]) > 0.5) == (rows["label"] == "pos").to_numpy())


@pytest.mark.parametrize("rows", [50, 2000])
def test_two_samples_of_one_source_have_no_moved_cue(rows):
    assert [moved(reviews(500, seed), reviews(rows, seed + 50)) for seed in range(10)] == [[]] * 10


@pytest.mark.parametrize(
    ("edit", "spec"),
    [
        ("{} https://t.co/ab".format, "web:link"),  # and not the words "https" or "co"
        ("RT @ann: {}".format, "web:retweet"),
        (str.upper, "case:upper"),
        ("{} urgent".format, "word:urgent"),
    ],
)
@pytest.mark.parametrize("has_risen", [True, False])
def test_a_planted_change_is_named_once(edit, spec, has_risen):
    plain = reviews(400, 0).with_columns(pl.col("text").str.strip_suffix(" ."))
    changed = edited(reviews(400, 1).with_columns(pl.col("text").str.strip_suffix(" .")), edit, 0.4)
    if has_risen:
        assert moved(plain, changed) == [spec]
    else:  # these texts are otherwise in lower case, so less of one case is more of the other
        assert moved(changed, plain) == [spec.replace("upper", "lower")]


def test_a_change_that_comes_with_another_does_not_hide_it():
    assert moved(reviews(400, 0), edited(reviews(400, 1), "{} https://t.co/ab".format, 0.5)) == ["web:link"]
    assert moved(reviews(400, 0), edited(reviews(400, 1), "{} urgent".format, 0.5)) == [
        "closing:.",
        "word:urgent",
    ]


def test_longer_texts_are_a_change_of_length_and_not_of_their_words():
    short = reviews(600, 0)
    parts = [reviews(600, seed)["text"] for seed in (1, 2, 3, 4)]
    long = pl.DataFrame({"text": [" ".join(texts) for texts in zip(*parts, strict=True)]})
    (spec,) = moved(short, long)
    assert spec.startswith("length:")


def test_the_first_text_of_a_pair_is_compared_too():
    data = reviews(300, 0).select("text", text_pair=reviews(300, 1)["text"])
    production = reviews(300, 2).select(text="@ann " + pl.col("text"), text_pair=reviews(300, 3)["text"])
    assert [cue.spec(True) for cue in find_moved_cues(data, production)] == ["first:web:mention"]


@pytest.mark.parametrize("size", [50, 200, 5000])
def test_about_as_many_rows_are_drawn_as_were_asked_for(size):
    chances = np.random.default_rng(0).random(2000)
    drawn, stands_for = sample_to_label(chances, np.ones(2000), size, seed=0)
    assert len(set(drawn)) == pytest.approx(min(size, 2000), rel=0.1)
    assert stands_for.sum() == pytest.approx(2000, rel=0.1)


def test_too_few_rows_to_label_are_refused_at_once():
    with pytest.raises(UserError, match="--to-label is 5"):
        audit(leaning_on(), reviews(10, 0), unlabelled=["a"], to_label=5)


DATA = reviews(600, 1)
WITH_LINKS = edited(reviews(600, 2), "{} https://t.co/ab".format, 0.6)


def run(model, production, data=DATA, **options):
    return audit(model, data, unlabelled=production["text"].to_list(), expected=HONEST, **options)


def test_an_audit_measures_what_a_new_cue_costs_and_how_much_of_the_fall_that_is(tmp_path):
    model = leaning_on("https")
    result = run(model, WITH_LINKS, out=tmp_path, to_label=200)
    link = result.drift.cues[0]
    truth = accuracy(model, DATA) - accuracy(model, WITH_LINKS)
    assert (link.cue, link.in_data.value) == ("web:link", 0)
    assert link.in_production.value == pytest.approx(60, abs=1)
    assert 15 < link.cost.low < truth < link.cost.high
    assert result.drift.explained.low < truth < result.drift.explained.high
    negative = next(answer for answer in result.drift.answers if answer.label == "neg")
    assert negative.in_production.value == pytest.approx(100 * np.mean(model(WITH_LINKS["text"]) < 0.5))
    assert AuditResult.load(tmp_path).drift == result.drift
    for text in (repr(result), *((tmp_path / name).read_text() for name in ("report.html", "summary.md"))):
        assert text.count(f"which costs about {link.cost.value:.0f} points") == 1

    # In the second file, the labels have also changed their meaning, which no edit can imitate.
    sample = pl.DataFrame(result.to_label).drop("text_pair")
    assert len(sample) == pytest.approx(200, rel=0.2)
    labels = WITH_LINKS["label"][sample["row"] - 1]
    unexplained = run(model, WITH_LINKS, labelled=sample.with_columns(label=labels)).drift.unexplained
    assert unexplained.low < 0 < unexplained.high
    flipped = labels.replace({"pos": "neg", "neg": "pos"})
    assert run(model, WITH_LINKS, labelled=sample.with_columns(label=flipped)).drift.unexplained.low > 10


def test_an_audit_finds_no_cost_where_the_model_ignores_the_change():
    result = run(leaning_on(), WITH_LINKS)
    assert result.drift.cues[0].cue == "web:link"
    assert result.drift.explained.value == 0
    assert "cost no clear accuracy" in repr(result)


def test_an_audit_measures_a_link_that_predicted_the_label_and_has_vanished():
    data = planted(DATA, "{} https://t.co/ab".format, 0.9, "pos")

    def model(texts):
        return np.array([0.9 if "https" in text else 0.1 for text in texts])

    result = run(model, reviews(600, 2), data=data)
    truth = accuracy(model, data) - accuracy(model, DATA)
    assert result.drift.cues[0].cue == "web:link"
    assert result.drift.cues[0].cost.value == pytest.approx(truth, abs=1)
    assert result.exit_code() != 0


def test_an_audit_of_unchanged_text_says_nothing_of_drift(tmp_path):
    result = run(leaning_on(), reviews(600, 2), out=tmp_path)
    assert (result.drift.cues, result.drift.explained) == ([], None)
    assert "What has changed" not in (tmp_path / "report.html").read_text()
