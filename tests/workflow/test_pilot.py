"""The pilot, on tiny random models of the papers' architectures."""

import json

import pytest
import torch
import transformers as tf
from support.studies import ROOT, run_in_process

from shortcut_probe.errors import UserError
from shortcut_probe.models.random_weights import config_of
from shortcut_probe.models.shapes import SHAPES
from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.estimates.forecast import forecast
from shortcut_probe.pipeline.estimates.profile import Limits
from shortcut_probe.pipeline.execution import readiness
from shortcut_probe.pipeline.plan import Plan


def config_named(name):
    return load_config(ROOT / f"workflow/studies/{name}.yaml", [])


def touched(plan):
    found = {job.stage for job in plan.jobs()} | {
        job.key for job in plan.jobs("fetch_model") + plan.jobs("fetch_data")
    }
    runs = [job.settings for job in plan.jobs("finetune")]
    found |= {run["method"]["name"] for run in runs} | {run.get("shortcut", {}).get("name") for run in runs}
    return found | {
        (run["model"], run["training"]["batch_size"], run["tokens"]["max_length"]) for run in runs
    }


@pytest.mark.parametrize("paper", ["entanglement", "separability"])
def test_it_touches_every_model_data_set_stage_and_method_of_the_full_study(paper):
    assert touched(Plan(config_named(paper))) <= touched(Plan(config_named(f"pilot-{paper}")))


@pytest.mark.parametrize("name", SHAPES)
def test_a_random_model_has_as_many_weights_as_the_real_one(name):
    with torch.device("meta"):
        assert tf.AutoModel.from_config(config_of(SHAPES[name])).num_parameters() == SHAPES[name].parameters


@pytest.mark.parametrize("paper", ["entanglement", "separability"])
def test_it_runs_on_random_weights_and_says_what_is_not_ready(paper, data_dir, tmp_path, monkeypatch, capsys):
    for name, shape in SHAPES.items():
        monkeypatch.setitem(SHAPES, name, shape.tiny())
    config = config_named(f"pilot-{paper}") | {
        "random_weights": True,
        "data_dir": data_dir,
        "results_dir": tmp_path,
    }
    config["sizes"] |= {"train": 130}  # what the tests' data allows
    config |= {"probe": {"permutations": 1}} if paper == "entanglement" else {}
    plan = run_in_process(config)
    assert "has random weights here" in plan.aggregate.path("notes.txt").read_text()

    def verdict(**facts):
        for job in (job for job in plan.jobs() if "precision" in job.settings):
            path = job.path("manifest.json")
            path.write_text(json.dumps(json.loads(path.read_text()) | facts))
        return readiness.main(plan.aggregate.path("")), capsys.readouterr().out

    healthy = {"device": "a GPU", "attempt": 1, "packed": True, "allowed_mb": 1000, "peak_mb": 500}
    healthy |= {"gpu_peak_mb": 20_000, "gpu_total_mb": 24_000}
    for facts, code, sentence in (
        ({}, 1, "ran on a CPU"),
        (healthy, 0, "Ready. But the weights were random"),
        (healthy | {"attempt": 2}, 1, "needed a retry"),
        (healthy | {"packed": False}, 1, "could not pack"),
        (healthy | {"peak_mb": 950}, 1, "of its host memory"),
        (healthy, 0, "The most GPU memory was 20,000 of 24,000 MB"),
        (healthy | {"gpu_peak_mb": 22_000}, 1, "of its GPU's memory"),
    ):
        found, text = verdict(**facts)
        assert (found, sentence in text) == (code, True), text


def test_random_weights_need_a_known_shape():
    with pytest.raises(UserError, match="shape of acme/model is not known"):
        Plan({"models": "acme/model", "random_weights": True})


def test_plan_gives_gpu_hours_before_anything_has_run(tmp_path):
    """One run of BERT-base on MNLI: 61,360 steps, and 78.5 million tokens."""
    config = {"analysis": "separability", "models": "google-bert/bert-base-uncased", "results_dir": tmp_path}
    text = forecast(Plan(config | {"evaluate": "hans"}), Limits.model_validate({}))
    slow = 6 * 109.5e6 * 78.5e6 / 15e12 + 61_360 * 50 * 109.5e6 / 0.7e12
    assert (
        f"GPU hours: roughly {(61_360 * 0.015 + 2 * 15) / 3600:.2g} to {(slow + 2 * 60) / 3600:.2g}," in text
    )
    assert "not a measurement" in text
