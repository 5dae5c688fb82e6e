"""What users keep from a release must go on working.

77fc7e8.tar.xz is a project folder in which that commit ran two small studies of tiny models, and an audit. It
has that commit's Snakefile and rules. studies/ has the studies that it shipped, and keys.json their
number of jobs of each stage and a hash of their keys. Never write any of them again: add another
for a new format.
"""

import hashlib
import json
import re
import tarfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
import yaml
from support.project import Project
from support.studies import ROOT

from shortcut_probe import AuditResult, load_study
from shortcut_probe.cli import main
from shortcut_probe.files import files_in
from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import STAGES
from shortcut_probe.pipeline.store.study_tables import by_experiment
from shortcut_probe.training.registry import METHODS

HERE = Path(__file__).parent
KEYS = json.loads((HERE / "keys.json").read_text())
STUDIES = {"small": [], "ls": ["--configfile", "separability.yaml"]}


@pytest.fixture
def as_released(tmp_path, monkeypatch):
    with tarfile.open(HERE / "77fc7e8.tar.xz") as archive:
        archive.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path / "project")
    return Project(tmp_path / "project")


@pytest.fixture
def released(as_released):
    assert main(["init", "--upgrade"]) == 0
    return as_released


@pytest.mark.parametrize("study", KEYS)
def test_every_job_of_a_shipped_study_keeps_its_key(study, tmp_path, monkeypatch):
    """But for the corrected probes, which are fitted again, and adaptive CDRE, which trains on the null."""
    monkeypatch.setitem(STAGES, "probe", replace(STAGES["probe"], version=2))
    monkeypatch.setitem(STAGES, "separability", replace(STAGES["separability"], version=1))
    monkeypatch.setitem(METHODS, "adaptive_cdre", replace(METHODS["adaptive_cdre"], version=1))
    found = defaultdict(list)
    text = (HERE / "studies" / Path(study).name).read_text()
    for job in Plan(yaml.safe_load(text) | {"results_dir": tmp_path}).jobs():
        found[job.stage].append(job.key)
    reports = {
        stage: KEYS[study][stage] for stage in ("check", "aggregate", "figures")
    }  # cheap to make again
    assert (
        KEYS[study]
        == {
            stage: f"{len(keys)} {hashlib.sha256(' '.join(sorted(keys)).encode()).hexdigest()[:16]}"
            for stage, keys in found.items()
        }
        | reports
    )


@pytest.mark.parametrize("study", ["entanglement", "separability"])
def test_the_papers_studies_still_have_every_released_run(study, tmp_path):
    then, now = (
        {job.key for job in Plan(load_config(folder / f"{study}.yaml", [])).jobs("finetune")}
        for folder in (HERE / "studies", ROOT / "workflow/studies")
    )
    assert then <= now


@pytest.mark.parametrize("study", STUDIES)
def test_a_released_cache_gives_the_same_tables_and_no_model_runs(released, study):
    folder = released.folder / "results" / study / "tables"
    # Which cells count toward a claim has been corrected since.
    before = {
        path: pl.read_csv(path, infer_schema=False) for path in folder.glob("*.csv") if path.stem != "claims"
    }
    assert set(released.run("tables", *STUDIES[study]).jobs) <= {
        "check",
        "probe",
        "separability",
        "stamp",
        "aggregate",
        "tables",
    }
    for path, table in before.items():
        # Of this study's few shuffles, the null is now the highest.
        kept = [name for name in table.columns if not name.startswith("null_p95")]
        after = by_experiment(pl.read_csv(path, infer_schema=False))
        assert after.select(kept).equals(table.select(kept))
        for name in {*table.columns} - {*kept}:
            assert (after[name].cast(float) >= table[name].cast(float)).all()


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in files_in(folder)}


def test_an_upgrade_replaces_our_files_and_names_the_users(as_released, capsys):
    for name in ("workflow/profiles/slurm/config.yaml", "workflow/rules/probe.smk"):
        Path(name).write_text(Path(name).read_text() + "# mine\n")
    Path("workflow/rules/own.smk").write_text("mine")
    before = files_of(as_released.folder)
    assert main(["init", "--upgrade", "."]) == 0
    after, output = files_of(as_released.folder), capsys.readouterr().out
    changed = {
        name for name in before if after.get(name) != before[name] and not name.startswith("profiles/")
    }
    rules = {
        f"workflow/rules/{name}.smk"
        for name in ("cluster", "common", "extract", "finetune", "prepare", "report")
    }
    assert {"Snakefile", *rules} <= changed
    assert all(name.startswith(("Snakefile", "workflow/", "envs/")) for name in changed)
    assert all(after[name] == (ROOT / name).read_bytes() for name in changed & after.keys())
    assert sorted(path.name for path in Path("workflow/rules").iterdir()) == ["own.smk", "probe.smk"]
    named = re.findall(r"^Left (\S+): you have changed it", output, re.MULTILINE)
    assert named == ["config.yaml", "workflow/profiles/slurm/config.yaml", "workflow/rules/probe.smk"]
    assert "probe.smk: you have changed it. It is no longer used." in output
    assert main(["init", "--upgrade"]) == 0
    assert files_of(as_released.folder) == after


def test_an_upgrade_leaves_an_edited_snakefile_and_a_study_that_has_results(as_released, capsys):
    Path("Snakefile").write_text(mine := Path("Snakefile").read_text() + "\nrule mine:\n    shell: 'true'\n")
    Path("workflow/studies").mkdir(exist_ok=True)
    study = Path("workflow/studies/entanglement.yaml")
    study.write_text(released := (HERE / "studies/entanglement.yaml").read_text())
    Path("results/entanglement").mkdir()
    assert main(["init", "--upgrade"]) == 0
    assert (Path("Snakefile").read_text(), study.read_text()) == (mine, released)
    output = capsys.readouterr().out
    assert ("include: shortcut_probe.SNAKEFILE" in output, f"Left {study}: it has results" in output) == (
        True,
        True,
    )


@pytest.mark.parametrize("name", STUDIES)
def test_a_released_study_opens_in_a_notebook_and_is_drawn_again(as_released, name):
    study = load_study(f"results/{name}")
    assert {*study.tables} == {
        path.stem for path in study.folder.glob("tables/*") if path.suffix in (".csv", ".parquet")
    }
    place = study.runs.select(
        "model", "seed", "^ratio$", "^method$", "^shortcut$", "^fraction$", "^selection$"
    )
    assert place.is_unique().all()
    run, scores = study.run(**place.row(0, named=True)), study.runs.row(0, named=True)
    view, column = ("clean", "clean") if name == "small" else ("hans", "accuracy_hans")
    rows = run.predictions.filter(set=view)
    assert 100 * rows["correct"].mean() == pytest.approx(scores[column], abs=1e-3)
    states = run.states()
    assert (len(states.values), len(states.groups)) == (states.rows["text"].count(),) * 2
    assert (run.losses["step"].max(), (run.checkpoint / "config.json").exists()) == (states.step, True)
    assert main(["figures", f"results/{name}"]) == 0
    assert "<figure>" in (study.folder / "report.html").read_text()


def test_released_states_serve_a_new_probe_setting(released):
    released.edit(probe={"permutations": 5})
    assert set(released.pending("tables")) == {"check", "probe", "stamp", "aggregate", "tables"}


def test_an_audit_in_a_released_audits_folder_gives_its_numbers(released):
    before = json.loads(Path("audit/audit.json").read_text())
    flags = ["--model", before["model"], "--data", "dev.csv", "--train", "train.csv", "--out", "audit"]
    assert main(["audit", *flags]) == 0
    after = json.loads(Path("audit/audit.json").read_text())
    assert set(before) <= set(after)
    for key in ("format_version", "model", "files", "accuracy", "hard_rows"):
        assert after[key] == before[key]
    for key in ("name", "status", "label"):
        assert after["cues"][0][key] == before["cues"][0][key]
    for key in ("gap", "agrees", "conflicts", "flips"):  # that release's intervals were not the bootstrap's
        assert after["cues"][0][key]["value"] == before["cues"][0][key]["value"]
    assert after["repair"]["before"] == before["repair"]["before"]
    assert pl.DataFrame(after["cdre"]["layers"])["cdre"].to_list() == pytest.approx(
        [layer["cdre"] for layer in before["cdre"]["layers"]], abs=1e-3
    )


def test_a_released_audit_opens_whole_and_can_be_saved_elsewhere(released):
    before = json.loads(Path("audit/audit.json").read_text())
    result = AuditResult.load("audit")
    result.save("copy")
    after = json.loads(Path("copy/audit.json").read_text())
    assert before["cues"][0].items() <= after.pop("cues")[0].items()
    assert before["repair"].items() <= after.pop("repair").items()
    assert all(after[key] == before[key] for key in before if key not in ("cues", "repair"))
    assert (result.outcome, result.exit_code(10)) == ("shortcut", 1)
    assert before["cues"][0]["name"] in Path("copy/report.html").read_text()
    assert Path("copy/repaired/config.json").read_text() == Path("audit/repaired/config.json").read_text()
