"""What the `check` stage refuses before any training: a cue that cannot be seen, and mixed-up labels."""

import numpy as np
import polars as pl
import pytest
import torch
import transformers as tf
import yaml
from sklearn.linear_model import Ridge
from support.classifiers import randomised, saved
from support.studies import run_in_process, small_config, small_separability
from support.trained import save_base

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.pipeline.store.manifest import is_done, read_manifest


@pytest.fixture
def check(tmp_path):
    def run(model, **overrides):
        plan = run_in_process(small_config(model, results_dir=tmp_path, **overrides), until="check")
        return read_manifest(plan.jobs("check")[0].path(""))

    return run


def test_an_uncased_tokenizer_is_refused_for_capitalization_only(check, tiny_model):
    uncased = tiny_model("bert", lowercase=True)
    with pytest.raises(UserError, match=r"is uncased.*never see the capitalization cue.*Use a cased model"):
        check(uncased)
    assert check(uncased, shortcuts="speaker_prefix")["packed"]
    assert check(tiny_model("bert"))["architecture"] == "BertForSequenceClassification"


def test_a_real_uncased_model_is_refused(check):
    with pytest.raises(UserError, match="all-MiniLM-L6-v2 is uncased"):
        check("sentence-transformers/all-MiniLM-L6-v2")


def test_a_length_beyond_the_models_positions_is_refused(check, tiny_model):
    with pytest.raises(UserError, match=r"tokens.max_length is 129.*at most 128"):
        check(tiny_model("roberta"), tokens={"max_length": 129})


def own_study(tmp_path, model, text, **overrides):
    """Return the config of a study on 600 rows of a user's own, whose texts `text(label, number)` makes."""
    rows = [(text(number % 2, number), ("no", "yes")[number % 2]) for number in range(600)]
    pl.DataFrame(rows, ["text", "label"], orient="row").write_csv(tmp_path / "rows.csv")
    sources = {"mine": str(tmp_path / "rows.csv")}
    return small_config(model, results_dir=tmp_path / "results", sources=sources, source="mine", **overrides)


def words(number):
    """Return a lower-case text that is different for each number."""
    return "row " + "".join(chr(97 + int(digit)) for digit in str(number))


@pytest.mark.parametrize(
    "cue", [{"regex": "!!!"}, {"cue": "closing:!!!", "edit": True}, {"cue": "length:at-least-32"}]
)
def test_a_cue_that_is_cut_off_stops_the_study(tmp_path, tiny_model, cue):
    def text(label, number):
        return words(number) + " abcd" * 28 + " so it ends !!!" * (number % 4 < 2)

    config = own_study(
        tmp_path, tiny_model("gpt2"), text, cues={"end": cue | {"label": "yes"}}, shortcuts="end"
    )
    with pytest.raises(UserError, match=r"end cue does not survive tokens.max_length \(128\) in \d+ of"):
        run_in_process(config, until="check")
    assert is_done(run_in_process(config | {"tokens": {"max_length": 256}}, until="check").jobs("check")[0])


def test_long_rows_whose_cue_comes_first_are_fine(tmp_path, tiny_model):
    def text(label, number):
        return "!!! " * (number % 4 < 2) + words(number) + " abcd" * 40

    cues = {"start": {"regex": "!!!", "label": "yes"}}
    config = own_study(tmp_path, tiny_model("gpt2"), text, cues=cues, shortcuts=["start", "capitalization"])
    assert all(map(is_done, run_in_process(config, until="check").jobs("check")))


@pytest.mark.parametrize(
    ("shortcut", "edits"),
    [
        ("capitalization", (str.upper, str.lower)),
        ("capitalization", (str.capitalize, str.lower)),
        ("speaker_prefix", (str, "Speaker 1: {}".format)),
    ],
)
def test_rows_that_have_the_cue_already_lose_it_or_stop_the_study(tmp_path, tiny_model, shortcut, edits):
    config = own_study(
        tmp_path, tiny_model("gpt2"), lambda y, n: edits[y](words(n)), shortcuts=shortcut, ratios=0
    )
    with pytest.raises(UserError, match=rf"cue already.*`{shortcut}: {{ remove_first: true }}`"):
        run_in_process(config, until="check")
    plan = run_in_process(config | {shortcut: {"remove_first": True}}, until="dataset")
    unbiased = read_rows(plan.jobs("dataset")[0].path("")).filter(pl.col("set").is_in(["train", "clean"]))
    assert unbiased["text"].str.contains("^row [a-j]+$").all()
    assert plan.jobs("finetune")[0].key != Plan(config).jobs("finetune")[0].key


def test_a_cue_that_says_nothing_about_the_label_may_stay(tmp_path, tiny_model):
    config = own_study(tmp_path, tiny_model("gpt2"), lambda y, n: words(n).upper() if n % 4 < 2 else words(n))
    assert is_done(run_in_process(config, until="check").jobs("check")[0])


@pytest.fixture(scope="module")
def nli(tmp_path_factory):
    """Return a function from label names to a checkpoint that solves a toy NLI task, and the task's data."""
    root = tmp_path_factory.mktemp("nli")
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    rows = pl.DataFrame(
        {
            "premise": [f"old {number}" for number in range(600)],
            "hypothesis": np.array([" ".join([word] * 8) for word in ("by", "my", "zebra")])[labels],
            "label": labels,
        }
    )
    rows.write_parquet(root / "data/mnli/validation_matched.parquet", mkdir=True)
    rows.with_columns(pl.col("label").clip(0, 1), heuristic=pl.lit("a"), subcase=pl.lit("b")).write_parquet(
        root / "data/hans/validation.parquet", mkdir=True
    )
    base = save_base(root / "base")
    tokenizer = tf.AutoTokenizer.from_pretrained(base)
    # A text entails itself.
    inputs = tokenizer(
        [*rows["premise"]] * 2, [*rows["hypothesis"], *rows["premise"]], padding=True, return_tensors="pt"
    )

    def checkpoint(*names):
        model = tf.AutoModelForSequenceClassification.from_pretrained(base, id2label=dict(enumerate(names)))
        features = randomised(model).bert(**inputs).pooler_output.detach().numpy()
        targets = np.eye(len(names))[[*labels.clip(0, len(names) - 1), *[0] * 600]]
        head = Ridge(1e-3).fit(features, targets)
        model.classifier.weight.data = torch.tensor(head.coef_, dtype=torch.float32).contiguous()
        model.classifier.bias.data = torch.tensor(head.intercept_, dtype=torch.float32)
        return {"id": str(saved(root / "-".join(names), model, tokenizer)), "finetuned": True}

    return checkpoint, root / "data"


def accuracies(tmp_path, nli, model, evaluate):
    config = small_separability(None, results_dir=tmp_path, data_dir=nli[1], models=model, evaluate=evaluate)
    return pl.read_csv(run_in_process(config).aggregate.path("scores.csv"))["accuracy"].to_list()


@pytest.mark.parametrize("evaluate", [["hans", "mnli_m"], ["hans"]])
def test_labels_in_another_order_than_the_outputs_are_shown_as_they_fit(tmp_path, nli, evaluate):
    model = nli[0]("contradiction", "entailment", "neutral")
    with pytest.raises(UserError, match="in another order than its outputs") as error:
        accuracies(tmp_path, nli, model, evaluate)
    advice = yaml.safe_load(str(error.value).split("`")[1])
    assert accuracies(tmp_path, nli, model | advice, evaluate) == [100] * len(evaluate)


def test_a_checkpoint_with_two_labels_is_scored_on_hans_alone(tmp_path, nli):
    model = nli[0]("entailment", "not_entailment")
    assert accuracies(tmp_path, nli, model, ["hans"]) == [100]
    with pytest.raises(UserError, match=r"has two labels.*evaluate: \[hans\]"):
        accuracies(tmp_path, nli, model, ["hans", "mnli_m"])
