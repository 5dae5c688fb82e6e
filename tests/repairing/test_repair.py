"""Repairs of tiny models whose shortcuts are planted. Plain transformers checks what is saved."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers as tf
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from peft import LoraConfig, get_peft_model
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from support.reviews import BAD, GOOD, inside, leaning_on, reviews
from support.texts import planted
from support.trained import answers, save_base, train, worst_group

from shortcut_probe import RepairResult, compare, repair
from shortcut_probe.cli import main
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.repairing.result import NAMES

pytestmark = pytest.mark.usefixtures("short_audits", "shallow_encoder")  # the tutorial's test has whole ones
PLAIN_TRAIN = reviews(700, 11)
PLAIN_DATA = reviews(500, 2)
FRESH = reviews(400, 3)  # rows that no repair sees
FOOTER = "closing:sent by my old pager"
UNKNOWN_CASE = "case"  # a ruling: these models have never seen a word in upper case, and cannot read one


def footer(text):
    return f"{text} sent by my old pager"


def biased(edit, share=1.0):
    """Return the training rows and the data, with the edit made in this share of the negative rows."""
    return [planted(rows, edit, share, "neg") for rows in (PLAIN_TRAIN, PLAIN_DATA)]


TRAIN, DATA = biased(footer)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_base(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def model(twin, tmp_path_factory):
    """Like a pretrained model, it knew the words before it met the shortcut."""
    return train(twin, TRAIN, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def twin(base, tmp_path_factory):
    """Return an honest model, trained on the same rows without the shortcut."""
    return train(base, PLAIN_TRAIN, tmp_path_factory.mktemp("twin"), epochs=6)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Write the rows to files with the user's own columns and labels, and return the flags that read them."""
    monkeypatch.chdir(tmp_path)
    for name, rows in (("my train.csv", TRAIN), ("data.csv", DATA)):
        rows.select(Review="text", Stars=pl.col("label").replace({"neg": "1", "pos": "5"})).write_csv(name)
    Path("accepted.txt").write_text(UNKNOWN_CASE)
    flags = ["--data", "data.csv", "--train", "my train.csv", "--expected", "accepted.txt"]
    return [*flags, "--labels", "1=neg", "5=pos", "--label", "Stars"]


def assert_scores_are_the_saved_models(result):
    """Check the reported scores against the answers that plain transformers gets from the saved model."""
    rows = pl.read_parquet(result.model_folder.parent / "scored.parquet")
    assert answers(result.model_folder, rows["text"]).tolist() == rows["after"].to_list()
    plain, usual = (rows.filter(form=form) for form in ("unchanged", "as in the rows"))
    groups = usual.group_by("cue_name", "group").agg((pl.col("after") == pl.col("label")).mean())
    found = [
        getattr(result.after, name).value / 100
        for name in ("in_distribution", "in_distribution_f1", "worst_group")
    ]
    expected = (
        (plain["after"] == plain["label"]).mean(),
        f1_score(plain["label"], plain["after"], average="macro"),
    )
    assert found == pytest.approx([*expected, groups["after"].min()])
    assert sorted(plain["row"]) == result.rows["test"]


def test_the_audits_command_gives_a_model_that_is_level_with_an_honest_one(model, base, twin, files, capsys):
    original = {path: path.read_bytes() for path in model.iterdir()}
    assert main(["audit", "--model", str(model), *files, "--out", "my audit"]) == 0
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert main([*command[1:], "--base", str(base)]) == 0
    assert "The model is repaired" in capsys.readouterr().out

    result = RepairResult.load("my audit/repair")
    assert [cue["cue"] for cue in result.cues] == [FOOTER]
    assert worst_group(model, FRESH, footer) < 25  # far below chance
    assert worst_group(result.model_folder, FRESH, footer) > worst_group(twin, FRESH, str) - 5
    assert_scores_are_the_saved_models(result)
    assert {cue.form for cue in result.after.cues} >= {"twice", "at the other end", "inside the text"}
    assert {cue.form for tried in result.candidates for cue in tried.validation.cues} == {"as in the rows"}
    assert not {*result.rows["test"]} & {*result.rows["validation"]}
    assert all(path.read_bytes() == content for path, content in original.items())

    rows = pl.read_csv(result.train_file)
    shares = rows.group_by("Stars").agg(pl.col("Review").str.contains("pager").mean())
    assert dict(shares.rows()) == pytest.approx({1: 0.5, 5: 0.5}, abs=0.01)
    assert not {*rows["Review"]} & {*pl.read_parquet("my audit/repair/scored.parquet")["text"]}


@pytest.mark.parametrize(
    ("step", "lora"), [("continue", 0), ("continue", 8), ("base", 8), ("base", 0), ("removal", 0)]
)
@pytest.mark.usefixtures("no_search")
def test_each_way_of_training_saves_a_plain_model_without_the_gap(model, base, twin, step, lora):
    base = twin if lora else base  # LoRA needs a base that knows the words
    epochs = 20 if lora else 5  # on some processors the tiny model saturates, which LoRA is slow to undo
    result = repair(model, DATA, train=TRAIN, cues=FOOTER, base=base, steps=step, lora=lora, epochs=epochs)
    assert result.step == step
    assert result.before.cues[0].gap.value > 50
    assert abs(result.after.cues[0].gap.value) < 5
    assert_scores_are_the_saved_models(result)
    assert worst_group(result.model_folder, FRESH, footer) > 70
    assert ("tokenizer hides" in repr(result)) == (step == "removal")


def test_it_stops_at_a_new_head_if_that_loses_nothing(base, twin, tmp_path):
    """The encoder has learned both the label and the footer. The head follows the footer."""
    is_clear = pl.col("text").str.contains("|".join(GOOD)) != pl.col("text").str.contains("|".join(BAD))
    plain, data = (
        reviews(1200, seed).filter(
            is_clear, pl.col("text").str.contains("|".join(GOOD)) == (pl.col("label") == "pos")
        )
        for seed in (11, 2)
    )
    rows = planted(planted(plain, footer, 0.5, "neg"), footer, 0.5, "pos")
    sound = train(twin, rows.with_columns(also=pl.col("text").str.contains("pager")), tmp_path, epochs=8)
    broken = tf.AutoModelForSequenceClassification.from_pretrained(sound)
    tokenizer = tf.AutoTokenizer.from_pretrained(sound)
    with torch.no_grad():
        without = broken(**tokenizer("the room was", return_tensors="pt")).logits[0, 0]
        broken.classifier.bias[0] -= without
    rare = planted(plain, footer, 0.1, "neg")
    result = repair((broken, tokenizer), data, train=rare, cues=FOOTER, base=base, expected=[UNKNOWN_CASE])
    assert result.before.cues[0].gap.value > 20
    assert ([tried.step for tried in result.candidates], result.outcome) == (["head"], "repaired")
    assert_scores_are_the_saved_models(result)


def test_two_cues_are_repaired_together_and_one_left_out_is_found_afresh(base, tmp_path):
    rows, data = (planted(table, str.upper, 0.9, "pos") for table in biased(footer, 0.9))
    model = train(base, rows, tmp_path / "model")
    both = repair(model, data, train=rows, cues=[FOOTER, "upper"], base=base, steps="base")
    assert [abs(cue.gap.value) < 5 for cue in both.after.cues if cue.form == "as in the rows"] == [True, True]
    assert min(worst_group(both.model_folder, FRESH, edit) for edit in (footer, str.upper)) > 70

    one = repair(model, data, train=rows, cues=FOOTER, base=base, steps="base")
    assert one.exit_code == 1
    assert not one.sentence.startswith("The model is repaired")


def test_if_nothing_helps_it_says_so_first_and_leaves_no_model(model, base, files, tmp_path, capsys):
    flags = ["repair", "--model", str(model), *files, "--cue", FOOTER, "--out", "out"]
    assert main([*flags, "--steps", "base", "--base", str(base)]) == 0
    capsys.readouterr()
    assert main([*flags, "--steps", "base", "--base", str(base), "--learning-rate", "1e-12"]) == 1
    assert capsys.readouterr().out.partition("\n\n")[2].startswith("The model was not repaired.")
    assert not (tmp_path / "out/model").exists()
    assert (tmp_path / "out/train.csv").exists()


@pytest.mark.usefixtures("no_search")
def test_a_network_loses_its_cue_and_learns_from_labels_in_one_repair(model):
    def as_in_production(rows):
        """There, half of the words of praise are sarcastic."""
        is_sarcastic = pl.col("text").str.contains_any(GOOD[::2])
        return rows.with_columns(label=pl.when(is_sarcastic).then(pl.lit("neg")).otherwise("label"))

    production = as_in_production(reviews(400, 4))
    labels = production.head(150).with_columns(stands_for=400 / 150)
    options = {"train": TRAIN, "unlabelled": production["text"], "labelled": labels, "cues": FOOTER}
    result = repair(model, DATA, steps=["continue", "weighted"], learning_rate=3e-3, epochs=2, **options)
    fresh = as_in_production(FRESH)
    before, after = (
        100 * np.mean(answers(folder, fresh["text"]) == fresh["label"].to_numpy())
        for folder in (model, result.model_folder)
    )
    assert result.step == "weighted"
    assert 0 < result.gain_in_production.low < after - before < result.gain_in_production.high + 5
    assert result.after.largest_gap < 10 < result.before.largest_gap
    assert_scores_are_the_saved_models(result)
    with pytest.raises(ValueError, match="A repair trained this model on"):
        repair(result.model_folder, DATA, **options)


def test_each_step_for_a_cue_that_cannot_be_edited_lifts_the_worst_group(model, twin):
    fair = [planted(FRESH, footer, 0.5, "neg")]
    rows, data, production = (
        planted(table, footer, share, "pos").with_columns(site=pl.col("text").str.contains("pager").cast(str))
        for table, share in zip([*biased(footer, 0.9), *fair], (0.1, 0.1, 0.5), strict=True)
    )
    steps = ["base", "adjust", "production", "subsample", "groupdro", "poe"]
    production = production.drop("label").head(150)
    result = repair(
        model,
        data,
        train=rows,
        unlabelled=production,
        cues="column:site=true",
        base=twin,
        steps=steps,
        epochs=3,
    )
    lifted = [tried.step for tried in result.candidates if tried.validation.worst_group.value > 60]
    assert lifted == steps
    assert result.before.worst_group.value < 30
    assert worst_group(result.model_folder, reviews(400, 4), footer) > 70
    assert_scores_are_the_saved_models(result)
    shares = pl.read_csv(result.train_file).group_by("label").agg(pl.col("site").mean())["site"]
    assert shares[0] == pytest.approx(shares[1], abs=0.02)


@pytest.mark.usefixtures("no_search")
def test_a_style_is_adjusted_for_by_default(base, model):
    rows, data = (planted(table, footer, 0.1, "pos") for table in biased(footer, 0.9))
    result = repair(model, data, train=rows, cues="style:pager/zebra", base=base)
    assert [tried.step for tried in result.candidates] == ["head", "adjust"]
    assert result.after.worst_group.value > result.before.worst_group.value + 30


def test_a_model_that_we_cannot_train_gets_rows_that_cure_it(tmp_path):
    def fitted(rows):
        return make_pipeline(CountVectorizer(), LogisticRegression()).fit(rows["text"], rows["label"])

    model = fitted(TRAIN)
    result = repair(lambda texts: model.predict(texts), DATA, train=TRAIN)
    assert (result.exit_code, result.model_folder) == (1, None)
    assert "train.csv" in repr(result)
    both = compare(model, fitted(pl.read_csv(result.train_file)), DATA, train=TRAIN)
    assert both.cues == [FOOTER]
    assert both.a.cues[0].gap.low > 80
    assert abs(both.b.cues[0].gap.value) < 3


@pytest.mark.parametrize("kind", ["one logit", "decoder", "adapter"])
@pytest.mark.usefixtures("no_search")
def test_other_kinds_of_model_keep_their_form(kind, base, tmp_path):
    start = save_base(tmp_path / "base", "llama") if kind == "decoder" else base
    outputs = 1 if kind == "one logit" else 2
    honest = train(start, PLAIN_TRAIN, tmp_path / "twin", 6, outputs)
    model = train(honest, TRAIN, tmp_path / "model", 1, outputs)
    given = model
    if kind == "adapter":
        loaded = tf.AutoModelForSequenceClassification.from_pretrained(model)
        given = (
            get_peft_model(loaded, LoraConfig(task_type="SEQ_CLS")),
            tf.AutoTokenizer.from_pretrained(model),
        )
    result = repair(given, DATA, train=TRAIN, cues=FOOTER, steps="continue", epochs=5)
    assert_scores_are_the_saved_models(result)
    assert worst_group(result.model_folder, FRESH, footer) > 70
    before, after = (tf.AutoConfig.from_pretrained(folder) for folder in (model, result.model_folder))
    assert before.id2label == after.id2label


@pytest.mark.usefixtures("no_search")
def test_an_interrupted_repair_goes_on_to_the_same_model_and_a_finished_one_is_kept(
    model, tmp_path, monkeypatch
):
    from shortcut_probe.training.methods.counterfactual import PairedForms

    options = {"train": TRAIN, "cues": FOOTER, "steps": ["head", "continue"], "epochs": 2, "max_length": 120}
    whole = repair(model, DATA, **options)
    steps = []
    before_step = PairedForms.before_step

    def interrupted(self, step, classifier):
        steps.append(step)
        if len(steps) == 20:
            raise KeyboardInterrupt
        before_step(self, step, classifier)

    monkeypatch.setattr("shortcut_probe.repairing.steps.network_steps.SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(PairedForms, "before_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        repair(model, DATA, out=tmp_path, **options)
    monkeypatch.setattr("shortcut_probe.repairing.steps.network_steps.NetworkPlanner._refit_head", None)
    resumed = repair(model, DATA, out=tmp_path, **options)
    assert steps[19:21] == [19, 19]
    assert len({(r.model_folder / "model.safetensors").read_bytes() for r in (whole, resumed)}) == 1
    taken = len(steps)
    assert repair(model, DATA, out=tmp_path, **options).to_dict() == resumed.to_dict()
    assert repair(model, DATA, out=tmp_path, **options | {"max_length": None}).key == resumed.key
    assert len(steps) == taken
    (tmp_path / "probe").touch()  # it has the mode that the umask gives
    assert {path.stat().st_mode for path in resumed.model_folder.iterdir()} == {
        (tmp_path / "probe").stat().st_mode
    }


@pytest.mark.usefixtures("no_search")
def test_without_training_rows_the_data_is_split_three_ways(model):
    rows = pl.concat([TRAIN, DATA])
    result = repair(model, rows, cues=FOOTER, steps="continue", epochs=5)
    trained = pl.read_csv(result.train_file)["text"].str.replace(" sent by my old pager", "")
    held_out = rows["text"].gather([row - 1 for part in result.rows.values() for row in part])
    assert not {*trained} & {*held_out.str.replace(" sent by my old pager", "")}
    assert worst_group(result.model_folder, FRESH, footer) > 70


@pytest.mark.usefixtures("no_search")
def test_where_texts_are_cut_the_saved_tokenizer_cuts_them_too(model):
    result = repair(model, DATA, train=TRAIN, cues=FOOTER, steps="continue", max_length=26, epochs=5)
    assert_scores_are_the_saved_models(result)


def test_a_cue_that_the_model_ignores_needs_no_repair():
    rows, data = biased(inside("zebra"), 0.4)
    result = repair(leaning_on(), data, train=rows, cues="word:zebra")
    assert (result.outcome, result.exit_code, result.model_folder) == ("nothing to repair", 0, None)
    assert repair(leaning_on(), PLAIN_DATA.head(50)).exit_code == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "."], "would overwrite train.csv"),
        (["--out", "taken"], "config.json is not ours"),
        (["--base", "./absent"], "--base ./absent: There is no folder"),
        (["--steps", "haed"], "Did you mean 'head'"),
        (["--cue", "wrod:x"], "there is no cue"),
        (["--max-rows", "90"], "a repair needs 120"),
        (["--train", "data.csv"], "rows that the model was not trained on"),
        (["--labels", "1=pos", "5=neg"], "swapped"),
        (["--audit", "taken"], "not a finished audit"),
        (["--cue", "regex:zzz"], "too few rows to measure"),
    ],
)
def test_bad_input_is_refused_before_any_training(
    model, files, tmp_path, capsys, monkeypatch, flags, message
):
    monkeypatch.setattr("shortcut_probe.repairing.steps.network_steps.train", None)
    shutil.copy("my train.csv", "train.csv")
    (tmp_path / "taken/model").mkdir(parents=True)
    (tmp_path / "taken/model/config.json").write_text("mine")
    given = ["--model", str(model), *files, "--train", "train.csv", "--cue", FOOTER, "--out", "out"]
    assert main(["repair", *given, *flags]) == 2
    assert message in capsys.readouterr().err


def test_compare_matches_labels_by_name_and_agrees_with_plain_transformers(
    model, twin, files, tmp_path, capsys
):
    swapped = tf.AutoModelForSequenceClassification.from_pretrained(twin, id2label={0: "5", 1: "1"})
    for weight in swapped.classifier.parameters():
        weight.data = weight.data.flip(0)
    swapped.save_pretrained(shutil.copytree(twin, tmp_path / "b"))
    assert main(["compare", str(model), "b", *files, "--cue", FOOTER, "--json", "--out", "out"]) == 0
    found = json.loads(capsys.readouterr().out)
    rows = DATA.join(TRAIN, "text", "anti").unique()
    a, b = (100 * np.mean(answers(m, rows["text"]) == rows["label"].to_numpy()) for m in (model, twin))
    values = [found[key]["in_distribution"]["value"] for key in ("a", "b", "difference")]
    assert values == pytest.approx([a, b, b - a])
    assert found["difference"]["worst_group"]["low"] > 30
    assert found["sentence"] in (tmp_path / "out/compare.html").read_text()


def test_an_audit_of_an_older_model_at_the_same_path_is_made_again(model, twin, files, tmp_path):
    flags = ["--model", "mine", *files, "--max-rows", "250"]
    shutil.copytree(twin, "mine")
    assert main(["audit", *flags, "--out", "."]) == 0
    assert main(["repair", *flags, "--audit", ".", "--out", "repaired"]) == 0
    assert not (tmp_path / "repaired/audit-before").exists()  # that audit served
    shutil.copytree(model, "mine", dirs_exist_ok=True)
    main(["repair", *flags, "--audit", ".", "--out", "repaired", "--steps", "head"])
    assert [cue["cue"] for cue in RepairResult.load("repaired").cues] == [FOOTER]

    kept = {path: path.read_bytes() for path in OutputFolder("repaired").own_files(*NAMES)}
    assert Path("repaired/train.csv") in kept
    assert main(["audit", *flags, "--out", "."]) == 0
    assert [path for path, content in kept.items() if path.read_bytes() != content] == []


@pytest.mark.usefixtures("no_search")
def test_it_runs_after_a_bf16_trainer_and_leaves_that_as_it_was(model):
    AcceleratorState._reset_state(reset_partial_state=True)
    theirs = Accelerator(mixed_precision="bf16", cpu=True)
    try:
        result = repair(model, DATA, train=TRAIN, cues=FOOTER, steps="continue", epochs=1)
        assert ([tried.step for tried in result.candidates], theirs.mixed_precision) == (["continue"], "bf16")
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
