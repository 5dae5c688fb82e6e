"""CDRE's controls and the intervention, in a study whose tiny model follows letter case."""

import numpy as np
import polars as pl
import pytest
from support.studies import run_in_process, small_config

from shortcut_probe import cdre, load_study, mean_cosine
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import RANDOM_SETS
from shortcut_probe.pipeline.stages.intervene import evenly_spaced
from shortcut_probe.pipeline.store.arrays import read_predictions, read_states, stored_sets
from shortcut_probe.pipeline.store.artefacts import read_rows


@pytest.fixture(scope="module")
def config(tiny_model, tmp_path_factory):
    return small_config(
        tiny_model("llama"),
        results_dir=tmp_path_factory.mktemp("results"),
        ratios=[0, 0.99],
        keep="none",
        sizes={"train": 160, "eval": 60, "track": 8, "probe": 80},
        training={"epochs": 4, "batch_size": 16, "accumulation": 1, "learning_rate": 1e-2},
        snapshots={"count": 1},
        intervention={"layers": "all", "rows": 40},
    )


@pytest.fixture(scope="module")
def plan(config):
    return run_in_process(config)


def job_of(plan, role, ratio=0.99):
    (run,) = [run for run in plan.runs if run["ratio"] == ratio]
    return plan.job(*run["jobs"][role].split("/"))


def test_random_labels_get_the_cue_as_true_ones_would(plan):
    rows = read_rows(job_of(plan, "intervention").input("dataset"))
    probe_ids = set(rows.filter(set="probe_applied")["id"])
    for name, design in RANDOM_SETS.items():
        drawn = rows.filter(set=name)
        assert set(drawn["id"]) == probe_ids
        assert drawn.group_by("label", "concept").len()["len"].to_list() == [20] * 4
        assert drawn.group_by("attribute", "concept").len()["len"].to_list() == [20] * 4
        for text, concept, attribute in drawn.select("text", "concept", "attribute").rows():
            is_upper = attribute == 0 if design == "crossed" else (attribute, concept) == (1, 0)
            assert text.isupper() == is_upper
    draws = {tuple(rows.filter(set=name)["concept"]) for name in RANDOM_SETS}
    assert len(draws) == 5


def test_the_control_is_the_mean_deep_cdre_of_the_draws_and_exposes_the_applied_design(plan):
    folder = job_of(plan, "probe:random").input("states")
    values = {"crossed": [], "applied": []}
    for step, name, rows in stored_sets(folder):
        states = read_states(folder, step, rows["state_row"].to_numpy(), 3)
        values[RANDOM_SETS[name]].append(cdre(states, rows["concept"], rows["attribute"]).value)
    unbiased, biased = load_study(plan.folder).runs.to_dicts()
    for design, draws in values.items():
        assert biased[f"cdre_{design}_random"] == pytest.approx(np.mean(draws), abs=1e-3)
        assert biased[f"cdre_{design}_unbiased"] == unbiased[f"cdre_{design}"]
    assert biased["cdre_applied_random"] > 2 * biased["cdre_crossed_random"]


def test_the_tables_cosine_is_that_of_the_two_views(config, data_dir):
    sizes = config["sizes"] | {"eval": 40}
    easy_task = {"name": "easy", "source": "sst2", "data_dir": data_dir, "ratios": [0], "sizes": sizes}
    study = load_study(run_in_process(config | easy_task).folder)
    views = [study.run().states(view, layer=-1) for view in ("aligned", "conflicting")]
    rows = pl.concat([view.rows for view in views])
    states = np.concatenate([view.values for view in views])
    expected = mean_cosine(states, rows["concept"], rows["cue"], groups=rows["id"])
    assert study.runs.select("mean_cosine", "mean_cosine_unbiased").row(0) == pytest.approx(
        [expected] * 2, abs=1e-3
    )
    assert study.ls_layers["mean_cosine"][-1] == study.runs["mean_cosine"].item()


def test_with_nothing_erased_the_answers_are_the_runs_own(plan):
    erased = read_predictions(job_of(plan, "intervention").path("")).filter(erased="nothing")
    final = read_predictions(job_of(plan, "final").path("")).group_by("set", maintain_order=True).head(40)
    assert erased.select("set", "id", "prediction").equals(final.select("set", "id", "prediction"))


def test_erasing_the_cue_ends_the_reliance_on_it_and_a_random_direction_does_not(plan):
    rows = read_predictions(job_of(plan, "intervention").path("")).filter(pl.col("set") != "clean")
    margin = pl.col("logits").arr.get(1) - pl.col("logits").arr.get(0)
    is_lower_case = pl.col("group").str.ends_with("/1")

    def effect_of_case(**trial):
        difference = margin.filter(is_lower_case).mean() - margin.filter(~is_lower_case).mean()
        return rows.filter(**trial).select(difference).item()

    whole = effect_of_case(erased="nothing")
    assert whole > 3
    assert effect_of_case(layer=3, erased="random") > 0.7 * whole
    assert abs(effect_of_case(layer=3, erased="cue")) < 0.1 * whole


def test_the_table_has_each_views_accuracy_after_each_erasure(plan):
    rows = read_predictions(job_of(plan, "intervention").path(""))
    scores = load_study(plan.folder).interventions.filter(ratio=0.99)
    assert len(scores) == 1 + 3 * 3
    for score in scores.drop_nulls("layer").to_dicts():
        for view in ("aligned", "clean", "conflicting"):
            trial = rows.filter(set=view, layer=score["layer"], erased=score["erased"])
            assert score[view] == pytest.approx(100 * (trial["label"] == trial["prediction"]).mean())
        assert score["gap"] == pytest.approx(score["aligned"] - score["clean"])


def test_a_finished_run_that_kept_no_weights_is_not_trained_again_for_other_layers(plan, config):
    edited = config | {"name": "edited", "intervention": {"layers": 1}}
    assert Plan(edited).jobs("intervene") == []
    folder = run_in_process(edited).folder
    assert "No run has an intervention" in (folder / "tables/interventions.md").read_text()


def test_a_kept_checkpoint_gives_the_intervention_that_the_run_would_have_made(plan, config, tmp_path):
    kept = config | {"results_dir": tmp_path, "keep": "final", "ratios": [0.99]}
    assert run_in_process(kept | {"intervention": {"layers": 0}}).jobs("intervene") == []
    later = read_predictions(job_of(run_in_process(kept), "intervention").path(""))
    in_memory = read_predictions(job_of(plan, "intervention").path(""))
    assert later["logits"].to_numpy() == pytest.approx(in_memory["logits"].to_numpy(), abs=1e-4)

    checkpoint = {
        "id": str(load_study(tmp_path / "small").run().checkpoint),
        "finetuned": True,
        "ratio": 0.99,
    }
    elsewhere = run_in_process(kept | {"name": "elsewhere", "models": [checkpoint]})
    scores = (
        load_study(elsewhere.folder).interventions.filter(erased="nothing").select("aligned", "conflicting")
    )
    assert scores.equals(
        load_study(plan.folder).interventions.filter(ratio=0.99, erased="nothing")[scores.columns]
    )


@pytest.mark.parametrize(
    ("count", "expected"), [(5, [6, 12, 18, 24, 30]), (4, [7, 15, 22, 30]), (1, [30]), (99, range(1, 31))]
)
def test_the_layers_are_evenly_spaced_and_end_with_the_last(count, expected):
    assert evenly_spaced(range(1, 31), count) == list(expected)
