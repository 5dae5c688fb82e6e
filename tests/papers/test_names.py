"""The names that tell a study's experiments apart, in made-up tables and in the shipped studies."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.studies import ROOT

from shortcut_probe.papers.names import distinct_names, names_by_settings
from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan

COLUMNS = {"training.epochs": pl.Int64, "jtt.upweight": pl.Float64, "probe.C": pl.Float64}


def runs_with(**experiments):
    """Return a table with a run for each experiment, given its values of COLUMNS."""
    rows = [(name, *values) for name, values in experiments.items()]
    return pl.DataFrame(rows, {"experiment": pl.String} | COLUMNS, orient="row")


def test_a_name_has_only_as_much_as_it_needs():
    runs = runs_with(a=(1, None, 1), b=(2, None, 1), c=(2, None, 9), d=(3, 5, 9), e=(3, None, 9))
    assert distinct_names(runs) == {
        "a": "training.epochs 1",
        "b": "probe.C 1, training.epochs 2",
        "c": "probe.C 9, training.epochs 2",
        "d": "d, training.epochs 3",
        "e": "e, training.epochs 3",
    }
    assert distinct_names(runs.head(1)) == {"a": ""}


@given(st.lists(st.tuples(*[st.sampled_from([None, 1, 2])] * len(COLUMNS)), min_size=1, max_size=6))
def test_no_two_experiments_get_one_name(settings):
    runs = runs_with(**{f"e{index}": values for index, values in enumerate(settings)})
    assert len(set(distinct_names(runs).values())) == len(settings)


def planned_settings(study, folder):
    """Return the place and the settings of each run that a shipped study plans, as text."""
    config = load_config(ROOT / "workflow/studies" / f"{study}.yaml", [])
    runs = Plan(config | {"results_dir": folder}).runs
    rows = [{key: str(value) for key, value in (run | run["settings"]).items()} for run in runs]
    return pl.DataFrame(rows, infer_schema_length=None)


@pytest.mark.parametrize("study", ["separability", "separability-base", "separability-cpu"])
def test_the_models_of_a_shipped_separability_study_keep_their_plain_names(study, tmp_path):
    for runs in planned_settings(study, tmp_path).partition_by("source", "model"):
        assert set(names_by_settings(runs).values()) == {""}


def test_the_entanglement_papers_comparisons_are_named_by_their_one_difference(tmp_path):
    runs = planned_settings("entanglement", tmp_path)
    compared = runs.filter(pl.col("experiment").str.contains("mitigation|applied"))
    for of_task in compared.partition_by("source", "shortcut", "model"):
        assert list(distinct_names(of_task).values()) == ["cdre.design crossed", "cdre.design applied"]
