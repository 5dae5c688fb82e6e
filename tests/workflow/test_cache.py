"""A whole small study through the real Snakemake, and which jobs each later change makes stale.

The study runs once, in conftest.py. Most tests change a copy of it and ask `snakemake --dry-run` what is
pending. They compare the whole count of jobs by rule, so they also show that nothing else would run. `Plan`
cannot stand in for the dry run: it gives the keys, but the rules decide what is stale.
Tests that train again are in test_reruns.py.
"""

import os
import shutil
import time

import pytest
from support.project import ALL_PROBES, NEW_STEP_0, NEW_VIEWS, ONE_RUN, REPORT
from support.studies import ROOT


def touch(path):
    """Make a file newer and change its bytes, since Snakemake ignores a plain touch of a small file."""
    padding = b"\n" if path.suffix == ".json" else b"\0"
    path.write_bytes(path.read_bytes() + padding)


def test_a_run_ends_with_its_table_and_where_the_figures_are(first_run):
    project, outcome = first_run
    assert project.table("overview.md") in outcome.output
    assert "Figures: results/small/figures\nReport: results/small/report.html" in outcome.output
    assert "step/s" in outcome.output


def test_every_file_follows_the_umask(first_run, tmp_path):
    project, _ = first_run
    plain_file = tmp_path / "plain"
    plain_file.touch()
    files = [path for path in (project.folder / "results").rglob("*.*") if path.is_file()]
    assert {path.stat().st_mode for path in files} == {plain_file.stat().st_mode}


def test_snapshots_are_gone_once_read(first_run):
    project, _ = first_run
    (run,) = project.cached("finetune/*")
    assert sorted(path.name for path in run.iterdir()) == ["checkpoint", "losses.parquet", "manifest.json"]
    assert not list(project.folder.glob("results/cache/work/*"))


def test_a_second_run_does_nothing(first_run):
    project, _ = first_run
    assert "Nothing to be done" in project.run().output


def test_a_probe_setting_reruns_no_model_and_undoing_it_gives_the_old_table_back(project):
    before = project.table()
    project.edit(probe={"C": 0.01})
    assert project.run("tables").jobs == ALL_PROBES | {"stamp": 1, "aggregate": 1, "tables": 1}
    assert project.table() != before
    assert not list(project.folder.glob("results/small/figures/*"))  # they would show the other config

    project.edit(probe={"C": 1.0})
    assert project.pending("results/small/tables/table1.md") == {"stamp": 1, "aggregate": 1}
    assert project.run().jobs == REPORT
    assert project.table() == before
    assert len(list(project.folder.glob("results/small/*.stamp"))) == 1


@pytest.mark.parametrize(
    ("edit", "jobs"),
    [
        ({"ratios": [0.9, 0.5]}, {"dataset": 1} | ONE_RUN),
        ({"seeds": [42, 1]}, {"dataset": 1} | ONE_RUN | ALL_PROBES | {"extract_pretrained": 2}),
        ({"methods": ["baseline", "jtt"]}, ONE_RUN),
        ({"sizes": {"eval": 30}}, {"dataset": 1, "extract_final": 2} | NEW_VIEWS),
        ({"sizes": {"probe": 24}}, {"dataset": 1} | ONE_RUN | NEW_STEP_0),
        ({"name": "another"}, {}),
    ],
)
def test_an_edit_runs_only_its_own_jobs(project, edit, jobs):
    project.edit(**edit)
    assert project.pending() == jobs | REPORT


def test_edited_rules_moved_data_and_other_threads_rerun_nothing(project):
    """The rules' shell command gains a space, in a copy of the package that is laid out as a wheel is."""
    package = shutil.copytree(ROOT / "src/shortcut_probe", project.folder / "site/shortcut_probe")
    for name in ("envs", "workflow"):
        shutil.copytree(ROOT / name, package / "project" / name)
    wiring = package / "pipeline/execution/wiring.py"
    code = wiring.read_text()
    edited_code = code.replace('"{params.python:q} -m', '"{params.python:q}  -m')
    assert edited_code != code
    wiring.write_text(edited_code)

    (project.folder / "my data").rename(project.folder / "moved")
    os.utime(project.folder / "moved/sst2/train.parquet")
    project.edit(data_dir="moved", parallel_runs=2)
    assert project.pending("--cores", "7", PYTHONPATH=str(package.parent)) == {}


def test_touched_or_deleted_cheap_inputs_rerun_nothing(project):
    """The jobs that come before training are repeated only when a new run needs them."""
    folders = project.cached("fetch_*/*") + project.cached("check/*") + project.cached("dataset/*")
    for folder in folders:
        for path in folder.iterdir():
            touch(path)
    assert project.pending() == {}

    for folder in folders:
        shutil.rmtree(folder)
    assert project.pending() == {}

    project.edit(methods=["baseline", "jtt"])
    cheap_jobs = {"fetch_model": 1, "fetch_data": 1, "check": 1, "dataset": 1}
    assert project.pending() == cheap_jobs | ONE_RUN | REPORT


def test_a_copy_with_new_dates_trains_nothing(project):
    """The dates are the worst that a copy can give: each stage is newer than the stages made from it."""
    stages = ("conflict", "probe", "intervene", "extract_snapshots", "extract_final", "finetune")
    for position, stage in enumerate(stages):
        date = time.time() + 5 * position
        for path in project.cached(f"{stage}/**/*"):
            os.utime(path, (date, date))
    assert not set(project.pending()) & set(stages)


def test_a_forced_retrain_reaches_everything_after_it(project):
    assert project.pending("--forcerun", "finetune") == ONE_RUN | REPORT


def test_lost_states_retrain_and_nothing_keeps_the_old_weights_results(project):
    """The snapshots are deleted once read, so only training again can give their hidden states back."""
    shutil.rmtree(project.cached("extract_snapshots/*")[0])
    project.edit(probe={"C": 0.01})
    assert project.pending() == ONE_RUN | ALL_PROBES | REPORT


def test_a_folder_without_its_manifest_is_not_done(project):
    project.cached("finetune/*/manifest.json")[0].unlink()
    project.edit(name="another")  # a finished study would not look for the run
    assert project.pending() == ONE_RUN | REPORT


def test_checkpoints_can_be_deleted_to_free_the_disk(project):
    shutil.rmtree(project.cached("finetune/*/checkpoint")[0])
    assert project.pending() == {}
    project.edit(probe={"C": 0.01})
    assert project.pending() == ALL_PROBES | REPORT


def test_an_edit_that_was_only_planned_leaves_no_trace(project):
    project.edit(seeds=[1])
    assert project.pending()["finetune"] == 1
    project.edit(seeds=[42])
    assert project.pending() == {}


def test_a_deleted_figure_is_drawn_again(project):
    (project.folder / "results/small/figures/figure1.png").unlink()
    assert project.pending() == {"figures": 1}
