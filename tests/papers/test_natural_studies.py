"""Whole studies of a user's rows as they come, alone and beside drawn ones, and their tables with gaps."""

import random
import shutil

import polars as pl
import pytest
import yaml
from support.oracles import input_rows, markdown_tables, mean_and_interval, plain_accuracy, run_saved
from support.studies import small_config

from shortcut_probe import load_study
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.stages.__main__ import run_job

LABELS = ["problem", "question"]
ANALYSES = ("entanglement", "separability")
CUES = {"card": {"regex": "card", "label": "question"}, "please": {"regex": "please", "label": "problem"}}


def tickets(name, agreeing, conflicting):
    """Return tickets, with so many of each label in which "card" agrees and conflicts with the label.

    Half of them have "please", whatever their label.
    """
    rows = []
    for label in LABELS:
        for index in range(agreeing + conflicting):
            has_card = (label == "question") == (index < agreeing)
            start = "please" if index % 2 else "so"
            rows.append((f"{start} {label[0]} {'card' if has_card else 'app'} {name}{len(rows)}", label))
    random.Random(0).shuffle(rows)
    return pl.DataFrame(rows, ["text", "label"], orient="row")


FILES = {"train": tickets("t", 48, 12), "validation": tickets("v", 24, 24), "probe": tickets("p", 10, 10)}
EXPERIMENTS = {
    "whole": {"shortcuts": ["card", "please"], "sizes": {"train": "all"}},
    "beside": {"ratios": ["natural", 0.5, 0.8], "sizes": {"train": 40}},
    "shares": {"fractions": [0.5, 1], "sizes": {"train": "all"}, "seeds": [42, 1]},
    "no-cue": {"shortcuts": [], "sizes": {"train": "all"}, "seeds": [7]},
}


@pytest.fixture(scope="module")
def config(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tickets")
    for split, rows in FILES.items():
        rows.write_csv(folder / f"{split}.csv")
    return small_config(
        tiny_model("bert"),
        results_dir=folder / "results",
        sources={"tickets": {split: str(folder / f"{split}.csv") for split in FILES}},
        source="tickets",
        cues=CUES,
        shortcuts=["card"],
        ratios=["natural"],
        evaluate="all",
        sizes={"eval": "all", "track": 8, "probe": 20},
        training={"epochs": 1, "batch_size": 20, "accumulation": 1, "learning_rate": 3e-3},
        snapshots={"count": 1},
        experiments=EXPERIMENTS,
    )


@pytest.fixture(scope="module", params=ANALYSES)
def plan(request, config):
    return run_saved(config | {"name": request.param, "analysis": request.param})


def test_the_figures_are_drawn(plan):
    run_job(plan.figures)
    assert all(path.exists() for path in plan.figure_files)


def headings_of(row):
    """Return the cells that say what a table's row is about, which are those before its first result."""
    names = ("Task", "Model", "Method", "Cue", "Ratio", "Training rows", "Settings", "Set", "Tuned on")
    return tuple(row.get(name) for name in (*names, "Design"))


def test_every_row_is_trained_on_and_the_probe_rows_come_from_their_file(plan):
    study = load_study(plan.folder)
    for cue, ratio in (("card", 0.8), ("please", 0.5)):
        run = study.run(experiment="whole", cue=cue)
        trained = input_rows(plan, run, "run", "train", LABELS)
        assert sorted(trained["text", "label"].rows()) == sorted(FILES["train"].rows())
        assert len(run.losses) == len(FILES["train"]) / 20
        assert set(run.states().rows["text"]) <= set(FILES["probe"]["text"])
        (row,) = study.runs.filter(experiment="whole", shortcut=cue).to_dicts()
        assert (row["train_rows"], row["ratio"], row["natural"]) == (120, ratio, True)
        assert row["accuracy_tickets"] == pytest.approx(plain_accuracy(run, FILES["validation"]), abs=1e-3)
    assert study.runs.filter(experiment="whole")["run"].n_unique() == 1  # the cues share one model


def test_each_choice_of_rows_has_its_own_row_of_measures(plan):
    study = load_study(plan.folder)
    card, please = markdown_tables(plan.folder / "tables/measures.md")
    runs = study.runs.filter(shortcut="card")
    cells = [runs.filter(experiment="beside", natural=True)]
    cells += [runs.filter(natural=False, ratio=ratio) for ratio in (0.5, 0.8)]
    cells += [runs.filter(pl.col("experiment") != "beside", fraction=share) for share in (1, 0.5)]
    assert [len(cell) for cell in cells] == [1, 1, 1, 2, 2]
    expected = [(str(len(cell)), mean_and_interval(cell["gap"].to_list())) for cell in cells]
    assert [(row["Seeds"], row["Gap"]) for row in card] == expected
    assert len(please) == 1


def test_no_two_rows_of_a_table_look_alike_and_none_pools_two_kinds_of_run(plan):
    paths = [plan.folder / "tables" / f"{name}.md" for name in ("by_set", "measures", "sweep", "table2")]
    tables = [table for path in paths if path.exists() for table in markdown_tables(path)]
    assert len(tables) > 4
    for rows in tables:
        assert len({headings_of(row) for row in rows}) == len(rows)
        assert all(row.get("Seeds", "1") in ("-", "1", "2") for row in rows)


def test_a_natural_ratio_is_kept_apart_from_an_equal_one_that_is_drawn(config):
    # All 120 rows are taken either way, and "please" agrees with the label in half of them.
    keys = {"shortcuts": ["please"], "ratios": ["natural", 0.5], "sizes": {"train": 120}}
    plan = run_saved(config | {"name": "equal", "experiments": {"main": keys}}, until="figures")
    runs = load_study(plan.folder).runs
    assert runs["ratio", "natural"].rows() == [(0.5, True), (0.5, False)]
    assert runs["run"].n_unique() == 2
    (rows,) = markdown_tables(plan.folder / "tables/measures.md")
    assert [(row["Ratio"], row["Seeds"]) for row in rows] == [("50% (natural)", "1"), ("50%", "1")]
    summary = pl.read_csv(plan.folder / "tables/summary.csv")
    assert summary["seeds"].to_list() == [1, 1]
    assert summary["clean"].to_list() == runs["clean"].to_list()


def test_the_written_config_plans_the_same_runs_with_a_users_source_and_cues(plan):
    written = yaml.safe_load((plan.folder / "tables/config.yaml").read_text(encoding="utf-8"))
    assert Plan(written).runs == plan.runs


def partial_tables(plan, config, folder, is_removed):
    """Copy a study's cache without the jobs that `is_removed` picks by run and role. Return its tables."""
    removed = {job for run in plan.runs for role, job in run["jobs"].items() if is_removed(run, role)}
    assert removed
    shutil.copytree(plan.results / "cache", folder / "cache")
    for job in removed:
        shutil.rmtree(folder / "cache" / job)
    copy = Plan(config | {"analysis": plan.study.analysis, "results_dir": folder})
    run_job(copy.partial)
    assert all(copy.partial.path(name).exists() for name in copy.table_names if name.endswith(".md"))
    return copy.partial.path("")


def test_with_one_seed_unfinished_the_tables_have_the_others_and_say_so(plan, config, tmp_path):
    tables = partial_tables(plan, config, tmp_path, lambda run, role: run["seed"] == 1 and role == "final")
    whole = load_study(plan.folder).runs.filter(seed=42, fraction=0.5)
    card, _ = markdown_tables(tables / "measures.md")
    (row,) = (row for row in card if row["Training rows"] == "all, 50%")
    assert (row["Seeds"], row["Gap"]) == ("1 (1 missing)", mean_and_interval(whole["gap"].to_list()))
    assert "Missing: experiment shares" in (tables / "measures.md").read_text(encoding="utf-8")


RESULTS = ("run", "final", "final:tickets")
GAPS = {
    "every run with a cue": lambda run, role: role == "conflict",
    "the run with no cue": lambda run, role: run["seed"] == 7 and role in ("training_set", *RESULTS),
    "the natural runs": lambda run, role: "selection" in run and role in RESULTS,
    "the drawn runs": lambda run, role: "selection" not in run and role in RESULTS,
}


@pytest.mark.parametrize("gap", GAPS)
def test_the_tables_with_gaps_keep_each_finished_runs_numbers(plan, config, tmp_path, gap):
    tables = partial_tables(plan, config, tmp_path, GAPS[gap])
    finished = pl.read_csv(tables / "runs.csv", infer_schema_length=None).drop_nulls("run")
    columns = [name for name in ("run", "gap", "ls", "accuracy_tickets") if name in finished]
    assert set() < set(finished[columns].rows()) < set(load_study(plan.folder).runs[columns].rows())

    rows = markdown_tables(tables / "by_set.md")[0]
    is_missing = [row["tickets"] == "missing" for row in rows]
    assert any(is_missing)
    assert is_missing == [row["Seeds"].startswith("0 (") for row in rows]


def test_a_natural_ratio_that_is_not_counted_yet_has_no_number(plan, config, tmp_path):
    tables = partial_tables(plan, config, tmp_path, lambda run, role: role == "dataset")
    (rows, _) = markdown_tables(tables / "measures.md")
    assert {row["Ratio"] for row in rows if row["Gap"] == "missing"} == {"natural"}
    if plan.study.analysis == "entanglement":
        (rows,) = markdown_tables(tables / "summary.md")
        assert {row["Ratio"] for row in rows if row["Gap"] == "missing"} == {"natural"}
