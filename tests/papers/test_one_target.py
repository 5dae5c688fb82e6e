"""Asking for one table or figure trains only its runs, and gives what the whole study would."""

import shutil
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from support.studies import ROOT, run_in_process, small_config, small_separability

from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import PROBE_STAGES
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.stages.drawing import Drawing


def shipped(study, *targets):
    """Return the plan of a shipped study for these files of its folder."""
    plan = Plan(load_config(ROOT / f"workflow/studies/{study}.yaml", []))
    plan.narrow_to([plan.folder / target for target in targets])
    return plan


def run_keys(plan):
    return {job.key for job in plan.jobs("finetune")}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("study", "targets", "runs"),
    [
        ("entanglement", [], 456),
        ("entanglement", ["tables/table1.tex"], 3 * 2 * 5),  # tasks, models, and methods with the controls
        ("entanglement", ["figures/figure1.png"], 3 * 2 * 7),  # tasks, models and ratios
        ("entanglement", ["figures/figure6.pdf"], 2 * 2),
        ("entanglement", ["tables/table1.md", "figures/figure6.pdf"], 30 + 4),
        ("entanglement", ["tables/claims.md"], 456),
        ("entanglement", ["tables/table1.md", "report.html"], 456),
        ("entanglement", ["tables/table1.md", "a-rule-of-the-user"], 456),
        ("separability", ["tables/table8.csv"], 3 * 5),
        ("separability", ["figures/figure7.png"], 1),
    ],
)
def test_a_target_plans_only_its_runs(study, targets, runs):
    assert len(run_keys(shipped(study, *targets))) == runs


def test_table_1_takes_no_ls_but_keeps_the_states_for_it():
    """The study keeps no weights, so the states could not be had later."""
    plan = shipped("entanglement-table1", "tables/table1.md")
    whole = shipped("entanglement-table1")
    assert (len(plan.jobs("conflict")), len(whole.jobs("conflict"))) == (0, 18 + 6)
    assert plan.jobs("extract_final") == whole.jobs("extract_final")
    assert (
        len(shipped("entanglement-table1", "tables/table1.md", "tables/measures.md").jobs("conflict")) == 24
    )


@pytest.mark.parametrize(
    ("paper", "table", "runs"), [("entanglement", "table1", 18), ("separability", "table2", 30)]
)
def test_the_study_of_a_main_table_shares_all_its_runs_with_the_whole_paper(paper, table, runs):
    own_runs = run_keys(shipped(f"{paper}-{table}"))
    assert len(own_runs) == runs
    assert own_runs <= run_keys(shipped(paper, f"tables/{table}.md"))


@pytest.fixture(scope="module")
def whole(tiny_model, data_dir, tmp_path_factory):
    """Run a study of each paper in which every table and figure leaves some run out. Return their configs."""
    shared = {"data_dir": data_dir, "results_dir": tmp_path_factory.mktemp("results"), "seeds": [1, 2]}
    shared["probe"] = {"permutations": 2, "controls": False, "layers": "last"}
    with_cue = {"sweep": {"ratios": [0.5, 0.9]}, "methods": {"methods": ["baseline", "poe"]}}
    on_sets = {
        "nli": {"selections": ["all", "balanced"], "evaluate": "hans", "project": "hans"},
        "less": {"fractions": [0.5, 1], "evaluate": "mnli_m", "seeds": 1},
    }
    configs = {
        "cue": small_config(tiny_model("gpt2"), name="cue", experiments=with_cue, **shared),
        "sets": small_separability(tiny_model("bert"), name="sets", experiments=on_sets, **shared),
    }
    for config in configs.values():
        run_in_process(config)
    return configs


def content(study, target):
    """Return a table's rows as they are printed, or a figure's pixels."""
    if target.startswith("tables"):
        return [line for line in (study / target).read_text().splitlines() if line.startswith("|")]
    pixels = BytesIO()
    Drawing(study).figure(Path(target).stem).savefig(pixels, format="rgba", dpi=40)
    return np.frombuffer(pixels.getvalue(), np.uint8)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *(("cue", f"tables/{table}.md") for table in ("table1", "sweep")),
        *(("cue", f"figures/figure{number}.png") for number in (1, 3, 4, 6, 7, 8)),
        *(("sets", f"tables/table{number}.md") for number in (1, 2, 3, 4)),
        *(("sets", f"figures/figure{number}.png") for number in (1, 3, 4, 5)),
    ],
)
def test_a_target_made_from_its_own_runs_is_that_of_the_whole_study(whole, tmp_path, name, target):
    finished = whole[name]["results_dir"]
    plan = Plan(whole[name] | {"results_dir": tmp_path})
    all_probes = plan.jobs(*PROBE_STAGES)
    plan.narrow_to([plan.folder / target])
    assert len(plan.jobs(*PROBE_STAGES)) < len(all_probes)
    for job in plan.jobs():
        if (finished / "cache" / job.stage / job.key).exists():
            shutil.copytree(finished / "cache" / job.stage / job.key, job.folder)

    run_job(plan.aggregate)
    assert np.array_equal(content(plan.folder, target), content(finished / name, target))
    assert (
        f"Only the jobs for {Path(target).stem} were asked for"
        in plan.aggregate.path("notes.txt").read_text()
    )


@pytest.mark.parametrize(("keep", "interventions"), [("final", 0), ("none", 18)])
def test_table_1_leaves_the_interventions_for_later_if_the_weights_are_kept(keep, interventions, tmp_path):
    config = load_config(ROOT / "workflow/studies/entanglement-table1.yaml", [])
    plan = Plan(config | {"keep": keep, "results_dir": tmp_path})
    plan.narrow_to([str(plan.folder / "tables/table1.md")])
    in_memory = [job for run in plan.jobs("finetune") for job in run.context.extractions]
    assert len(plan.jobs("intervene")) == sum(job.stage == "intervene" for job in in_memory) == interventions
