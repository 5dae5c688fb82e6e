"""The pilots: short studies that try out a machine before a paper's full study is started on it.

Here they run on tiny random models of the papers' architectures.
"""

import json

import pytest
import torch
import transformers as tf
from support.studies import ROOT, run_in_process

from shortcut_probe.errors import UserError
from shortcut_probe.models.shapes import SHAPES, config_for_shape
from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.estimates.forecast import forecast
from shortcut_probe.pipeline.estimates.profile import ProfileLimits
from shortcut_probe.pipeline.execution import readiness
from shortcut_probe.pipeline.plan import Plan


def config_named(name):
    """Return the config of a study that ships with the package."""
    return load_config(ROOT / f"workflow/studies/{name}.yaml", [])


def parts_used_by(study):
    """Return one set of a shipped study's stages, models, data sets, methods, shortcuts and batch shapes."""
    plan = Plan(config_named(study))
    parts = {job.stage for job in plan.jobs()}
    parts |= {job.key for job in plan.jobs("fetch_model") + plan.jobs("fetch_data")}
    for job in plan.jobs("finetune"):
        run = job.settings
        parts.add(run["method"]["name"])
        parts.add(run.get("shortcut", {}).get("name"))
        parts.add((run["model"], run["training"]["batch_size"], run["tokens"]["max_length"]))
    return parts


def overwrite_facts(plan, facts):
    """Put these facts in the manifest of every job that ran a model, as if another machine had run it."""
    for job in plan.jobs():
        if "precision" in job.settings:
            path = job.path("manifest.json")
            manifest = json.loads(path.read_text())
            path.write_text(json.dumps(manifest | facts))


@pytest.mark.parametrize("paper", ["entanglement", "separability"])
def test_it_touches_every_model_data_set_stage_and_method_of_the_full_study(paper):
    assert parts_used_by(paper) <= parts_used_by(f"pilot-{paper}")


@pytest.mark.parametrize("name", SHAPES)
def test_a_random_model_has_as_many_weights_as_the_real_one(name):
    with torch.device("meta"):
        model = tf.AutoModel.from_config(config_for_shape(SHAPES[name]))
    assert model.num_parameters() == SHAPES[name].parameters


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
    if paper == "entanglement":
        config["probe"] = {"permutations": 1}
    plan = run_in_process(config)
    assert "has random weights here" in plan.aggregate.path("notes.txt").read_text()

    healthy = {"device": "a GPU", "attempt": 1, "packed": True, "allowed_mb": 1000, "peak_mb": 500}
    healthy |= {"gpu_peak_mb": 20_000, "gpu_total_mb": 24_000}
    for facts, expected_code, sentence in (
        ({}, 1, "ran on a CPU"),
        (healthy, 0, "Ready. But the weights were random"),
        (healthy | {"attempt": 2}, 1, "needed a retry"),
        (healthy | {"packed": False}, 1, "could not pack"),
        (healthy | {"peak_mb": 950}, 1, "of its host memory"),
        (healthy, 0, "The most GPU memory was 20,000 of 24,000 MB"),
        (healthy | {"gpu_peak_mb": 22_000}, 1, "of its GPU's memory"),
    ):
        overwrite_facts(plan, facts)
        exit_code = readiness.main(plan.aggregate.path(""))
        text = capsys.readouterr().out
        assert exit_code == expected_code, text
        assert sentence in text

    overwrite_facts(plan, healthy)
    plan.jobs("finetune")[0].path("manifest.json").unlink()
    with pytest.raises(UserError, match=r"manifest\.json is missing"):
        readiness.main(plan.aggregate.path(""))


def test_random_weights_need_a_known_shape():
    with pytest.raises(UserError, match="shape of acme/model is not known"):
        Plan({"models": "acme/model", "random_weights": True})


def test_plan_gives_gpu_hours_before_anything_has_run(tmp_path):
    """The study is one run of BERT-base on MNLI, with a fine-tuning job and an extraction job.

    At best, a step takes a fixed 15 ms. At worst, the arithmetic runs at 15 TFLOP/s, and the optimiser moves
    its bytes at 0.7 TB/s. Each of the two jobs takes 15 to 60 seconds to start.
    """
    config = {"analysis": "separability", "models": "google-bert/bert-base-uncased", "results_dir": tmp_path}
    text = forecast(Plan(config | {"evaluate": "hans"}), ProfileLimits.model_validate({}))
    steps = 61_360
    tokens = 78.5e6
    parameters = 109.5e6
    fast_seconds = steps * 0.015 + 2 * 15
    slow_seconds = 6 * parameters * tokens / 15e12 + steps * 50 * parameters / 0.7e12 + 2 * 60
    assert f"GPU hours: roughly {fast_seconds / 3600:.2g} to {slow_seconds / 3600:.2g}," in text
    assert "not a measurement" in text
