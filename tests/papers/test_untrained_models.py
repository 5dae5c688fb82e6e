"""Whole studies of a frozen model and of a prompted one, under either analysis."""

import numpy as np
import polars as pl
import pytest
import torch
from support.oracles import markdown_tables, mean_and_interval, plain_outputs, run_saved
from support.studies import small_config
from transformers import AutoModelForCausalLM, AutoTokenizer

from shortcut_probe import load_study
from shortcut_probe.errors import UserError

PROMPT = "Review: {text} Good?"
ANSWERS = {"n": "negative", "y": "positive"}
FROZEN = {"training": {"epochs": 0}}
ANSWER_COLUMNS = ("aligned", "clean", "conflicting", "gap", "worst_group", "accuracy_sst2")


@pytest.fixture(scope="module")
def shared_keys(tiny_model, data_dir, tmp_path_factory):
    return small_config(
        tiny_model("bert"),
        results_dir=tmp_path_factory.mktemp("results"),
        data_dir=data_dir,
        source="sst2",
        shortcuts=["capitalization"],
        ratios=["natural"],
        evaluate="all",
        sizes={"train": 40, "eval": "all", "track": 8, "probe": 20},
        probe={"permutations": 4, "layers": "all"},
    )


@pytest.fixture(scope="module", params=["entanglement", "separability"])
def config(request, shared_keys):
    return shared_keys | {"analysis": request.param}


def finished(config, name, **keys):
    """Run a study through to its figures, and return its plan."""
    return run_saved(config | {"name": f"{name}-{config['analysis']}"} | keys, until="figures")


@pytest.fixture(scope="module")
def frozen(config):
    return finished(config, "frozen", **FROZEN)


@pytest.fixture(scope="module")
def prompted(config, tiny_model):
    model = {"id": str(tiny_model("gpt2")), "name": "asked", "prompt": PROMPT, "labels": ANSWERS}
    return finished(config, "prompted", models=[model])


def test_a_frozen_model_has_both_measures_and_no_accuracy(frozen):
    assert not frozen.jobs("finetune")
    study = load_study(frozen.folder)
    (run,) = study.runs.to_dicts()
    assert [run[name] for name in ANSWER_COLUMNS] == [None] * len(ANSWER_COLUMNS)
    assert None not in (run["cdre_crossed"], run["ls"], run["cross_validated_sst2"])
    for table in study.tables.values():
        scores = table.select(pl.col("^(accuracy|aligned|clean|conflicting|gap|head_sensitivity.*)$"))
        assert not any(column.count() for column in scores)

    ((row,),) = markdown_tables(frozen.folder / "tables/measures.md")
    assert [row[name] for name in ("Aligned", "Conflicting", "Gap", "Fault")] == ["-", "-", "-", "no head"]
    assert row["LS"] == mean_and_interval([run["ls"]])
    with pytest.raises(UserError, match="frozen"):
        _ = study.run().predictions


def test_a_frozen_models_states_are_those_of_plain_transformers(frozen, tiny_model):
    run = load_study(frozen.folder).run()
    probed = run.states()
    outputs, mask = plain_outputs(tiny_model("bert"), probed.rows)
    weights = mask[:, None, :, None] / mask.sum(1)[:, None, None, None]
    np.testing.assert_allclose(
        probed.values, (torch.stack(outputs.hidden_states, 1) * weights).sum(2), atol=1e-4
    )
    for name in ("clean", "sst2"):
        states = run.states(set=name, layer=-1)
        outputs, _ = plain_outputs(tiny_model("bert"), states.rows)
        np.testing.assert_allclose(states.values, outputs.hidden_states[-1][:, 0], atol=1e-4)


def test_a_frozen_model_stands_beside_trained_runs(config, frozen):
    experiments = {"frozen": FROZEN, "trained": {"ratios": ["natural", 0.9]}}
    plan = finished(config, "both", experiments=experiments)
    study = load_study(plan.folder)
    assert study.runs["gap"].is_null().to_list() == [True, False, False]
    alone = load_study(frozen.folder).runs
    measures = ["cdre_crossed", "ls", "cross_validated_sst2"]
    assert study.runs.head(1).select(measures).equals(alone.select(measures))
    # Before training, a run's model is the frozen one.
    assert study.runs["ls_untuned"][1] == alone["ls"].item()

    (rows,) = markdown_tables(plan.folder / "tables/measures.md")
    assert [row["Gap"] == "-" for row in rows] == [True, False, False]
    assert not any("Settings" in row for row in rows)
    points = [
        line for line in study.figure("cdre_and_ls").axes[0].lines if line.get_label().startswith("Baseline")
    ]
    assert sum(len(line.get_xdata()) for line in points) == 2


def test_a_frozen_model_needs_no_cue(config):
    plan = finished(config, "no-cue", shortcuts=[], **FROZEN)
    score = load_study(plan.folder).runs["cross_validated_sst2"].to_list()
    rows = markdown_tables(plan.folder / "tables" / plan.main_table)[-1]
    assert rows[0]["SST-2"] == mean_and_interval(score)


@torch.no_grad()
def test_a_prompted_models_accuracies_are_those_of_plain_transformers(prompted, tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model("gpt2"))
    tokenizer = AutoTokenizer.from_pretrained(tiny_model("gpt2"))

    def answer(text):
        ids = tokenizer(PROMPT.format(text=text) + " ", return_tensors="pt")
        logits = model(**ids).logits[0, -1]
        return ANSWERS[max(ANSWERS, key=lambda word: logits[tokenizer.convert_tokens_to_ids(word)])]

    study = load_study(prompted.folder)
    rows = study.run().predictions
    rows = rows.with_columns(expected=pl.Series(map(answer, rows["text"])))
    assert rows["prediction"].to_list() == rows["expected"].to_list()
    (run,) = study.runs.to_dicts()
    for name, column in (("aligned", "aligned"), ("clean", "clean"), ("sst2", "accuracy_sst2")):
        scored = rows.filter(set=name)
        assert run[column] == pytest.approx(100 * (scored["expected"] == scored["label"]).mean(), abs=1e-3)
    ((row,),) = markdown_tables(prompted.folder / "tables/measures.md")
    assert row["Gap"] == mean_and_interval([run["aligned"] - run["clean"]])
    assert row["LS"] == mean_and_interval([run["ls"]])


def test_a_prompted_model_has_no_ratio_and_no_advice_about_training(prompted):
    tables = prompted.folder / "tables"
    rows = [row for path in tables.glob("*.md") for table in markdown_tables(path) for row in table]
    assert {row["Ratio"] for row in rows if "Ratio" in row and row.get("Model") == "asked"} <= {"-"}
    page = (prompted.folder / "report.html").read_text(encoding="utf-8")
    assert "at a ratio of" not in page
    assert "base model" not in page
    assert ("no training method applies" in page) == (prompted.study.analysis == "entanglement")


def test_a_prompted_model_is_not_drawn_against_a_ratio_or_a_step(shared_keys, tiny_model):
    config = shared_keys | {"analysis": "entanglement"}
    asked = {
        "models": [{"id": str(tiny_model("gpt2")), "name": "asked", "prompt": PROMPT, "labels": ANSWERS}]
    }
    alone = finished(config, "asked-alone", **asked)
    assert not list(alone.folder.glob("figures/figure*"))
    assert (alone.folder / "figures/signals.png").exists()

    study = load_study(
        finished(config, "asked-and-trained", experiments={"asked": asked, "trained": {}}).folder
    )
    for name in ("figure1", "figure3", "figure4", "figure6", "figure7", "figure8"):
        assert not any("asked" in panel.get_title() for panel in study.figure(name).axes)
    assert any("asked" in panel.get_title() for panel in study.figure("cdre_and_ls").axes)


def test_the_gaps_axis_runs_from_zero_to_at_least_ten_points(prompted):
    study = load_study(prompted.folder)
    gap = study.runs["gap"].item()
    for panel in study.figure("cdre_and_ls").axes:
        left, right = panel.get_xlim()
        assert left < min(0, gap)
        assert right > max(10, gap)


def test_a_checkpoint_that_was_tuned_elsewhere_gets_its_runs_measures(config):
    trained = run_saved(config | {"name": f"tuned-{config['analysis']}"})
    checkpoint = load_study(trained.folder).run().checkpoint
    model = {"id": str(checkpoint), "name": "given", "finetuned": True, "ratio": 0}
    given = run_saved(config | {"name": f"given-{config['analysis']}", "models": [model]})
    columns = ["clean", "gap", "accuracy_sst2", "cross_validated_sst2"]
    (expected,) = load_study(trained.folder).runs[columns].rows()
    assert load_study(given.folder).runs[columns].rows() == [pytest.approx(expected, abs=1e-3)]
    ((row,),) = markdown_tables(given.folder / "tables/measures.md")
    assert row["Gap"] == mean_and_interval([expected[1]])


def test_views_that_are_too_small_for_a_probe_leave_ls_empty(config):
    sizes = config["sizes"] | {"eval": 4}
    plan = run_saved(config | {"name": f"few-{config['analysis']}", "sizes": sizes, "evaluate": []})
    ((row,),) = markdown_tables(plan.folder / "tables/measures.md")
    assert (row["LS"], row["Fault"]) == ("-", "too few rows")
    study = load_study(plan.folder)
    cdre_panel, _ = study.figure("cdre_and_ls").axes
    np.testing.assert_allclose(cdre_panel.lines[0].get_xydata(), study.runs["gap", "cdre_crossed"])
    assert "Too few rows" in study.figure("ls_by_layer").texts[-1].get_text()
