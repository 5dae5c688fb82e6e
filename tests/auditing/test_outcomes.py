"""What the audit says when it cannot vouch for a model, and how it counts."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import confusion_matrix
from support.classifiers import tiny_classifier
from support.reviews import inside, leaning_on, reviews
from support.texts import noise, planted

from shortcut_probe import audit, scan
from shortcut_probe.auditing.locating.hard_rows import folds_apart
from shortcut_probe.auditing.reading.inputs import with_split_groups
from shortcut_probe.cli import main
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.effects.editing import both_forms
from shortcut_probe.effects.scored import texts_in
from shortcut_probe.models.opening import open_predictor
from shortcut_probe.models.options import ModelOptions, Task

pytestmark = pytest.mark.usefixtures("short_audits")
DATA = reviews(600, 2)
SHOUTED = planted(noise(400), str.upper, 0.9)


def by_case(texts):
    """Classify each text by its letter case alone."""
    return ["c0" if text.isupper() else "c1" for text in texts]


def single(texts):
    """Return a table of texts that are not pairs."""
    return pl.DataFrame({"text": texts}).with_columns(text_pair=pl.lit(None, pl.String))


@pytest.mark.parametrize("has_train", [True, False])
def test_swapped_labels_are_no_pass(has_train):
    data, train = (planted(rows, str.upper, 0.9, "neg") for rows in (DATA, reviews(600, 11)))
    result = audit(
        lambda texts: ["pos" if text.isupper() else "neg" for text in texts],
        data,
        train=train if has_train else None,
    )
    assert (result.outcome, result.exit_code(10)) == ("inconclusive", 3)
    assert "far below chance: are the labels swapped?" in result.sentence


def test_two_swapped_labels_of_many_and_a_constant_model_are_no_pass():
    rows = noise(600, classes=4)
    answers = dict(rows.with_columns(pl.col("label").replace({"c0": "c1", "c1": "c0"})).rows())
    assert "are they swapped?" in audit(lambda texts: [answers.get(t, "c0") for t in texts], rows).doubts[0]
    assert "not clearly above chance" in audit(lambda texts: ["c0"] * len(texts), rows).sentence


def test_too_few_rows_names_the_group_and_exits_with_3(tmp_path, capsys):
    pl.concat([DATA.filter(label="pos"), DATA.filter(label="neg").head(4)]).write_csv(tmp_path / "data.csv")
    (tmp_path / "mine.py").write_text("from support.reviews import leaning_on\nmodel = leaning_on()")
    flags = [f"--model={tmp_path}/mine.py:model", f"--data={tmp_path}/data.csv", f"--out={tmp_path}/out"]
    assert main(["audit", *flags, "--cue=word:zebra", "--fail-above=10"]) == 3
    output = capsys.readouterr().out
    assert "It needs 30 rows with" in output
    assert "and has 4." in output
    assert main(["audit", *flags]) == 0


@pytest.mark.parametrize("train", [None, reviews(600, 3)])
def test_a_gate_fails_on_a_large_gap_that_no_rows_explain(train):
    result = audit(leaning_on("^[^a-z]*$"), DATA, train=train, cues="upper")
    assert (result.cues[0].status, result.outcome, result.exit_code(10)) == ("sensitive", "shortcut", 1)


def test_a_column_that_repeats_the_label_is_a_leak_and_hides_no_cue():
    rows = SHOUTED.with_columns(code=pl.col("label").replace({"c0": "7", "c1": "9"}))
    result = audit(by_case, rows, label="label")
    found = scan(rows, label="label")
    assert result.leaks == found.leaks == ["code"]
    assert (result.cues[0].gap.value, found.cues[0]["type"]) == (100, "case")


def test_a_challenge_set_is_compared_like_with_like():
    """A challenge set's accuracy is balanced over classes, so it must not be set against plain accuracy."""
    rows = reviews(6000, 3).filter((pl.col("label") == "neg") | (pl.int_range(pl.len()) % 8 == 0))
    shy = leaning_on(r"\.", -1.5)  # it misses about half of the rare class
    same = audit(shy, rows[::2], challenge=rows[1::2])
    assert same.accuracy.low > same.challenge_accuracy.high + 10
    assert not same.challenge_failed
    harder = rows[1::2].with_columns(pl.col("label").shuffle(0))
    assert audit(leaning_on(), rows[::2], challenge=harder).exit_code(99) == 1


def test_error_rates_by_class_slice_and_identity_term_are_scikit_learns():
    rows = planted(DATA, inside("Muslims"), 0.3, "pos").with_columns(site=pl.int_range(pl.len()) % 3)
    model = leaning_on("Muslims")
    result = audit(model, rows, slices="site", label="label")
    rows = rows.unique(["text", "label"], keep="first")
    rows = rows.with_columns(answer=np.where(model(rows["text"]) > 0.5, "pos", "neg"))
    parts = {(part.by, part.value): part for part in result.slices}
    for found, chosen in ((result, rows), (parts["site", "1"], rows.filter(site=1))):
        matrix = 100 * confusion_matrix(chosen["label"], chosen["answer"], normalize="true")
        rates = found.classes[1]
        values = [rates.false_positives.value, rates.false_negatives.value, rates.accuracy.value]
        assert values == pytest.approx(matrix.ravel()[1:])
    assert parts["identity term", "Muslims"].accuracy.value == 0
    with pytest.raises(ValueError, match="has no column 'shop'"):
        audit(model, rows.drop("answer"), slices="shop", label="label")


def test_a_word_is_put_at_varied_places_and_a_regex_where_its_matches_are():
    rows = single(DATA["text"])
    words = parse_cue("word:zebra", False).insert(rows)["text"].str.split(" ").to_list()
    places = np.array([row.index("zebra") / (len(row) - 1) for row in words])
    assert np.histogram(places, 5)[0].min() > 40
    cue = parse_cue(r"regex:^#\d+", False).spelled_as_in(single(["#12 so", "#7 then"]))
    assert {text.split()[0] for text in cue.insert(rows)["text"]} == {"#12", "#7"}
    assert cue.remove(cue.insert(rows)).equals(rows)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("spec", ["word:zebra", "closing:zebra crossing", "opening:zebra:"])
def test_an_edit_lands_inside_what_the_model_sees(spec, side):
    model, tokenizer = tiny_classifier("gpt2")
    tokenizer.truncation_side = side
    predictor = open_predictor((model, tokenizer), ModelOptions(max_length=48), Task(["c0", "c1"], ["text"]))
    present = both_forms(parse_cue(spec, False), single(DATA["text"]), predictor).present
    seen = tokenizer.batch_decode(predictor.tokenizing.encode(texts_in(present))["input_ids"])
    assert len(seen) == len(DATA)
    assert all("zebra" in text for text in seen)


def test_no_premise_and_no_family_is_on_both_sides_of_a_split():
    rng = np.random.default_rng(0)
    premises = rng.integers(300, size=1200)
    families = rng.integers(10, size=1200)
    folds = folds_apart(premises, families, families % 2, 2)
    assert min(np.sum(folds == 0), np.sum(folds == 1)) > 300
    assert not any({*values[folds == 0]} & {*values[folds == 1]} for values in (premises, families))


def test_a_challenge_row_that_is_an_edit_of_a_data_row_shares_its_split_group():
    rows = single(noise(300)["text"] + " " + noise(300, 1)["text"])
    data, challenge = with_split_groups(rows, rows.reverse().with_columns(pl.col("text") + " not"))
    assert challenge["split_group"].equals(data["split_group"].reverse())


def test_a_named_cue_is_not_reported_again_in_another_form():
    assert [cue.id for cue in audit(by_case, SHOUTED, cues="lower").shortcuts] == ["case:lower"]
