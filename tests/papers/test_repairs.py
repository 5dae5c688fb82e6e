"""Head repairs and the choice of settings in a study, checked against plain transformers."""

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from support.studies import run_in_process, small_config
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from shortcut_probe.errors import UserError
from shortcut_probe.papers.entanglement.tables import read_tables
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.pipeline.store.manifest import read_manifest


@pytest.fixture(scope="module")
def config(tiny_model, data_dir, tmp_path_factory):
    """A study of one trained method and two refits, each with two candidate settings, on two models."""
    config = small_config(
        None,
        models=[{"id": str(tiny_model(name)), "name": name} for name in ("gpt2", "distilbert")],
        results_dir=tmp_path_factory.mktemp("results"),
        data_dir=data_dir,
        source="sst2",
        shortcuts="speaker_prefix",
        refit={"C": [0.01, 100]},
        groupdro={"step_size": [0.01, 5]},
        experiments={"unbiased": {"ratios": 0}, "fix": {"methods": ["groupdro", "dfr", "leace"]}},
    )
    config["sizes"] |= {"validation": 20}
    return config


@pytest.fixture(scope="module")
def plan(config):
    return run_in_process(config)


def job_of(plan, run, role):
    return plan.job(*run["jobs"][role].split("/"))


def scored_rows(plan, run, name):
    """Return the set `name` with a column `right`: 100 where the run's model is correct, and otherwise 0.

    The model is the saved checkpoint in plain transformers, with the saved head if the run is a refit.
    """
    checkpoint = job_of(plan, run, "run").path("checkpoint")
    model = AutoModelForSequenceClassification.from_pretrained(checkpoint)
    if "repair" in run["jobs"]:
        head = load_file(job_of(plan, run, "repair").path("head.safetensors"))
        assert not model.load_state_dict(head, strict=False).unexpected_keys
    rows = read_rows(job_of(plan, run, "held_out").input("dataset")).filter(set=name)
    batch = AutoTokenizer.from_pretrained(checkpoint)(
        rows["text"].to_list(), padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        predictions = model(**batch).logits.argmax(1).numpy()
    return rows.with_columns(right=100.0 * (predictions == rows["label"].to_numpy()))


def worst_and_mean_group(rows):
    accuracies = rows.group_by("group").agg(pl.mean("right"))["right"]
    return accuracies.min(), accuracies.mean()


@pytest.mark.parametrize("model", ["gpt2", "distilbert"])
@pytest.mark.parametrize("method", ["dfr", "leace", "groupdro"])
def test_the_table_scores_the_saved_model_that_validation_prefers(plan, model, method):
    tables = read_tables(plan.aggregate.path(""))
    runs = [run for run in plan.runs if (run["model"], run["method"]) == (model, method)]
    best = max(runs, key=lambda run: worst_and_mean_group(scored_rows(plan, run, "validation")))
    row = tables.runs.filter(model=model, method=method).row(0, named=True)
    assert row["run"] == job_of(plan, best, "run").key
    for view in ("aligned", "clean", "conflicting"):
        assert row[view] == pytest.approx(scored_rows(plan, best, view)["right"].mean())
    candidates = tables.candidates.filter(model=model, method=method)
    merits = candidates.select("worst_group", "mean_of_groups").rows()
    assert candidates["chosen"].to_list() == [index == merits.index(max(merits)) for index in range(2)]
    assert max(merits) == pytest.approx(worst_and_mean_group(scored_rows(plan, best, "validation")), abs=1e-3)
    assert row["settings"] == candidates.filter("chosen")["settings"].item()


def test_a_refit_trains_nothing_and_brings_the_baseline(plan):
    assert len(plan.jobs("finetune")) == 2 * (1 + 1 + 2)  # two baselines and two GroupDRO runs a model
    runs = read_tables(plan.aggregate.path("")).runs.filter(model="gpt2")
    assert runs.select("method", "extra_labels").rows()[1:] == [
        ("baseline", "none"),
        ("groupdro", "40 train + 20 validation"),
        ("dfr", "20 pool + 20 validation"),
        ("leace", "20 pool + 20 validation"),
    ]
    assert set(runs["unbiased_clean"]) == {runs["clean"][0]}


def test_seconds_count_every_candidate(plan):
    tried = [run for run in plan.runs if (run["model"], run["method"]) == ("gpt2", "groupdro")]
    spent = sum(
        read_manifest(job_of(plan, run, role).path(""))["seconds"]
        for run in tried
        for role in ("run", "held_out")
    )
    runs = read_tables(plan.aggregate.path("")).runs
    assert runs.filter(model="gpt2", method="groupdro")["seconds"].item() == pytest.approx(spent)


def test_repair_and_validation_rows_are_balanced_and_apart_from_the_rest(plan):
    sets = read_rows(job_of(plan, plan.runs[-1], "held_out").input("dataset"))
    ids = {name: set(rows["id"]) for (name,), rows in sets.group_by("set")}
    assert ids["repair"] == ids["pool_crossed"]
    for name in ("repair", "validation"):
        assert sets.filter(set=name)["group"].value_counts()["count"].to_list() == [10] * 6
    parts = [ids[name] for name in ("train", "repair", "validation", "probe_crossed", "clean")]
    assert len(set().union(*parts)) == sum(map(len, parts))


def test_validation_rows_change_no_other_set(plan, config):
    without_choice = {"name": "pool", "experiments": {"main": {"methods": "pooled"}}}
    (dataset,) = run_in_process(config | without_choice, until="dataset").jobs("dataset")
    plain = read_rows(dataset.path(""))
    chosen = read_rows(job_of(plan, plan.runs[-1], "final").input("dataset"))
    assert "validation" in set(chosen["set"]) - set(plain["set"])
    for name in ("pool_crossed", "probe_crossed", "clean"):
        np.testing.assert_array_equal(*(rows.filter(set=name)["text"] for rows in (plain, chosen)))


def test_too_few_natural_rows_for_a_refit_stop_the_study_before_training(tiny_model, data_dir, tmp_path):
    config = small_config(tiny_model("bert"), results_dir=tmp_path, data_dir=data_dir, methods="dfr")
    with pytest.raises(UserError, match=r"needs 30 pool rows .* has 5\. Raise sizes\.pool"):
        run_in_process(config | {"source": "mnli", "shortcuts": "lexical_overlap"}, until="dataset")


def test_a_second_candidate_keeps_the_firsts_run(tiny_model, tmp_path):
    config = small_config(tiny_model("bert"), results_dir=tmp_path, methods="jtt")
    one, two = (
        {job.key for job in Plan(config | {"jtt": {"upweight": value}}).jobs("finetune")}
        for value in (5, [5, 20])
    )
    assert one < two
