"""A whole study on tiny models, checked against plain transformers and scikit-learn."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from support.studies import run_in_process, small_config
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from shortcut_probe.errors import UserError
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.papers.entanglement.tables import read_tables
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.probes.entanglement import probe_split


@pytest.fixture(scope="module")
def config(tiny_model, data_dir, tmp_path_factory):
    return small_config(
        None,
        models=[{"id": str(tiny_model(name)), "name": name} for name in ("gemma3", "bert")],
        results_dir=tmp_path_factory.mktemp("results"),
        data_dir=data_dir,
        source="sst2",
        keep="all",
        experiments={
            "sweep": {"shortcuts": ["capitalization", "speaker_prefix"], "ratios": [0, 0.9]},
            "seeds": {"source": "mnli", "shortcuts": "lexical_overlap", "seeds": [42, 1]},
            "mitigation": {"methods": ["baseline", "cdre", "jtt"], "sizes": {"eval": 100}},
        },
    )


@pytest.fixture(scope="module")
def plan(config):
    return run_in_process(config, until="figures")


@pytest.fixture
def own_config(config, plan, tmp_path):
    """Return the config with a private copy of the finished study, which a test may change."""
    return config | {"results_dir": shutil.copytree(plan.results, tmp_path / "results")}


def plain_outputs(folder, rows, weights=None):
    """Return the predictions and each layer's mean-pooled states, from plain transformers on one batch.

    `folder` is a training job's. `weights` is a file of other weights to load over its checkpoint.
    """
    model = AutoModelForSequenceClassification.from_pretrained(folder / "checkpoint")
    if weights:
        tensors = {name: torch.tensor(value) for name, value in load_file(weights).items()}
        assert len(model.load_state_dict(tensors, strict=False).missing_keys) <= 4  # a pretrained one's head
    texts = [rows["text"].to_list()]
    if not rows["text_pair"].has_nulls():
        if hasattr(model, "score"):  # a decoder, which gets a pair as one text
            texts = [(rows["text"] + "\n" + rows["text_pair"]).to_list()]
        else:
            texts.append(rows["text_pair"].to_list())
    batch = AutoTokenizer.from_pretrained(folder / "checkpoint")(*texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        output = model(**batch, output_hidden_states=True)
    mask = batch["attention_mask"][..., None]
    states = [(layer * mask).sum(1).div(mask.sum(1)).numpy() for layer in output.hidden_states]
    return output.logits.argmax(1).numpy(), states


def runs_with_rows(plan):
    """Yield each run's row of the `runs` table, its training job's folder, and its sets of rows."""
    for run, row in zip(plan.runs, read_tables(plan.aggregate.path("")).runs.to_dicts(), strict=True):
        job = plan.job(*run["jobs"]["final"].split("/"))
        yield row, job.input("run"), read_rows(job.input("dataset"))


def test_accuracies_are_those_of_the_saved_checkpoints(plan):
    for row, folder, sets in runs_with_rows(plan):
        right = {}
        for view in ("aligned", "clean", "conflicting"):
            rows = sets.filter(set=view)
            correct = plain_outputs(folder, rows)[0] == rows["label"].to_numpy()
            assert (row[view], row[f"{view}_rows"]) == pytest.approx(
                (100 * correct.mean(), len(rows)), abs=1e-3
            )
            right |= {(view, label): 100 * correct[rows["label"] == label].mean() for label in (0, 1)}
        assert row["gap"] == pytest.approx(row["aligned"] - row["clean"], abs=1e-3)
        worst = min(value for (view, _), value in right.items() if view != "clean")
        assert row["worst_group"] == pytest.approx(worst, abs=1e-3)


@pytest.mark.parametrize("design", ["crossed", "applied"])
@pytest.mark.parametrize("step", [0, 4, 8])
def test_cdre_is_scikit_learns_on_each_snapshot(plan, tiny_model, design, step):
    """Step 0 is the pretrained model, and step 8 the final one. The last layer is the only deep one."""
    tables = read_tables(plan.aggregate.path(""))
    for row, folder, sets in list(runs_with_rows(plan))[::3]:
        rows = sets.filter(set=f"probe_{design}")
        targets = rows["label"].to_numpy(), rows["attribute"].to_numpy()
        fitted, _ = probe_split(*targets, 0.2, 0)
        pretrained = tiny_model(row["model"]) / "model.safetensors"
        weights = {0: pretrained, 4: folder / "snapshots/step-000004.safetensors", 8: None}[step]
        expected = []
        for states in plain_outputs(folder, rows, weights)[1]:
            scaled = StandardScaler().fit_transform(states[fitted].astype(float))
            probes = [LogisticRegression(tol=1e-8, max_iter=5000).fit(scaled, y[fitted]) for y in targets]
            concept, shortcut = (probe.coef_[0] for probe in probes)
            expected.append(abs(concept @ shortcut) / np.linalg.norm(concept) / np.linalg.norm(shortcut))
        cell = {name: row[name] for name in ("experiment", "shortcut", "model", "ratio", "method", "seed")}
        ours = tables.layers.filter(**cell, design=design, step=step).sort("layer")["cdre"]
        np.testing.assert_allclose(ours, expected, atol=2e-3)
        deep = tables.dynamics.filter(**cell, step=step)[f"cdre_{design}"].item()
        assert deep == pytest.approx(expected[-1], abs=2e-3)
        assert step < 8 or row[f"cdre_{design}"] == deep


def test_the_untuned_model_is_read_once_for_all_ratios_and_methods(plan):
    # Each of two models has four pairs of cue and seed. It is read once on their tracked rows, and once on
    # their views for LS. The experiment with another `sizes.eval` has views of its own.
    assert len({run["jobs"]["untuned"] for run in plan.runs}) == 2 * 4
    assert (len(plan.jobs("finetune")), len(plan.jobs("extract_pretrained"))) == (16, 2 * (4 + 4 + 1))

    def tracked_rows(run, role):
        job = plan.job(*run["jobs"][role].split("/"))
        return read_rows(job.input("dataset")).filter(pl.col("set").str.contains("^(probe|tracked)_"))

    for run in plan.runs:
        assert tracked_rows(run, "snapshots").equals(tracked_rows(run, "untuned"))


def test_every_figure_is_drawn(plan):
    drawn = {path.name for path in plan.figures.path("").glob("figure*")}
    assert drawn == {f"figure{number}.{suffix}" for number in range(1, 9) for suffix in ("png", "pdf")}


def test_a_shortfall_of_evaluation_rows_is_stated_under_the_table(plan):
    note = "sizes.eval asks for 100 rows, but the source has fewer. Rows used: aligned 70, clean 70"
    assert note in plan.aggregate.path("table1.md").read_text()


def test_the_manifest_says_how_a_run_was_made(plan):
    manifest = read_manifest(plan.jobs("finetune")[0].path(""))
    assert (manifest["format_version"], manifest["device"], manifest["precision"]) == (1, "cpu", "fp32")
    assert manifest["packages"]["torch"] == torch.__version__
    assert manifest["settings"]["training"]["clip_norm"] == 1.0
    assert manifest["seconds"] > 0


def change_manifest(config, pick=min, **changes):
    """Edit the manifest of one training job: the first by name, or with `pick=max` the last."""
    path = pick(config["results_dir"].glob("cache/finetune/*/manifest.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_runs_from_two_commits_are_refused(own_config):
    change_manifest(own_config, min, commits=[["key", "SST-2 at main", "c0ffee"]])
    change_manifest(own_config, max, commits=[["key", "SST-2 at main", "0ddba11"]])
    with pytest.raises(UserError, match=r"different commits of .*0ddba11.*revision"):
        run_in_process(own_config)


def test_mixed_versions_and_precisions_get_a_warning(own_config, plan, caplog):
    assert "different" not in plan.aggregate.path("table1.md").read_text()
    change_manifest(own_config, precision="bf16", packages={"torch": "1.0"})
    table = run_in_process(own_config).aggregate.path("table1.md").read_text()
    for text in (table, caplog.text):
        assert "different precisions (bf16, fp32)" in text
        assert "different versions of torch (1.0, " in text


def test_a_stage_that_ran_in_a_container_gets_no_warning(own_config):
    for path in own_config["results_dir"].glob("cache/finetune/*/manifest.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"packages": {"torch": "1.0"}}))
    assert "different" not in run_in_process(own_config).aggregate.path("table1.md").read_text()


def test_a_newer_format_is_refused(own_config):
    change_manifest(own_config, format_version=2)
    with pytest.raises(UserError, match="newer shortcut-probe"):
        run_in_process(own_config)


def test_work_begun_in_another_precision_is_not_resumed(tiny_model, tmp_path, monkeypatch, caplog):
    """A run in bf16 is interrupted after it has saved its state, and is then started again in fp32."""
    config = small_config(tiny_model("gpt2"), results_dir=tmp_path, save_every_minutes=0)
    (job,) = run_in_process(config, until="dataset").jobs("finetune")

    def fail(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("shortcut_probe.pipeline.stages.in_memory.InMemory.snapshot", fail)
        for module in ("finetune", "opening"):
            bf16 = Hardware(torch.device("cpu"), torch.bfloat16)
            patch.setattr(
                f"shortcut_probe.pipeline.stages.{module}.detect_hardware", lambda _, bf16=bf16: bf16
            )
        run_job(job)
    assert list(tmp_path.glob("cache/work/*/state.pt"))
    with caplog.at_level("INFO"):
        run_job(job)
    assert "Resuming" not in caplog.text
    assert len(pl.read_parquet(job.path("losses.parquet"))) == 8
