"""A list of learning rates and a warm-up, from the config to the tables, against plain transformers."""

import math

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from support.oracles import input_rows, plain_accuracy, plain_correct, plain_outputs, run_saved
from support.studies import small_config

from shortcut_probe import load_study
from shortcut_probe.models.loading import load_pretrained, load_tokenizer
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_tables import split_shared_rows

LABELS = ["negative", "positive"]
RATES = [1e-6, 1e-2, 3e-6]  # only the middle one is large enough to learn anything
NATURAL = {"ratios": ["natural"], "sizes": {"train": "all"}}
EXPERIMENTS = {
    "drawn": {"ratios": [0.5], "methods": ["baseline", "dfr"]},
    "natural": NATURAL,
    "no-cue": NATURAL | {"shortcuts": []},
    "sample": {"ratios": ["natural"], "shortcuts": []},
}


@pytest.fixture(scope="module")
def config(tiny_model, data_dir, tmp_path_factory):
    return small_config(
        tiny_model("bert"),
        results_dir=tmp_path_factory.mktemp("results"),
        data_dir=data_dir,
        source="sst2",
        evaluate="all",
        sizes={"train": 200, "eval": "all", "track": 8, "probe": 20, "pool": 20, "validation": 40},
        training={"epochs": 2, "batch_size": 20, "accumulation": 1, "learning_rate": RATES},
        snapshots={"count": 1},
        probe={"permutations": 2, "layers": "last", "controls": False},
        refit={"C": [0.01, 1]},
    )


@pytest.fixture(scope="module")
def plan(config):
    return run_saved(config | {"experiments": EXPERIMENTS})


def candidates_of(plan, experiment, method):
    """Return the method's run for each learning rate."""
    runs = [run for run in plan.runs if (run["experiment"], run["method"]) == (experiment, method)]
    assert [run["settings"]["training.learning_rate"] for run in runs] == RATES
    return [StoredRun(plan.results / "cache", run) for run in runs]


def validation_scores(plan, run):
    """Return the accuracy of the worst group on the validation rows, and the groups' mean, in percent."""
    rows = input_rows(plan, run, "held_out", "validation", LABELS)
    is_correct = plain_correct(run, rows)
    groups = np.zeros(len(rows))
    if "shortcut" in run.place:
        groups = np.array([f"{label} {text.isupper()}" for text, label in rows["text", "label"].rows()])
        assert len(set(groups)) == 4
    accuracies = [100 * is_correct[groups == group].mean() for group in set(groups)]
    return min(accuracies), np.mean(accuracies)


@pytest.mark.parametrize(
    ("experiment", "method"), [*((name, "baseline") for name in EXPERIMENTS), ("drawn", "dfr")]
)
def test_the_tables_show_the_rate_that_is_best_on_the_validation_rows(plan, experiment, method):
    runs = candidates_of(plan, experiment, method)
    scores = [validation_scores(plan, run) for run in runs]
    best = scores.index(max(scores))
    assert len(set(scores)) > 1

    study = load_study(plan.folder)
    (row,) = study.runs.filter(experiment=experiment, method=method).to_dicts()
    assert (row["run"], row["training.learning_rate"]) == (runs[best].key, RATES[best])
    assert row["settings"].startswith(f"learning_rate={RATES[best]}")
    expected = plain_accuracy(runs[best], read_rows(runs[best].folders["rows:sst2"]))
    assert row["accuracy_sst2"] == pytest.approx(expected, abs=1e-3)

    chosen = split_shared_rows(study.candidates).filter("chosen", experiment=experiment, method=method)
    assert chosen["worst_group", "mean_of_groups"].rows() == [pytest.approx(scores[best], abs=1e-3)]


def test_a_study_opens_the_chosen_run_even_if_a_refit_chose_another_rate(plan):
    study = load_study(plan.folder)
    chosen = dict(study.runs.filter(experiment="drawn")["method", "run"].rows())
    assert chosen["baseline"] != chosen["dfr"]
    assert {method: study.run(experiment="drawn", method=method).key for method in chosen} == chosen


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_the_validation_rows_are_neither_trained_on_nor_scored(plan, experiment):
    def plain_texts(rows):
        return {text.lower() for text in rows["text"]}

    run = candidates_of(plan, experiment, "baseline")[0]
    validation = plain_texts(input_rows(plan, run, "held_out", "validation", LABELS))
    trained = plain_texts(input_rows(plan, run, "run", "train", LABELS))
    assert len(validation) == 40
    assert not validation & trained
    assert not validation & plain_texts(run.predictions)

    takes_all = EXPERIMENTS[experiment].get("sizes") == NATURAL["sizes"]
    assert len(trained) == (600 - 40 if takes_all else 200)
    runs = load_study(plan.folder).runs.filter(experiment=experiment, method="baseline")
    assert runs["train_rows"].item() == len(trained)


def test_a_refits_predictions_are_its_own_heads_on_the_views_and_the_sets(plan):
    run = load_study(plan.folder).run(method="dfr", learning_rate=RATES[1])
    predictions = run.predictions
    assert set(predictions["set"]) == {"aligned", "clean", "conflicting", "sst2"}
    head = run.folders["repair"] / "head.safetensors"
    assert load_file(head).keys() == {"classifier.weight", "classifier.bias"}
    outputs, _ = plain_outputs(run.folders["run"] / "checkpoint", predictions, head)
    np.testing.assert_allclose(predictions["logits"].to_list(), outputs.logits, atol=1e-3)
    assert predictions["correct"].to_list() == plain_correct(run, predictions).tolist()


def plain_losses(folder, rows, rates, seed):
    """Return the loss at each step of a plain loop, in which a step reads all rows with its own rate."""
    tokenizer = load_tokenizer(folder)
    model = load_pretrained(folder, LABELS, tokenizer.pad_token_id, seed=seed).train()  # the same new head
    batch = tokenizer(rows["text"].to_list(), padding=True, return_tensors="pt")
    labels = torch.tensor((rows["label"] == "positive").cast(pl.Int64).to_list())
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0)
    losses = []
    for rate in rates:
        loss = torch.nn.functional.cross_entropy(model(**batch).logits, labels)
        losses.append(loss.item())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
    return losses


def test_a_warm_up_trains_as_a_plain_loop_with_a_rising_rate_does(config, tiny_model):
    steps = 8
    training = {"epochs": steps, "batch_size": 20, "learning_rate": 3e-3, "warmup": 0.5}
    keys = {"name": "warm", "training": training, "sizes": {"train": 20}, "ratios": ["natural"]}
    plan = run_saved(config | keys | {"shortcuts": []})
    run = load_study(plan.folder).run()
    rows = input_rows(plan, run, "run", "train", LABELS)

    falling = 3e-3 * (1 - np.arange(steps) / steps)
    rising = falling * [0.25, 0.5, 0.75, 1, 1, 1, 1, 1]
    expected = plain_losses(tiny_model("bert"), rows, rising, seed=42)
    assert run.losses["task_loss"].to_list() == pytest.approx(expected, abs=1e-4)
    without = plain_losses(tiny_model("bert"), rows, falling, seed=42)
    assert not math.isclose(without[-1], expected[-1], abs_tol=1e-3)
