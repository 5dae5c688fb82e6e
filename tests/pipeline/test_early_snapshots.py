"""Under bf16, the first snapshots must show all that training has changed."""

import numpy as np
import pytest
import torch
from support.studies import ROOT, run_in_process, small_config, small_separability

from shortcut_probe.errors import UserError
from shortcut_probe.models import hardware
from shortcut_probe.pipeline import early_snapshots
from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.store.arrays import read_states
from shortcut_probe.pipeline.store.manifest import is_done, read_manifest


def early_config(model, results, **overrides):
    """Return a study that trains in bf16 where it can, and takes snapshots after steps 1 and 2."""
    config = small_config(
        model, results_dir=results, precision="auto", snapshots={"count": 1, "steps": [1, 2]}
    )
    config["training"] |= {"epochs": 1, "learning_rate": 1e-4}
    return config | overrides


def set_bf16(monkeypatch, is_native):
    """Make the CPU seem to have, or to lack, bf16 arithmetic."""
    monkeypatch.setattr(hardware, "cpu_info", lambda: "avx512_bf16" if is_native else "")


def second_steps_change(config):
    """Return how the states differ between the snapshots after steps 1 and 2."""
    plan = run_in_process(config, "extract_snapshots")
    (job,) = plan.jobs("extract_snapshots")
    first, second = (read_states(job.path(""), step, np.arange(20), 3) for step in (1, 2))
    return (second - first).ravel()


@pytest.mark.parametrize("keep", ["none", "all"])
def test_early_snapshots_show_the_change_that_training_in_fp32_makes(tiny_model, tmp_path, monkeypatch, keep):
    set_bf16(monkeypatch, True)
    config = early_config(tiny_model("llama", dtype=torch.bfloat16), tmp_path, keep=keep)
    found = second_steps_change(config)
    expected = second_steps_change(config | {"precision": "fp32"})
    assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)

    plan = Plan(config)
    (run,) = plan.jobs("finetune")
    (snapshots,) = plan.jobs("extract_snapshots")
    assert read_manifest(run.path(""))["precision"] == "bf16"
    if keep == "all":  # now from the files
        snapshots.path("manifest.json").unlink()
        np.testing.assert_array_equal(second_steps_change(config), found)


@pytest.mark.parametrize(
    ("had_bf16", "checkpoint", "is_kept"),
    [(True, torch.bfloat16, False), (False, torch.bfloat16, True), (True, torch.float32, True)],
)
def test_a_cached_run_trains_again_only_if_its_snapshots_were_rounded(
    tiny_model, tmp_path, monkeypatch, had_bf16, checkpoint, is_kept
):
    config = early_config(tiny_model("llama", dtype=checkpoint), tmp_path)
    with monkeypatch.context() as earlier_release:
        set_bf16(earlier_release, had_bf16)
        earlier_release.setattr(early_snapshots, "EARLY_STEPS", 0)
        earlier_release.setattr(early_snapshots, "GRID_SPACING", 0)
        run_in_process(config, "extract_final")
    plan = Plan(config)
    assert [is_done(job) for job in plan.jobs("finetune") + plan.jobs("extract_snapshots")] == [is_kept] * 2


def test_a_cached_run_with_a_damaged_manifest_is_reported_and_gets_no_new_key(tmp_path, monkeypatch):
    config = early_config("acme/model", tmp_path)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(early_snapshots, "EARLY_STEPS", 0)
        earlier_release.setattr(early_snapshots, "GRID_SPACING", 0)
        (run,) = Plan(config).jobs("finetune")
    run.path("").mkdir(parents=True)
    run.path("manifest.json").write_text("{")
    with pytest.raises(UserError, match=r"manifest\.json is damaged"):
        Plan(config)


def test_the_tables_do_not_call_fp32_snapshots_a_mix_of_precisions(tiny_model, tmp_path, monkeypatch):
    set_bf16(monkeypatch, True)
    plan = run_in_process(early_config(tiny_model("llama"), tmp_path))
    assert read_manifest(plan.aggregate.path(""))["precisions"] == ["bf16"]


def test_of_the_papers_runs_only_those_of_the_early_experiments_are_read_in_fp32(tmp_path):
    plan = Plan(load_config(ROOT / "workflow/studies/entanglement.yaml", []) | {"results_dir": tmp_path})
    in_fp32 = {
        job.settings["run"] for job in plan.jobs("extract_snapshots") if job.settings["precision"] == "fp32"
    }
    assert in_fp32 == {job.key for job in plan.jobs("finetune") if "extra_snapshots" in job.settings}
    assert len(in_fp32) == 16


@pytest.mark.parametrize(
    ("every", "rate", "precision"), [(1, 1e-3, "fp32"), (20, 1e-6, "fp32"), (20, 2e-5, "auto")]
)
def test_a_separability_study_follows_the_same_rule(tmp_path, every, rate, precision):
    keys = {"precision": "auto", "snapshots": {"every": every}, "training": {"learning_rate": rate}}
    plan = Plan(small_separability("acme/model", results_dir=tmp_path, **keys))
    assert {job.settings["precision"] for job in plan.jobs("extract_snapshots")} == {precision}
    assert {job.settings["precision"] for job in plan.jobs("extract_final")} == {"auto"}
