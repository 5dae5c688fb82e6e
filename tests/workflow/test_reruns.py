"""Further real runs of the small study of conftest.py: killed, failed, staged, concurrent or short of disk.

Each test starts from a copy of the finished project, and runs jobs through the real Snakemake.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import polars as pl
import pytest
from support.faults import Hang
from support.project import ALL_PROBES, NEW_STEP_0, NEW_VIEWS, ONE_RUN, REPORT

from shortcut_probe.cli import main

DIVERGING_EXPERIMENT = {"methods": "jtt", "training": {"learning_rate": 1e30}}
WEIGHTS = "finetune/*/checkpoint/model.safetensors"
# A sitecustomize.py that adds a line to the file `imports` each time that the probe's module is imported.
COUNT_IMPORTS = """import sys
def hook(event, arguments):
    if event == "exec" and getattr(arguments[0], "co_filename", "").endswith("measures/entanglement.py"):
        print("run", file=open("imports", "a"), flush=True)
sys.addaudithook(hook)
"""


def all_numbers(project):
    """Return the rows of the study's three main tables, without their times."""
    return [project.numbers(name) for name in ("runs.csv", "dynamics.csv", "layers.csv")]


def test_kept_snapshots_serve_a_new_probe_set(project):
    project.edit(keep="all")
    project.run("--until", "stamp")
    assert len(project.cached("finetune/*/snapshots/*.safetensors")) == 1
    project.edit(sizes={"probe": 24})
    assert (
        project.pending()
        == {"dataset": 1, "extract_snapshots": 1, "extract_final": 1, "intervene": 1} | NEW_STEP_0 | REPORT
    )


def test_snapshots_are_read_before_the_next_run_trains(project):
    """Otherwise the snapshots of all the runs would be on the disk at once."""
    project.edit(seeds=[1, 2])
    started = project.run("--until", "extract_snapshots").started
    before_training = started[: started.index("finetune")]
    assert before_training.count("dataset") == 2
    assert started[-4:] == ["finetune", "extract_snapshots"] * 2


def test_keep_none_spares_what_is_kept_and_trains_again_only_when_it_must(project, capsys, monkeypatch):
    project.edit(keep="none", sizes={"eval": 30})
    assert project.pending() == {"dataset": 1, "extract_final": 2} | NEW_VIEWS | REPORT

    # The new evaluation rows need the weights, so without the checkpoint the run trains again.
    shutil.rmtree(*project.cached("finetune/*/checkpoint"))
    monkeypatch.chdir(project.folder)
    assert main(["plan"]) == 0
    assert re.search(r"finetune +0 +1 ", capsys.readouterr().out)
    outcome = project.run("--until", "stamp")
    assert outcome.jobs == {"dataset": 1, "stamp": 1} | ONE_RUN | NEW_VIEWS
    assert [path.name for path in project.cached("finetune/*/*")] == ["losses.parquet", "manifest.json"]

    project.edit(probe={"C": 0.01})
    assert project.pending() == ALL_PROBES | REPORT


def test_a_killed_run_resumes_to_the_numbers_of_an_unbroken_one(project):
    """This also shows that one seed gives one result, since it repeats the first run in other processes."""
    unbroken_weights = project.cached(WEIGHTS)[0].read_bytes()
    unbroken_numbers = all_numbers(project)
    shutil.rmtree(project.folder / "results")
    project.edit(save_every_minutes=0)

    hang = Hang(project.folder / "hang", "step-000004")
    process = project.start(PYTHONPATH=str(hang.folder))
    hang.wait(process)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert not list(project.folder.glob("results/cache/finetune/*/*"))

    assert "--unlock" in project.attempt().output
    project.run("--unlock")
    assert "after step 3." in project.run("tables").output
    assert project.cached(WEIGHTS)[0].read_bytes() == unbroken_weights
    assert all_numbers(project) == unbroken_numbers
    manifest = json.loads(project.cached("finetune/*/manifest.json")[0].read_text())
    assert manifest["snapshot_steps"] == [4, 8]
    assert len(project.cached("finetune/*/*")) == 3


def test_a_failed_run_costs_only_its_own_cells(project):
    before = pl.read_csv(project.table().encode())
    project.edit(experiments={"main": {"ratios": [0.9, 0.5]}, "broken": DIVERGING_EXPERIMENT})
    outcome = project.attempt("--keep-going")
    assert outcome.code != 0
    assert "snakemake partial" in outcome.output

    assert "Missing: experiment broken" in project.run("partial").output
    partial = project.folder / "results/small/partial"
    runs = pl.read_csv(partial / "runs.csv")
    assert runs.head(1).drop("training.learning_rate").equals(before)  # the runs now differ in that setting
    for column in ("clean", "gap", "cdre_crossed", "ls"):
        assert runs[column].is_null().to_list() == [False, False, True]
    assert re.search(r"\| *missing", (partial / "summary.md").read_text())


def test_staged_runs_give_the_same_weights_and_numbers_and_fail_alone(project):
    """A run is staged as on a cluster: it writes outside the cache, and `collect_run` moves it in."""
    weights = project.cached(WEIGHTS)[0]
    unstaged_weights = weights.read_bytes()
    unstaged_numbers = all_numbers(project)
    config_file = project.folder / "config.yaml"
    first_config = config_file.read_text()
    shutil.rmtree(project.folder / "results")

    project.edit(experiments={"broken": DIVERGING_EXPERIMENT, "other": {"ratios": 0.5}, "main": {}})
    outcome = project.attempt("--keep-going", "--until", "collect", "--resources", "turn=1")
    assert outcome.jobs["finetune"] == 3
    assert outcome.jobs["collect_run"] == 3
    assert outcome.code != 0
    assert "training.learning_rate" in outcome.output
    assert len(project.cached("finetune/*/manifest.json")) == 2
    assert weights.read_bytes() == unstaged_weights
    assert project.pending("--resources", "turn=1")["finetune"] == 1  # the failed one is tried again

    # The first study has only the run of `main`, which was staged beside the failure.
    config_file.write_text(first_config)
    assert "finetune" not in project.run("tables").jobs
    assert weights.read_bytes() == unstaged_weights
    assert all_numbers(project) == unstaged_numbers


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere each job starts its own Python")
def test_small_jobs_import_their_code_once(project):
    (project.folder / "sitecustomize.py").write_text(COUNT_IMPORTS)
    project.edit(probe={"C": 0.02})
    assert project.run("--until", "probe", PYTHONPATH=str(project.folder)).jobs == {"probe": 3}
    assert (project.folder / "imports").read_text() == "run\n"


def test_a_users_table_is_kept_and_one_in_the_way_stops_the_study_at_once(project):
    """This study writes table1.tex, and no table2.tex."""
    tables = project.folder / "results/small/tables"
    (tables / "table1.tex").write_text("mine")
    (tables / "table2.tex").write_text("mine")
    project.edit(probe={"C": 0.01})
    outcome = project.attempt("tables")
    assert outcome.code != 0
    assert outcome.started == []
    assert "table1.tex has been changed" in outcome.output

    (tables / "table1.tex").rename(tables / "edited.tex")
    project.run("tables")
    assert (tables / "edited.tex").read_text() == "mine"
    assert (tables / "table2.tex").read_text() == "mine"


def test_a_job_that_outlives_its_snakemake_is_waited_for(project):
    project.edit(seeds=[1])
    hang = Hang(project.folder / "hang", "losses.parquet")
    first = project.start("--until", "finetune", PYTHONPATH=str(hang.folder), output=subprocess.DEVNULL)
    hang.wait(first)
    first.kill()  # only Snakemake, not the job that it started
    first.wait()

    project.run("--unlock")
    second = project.start("--until", "extract_final")
    assert any("Another process is making" in line for line in second.stdout)
    hang.release()
    output, _ = second.communicate()
    assert second.returncode == 0, output
    assert "step/s" not in output  # the second Snakemake trained nothing
    assert project.cached("finetune/*-s1-*/checkpoint/model.safetensors")


def test_one_figure_trains_only_its_runs_and_the_whole_study_then_adds_the_others(project):
    """The study's only finished run is the first seed's, which is all that Figure 1 shows."""
    project.edit(seeds=[42, 1])
    figure = "results/small/figures/figure1.png"
    assert project.run(figure).jobs == REPORT
    assert [path.name for path in project.folder.glob("results/small/figures/*.png")] == ["figure1.png"]
    assert "lack 1 of the study's 2 runs" in project.table("summary.md")
    assert project.pending(figure) == {}
    assert project.pending().items() >= (REPORT | {"finetune": 1}).items()
