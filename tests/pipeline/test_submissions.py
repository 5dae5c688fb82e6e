"""What a profile's GPU does to time requests, submissions and `shortcut-probe plan`. No model runs here."""

import re

import pytest
import yaml
from support.project import Project
from support.studies import ROOT

from shortcut_probe.cli import main
from shortcut_probe.pipeline.estimates.costs import Costs
from shortcut_probe.pipeline.estimates.gpus import named_gpu
from shortcut_probe.pipeline.estimates.grouping import local_jobs_at_once
from shortcut_probe.pipeline.plan import Plan

LLAMA = {"models": "meta-llama/Llama-3.2-1B", "source": "sst2", "ratios": [0.9], "keep": "none"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project.create(tmp_path / "project", LLAMA)
    monkeypatch.chdir(project.folder)
    return project


def edit_profile(project, keys=None, **gpu_jobs):
    """Give the jobs that use a GPU these resources, and the profile these further keys."""
    profile = yaml.safe_load((ROOT / "slurm/config.yaml").read_text()) | (keys or {})
    profile["set-resources"]["finetune"] |= {name: f"'{value}'" for name, value in gpu_jobs.items()}
    (project.folder / "slurm/config.yaml").write_text(yaml.safe_dump(profile))


@pytest.fixture
def plan_text(project, capsys):
    def output(*arguments):
        assert main(["plan", "--profile", "slurm", *arguments]) == 0
        return capsys.readouterr().out

    return output


def planned_submissions(text):
    return int(re.search(r"Submissions: (\d+)", text)[1])


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({"gpu_model": "H100"}, ("H100", (80, 94))),
        ({"gpu_model": "nvidia_h100_80gb_hbm3"}, ("H100", (80,))),
        ({"gres": "gpu:tesla_v100:1"}, ("V100", (16, 32))),
        ({"gres": "gpu:1", "slurm_partition": "gpuA100x4"}, ("A100", (40, 80))),
        ({"gpu_model": "a10", "slurm_partition": "a100"}, ("A10", (24,))),
        ({"constraint": "a100-80g|v100-32g"}, ("V100", (32,))),
        ({"gpu_card": "l40s", "slurm_partition": "t4"}, ("L40S", (48,))),
        ({"gpu_card": "other", "gpu_model": "h100"}, None),
        ({"slurm_partition": "h100,gpu"}, None),
        ({"gpu_model": "1g.10gb", "slurm_partition": "a100"}, None),
        ({"slurm_partition": "short4"}, None),
        ({"gpu_model": "rtx_a4000"}, None),
        ({"gpu_model": "a10g"}, None),
    ],
)
def test_a_card_is_recognised_only_where_a_job_is_sure_to_get_a_whole_one(resources, expected):
    gpu = named_gpu(resources)
    assert (gpu and (gpu.name, gpu.gigabytes)) == expected


def test_a_request_allows_three_times_the_arithmetic_of_the_data_sheet(project):
    """The run is BERT-base on all of MNLI: 61,360 steps over 78.5 million tokens, saved every 10 minutes."""
    config = {"analysis": "separability", "models": "google-bert/bert-base-uncased", "evaluate": "hans"}
    plan = Plan(config)
    (run,) = plan.jobs("finetune")
    weights = 109.5e6
    for name, flops, bandwidth in (("h100", 0.2 * 756e12, 2e12), ("t4", 0.6 * 8.1e12, 0.3e12)):
        step = 12 * 0.004 + 50 * weights / (0.75 * bandwidth)
        allowed = 3 * (6 * weights * 78.5e6 / flops + 61_360 * step)
        saving = allowed / 600 * 12 * weights / 5e7
        costs = Costs(plan, {"finetune": named_gpu({"gpu_model": name})})
        assert costs.minutes(run, attempt=1) == pytest.approx(12 + (allowed + saving) / 60, rel=0.03)


@pytest.mark.parametrize("card", ["h100", "unheard_of"])
def test_plan_counts_the_submissions_that_snakemake_forms(project, plan_text, card):
    """Some runs are too long to share a submission, and the probes of `dfr` wait for one another."""
    models = ["meta-llama/Llama-3.2-1B", "google/gemma-3-1b-it"]
    long = {
        "models": models[0],
        "source": "mnli",
        "shortcuts": "lexical_overlap",
        "training": {"epochs": 200},
    }
    short = {"models": models, "methods": ["baseline", "dfr"], "seeds": [1, 2, 3, 4, 5]}
    project.edit(experiments={"short": short, "long": long}, probe={"layers": "last"})
    edit_profile(project, {"resources": {"max_minutes": 40 if card == "h100" else 240, "turn": 1}}, gres=card)
    output = project.run("--dry-run", "--profile", "slurm").output
    blocks = re.split(r"^\[.*?\]", output, flags=re.MULTILINE)
    requests = [[int(minutes) for minutes in re.findall(r"runtime=(\d+)", block)] for block in blocks]
    requests = [minutes for minutes in requests if minutes]

    assert planned_submissions(plan_text()) == len(requests)
    assert min(map(len, requests)) == 1 < max(map(len, requests))
    assert max(map(sum, requests)) == (40 if card == "h100" else 240)
    # However few jobs a submission has, it gets ten minutes to start.
    assert all(sum(minutes) >= 10 + len(minutes) for minutes in requests)


def test_the_first_paper_takes_few_submissions_and_little_disk_on_an_h100(project, plan_text):
    edit_profile(project, gpu_model="h100")
    text = plan_text("--configfile", "workflow/studies/entanglement.yaml")
    assert planned_submissions(text) <= 80
    assert int(re.search(r"Peak disk: about (\d+)GB", text)[1]) <= 200
    assert "Warning" not in text


def test_a_profiles_own_group_sizes_and_runtimes_hold_with_a_named_card(project, plan_text):
    project.edit(seeds=[1, 2, 3, 4, 5, 6])
    for size, resources, expected in ((6, {}, 1), (2, {}, 3), (6, {"runtime": "5m"}, 6)):
        edit_profile(project, {"group-components": {"runs": size}}, gpu_model="h100", **resources)
        assert f" {expected} of them train" in plan_text()


def test_the_peak_of_disk_holds_a_state_only_for_each_submission_of_long_runs(project, plan_text):
    def beyond_what_stays(**changes):
        project.edit(**changes)
        peak, stays = re.search(r"about ([\d.]+)GB more .* which ([\d.]+)GB stays", plan_text()).groups()
        return float(peak) - float(stays)

    edit_profile(project, {"group-components": {"runs": 2}}, gpu_model="h100")
    assert beyond_what_stays(seeds=[1, 2, 3, 4, 5, 6]) == 0
    state = 3 * 4 * 1.236  # the weights and AdamW's two averages, which exist twice while they are replaced
    assert beyond_what_stays(save_every_minutes=0.05) == pytest.approx(3 * 2 * state, rel=0.02)

    no_time_limit = {"group-components": {"runs": 2}, "resources": {"turn": 1}}
    edit_profile(project, no_time_limit, gpu_model="h100", scratch="$TMPDIR")
    assert beyond_what_stays(save_every_minutes=0.1) == 0
    on_scratch = re.search(r"Scratch: up to ([\d.]+)GB in \$TMPDIR", plan_text())[1]
    assert float(on_scratch) == pytest.approx(3 * state, rel=0.1)
    assert beyond_what_stays(save_every_minutes=0.01) == pytest.approx(3 * 2 * state, rel=0.02)


@pytest.mark.parametrize(
    ("card", "model", "advice"),
    [
        ("a10", "meta-llama/Llama-3.2-1B", "To fit 24 GB, set `gradient_checkpointing: true`."),
        ("t4", "meta-llama/Llama-3.2-1B", "`training: {lora: 16}`"),
        ("a10", "google-bert/bert-base-uncased", None),
    ],
)
def test_plan_says_what_makes_a_run_fit_the_named_card(project, plan_text, card, model, advice):
    edit_profile(project, gpu_model=card)
    warnings = re.findall("Warning: .*", plan_text("--config", f"models={model}"))
    assert [advice in warning for warning in warnings] == ([True] if advice else [])


@pytest.mark.parametrize(
    ("changes", "gigabytes", "gpu_tool", "expected"),
    [
        ({}, 256, None, 2),
        ({}, 64, None, 1),  # each run needs about 32 GB
        ({}, 256, "/usr/bin/nvidia-smi", 1),
        ({"seeds": [1]}, 256, None, 1),
        ({"parallel_runs": 3}, 8, "/usr/bin/nvidia-smi", 3),
    ],
)
def test_two_runs_share_a_processor_by_default_only_if_memory_holds_both(
    tmp_path, monkeypatch, changes, gigabytes, gpu_tool, expected
):
    costs = Costs(Plan(LLAMA | {"seeds": [1, 2, 3], "results_dir": tmp_path} | changes))
    monkeypatch.setattr("shutil.which", lambda _: gpu_tool)
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": gigabytes, "SC_PAGE_SIZE": 10**9}.get)
    assert local_jobs_at_once(costs) == expected


def test_an_intervention_goes_where_the_profile_sends_the_final_extractions(project):
    """A profile from before that stage names no partition for it."""
    edit_profile(project, slurm_partition="gpus-here")
    checkpoint = {"id": "distilbert/distilgpt2", "finetuned": True, "ratio": 0.9}
    project.configure({"models": [checkpoint]})
    output = project.run("--dry-run", "--profile", "slurm").output
    resources = re.search(r"rule intervene:.*?resources: (.*?)\n", output, re.DOTALL)
    assert "slurm_partition=gpus-here" in resources[1]
