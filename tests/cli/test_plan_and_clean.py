"""`shortcut-probe plan` and `clean`, and the locks and checks that protect a cache while studies run."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from support.project import Project
from support.studies import ROOT, run_in_process, small_config
from transformers import AutoModel

from shortcut_probe.cli import main
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.estimates.costs import CUDA_MB, Costs
from shortcut_probe.pipeline.execution.cleaning import size_of
from shortcut_probe.pipeline.locks import StudyLock, key_lock
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.manifest import is_done
from shortcut_probe.pipeline.store.model_size import ModelSize


@pytest.fixture
def config(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = small_config(tiny_model("llama"))
    Path("config.yaml").write_text(yaml.safe_dump(config))
    return config


@pytest.fixture
def say(capsys):
    """A function that runs the command, checks its exit code, and returns all that it printed."""

    def output(*arguments, code=0):
        capsys.readouterr()
        assert main(arguments) == code
        return "".join(capsys.readouterr())

    return output


def test_plan_counts_jobs_and_times_them_once_a_run_is_measured(config, say):
    before = say("plan")
    assert re.search(r"finetune +0 +1 +1,200\n", before)  # 40 rows, twice, at the source's 15 tokens
    assert "unknown until one run" in before
    assert not Path("results/cache/finetune").exists()

    plan = run_in_process(config)
    assert "No model has to run" in say("plan")
    for job in plan.jobs():
        if is_done(job):
            seconds = {"check": 10, "finetune": 610}.get(job.stage, 10)
            manifest = job.path("manifest.json")
            manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"seconds": seconds}))
    after = say("plan", "--config", "ratios=[0.9,0.5,0.1]")
    assert re.search(r"finetune +1 +2 ", after)
    assert "about 22 minutes" in after  # two runs of 610 s, and ten extractions of 10 s


def test_plan_says_how_to_learn_the_size_of_a_hub_model(config, say):
    assert "snakemake fetch" in say("plan", "--config", "models=acme/model")


def test_the_disk_estimate_is_near_what_is_written(config):
    plan = run_in_process(config | {"keep": "all", "sizes": config["sizes"] | {"probe": 200}})
    jobs = [job for stage in GPU_STAGES for job in plan.jobs(stage)]
    assert sum(map(Costs(plan).kept_bytes, jobs)) == pytest.approx(
        sum(size_of(Path(job.folder)) for job in jobs), rel=0.35
    )


def test_a_models_size_is_read_from_its_headers(tiny_model):
    folder = tiny_model("gpt2")
    weights = AutoModel.from_pretrained(folder).num_parameters()
    assert ModelSize.read(folder) == ModelSize(weights, 3, 16, 258)


def test_memory_and_time_follow_the_model_the_rows_and_the_attempt(config):
    def needs(attempt=1, **changes):
        plan = Plan(config | changes)
        (job,) = plan.jobs("finetune")
        return Costs(plan).memory_mb(job, attempt), Costs(plan).minutes(job, attempt)

    small = needs()
    large = needs(models="acme/unfetched")
    assert large[0] - CUDA_MB > 10 * (small[0] - CUDA_MB)
    assert needs(models="acme/unfetched", sizes={"train": 10**6})[1] > 10 * large[1]
    assert needs(attempt=3) == (3 * small[0], 3 * small[1])


def test_clean_lists_and_then_removes_only_what_no_given_study_uses(config, say):
    plans = {ratio: run_in_process(config | {"ratios": [ratio]}) for ratio in (0.1, 0.5, 0.9)}
    Path("other.yaml").write_text(yaml.safe_dump(config | {"ratios": [0.5]}))
    shutil.rmtree(plans[0.5].jobs("finetune")[0].folder)
    for ratio in (0.5, 0.1):
        plans[ratio].save()
        Path("results/cache/work", plans[ratio].jobs("finetune")[0].key).mkdir()
    plans[0.9].save()
    everything = set(Path("results").rglob("*"))

    listed = re.findall(r"B  (\S+)", say("clean", "config.yaml", "other.yaml"))
    assert set(Path("results").rglob("*")) == everything
    assert len(listed) == 11
    assert all("-r0.1-" in name for name in listed)
    assert "Removed 11 artefacts" in say("clean", "config.yaml", "other.yaml", "--delete")
    kept = {path for path in everything if "-r0.1-" not in str(path) or "jobs" in path.parts}
    assert {path for path in Path("results").rglob("*") if "locks" not in path.parts} == kept


def test_clean_removes_nothing_while_snakemake_runs_or_after_a_typo(config, say):
    job = run_in_process(config | {"ratios": [0.1]}, until="dataset").jobs("dataset")[0]
    assert "confg.yaml is missing" in say("clean", "confg.yaml", "--delete", code=2)
    Path(".snakemake/locks").mkdir(parents=True)
    Path(".snakemake/locks/0.input.lock").touch()
    assert "Snakemake is running" in say("clean", "config.yaml", "--delete", code=2)
    assert is_done(job)


def test_plan_counts_on_a_profiles_jobs_and_time_limit(config, say, monkeypatch):
    monkeypatch.setattr(Costs, "model_size", lambda *_: ModelSize(10**9, 16, 2048))
    flags = ["--config", "ratios=[0.1,0.5,0.9]", "keep=none", "source=synthetic", "training={epochs: 99999}"]
    flags.append("probe={layers: last}")
    assert "about 24.1GB more than now with 1 at a time" in say("plan", *flags)
    on_cluster = say("plan", "--profile", str(ROOT / "slurm"), *flags)
    assert "about 72.1GB more than now with 30 at a time" in on_cluster
    assert "one job: 240 minutes" in on_cluster
    assert "GPU memory: about 27.4GB" in on_cluster
    Path("unlimited").mkdir()
    Path("unlimited/config.yaml").write_text("jobs: unlimited")
    assert "about 72.1GB more than now with 20 at a time" in say("plan", "--profile", "unlimited", *flags)


@pytest.mark.parametrize(
    ("file", "flag"),
    [("site/profile.yaml", "site"), ("site/config.v8+.yaml", "site"), ("site/big.yaml", "site/big.yaml")],
)
def test_plan_finds_a_profile_as_snakemake_does(config, say, file, flag):
    Path("site").mkdir()
    Path(file).write_text("{jobs: 7, resources: [max_minutes=3], config: {source: synthetic}}")
    said = say("plan", "--profile", flag)
    assert "with 7 at a time" in said
    assert "one job: 3 minutes" in said


@pytest.mark.parametrize(
    ("flag", "cause"), [("absent", "no profile.yaml"), ("broken.yaml", '"broken.yaml", line 1')]
)
def test_plan_says_what_is_wrong_with_a_profile(config, say, flag, cause):
    Path("broken.yaml").write_text("jobs: [1")
    said = say("plan", "--profile", flag, code=2)
    assert said.startswith("Error: Snakemake cannot use the profile: ")
    assert cause in said
    assert "usage" not in said


def test_plan_merges_config_files_and_takes_a_profiles_config(config, say):
    Path("more.yaml").write_text("ratios: [0.1, 0.5, 0.9]")
    Path("site.yaml").write_text("{configfile: [config.yaml, more.yaml], config: ['seeds=[1,2]']}")
    assert re.search(r"finetune +0 +3 ", say("plan", "--configfile", "config.yaml", "more.yaml"))
    assert re.search(r"finetune +0 +6 ", say("plan", "--profile", "site.yaml"))


def test_the_workflow_as_a_module_says_to_include_it(config, tmp_path):
    module = "import shortcut_probe\nmodule probing:\n    snakefile: shortcut_probe.SNAKEFILE\n"
    Path("Snakefile").write_text(module + "use rule * from probing as probing_*\n")
    outcome = Project(tmp_path).attempt("--dry-run")
    assert outcome.code == 1
    assert "Write `include: shortcut_probe.SNAKEFILE`" in outcome.output
    assert "Traceback" not in outcome.output


def test_clean_keeps_a_checkpoint_that_a_study_names_and_the_users_own_folders(config, say):
    run = run_in_process(config, until="finetune").jobs("finetune")[0]
    own = [Path("results/cache/work/my notes"), Path(f"{run.folder}-best")]
    for folder in own:
        shutil.copytree(run.folder, folder)
    Path("other.yaml").write_text(yaml.safe_dump(config | {"models": [str(run.path("checkpoint"))]}))
    assert "Removed" in say("clean", "other.yaml", "--delete")
    assert all((Path(folder) / "checkpoint/config.json").exists() for folder in [*own, run.folder])


def test_a_plan_and_a_dry_run_write_nothing(config, say, tmp_path):
    project = Project.create(tmp_path / "project", config)
    (project.folder / "results/small").mkdir(parents=True)  # as of another config
    say("plan")
    project.pending()
    assert not Path("results").exists()
    assert [path.name for path in (project.folder / "results").rglob("*")] == ["small"]


@pytest.mark.parametrize("stage", ["fetch_data", "finetune"])
def test_a_job_refuses_files_that_changed_after_its_key_was_made(config, tiny_model, data_dir, stage):
    shutil.copytree(tiny_model("llama"), "model")
    shutil.copytree(data_dir, "data")
    plan = run_in_process(config | {"models": "model", "source": "sst2", "data_dir": "data"}, until="dataset")
    plan.save()
    path = Path("model/model.safetensors" if stage == "finetune" else "data/sst2/train.parquet")
    # Flip one bit, and keep the file's size and modification time.
    times = path.stat()
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(UserError, match="has changed since this study started"):
        run_job(plan.jobs(stage)[0])


def test_a_model_with_a_nan_is_blamed_before_any_training(config, tiny_model):
    shutil.copytree(tiny_model("llama"), "model")
    model = AutoModel.from_pretrained("model")
    next(model.parameters()).data[-1, 0] = float("nan")
    model.save_pretrained("model")
    with pytest.raises(UserError, match="model holds NaN"):
        run_in_process(config | {"models": "model"}, until="check")


def test_clean_spares_what_a_report_rests_on_and_live_work(config, say):
    plan = run_in_process(config | {"ratios": [0.1]})
    plan.save()
    assert "The tables in results/small keep" in say("clean", "config.yaml", "--delete")
    assert all(map(is_done, [*plan.jobs("finetune"), *plan.jobs("dataset")]))

    shutil.rmtree(plan.folder)
    running = StudyLock(plan)
    running.start()
    assert "Removed 0" in say("clean", "config.yaml", "--delete")
    running._lock.release()
    with key_lock(Path("results/cache"), plan.jobs("finetune")[0].key):
        assert "Kept 1 that a running" in say("clean", "config.yaml", "--delete")
    assert is_done(plan.jobs("finetune")[0])
    assert not is_done(plan.jobs("dataset")[0])


def test_a_second_study_is_told_only_if_it_would_make_what_a_running_one_uses(config):
    running = StudyLock(run_in_process(config, until="dataset"))
    running.start()
    with pytest.raises(UserError, match="The study 'small' is running"):
        StudyLock(Plan(config | {"name": "same"})).start()
    StudyLock(Plan(config | {"name": "other", "seeds": 1})).start()
    del running


def test_pickled_weights_need_allow_pickle(config, tiny_model):
    shutil.copytree(tiny_model("llama"), "model")
    torch.save(AutoModel.from_pretrained("model").state_dict(), "model/pytorch_model.bin")
    Path("model/model.safetensors").unlink()
    with pytest.raises(UserError, match="allow_pickle: true"):
        run_in_process(config | {"models": "model"}, until="check")
    plan = run_in_process(config | {"models": "model", "allow_pickle": True}, until="check")
    assert is_done(plan.jobs("check")[0])
