"""What users keep from a release must go on working.

77fc7e8.tar.xz is a project folder in which that commit ran two small studies of tiny models, and an audit. It
has that commit's Snakefile and rules. studies/ has the studies that it shipped, and keys.json their
number of jobs of each stage and a hash of their keys. Never write any of them again: add another
for a new format.
"""

import json
import re
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
import yaml
from support.project import Project
from support.recordings import summarise_keys
from support.studies import ROOT

from shortcut_probe import AuditResult, load_study
from shortcut_probe.cli import main
from shortcut_probe.files import files_in
from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import STAGES
from shortcut_probe.pipeline.runs.cue_scores import CueScores
from shortcut_probe.pipeline.store.study_tables import split_shared_rows
from shortcut_probe.training.registry import METHODS

HERE = Path(__file__).parent
KEYS = json.loads((HERE / "keys.json").read_text())
# The archive's two studies, and the flags with which Snakemake runs each.
STUDIES = {"small": [], "ls": ["--configfile", "separability.yaml"]}
# The jobs of the measures that this release lacked: LS where the cue conflicts, controls and interventions.
NEWER_MEASURE = {"extract_pretrained", "extract_final", "conflict", "intervene"}


@pytest.fixture
def as_released(tmp_path, monkeypatch):
    """Return the archive's project, untouched, and make its folder the working directory."""
    with tarfile.open(HERE / "77fc7e8.tar.xz") as archive:
        archive.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path / "project")
    return Project(tmp_path / "project")


@pytest.fixture
def released(as_released):
    """Return the archive's project after `init --upgrade`."""
    assert main(["init", "--upgrade"]) == 0
    return as_released


def run_keys(config_file):
    """Return the keys of a study's fine-tuning runs."""
    plan = Plan(load_config(config_file, []))
    return {job.key for job in plan.jobs("finetune")}


def runs_of(study):
    """Return each run of a study with a cue, in the order of its table."""
    cells = study.runs.select("model", "shortcut", "ratio", "method", "seed")
    return [study.run(**cell) for cell in cells.iter_rows(named=True)]


@pytest.mark.parametrize("study", KEYS)
def test_every_job_of_a_shipped_study_keeps_its_key(study, tmp_path, monkeypatch):
    """The versions that were raised on purpose since the release are set back, so that the keys can match.

    These are the corrected probes, which are fitted again, and adaptive CDRE, which trains on the null.
    The jobs of newer measures are left out.
    """
    monkeypatch.setattr(CueScores, "add_if_possible", lambda *arguments: {})
    monkeypatch.setitem(STAGES, "probe", replace(STAGES["probe"], version=2))
    monkeypatch.setitem(STAGES, "separability", replace(STAGES["separability"], version=1))
    monkeypatch.setitem(METHODS, "adaptive_cdre", replace(METHODS["adaptive_cdre"], version=1))
    config = yaml.safe_load((HERE / "studies" / Path(study).name).read_text())
    summaries = summarise_keys(Plan(config | {"results_dir": tmp_path}))
    for stage in KEYS[study].keys() & {"check", "dataset", "aggregate", "figures"}:
        summaries[stage] = KEYS[study][stage]  # these are cheap to make again, so they may differ
    assert summaries == KEYS[study]


@pytest.mark.parametrize("study", ["entanglement", "separability"])
def test_the_papers_studies_still_have_every_released_run(study):
    assert run_keys(HERE / f"studies/{study}.yaml") <= run_keys(ROOT / f"workflow/studies/{study}.yaml")


@pytest.mark.parametrize("study", STUDIES)
def test_a_released_cache_gives_the_same_tables_and_nothing_trains(released, study):
    folder = released.folder / "results" / study / "tables"
    # Which cells count toward a claim has been corrected since.
    before = {
        path: pl.read_csv(path, infer_schema=False) for path in folder.glob("*.csv") if path.stem != "claims"
    }
    outcome = released.run("tables", *STUDIES[study])
    cheap_jobs = {"check", "dataset", "probe", "separability", "stamp", "aggregate", "tables"}
    assert set(outcome.jobs) - cheap_jobs == (NEWER_MEASURE if study == "small" else set())
    for path, old_table in before.items():
        new_table = split_shared_rows(pl.read_csv(path, infer_schema=False))
        # With as few shuffles as this study has, the null's 95th percentile is now the highest of them.
        null_columns = [name for name in old_table.columns if name.startswith("null_p95")]
        unchanged = old_table.drop(null_columns)
        assert new_table.select(unchanged.columns).equals(unchanged)
        for name in null_columns:
            assert (new_table[name].cast(float) >= old_table[name].cast(float)).all()


def files_of(folder):
    """Return the bytes of each file under a folder, by its relative path."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in files_in(folder)}


def test_an_upgrade_replaces_our_files_and_names_the_users(as_released, capsys):
    for name in ("workflow/profiles/slurm/config.yaml", "workflow/rules/probe.smk"):
        Path(name).write_text(Path(name).read_text() + "# mine\n")
    Path("workflow/rules/own.smk").write_text("mine")
    before = files_of(as_released.folder)
    assert main(["init", "--upgrade", "."]) == 0
    after = files_of(as_released.folder)
    output = capsys.readouterr().out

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

    assert main(["init", "--upgrade"]) == 0  # a second upgrade changes nothing
    assert files_of(as_released.folder) == after


def test_an_upgrade_leaves_an_edited_snakefile_and_a_study_that_has_results(as_released, capsys):
    snakefile = Path("Snakefile")
    edited_snakefile = snakefile.read_text() + "\nrule mine:\n    shell: 'true'\n"
    snakefile.write_text(edited_snakefile)
    study = Path("workflow/studies/entanglement.yaml")
    study.parent.mkdir(exist_ok=True)
    released_study = (HERE / "studies/entanglement.yaml").read_text()
    study.write_text(released_study)
    Path("results/entanglement").mkdir()

    assert main(["init", "--upgrade"]) == 0
    assert snakefile.read_text() == edited_snakefile
    assert study.read_text() == released_study
    output = capsys.readouterr().out
    assert "include: shortcut_probe.SNAKEFILE" in output
    assert f"Left {study}: it has results" in output


@pytest.mark.parametrize(
    ("name", "row_set", "accuracy_column"), [("small", "clean", "clean"), ("ls", "hans", "accuracy_hans")]
)
def test_a_released_study_opens_in_a_notebook_and_is_drawn_again(as_released, name, row_set, accuracy_column):
    study = load_study(f"results/{name}")
    table_files = [path for path in study.folder.glob("tables/*") if path.suffix in (".csv", ".parquet")]
    assert set(study.tables) == {path.stem for path in table_files}
    # These columns identify a run. Those written as patterns are in only one of the two studies.
    cells = study.runs.select(
        "model", "seed", "^ratio$", "^method$", "^shortcut$", "^fraction$", "^selection$"
    )
    assert cells.is_unique().all()

    run = study.run(**cells.row(0, named=True))
    rows = run.predictions.filter(set=row_set)
    assert 100 * rows["correct"].mean() == pytest.approx(study.runs[accuracy_column][0], abs=1e-3)
    states = run.states()
    assert len(states.values) == states.rows["text"].count()
    assert len(states.groups) == states.rows["text"].count()
    assert run.losses["step"].max() == states.step
    assert (run.checkpoint / "config.json").exists()

    assert main(["figures", f"results/{name}"]) == 0
    assert "<figure>" in (study.folder / "report.html").read_text()


def test_released_states_serve_a_new_probe_setting(released):
    released.edit(probe={"permutations": 5})
    cheap_jobs = {"check", "dataset", "probe", "stamp", "aggregate", "tables"}
    assert set(released.pending("tables")) == cheap_jobs | NEWER_MEASURE


@pytest.mark.parametrize("keep", ["none", "final"])
def test_a_released_run_with_no_weights_is_not_trained_again_for_a_newer_measure(released, keep):
    """One run has kept its checkpoint. Under `keep: final`, the user has deleted the others by hand."""
    released.edit(keep=keep)
    before = [run.predictions for run in runs_of(load_study("results/small"))]
    kept, *others = sorted(run_keys(Path("config.yaml")))
    for key in others:
        shutil.rmtree(f"results/cache/finetune/{key}/checkpoint")

    assert "finetune" not in released.run("tables").jobs
    study = load_study("results/small")
    unmeasured = study.runs.filter(pl.col("run") != kept)
    assert set(unmeasured["fault"]) == {"not measured"}
    assert unmeasured["ls"].is_null().all()
    assert study.runs.filter(run=kept)["fault"][0] != "not measured"
    assert "not measured" in released.table("measures.md")
    # The rows were drawn again without the pool, and must still be the ones that were scored.
    for old, run in zip(before, runs_of(study), strict=True):
        assert run.predictions.equals(old)
    assert released.pending("tables") == {}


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
    old_cdre = [layer["cdre"] for layer in before["cdre"]["layers"]]
    new_cdre = [layer["cdre"] for layer in after["cdre"]["layers"]]
    assert new_cdre == pytest.approx(old_cdre, abs=1e-3)


def test_a_released_audit_opens_whole_and_can_be_saved_elsewhere(released):
    before = json.loads(Path("audit/audit.json").read_text())
    result = AuditResult.load("audit")
    result.save("copy")
    after = json.loads(Path("copy/audit.json").read_text())
    assert before["cues"][0].items() <= after.pop("cues")[0].items()
    assert before["repair"].items() <= after.pop("repair").items()
    assert all(after[key] == before[key] for key in before if key not in ("cues", "repair"))
    assert result.outcome == "shortcut"
    assert result.exit_code(10) == 1
    assert before["cues"][0]["name"] in Path("copy/report.html").read_text()
    assert Path("copy/repaired/config.json").read_text() == Path("audit/repaired/config.json").read_text()
