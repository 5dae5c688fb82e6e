"""The cache, through the real Snakemake. Each test starts from a copy of one finished project."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support.faults import Hang
from support.project import REPORT, Project
from support.studies import ROOT, small_config

from shortcut_probe.cli import main

ONE_RUN = {"finetune": 1, "extract_snapshots": 1, "extract_final": 1, "probe": 1}
NEW_STEP_0 = {"extract_pretrained": 1, "probe": 2}


@pytest.fixture(scope="module")
def first_run(tiny_model, data_dir, tmp_path_factory):
    # With dropout, so that equal numbers say something about the seed.
    config = small_config(tiny_model("gpt2", resid_pdrop=0.1), source="sst2", data_dir="my data")
    project = Project.create(tmp_path_factory.mktemp("first") / "it's a project", config)
    shutil.copytree(data_dir, project.folder / "my data")
    return project, project.run()


@pytest.fixture
def project(first_run, tmp_path):
    return first_run[0].copy(tmp_path / "project")


def touch(path):
    """Newer than everything made from it, with other bytes: Snakemake forgives a touch of a small file."""
    if path.suffix == ".json":
        path.write_text(path.read_text() + "\n")
    else:
        path.write_bytes(path.read_bytes() + b"\0")


def test_a_run_ends_with_its_table_and_where_the_figures_are(first_run):
    project, outcome = first_run
    assert project.table("overview.md") in outcome.output
    assert "Figures: results/small/figures\nReport: results/small/report.html" in outcome.output
    assert "step/s" in outcome.output


def test_every_file_follows_the_umask(first_run, tmp_path):
    (tmp_path / "plain").touch()
    files = [path for path in (first_run[0].folder / "results").rglob("*.*") if path.is_file()]
    assert {path.stat().st_mode for path in files} == {(tmp_path / "plain").stat().st_mode}


def test_a_second_run_does_nothing(first_run):
    assert "Nothing to be done" in first_run[0].run().output


def test_snapshots_are_gone_once_read(project):
    (run,) = project.cached("finetune/*")
    assert sorted(path.name for path in run.iterdir()) == ["checkpoint", "losses.parquet", "manifest.json"]
    assert not list(project.folder.glob("results/cache/work/*"))


def test_a_probe_setting_reruns_no_model_and_undoing_it_gives_the_old_table_back(project):
    before = project.table()
    project.edit(probe={"C": 0.01})
    assert project.run("tables").jobs == {"probe": 2, "stamp": 1, "aggregate": 1, "tables": 1}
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
        ({"seeds": [42, 1]}, {"dataset": 1} | ONE_RUN | NEW_STEP_0),
        ({"methods": ["baseline", "jtt"]}, ONE_RUN),
        ({"sizes": {"eval": 30}}, {"dataset": 1, "extract_final": 1}),
        ({"sizes": {"probe": 24}}, {"dataset": 1} | ONE_RUN | NEW_STEP_0),
        ({"name": "another"}, {}),
    ],
)
def test_an_edit_runs_only_its_own_jobs(project, edit, jobs):
    project.edit(**edit)
    assert project.pending() == jobs | REPORT


def test_edited_rules_moved_data_and_other_threads_rerun_nothing(project):
    package = shutil.copytree(ROOT / "src/shortcut_probe", project.folder / "site/shortcut_probe")
    for name in ("envs", "workflow"):  # where a wheel has them
        shutil.copytree(ROOT / name, package / "project" / name)
    wiring = package / "pipeline/execution/wiring.py"
    wiring.write_text(wiring.read_text().replace('"{params.python:q} -m', '"{params.python:q}  -m'))
    (project.folder / "my data").rename(project.folder / "moved")
    os.utime(project.folder / "moved/sst2/train.parquet")
    project.edit(data_dir="moved", parallel_runs=2)
    assert project.pending("--cores", "7", PYTHONPATH=str(package.parent)) == {}


def test_touched_or_deleted_cheap_inputs_rerun_nothing(project):
    cheap = [folder for stage in ("fetch_*", "check", "dataset") for folder in project.cached(f"{stage}/*")]
    for path in (path for folder in cheap for path in folder.iterdir()):
        touch(path)
    assert project.pending() == {}
    for folder in cheap:
        shutil.rmtree(folder)
    assert project.pending() == {}
    project.edit(methods=["baseline", "jtt"])
    assert (
        project.pending() == {"fetch_model": 1, "fetch_data": 1, "check": 1, "dataset": 1} | ONE_RUN | REPORT
    )


def test_a_forced_retrain_reaches_everything_after_it(project):
    assert project.pending("--forcerun", "finetune") == ONE_RUN | REPORT


def test_lost_states_retrain_and_nothing_keeps_the_old_weights_results(project):
    shutil.rmtree(project.cached("extract_snapshots/*")[0])
    project.edit(probe={"C": 0.01})
    assert project.pending() == ONE_RUN | {"probe": 2} | REPORT


def test_a_folder_without_its_manifest_is_not_done(project):
    project.cached("finetune/*/manifest.json")[0].unlink()
    project.edit(name="another")
    assert project.pending() == ONE_RUN | REPORT


def test_checkpoints_can_be_deleted_to_free_the_disk(project):
    shutil.rmtree(project.cached("finetune/*/checkpoint")[0])
    assert project.pending() == {}
    project.edit(probe={"C": 0.01})
    assert project.pending() == {"probe": 2} | REPORT


def test_an_edit_that_was_only_planned_leaves_no_trace(project):
    project.edit(seeds=[1])
    assert project.pending()["finetune"] == 1
    project.edit(seeds=[42])
    assert project.pending() == {}


def test_a_deleted_figure_is_drawn_again(project):
    (project.folder / "results/small/figures/figure1.png").unlink()
    assert project.pending() == {"figures": 1}


def test_kept_snapshots_serve_a_new_probe_set(project):
    project.edit(keep="all")
    project.run("--until", "extract_snapshots", "extract_final")
    assert len(project.cached("finetune/*/snapshots/*.safetensors")) == 1
    project.edit(sizes={"probe": 24})
    assert project.pending() == {"dataset": 1, "extract_snapshots": 1} | NEW_STEP_0 | REPORT


def test_snapshots_are_read_before_the_next_run_trains(project):
    project.edit(seeds=[1, 2])
    started = project.run("--until", "extract_snapshots").started
    assert started[: started.index("finetune")].count("dataset") == 2
    assert started[-4:] == ["finetune", "extract_snapshots"] * 2


def test_a_killed_run_resumes_to_the_numbers_of_an_unbroken_one(project):
    """Also the proof that one seed gives one result: this run repeats the fixture's in other processes."""
    weights, tables = "finetune/*/checkpoint/model.safetensors", ("runs.csv", "dynamics.csv", "layers.csv")
    before = project.cached(weights)[0].read_bytes(), [project.numbers(name) for name in tables]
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
    assert (project.cached(weights)[0].read_bytes(), [project.numbers(name) for name in tables]) == before
    assert json.loads(project.cached("finetune/*/manifest.json")[0].read_text())["snapshot_steps"] == [4, 8]
    assert len(project.cached("finetune/*/*")) == 3


def test_a_failed_run_costs_only_its_own_cells(project):
    before = project.table()
    broken = {"methods": "jtt", "training": {"learning_rate": 1e30}}
    project.edit(experiments={"main": {"ratios": [0.9, 0.5]}, "broken": broken})
    outcome = project.attempt("--keep-going")
    assert outcome.code != 0
    assert "snakemake partial" in outcome.output
    assert "Missing: experiment broken" in project.run("partial").output
    rows = (project.folder / "results/small/partial/runs.csv").read_text().splitlines()
    assert rows[:2] == before.splitlines()
    assert [row.endswith(",,,,,,") for row in rows[1:]] == [False, False, True]
    assert "| missing" in (project.folder / "results/small/partial/summary.md").read_text().replace(
        "  ", ""
    ).replace("|m", "| m")


def test_keep_none_spares_what_is_kept_and_trains_again_only_when_it_must(project, capsys, monkeypatch):
    project.edit(keep="none", sizes={"eval": 30})
    assert project.pending() == {"dataset": 1, "extract_final": 1} | REPORT
    shutil.rmtree(*project.cached("finetune/*/checkpoint"))
    monkeypatch.chdir(project.folder)
    assert main(["plan"]) == 0
    assert re.search(r"finetune +0 +1 ", capsys.readouterr().out)
    assert project.run("--until", "probe", "extract_final").jobs == {"dataset": 1} | ONE_RUN
    assert [path.name for path in project.cached("finetune/*/*")] == ["losses.parquet", "manifest.json"]
    project.edit(probe={"C": 0.01})
    assert project.pending() == {"probe": 2} | REPORT


def test_staged_runs_give_the_same_weights_and_fail_alone(project):
    weights = project.cached("finetune/*/checkpoint/model.safetensors")[0]
    before = weights.read_bytes()
    shutil.rmtree(project.folder / "results")
    broken = {"methods": "jtt", "training": {"learning_rate": 1e30}}
    project.edit(experiments={"broken": broken, "other": {"ratios": 0.5}, "main": {}})
    outcome = project.attempt("--keep-going", "--until", "collect", "--resources", "turn=1")
    assert (outcome.jobs["finetune"], outcome.jobs["collect_run"]) == (3, 3)
    assert outcome.code != 0
    assert "training.learning_rate" in outcome.output
    assert len(project.cached("finetune/*/manifest.json")) == 2
    assert weights.read_bytes() == before
    assert project.pending("--resources", "turn=1")["finetune"] == 1  # the failed one is tried again


COUNT_IMPORTS = """import sys
def hook(event, arguments):
    if event == "exec" and getattr(arguments[0], "co_filename", "").endswith("entanglement/stages.py"):
        print("run", file=open("imports", "a"), flush=True)
sys.addaudithook(hook)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere each job starts its own Python")
def test_small_jobs_import_their_code_once(project):
    (project.folder / "sitecustomize.py").write_text(COUNT_IMPORTS)
    project.edit(probe={"C": 0.02})
    assert project.run("--until", "probe", PYTHONPATH=str(project.folder)).jobs == {"probe": 2}
    assert (project.folder / "imports").read_text() == "run\n"


def test_a_copy_with_new_dates_trains_nothing(project):
    stages = ("probe", "extract_snapshots", "extract_final", "finetune")  # each newer than what it made
    for second, stage in enumerate(stages):
        for path in project.cached(f"{stage}/**/*"):
            os.utime(path, (time.time() + 5 * second,) * 2)
    assert not set(project.pending()) & set(stages)


def test_a_users_table_is_kept_and_one_in_the_way_stops_the_study_at_once(project):
    tables = project.folder / "results/small/tables"
    for name in ("table2.tex", "table1.tex"):
        (tables / name).write_text("mine")
    project.edit(probe={"C": 0.01})
    outcome = project.attempt("tables")
    assert (outcome.code != 0, outcome.started) == (True, [])
    assert "table1.tex has been changed" in outcome.output
    (tables / "table1.tex").rename(tables / "edited.tex")
    project.run("tables")
    assert [(tables / name).read_text() for name in ("table2.tex", "edited.tex")] == ["mine"] * 2


def test_a_job_that_outlives_its_snakemake_is_waited_for(project):
    project.edit(seeds=[1])
    hang = Hang(project.folder / "hang", "losses.parquet")
    first = project.start("--until", "finetune", PYTHONPATH=str(hang.folder), output=subprocess.DEVNULL)
    hang.wait(first)
    first.kill()
    first.wait()
    project.run("--unlock")
    second = project.start("--until", "extract_final")
    assert any("Another process is making" in line for line in second.stdout)
    hang.release()
    output = second.communicate()[0]
    assert (second.returncode, "step/s" in output) == (0, False), output
    assert project.cached("finetune/*-s1-*/checkpoint/model.safetensors")
