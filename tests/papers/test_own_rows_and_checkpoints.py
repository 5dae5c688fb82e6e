"""Separability on a user's own sets, and entanglement on checkpoints that were trained elsewhere.

Plain transformers is the oracle. Each test runs in its own copy of a small project, in which the word "zebra"
is a shortcut to the label "pos".
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers as tf
from support.reviews import reviews
from support.studies import pairs, run_in_process, small_config, small_separability
from support.trained import answers, save_base, train

from shortcut_probe import load_study
from shortcut_probe.cli import main
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.plan import Plan

SOURCE = {"sources": {"mine": {"train": "train.csv", "validation": "dev.csv"}}, "source": "mine"}
ZEBRA = {"cues": {"zebra": {"cue": "closing:zebra", "edit": True, "label": "pos"}}, "shortcuts": "zebra"}


def finished(config, until="aggregate"):
    """Run a study up to a stage, and open it as a user would."""
    Plan(config).save()  # as Snakemake does
    return load_study(run_in_process(config, until).folder)


def with_zebra(rows, share):
    """Append "zebra" so that it marks "pos" in the first `share` of the rows, and "neg" in the rest."""
    cue_agrees = pl.int_range(pl.len()) < share * len(rows)
    has_cue = cue_agrees == (pl.col("label") == "pos")
    return rows.with_columns(text=pl.when(has_cue).then(pl.col("text") + " zebra").otherwise("text"))


@pytest.fixture(scope="module")
def project_template(tmp_path_factory):
    """A base model, biased data, two checkpoints trained on it, and a challenge set where the cue misleads.

    The challenge set has its labels in upper case and six subcases, and ends with five training rows.
    """
    folder = tmp_path_factory.mktemp("own")
    rows = reviews(900, 0).select("text", "label").unique("text", maintain_order=True)
    base = save_base(folder / "base")
    biased = with_zebra(rows[:400], 0.9).sample(fraction=1, shuffle=True, seed=0)
    biased.write_csv(folder / "train.csv")
    with_zebra(rows[400:520], 0.9).write_csv(folder / "dev.csv")
    hard = pl.concat([with_zebra(rows[520:640], 0), biased.head(5)])
    hard = hard.with_columns(pl.col("label").str.to_uppercase(), kind=pl.int_range(pl.len()) % 6)
    hard.write_csv(folder / "hard.csv")
    for step, epochs in ((9, 1), (100, 4)):
        train(base, biased, folder / f"out/checkpoint-{step}", epochs)
    return folder


@pytest.fixture(autouse=True)
def project(project_template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(project_template, tmp_path / "project"))


def outside(**model):
    """Return an entanglement config for the project's checkpoints, with further keys for that model."""
    return small_config(None, **SOURCE, **ZEBRA) | {"models": [{"id": "out", "finetuned": True} | model]}


def swap_outputs(folder, rename):
    """Swap a checkpoint's two outputs. Unless its labels are renamed too, it then answers the wrong way."""
    model = tf.AutoModelForSequenceClassification.from_pretrained(folder)
    for weight in (model.classifier.weight, model.classifier.bias):
        weight.data = weight.data.flip(0)
    if rename:
        model.config.id2label = {0: "pos", 1: "neg"}
    model.save_pretrained(folder)


@torch.no_grad()
def mean_states(folder, texts):
    """Return each text's last-layer state, averaged over its tokens."""
    model = tf.AutoModel.from_pretrained(folder)
    tokenizer = tf.AutoTokenizer.from_pretrained("base")
    return np.array(
        [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in texts]
    )


def test_a_trainers_checkpoints_give_what_transformers_gives_in_any_order_of_labels():
    study = finished(outside(base="base"), "figures")
    run = study.run()
    assert study.runs["ratio"].item() == 0.9
    assert run.steps == [0, 9, 100]
    assert study.dynamics["step"].to_list() == [0, 9, 100]
    rows = run.predictions
    assert rows["prediction"].to_list() == answers("out/checkpoint-100", rows["text"]).tolist()
    for view in ("aligned", "conflicting"):
        scored = rows.filter(set=view)
        accuracy = 100 * (scored["label"] == scored["prediction"]).mean()
        assert study.runs[view].item() == pytest.approx(accuracy)
    assert study.runs["gap"].item() > 10
    assert "give its base model an experiment" in (study.folder / "tables/overview.md").read_text()
    for step, folder in ((0, "base"), (9, "out/checkpoint-9")):
        states = run.states(step=step, layer=-1)
        assert states.values == pytest.approx(mean_states(folder, states.rows["text"]), abs=1e-4)

    before = study.dynamics.select("aligned", "conflicting", "cdre_crossed").rows()
    for folder in Path("out").iterdir():
        swap_outputs(folder, rename=True)
        for file in folder.glob("tokenizer*"):  # it is then the base's
            file.unlink()
    again = finished(outside(base="base"))
    assert again.dynamics.select("aligned", "conflicting", "cdre_crossed").rows() == before
    assert again.run().predictions.select("label", "prediction").equals(rows.select("label", "prediction"))
    with pytest.raises(UserError, match="has no tokenizer"):
        Plan(outside())


def test_a_checkpoint_whose_labels_are_in_the_wrong_order_is_refused():
    swap_outputs("out/checkpoint-100", rename=False)
    with pytest.raises(UserError, match=r'\{"neg": "pos", "pos": "neg"\}'):
        run_in_process(outside(), "check")


def test_a_three_way_nli_checkpoint_is_scored_as_entailment_against_the_rest(tiny_model, data_dir):
    names = ["neutral", "entailment", "contradiction"]
    torch.manual_seed(1)
    model = tf.AutoModelForSequenceClassification.from_pretrained(
        tiny_model("bert"), id2label=dict(enumerate(names))
    )
    tokenizer = tf.AutoTokenizer.from_pretrained(tiny_model("bert"))
    for part in (model, tokenizer):
        part.save_pretrained("nli")
    config = small_config(None, source="mnli", data_dir=data_dir, shortcuts="lexical_overlap")
    rows = finished(config | {"models": [{"id": "nli", "finetuned": True}]}).run().predictions
    inputs = tokenizer(rows["text"].to_list(), rows["text_pair"].to_list(), padding=True, return_tensors="pt")
    says_entailment = model.eval()(**inputs).logits.argmax(1) == names.index("entailment")
    assert (rows["prediction"] == "entailment").to_list() == says_entailment.tolist()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"models": ["out"]}, "finetuned: true"),
        ({"sources": {"mine": "train.csv"}}, "Name rows that it has not seen"),
        ({"methods": "jtt"}, "fine-tuned already"),
        ({"shortcuts": "capitalization"}, "give each fine-tuned model its `ratio`"),
        (
            {"models": [{"id": f"out/checkpoint-{n}", "finetuned": True, "name": "a"} for n in (9, 100)]},
            "its own `name`",
        ),
    ],
)
def test_what_cannot_be_known_of_an_outside_model_is_asked_for(edit, message):
    with pytest.raises(UserError, match=message):
        Plan(outside() | edit)


def own_sets(**overrides):
    """Return a separability config for the project's source and its challenge set."""
    keys = {"challenge_sets": {"hard": {"file": "hard.csv", "subcase": "kind"}}, "sizes": {"project": 50}}
    return small_separability("base", **SOURCE, **keys) | overrides


def test_separability_on_own_sets_scores_only_unseen_rows_as_transformers_does():
    config = own_sets(
        project="hard",
        snapshots={"every": 20},
        fractions=[0.5, 1],
        repair={"challenge": "hard", "labels": 12},
    )
    study = finished(config, "figures")
    assert study.runs.select("fraction", "train_rows").rows() == [(0.5, 200), (1, 400)]
    run = study.run(fraction=1)
    for name, rows in (("mine", pl.read_csv("dev.csv")), ("hard", pl.read_csv("hard.csv")[:120])):
        right = answers(run.checkpoint, rows["text"]) == rows["label"].str.to_lowercase().to_numpy()
        assert study.runs[f"accuracy_{name}"][1] == pytest.approx(100 * right.mean(), abs=1e-3)
        assert sorted(run.states(name).rows["text"]) == sorted(rows["text"])
    assert "hard: 5 rows are also training rows" in (study.folder / "tables/notes.txt").read_text()
    assert study.scores.filter(set="hard")["held_out_family"].count() == 2
    assert len({*run.states("hard").groups}) == 6


def test_a_finished_checkpoint_and_a_built_in_task_take_own_sets(tiny_model, data_dir):
    config = own_sets(models=[{"id": "out/checkpoint-100", "finetuned": True}])
    rows = pl.read_csv("dev.csv")
    right = answers("out/checkpoint-100", rows["text"]) == rows["label"].to_numpy()
    assert finished(config).runs["accuracy_mine"].item() == pytest.approx(100 * right.mean(), abs=1e-3)

    names = pl.col("label").replace_strict({0: "Entailment", 1: "not_entailment", 2: "not_entailment"})
    pairs(60, 20).with_columns(names).write_csv("pairs.csv")
    config = small_separability(
        tiny_model("bert"), data_dir=data_dir, challenge_sets={"two": "pairs.csv"}, evaluate="two"
    )
    study = finished(config)
    rows = study.run().predictions
    right = (rows["prediction"] == "entailment") == (rows["label"] == "entailment")
    assert study.runs["accuracy_two"].item() == pytest.approx(100 * right.mean(), abs=1e-3)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"challenge_sets": {"hard": "absent.csv"}}, "challenge_sets.hard: there is no file"),
        (
            {"challenge_sets": {"hard": {"file": "hard.csv", "label": "kind"}}},
            "has the label '0', but mine has neg, pos",
        ),
        ({"challenge_sets": {"hard": {"file": "hard.csv", "subcase": "kinds"}}}, "Did you mean 'kind'"),
        ({"challenge_sets": {"hans": "hard.csv"}}, "built-in set"),
        ({"evaluate": "hans"}, "has 2 text columns, but mine has 1"),
        ({"evaluate": "hrd"}, "Did you mean 'hard'"),
        ({"selections": "balanced"}, "word overlap needs pairs"),
    ],
)
def test_a_set_that_does_not_fit_the_task_is_refused_before_training(edit, message):
    with pytest.raises(UserError, match=message):
        run_in_process(own_sets(**edit), "evaluation_set")


def test_tables_open_without_torch_and_figures_are_drawn_from_them_alone(tiny_model):
    config = small_config(tiny_model("gpt2"), methods=["baseline", "dfr"])
    config["sizes"] = config["sizes"] | {"validation": 20}
    plan = run_in_process(config)
    study = load_study(plan.folder)
    refit = study.run(method="dfr").predictions.filter(set="clean")
    assert study.runs.filter(method="dfr")["clean"].item() == pytest.approx(
        100 * (refit["label"] == refit["prediction"]).mean()
    )
    with pytest.raises(UserError, match=r"2 runs fit that\. Choose among them by method: baseline, dfr"):
        study.run()
    program = (
        "import sys, shortcut_probe as s; r = s.load_study('results/small'); r.tables; "
        "r.run(method='baseline').states(); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"

    shutil.copytree(plan.aggregate.folder, "paper/tables")
    shutil.rmtree("results")
    Path("mine.mplstyle").write_text("axes.facecolor: black\naxes.prop_cycle: cycler(color=['ff0000'])\n")
    assert main(["figures", "paper", "--style", "mine.mplstyle"]) == 0
    assert {path.stem for path in Path("paper/figures").iterdir()} == {*plan.figure_names}
    panel = load_study("paper").figure("training", "mine.mplstyle").axes[0]
    assert (panel.get_facecolor(), panel.lines[0].get_color()) == ((0, 0, 0, 1), "#ff0000")
    assert panel.lines[0].get_ydata().tolist() == load_study("paper").losses["task_loss"].to_list()
    with pytest.raises(UserError, match="copy that too"):
        load_study("paper").run(method="baseline").losses  # noqa: B018
