"""The literal `snakemake --profile slurm`, from a wheel, on the SLURM of cluster.sh: `make test-slurm`."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support.faults import Hang
from support.installing import built_wheel, installed_project
from support.reviews import reviews
from support.studies import ROOT, run_in_process, small_config, small_separability
from support.trained import save_base

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.estimates.costs import CUDA_MB, Costs
from shortcut_probe.pipeline.job import job_file
from shortcut_probe.pipeline.plan import Plan

pytestmark = pytest.mark.slurm
PATIENCE_SECONDS = 1200  # for a Snakemake that hangs


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return built_wheel(tmp_path_factory.mktemp("dist"))


@pytest.fixture
def project(wheel, tmp_path):
    project = installed_project(tmp_path, wheel)
    profile = project.folder / "slurm/config.yaml"
    text = re.sub(r"# (slurm_partition|gpu_model)", r"\1", profile.read_text())
    profile.write_text(text.replace("a100", "dummy"))
    project.environment["SHORTCUT_PROBE_ALLOW_CPU"] = "1"
    return project


def submissions(project):
    """Return the fields of each SLURM job that this project submitted, in order."""
    lines = subprocess.check_output(["scontrol", "--oneliner", "show", "jobs"], text=True).splitlines()
    jobs = [dict(re.findall(r"(\w+)=(\S+)", line)) for line in lines]
    return sorted(
        (job for job in jobs if job.get("WorkDir") == str(project.folder)), key=lambda job: int(job["JobId"])
    )


def named(jobs, word):
    """Return the SLURM jobs whose comment, which names their rule or group, has this word."""
    return [job for job in jobs if word in job["Comment"]]


def start(project, hang, *arguments):
    """Start Snakemake on the cluster, with the hook that makes a job hang on its import path."""
    path = os.pathsep.join([str(hang.folder), project.environment["PYTHONPATH"]])
    with (project.folder / "output.txt").open("w") as output:  # a pipe that nobody reads would fill up
        return project.start(*arguments, "--profile", "slurm", output=output, PYTHONPATH=path)


def finish(project, process):
    assert process.wait(PATIENCE_SECONDS) == 0, (project.folder / "output.txt").read_text()


def assert_same_tables(project, local, *names):
    for name in names:
        ours = project.folder / "results/small/tables" / name
        theirs = local.aggregate.path(name)
        tables = (pl.read_csv(path).drop("seconds", strict=False) for path in (ours, theirs))
        assert_frame_equal(*tables, abs_tol=2e-3)


def test_a_study_survives_scancel_and_a_broken_config_and_gives_the_local_numbers(
    project, tiny_model, tmp_path, monkeypatch
):
    shutil.copy(ROOT / "examples/follow-up/mine.py", project.folder)
    own = {
        "own_methods": {"focal": {"class": "mine:Focal", "gamma": 2}},
        "own_metrics": {"norm": "mine:norm"},
    }
    config = small_config(tiny_model("gpt2"), methods=["cdre", "focal"], save_every_minutes=0, **own)
    project.configure(config)
    monkeypatch.chdir(project.folder)
    hang = Hang(tmp_path / "hang", f"work/{Plan(config).jobs('finetune')[0].key}", nth=6)
    process = start(project, hang, "--cores", "1")  # the login node's must not cap a job's
    hang.wait(process)
    (project.folder / "config.yaml").write_text("models: [half an edit")
    (hung,) = named(submissions(project), "finetune")
    subprocess.run(["scancel", hung["JobId"]], check=True)
    finish(project, process)
    local = run_in_process(config | {"results_dir": tmp_path / "local"})
    assert_same_tables(project, local, "runs.csv", "dynamics.csv", "layers.csv")

    jobs = submissions(project)
    assert [len(named(jobs, word)) for word in ("check", "finetune", "read", "probes")] == [2, 2, 1, 1]
    assert len(jobs) == 6
    for job in jobs:
        on_gpu = "finetune" in job["Comment"] or "read" in job["Comment"]
        assert ("gpu:dummy:1" in " ".join(job.values())) == on_gpu
        assert (job["Partition"], job["NumCPUs"]) == (("gpu", "4") if on_gpu else ("cpu", "1"))

    first, retry = named(jobs, "finetune")
    assert (first["TimeLimit"], retry["TimeLimit"]) == ("00:22:00", "00:44:00")
    assert int(retry["MinMemoryNode"].rstrip("M")) == 2 * int(first["MinMemoryNode"].rstrip("M"))
    assert "Resuming" in next(project.folder.glob("results/logs/finetune/*cdre*.log")).read_text()
    manifest = json.loads(project.cached("finetune/*cdre*/manifest.json")[0].read_text())
    assert (manifest["token_budget"], manifest["threads"] > 1) == (2048, True)
    assert manifest["gradient_checkpointing"]
    assert manifest["allowed_mb"] == int(retry["MinMemoryNode"].rstrip("M"))
    assert accounted_state(first) == "CANCELLED by 0"
    assert f"SLURM job {first['JobId']} ended as CANCELLED" in (project.folder / "output.txt").read_text()


def accounted_state(job):
    command = [
        "sacct",
        "--allocations",
        "--parsable2",
        "--noheader",
        "--format=State",
        "--jobs",
        job["JobId"],
    ]
    return subprocess.check_output(command, text=True).strip()


# A job that needs no model. It runs until it is ended, or until the file `finish` is there.
WAITING_RULE = """
rule waiting:
    output:
        "waited",
    resources:
        slurm_partition="scavenger",
        gres="gpu:spare:1",
        runtime=30,
    shell:
        "echo half > {output}; touch started-$SLURM_JOB_ID; until [ -e finish ]; do sleep 0.2; done"
"""


def await_start(project, process, attempt):
    """Return the SLURM id of that attempt at the waiting job, once it runs."""
    deadline = time.monotonic() + 300
    while len(started := list(project.folder.glob("started-*"))) < attempt:
        is_hopeful = process.poll() is None and time.monotonic() < deadline
        assert is_hopeful, (project.folder / "output.txt").read_text()
        time.sleep(0.2)
    return str(max(int(path.name.removeprefix("started-")) for path in started))


def start_own(project, rules, *arguments, **environment):
    """Add rules to the project's Snakefile, and start Snakemake on one of their targets."""
    with (project.folder / "Snakefile").open("a") as snakefile:
        snakefile.write(rules)
    with (project.folder / "output.txt").open("w") as output:
        return project.start(*arguments, "--profile", "slurm", output=output, **environment)


def test_a_job_that_is_preempted_for_good_or_cancelled_is_retried_and_at_last_reported(project):
    process = start_own(project, WAITING_RULE, "waited")
    await_start(project, process, attempt=1)
    subprocess.run(["srun", "--partition=urgent", "--gpus=spare:1", "--mem=10", "true"], check=True)
    for attempt in (2, 3):
        subprocess.run(["scancel", await_start(project, process, attempt)], check=True)
    assert process.wait(300) == 1
    jobs = submissions(project)
    assert [job["JobState"] for job in jobs] == ["PREEMPTED", "CANCELLED", "CANCELLED"]
    assert f"SLURM job {jobs[-1]['JobId']} ended as CANCELLED" in (project.folder / "output.txt").read_text()
    assert not (project.folder / "waited").exists()


def test_without_accounting_a_purged_job_is_retried_only_if_it_did_not_finish(project, tmp_path):
    """The stand-ins are a site whose `sacct` does not work, and that forgets each job as it ends."""
    programs = {
        "sacct": "echo 'Slurm accounting storage is disabled' >&2; exit 1",
        "squeue": f'{shutil.which("squeue")} "$@" --states=PENDING,CONFIGURING,RUNNING,COMPLETING',
    }
    (tmp_path / "bin").mkdir()
    for name, script in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    rule = WAITING_RULE.replace("scavenger", "gpu").replace("spare", "dummy")
    process = start_own(project, rule, "waited", PATH=f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    cancelled = await_start(project, process, attempt=1)
    subprocess.run(["scancel", cancelled], check=True)
    await_start(project, process, attempt=2)
    (project.folder / "finish").touch()
    finish(project, process)
    assert [job["JobState"] for job in submissions(project)] == ["CANCELLED", "COMPLETED"]
    assert f"SLURM job {cancelled} left the queue" in (project.folder / "output.txt").read_text()


# Each of two jobs in one submission fails if it finds the other at work.
SHARING_RULES = """
rule sharing:
    output:
        touch("shared-{number}"),
    group:
        "runs"
    resources:
        turn=1,
        runtime=5,
    shell:
        "mkdir at-work; sleep 2; rmdir at-work"

rule both:
    input:
        "shared-1",
        "shared-2",
"""


def test_the_jobs_of_a_submission_take_turns(project):
    finish(project, start_own(project, SHARING_RULES, "both", "--group-components", "runs=2"))
    assert [job["JobState"] for job in submissions(project)] == ["COMPLETED"]


def test_a_run_that_keeps_failing_costs_the_others_of_its_submission_nothing(project, tiny_model):
    broken = {"methods": "jtt", "training": {"learning_rate": 1e30}}
    project.configure(
        small_config(tiny_model("gpt2"), experiments={"a": {"ratios": 0.5}, "broken": broken, "b": {}})
    )
    profile = project.folder / "slurm/config.yaml"
    profile.write_text(profile.read_text().replace("retries: 2", "retries: 1"))
    outcome = project.attempt("--until", "collect", "--profile", "slurm")
    assert (outcome.code != 0, outcome.output.count("Training diverged")) == (True, 1)
    assert len(named(submissions(project), "finetune")) == 2
    # Each run has its scores, its views' states, and its states for random labels.
    assert len(project.cached("extract_final/*/manifest.json")) == 6
    assert len(project.cached("intervene/*/manifest.json")) == 2


# Each run notes its process as it ends, and the second of them is killed there.
KILL_SECOND_RUN = """import os, sys
def hook(event, arguments):
    if event == "os.rename" and "/work/" in str(arguments[1]) and "losses" in str(arguments[1]):
        with open("processes", "a") as file:
            print(os.getpid(), file=file)
        if len(open("processes").readlines()) == 2:
            os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


def test_runs_share_a_process_until_one_is_killed_and_the_others_are_spared(project, tiny_model, tmp_path):
    project.configure(small_config(tiny_model("gpt2"), seeds=[1, 2, 3, 4]))
    profile = project.folder / "slurm/config.yaml"
    text = profile.read_text().replace("retries: 2", "retries: 0")
    profile.write_text(text.replace("    nodes: 1\n", "    nodes: 1\n    gpu_card: h100\n"))
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook/sitecustomize.py").write_text(KILL_SECOND_RUN)
    path = os.pathsep.join([str(tmp_path / "hook"), project.environment["PYTHONPATH"]])
    outcome = project.attempt("--until", "collect_run", "--profile", "slurm", PYTHONPATH=path)
    assert (outcome.code, outcome.output.count("was killed")) == (1, 1), outcome.output

    first, killed, third, fourth = (project.folder / "processes").read_text().split()
    assert first == killed != third == fourth
    assert len(project.cached("finetune/*/manifest.json")) == 3
    (submission,) = named(submissions(project), "finetune")
    # Each run asks for 2 minutes and a quarter of the 10 that a submission has to start, rounded up.
    assert (submission["JobState"], submission["TimeLimit"]) == ("COMPLETED", "00:20:00")


def test_a_two_gpu_job_runs_once_and_survives_its_time_limit(project, tiny_model, data_dir, tmp_path):
    config = small_separability(tiny_model("bert"), data_dir=str(data_dir), evaluate=["mnli_m", "hans"])
    project.configure(config | {"gpus_per_run": 2, "save_every_minutes": 0})
    hang = Hang(tmp_path / "hang", "state.pt", nth=3)
    process = start(project, hang, "tables")
    hang.wait(process)
    (hung,) = named(submissions(project), "finetune")
    subprocess.run(["scontrol", "update", f"JobId={hung['JobId']}", "TimeLimit=1"], check=True)
    finish(project, process)
    assert_same_tables(project, run_in_process(config | {"results_dir": tmp_path / "local"}), "scores.csv")

    first, retry = named(submissions(project), "finetune")
    assert (first["JobState"], retry["NumTasks"]) == ("TIMEOUT", "1")
    assert "gpu:dummy:2" in " ".join(retry.values())
    assert json.loads(project.cached("finetune/*/manifest.json")[0].read_text())["processes"] == 2
    assert next(project.folder.glob("results/logs/finetune/*.log")).read_text().count("after step 2.") == 1


# In its second turn, the snapshot at step 4 lasts until the deadline has passed.
SLOW_SECOND_TURN = """
def slow(event, arguments):
    if event == "os.rename" and "step-000004" in str(arguments[1]) and not os.path.exists("slowed"):
        open("slowed", "w").close()
        from shortcut_probe.pipeline.stages import machine
        time.sleep(machine.deadline() - time.monotonic() + 2)
sys.addaudithook(slow)
"""


def test_a_run_outlasts_a_preemption_and_its_partitions_limit_with_no_retry(project, tiny_model, tmp_path):
    profile = project.folder / "slurm/config.yaml"
    changes = {
        "'gpu'": "'all'",
        "dummy": "scarce",
        "max_minutes: 240": "max_minutes: 2",
        "retries: 2": "retries: 0",
    }
    profile.write_text(re.sub("|".join(changes), lambda old: changes[old[0]], profile.read_text()))
    config = small_config(tiny_model("gpt2"), save_every_minutes=0)
    project.configure(config)
    hang = Hang(tmp_path / "hang", "state.pt", nth=2)
    with (hang.folder / "sitecustomize.py").open("a") as hooks:
        hooks.write(SLOW_SECOND_TURN)
    process = start(project, hang, "--until", "finetune")
    hang.wait(process)
    subprocess.run(["srun", "--partition=urgent", "--gpus=scarce:1", "--mem=10", "true"], check=True)
    finish(project, process)
    project.run("tables")
    assert_same_tables(project, run_in_process(config | {"results_dir": tmp_path / "local"}), "layers.csv")

    (run,) = named(submissions(project), "finetune")
    assert (run["Partition"], run["Restarts"]) == ("all", "2")
    assert {job["TimeLimit"] for job in submissions(project)} == {"00:02:00"}
    assert "after step 4." in next(project.folder.glob("results/logs/finetune/*.log")).read_text()


# In its first turn, a run is past its deadline from the start.
EARLY_DEADLINE = """import os, sys
def hook(event, arguments):
    if event == "os.rename" and "conditions.json" in str(arguments[1]):
        with open("folders", "a") as file:
            print(arguments[1], file=file)
        if "SLURM_RESTART_COUNT" not in os.environ:
            sys.modules["shortcut_probe.pipeline.stages.machine"].deadline = lambda: 0
sys.addaudithook(hook)
"""


def test_a_run_on_scratch_resumes_in_another_folder_after_a_requeue(project, tiny_model, tmp_path):
    project.configure(small_config(tiny_model("gpt2")))
    profile = project.folder / "slurm/config.yaml"
    scratch = f"{tmp_path}/node/${{SLURM_JOB_ID}}"  # which the login node does not have
    profile.write_text(profile.read_text().replace("# scratch", "scratch").replace("$TMPDIR", scratch))
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook/sitecustomize.py").write_text(EARLY_DEADLINE)
    path = os.pathsep.join([str(tmp_path / "hook"), project.environment["PYTHONPATH"]])
    project.run("--until", "collect_run", "--profile", "slurm", PYTHONPATH=path)

    (run,) = named(submissions(project), "finetune")
    assert run["Restarts"] == "1"
    assert "after step 1." in next(project.folder.glob("results/logs/finetune/*.log")).read_text()
    first, second = (project.folder / "folders").read_text().splitlines()
    node = tmp_path / "node" / run["JobId"]
    assert (first != second, first.startswith(str(node)), second.startswith(str(node))) == (True, True, True)
    assert not list(node.iterdir())
    assert not list(project.folder.glob("results/cache/work/*"))


def test_a_job_that_cannot_use_its_gpu_fails_before_it_trains(tiny_model, tmp_path):
    plan = run_in_process(small_config(tiny_model("gpt2"), results_dir=tmp_path), until="dataset")
    plan.save()
    job = job_file(tmp_path, "finetune", plan.jobs("finetune")[0].key)
    stage = [sys.executable, "-m", "shortcut_probe.pipeline.stages", job, tmp_path / "log"]
    assert subprocess.run(["srun", "--gpus=dummy:1", "--mem=2000", *stage], cwd=tmp_path).returncode == 1
    assert "pip install" in (tmp_path / "log").read_text()
    assert not (tmp_path / "cache/work").exists()


def test_the_cluster_kills_a_job_that_takes_more_memory_than_it_asked_for():
    program = "import time; taken = b'x' * 400_000_000; time.sleep(5)"
    codes = [
        subprocess.run(["srun", f"--mem={mb}", sys.executable, "-c", program]).returncode for mb in (200, 600)
    ]
    assert (codes[0] != 0, codes[1]) == (True, 0)


def test_a_run_on_as_many_rows_as_mnli_starts_within_its_request(tmp_path):
    words = np.array(" ".join(reviews(50, 0)["text"]).split())
    texts = [" ".join(row) for row in np.random.default_rng(0).choice(words, (1000, 20))]
    rows = pl.DataFrame({"premise": texts, "hypothesis": texts[::-1], "label": np.arange(1000) % 3})
    rows.write_parquet(tmp_path / "mnli/validation_matched.parquet", mkdir=True)
    rows.sample(SOURCES["mnli"].published_rows["train"], with_replacement=True, seed=0).write_parquet(
        tmp_path / "mnli/train.parquet"
    )
    config = small_separability(save_base(tmp_path / "model"), data_dir=tmp_path, results_dir=tmp_path)
    plan = run_in_process(
        config | {"sizes": {}, "evaluate": "mnli_m", "save_every_minutes": 0}, until="evaluation_set"
    )
    plan.save()
    (run,) = plan.jobs("finetune")
    hang = Hang(tmp_path / "hang", "state.pt", nth=3)
    request = Costs(plan).memory_mb(run, 1) - CUDA_MB  # which this job does not use
    stage = [
        sys.executable,
        "-m",
        "shortcut_probe.pipeline.stages",
        job_file(tmp_path, run.stage, run.key),
        tmp_path / "log",
    ]
    with subprocess.Popen(
        ["srun", f"--mem={request}", *stage], cwd=tmp_path, env=os.environ | {"PYTHONPATH": hang.folder}
    ) as process:
        try:
            hang.wait(process)
        finally:
            process.terminate()
    assert (tmp_path / "cache/work" / run.key / "state.pt").exists()
