"""The pages on results/measured must say what its stored runs show.

Apart from the verdicts, the figures are computed again here with the standard library and scipy, and not
with the code that wrote the pages. `make measured ARGS=--only` renews the generated pages.
"""

import csv
import json
import re
import statistics
from collections import defaultdict

import pytest
from scipy import stats
from support.studies import ROOT, run_in_process, small_config

from shortcut_probe import load_study
from shortcut_probe.cli import main
from shortcut_probe.papers.entanglement import claims as entanglement
from shortcut_probe.papers.separability import claims as separability
from shortcut_probe.pipeline.registry import DESIGNS

MEASURED = ROOT / "results/measured"


def read_csv(name):
    with (MEASURED / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def table_rows(page):
    """Return the cells of each line of a Markdown page's tables."""
    lines = page.read_text(encoding="utf-8").splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]


def mean_and_margin(values):
    """Return the mean, and half the width of its 95% t interval."""
    return statistics.mean(values), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


@pytest.mark.parametrize(("paper", "rules"), [("entanglement", entanglement), ("separability", separability)])
def test_the_published_verdicts_are_those_that_the_stored_runs_get(paper, rules, monkeypatch):
    """docs/results.md is written by hand, so a change to a rule or to the runs would leave it behind."""
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.measured.reports import tables_of

    claims = rules.claims(tables_of(paper))
    summary = table_rows(ROOT / "docs/results.md")
    evidence = [row[:2] for row in table_rows(MEASURED / paper / "tables/claims.md")]
    assert claims
    for claim in claims:
        assert [claim.statement, claim.verdict, claim.largest_model] in summary
        for row in claim.evidence.rows:
            assert [row["Cell"], row["Measured"]] in evidence


def test_the_prefix_rows_of_the_sweep_are_the_stored_runs_means():
    runs = read_csv("runs/prefix/runs.csv")
    shown = [row for row in table_rows(MEASURED / "entanglement/tables/sweep.md") if row[3] not in DESIGNS]
    for ratio in (0, 0.99):
        seeds = [run for run in runs if float(run["ratio"]) == ratio]
        (row,) = [row for row in shown if row[:3] == ["Speaker prefix, SST-2", "distilgpt2", f"{ratio:.0%}"]]
        for view, cell in zip(("aligned", "clean", "gap"), row[3:], strict=True):
            expected = mean_and_margin([float(run[view]) for run in seeds])
            assert [float(figure) for figure in cell.split(" ± ")] == pytest.approx(expected, abs=0.051)


def test_the_claimed_growth_of_the_gap_is_the_mean_slope_over_seeds():
    by_seed = defaultdict(list)
    for run in read_csv("runs/prefix/runs.csv"):
        by_seed[run["seed"]].append(run)
    slopes = []
    for runs in by_seed.values():
        ratios = [float(run["ratio"]) for run in runs]
        gaps = [float(run["gap"]) for run in runs]
        slopes.append(statistics.linear_regression(ratios, gaps).slope)
    mean, margin = mean_and_margin(slopes)
    measured = f"{mean:.1f} ({mean - margin:.1f} to {mean + margin:.1f}), 4 seeds"
    shown = table_rows(MEASURED / "entanglement/tables/claims.md")
    assert ["Speaker prefix, SST-2, distilgpt2", measured, "holds"] in shown


def test_the_probe_size_table_has_the_spread_of_the_stored_draws():
    """The draws come from 8,000 rows without replacement, hence the finite population correction."""
    draws = defaultdict(list)
    for draw in read_csv("probe-size.csv"):
        draws[draw["case"], draw["design"], int(draw["rows"])].append(float(draw["cdre"]))
    expected = defaultdict(list)
    for (task, design, size), values in draws.items():
        deviation = statistics.stdev(values) / (1 - size / 8000) ** 0.5
        expected[task, design].append(f"{deviation:.3f}")
    shown = table_rows(MEASURED / "README.md")
    assert len(expected) == 4
    for (task, design), cells in expected.items():
        assert [task, design, *cells] in shown


def test_the_memory_table_has_the_stored_peaks():
    shown = [row[:2] for row in table_rows(MEASURED / "README.md")]
    for stage, memory in json.loads((MEASURED / "memory.json").read_text()).items():
        assert [f"`{stage}`", f"{memory['peak_mb']:,}"] in shown


def test_the_lora_table_has_the_stored_counts():
    shown = [row[:3] for row in table_rows(MEASURED / "README.md")]
    for job in json.loads((MEASURED / "lora-memory.json").read_text()):
        assert [job["model"], f"`{job['stage']}`", f"{job['tensor_bytes'] / 1e9:.1f}"] in shown


@pytest.mark.parametrize("page", ["README.md", "speed.md"])
def test_the_files_that_a_generated_page_links_to_exist(page):
    targets = re.findall(r"\]\(([^)#]+)", (MEASURED / page).read_text(encoding="utf-8"))
    assert targets
    assert [target for target in targets if not (MEASURED / target).exists()] == []


def test_a_papers_folder_opens_with_the_runs_of_all_its_studies():
    study = load_study(MEASURED / "entanglement")
    stored = [run for path in MEASURED.glob("runs/*/runs.csv") for run in read_csv(path)]
    gaps = {(run["run"], run["method"], float(run["gap"])) for run in stored}
    assert set(study.runs.select("run", "method", "gap").rows()) == gaps
    assert len(study.runs) == len(gaps)
    # The study `jtt` adds three seeds to an experiment of `entanglement-cpu`.
    assert study.runs.filter(experiment="speaker-mitigation", method="jtt")["seed"].n_unique() == 6
    assert len(study.layers.filter(study="prefix")) == len(read_csv("runs/prefix/layers.csv"))
    assert len(study.claims) == len(read_csv("entanglement/tables/claims.csv"))
    assert study.run(study="prefix", ratio=0, seed=42).key in study.runs["run"]


def test_the_second_papers_runs_have_the_stored_scores():
    study = load_study(MEASURED / "separability")
    stored = [row for row in read_csv("runs/data-size/scores.csv") if row["set"] == "hans"]
    expected = [(float(row["fraction"]), int(row["seed"]), float(row["accuracy"])) for row in stored]
    shown = study.runs.filter(study="data-size").select("fraction", "seed", "accuracy_hans")
    assert sorted(shown.rows()) == sorted(expected)
    assert len(study.dynamics) == len(read_csv("runs/separability-cpu/dynamics.csv"))


@pytest.mark.parametrize("folder", sorted(MEASURED.glob("runs/*")), ids=lambda folder: folder.name)
def test_each_measured_study_opens_on_its_own(folder):
    study = load_study(folder)
    assert len(study.runs)
    assert set(study.tables) == {
        path.stem for path in folder.iterdir() if path.suffix in (".csv", ".parquet")
    }


def test_a_papers_figures_and_page_are_drawn_again_elsewhere(tmp_path):
    assert main(["figures", str(MEASURED / "separability"), "--out", str(tmp_path)]) == 0
    drawn = {path.name for path in tmp_path.glob("figures/*.png")}
    assert drawn == {path.name for path in MEASURED.glob("separability/figures/*")}
    assert "distilbert-base-uncased" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_storing_a_seed_adds_its_rows_and_its_planned_runs(tiny_model, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.measured import studies

    monkeypatch.setattr(studies, "MEASURED", tmp_path / "measured")
    config = small_config(tiny_model("gpt2"), seeds=[1, 2], results_dir=str(tmp_path / "results"))
    (tmp_path / "small.yaml").write_text(json.dumps(config))
    study = studies.MeasuredStudy(tmp_path / "small.yaml")
    for seed, missing in ((1, [{"seed": 2}]), (2, [])):
        study.store(run_in_process(study.config_of({"seed": seed})).folder / "tables")
        assert study.missing_parts() == missing
    at_once = load_study(run_in_process(config).folder)
    assert load_study(study.folder).runs.equals(at_once.runs)
    assert load_study(study.folder).layers.equals(at_once.layers)
