"""Several studies opened as one, and studies that were copied away from their cache.

The oracle for a combined table is each study's own CSV file, read with the standard library.
"""

import contextlib
import csv
import pickle
import shutil
from pathlib import Path

import polars as pl
import pytest
from support.studies import ROOT, run_in_process, small_config, small_separability, write_data_dir

from shortcut_probe import load_study
from shortcut_probe.cli import main
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.stages.drawing import training_figure
from shortcut_probe.pipeline.store.combined_studies import stack_tables

SLOW = 1e-5
FAST = 1e-2


@pytest.fixture(scope="module")
def studies(tmp_path_factory, tiny_model):
    """Run small studies, and return their folders by name.

    "slow" and "fast" differ only in their learning rate. "wider" adds a seed to "slow", and "sweep" a ratio.
    "elsewhere" has the name "slow" in another cache, and "again" is "slow" trained again in a third.
    """
    root = tmp_path_factory.mktemp("studies")

    def run(name, results_dir, learning_rate, seeds, **keys):
        config = small_config(tiny_model("gpt2"), name=name, results_dir=str(root / results_dir), seeds=seeds)
        config["training"]["learning_rate"] = learning_rate
        return run_in_process(config | keys).folder

    with contextlib.chdir(root):
        data_dir = write_data_dir(root / "data")
        config = small_separability(tiny_model("bert"), name="nli", data_dir=str(data_dir), evaluate=["hans"])
        return {
            "slow": run("slow", "results", SLOW, [1]),
            "fast": run("fast", "results", FAST, [1]),
            "wider": run("wider", "results", SLOW, [1, 2]),
            "sweep": run("sweep", "results", SLOW, [1], ratios=[0, 0.9]),
            "elsewhere": run("slow", "other results", FAST, [2]),
            "again": run("again", "third", SLOW, [1]),
            "nli": run_in_process(config | {"results_dir": str(root / "results"), "seeds": [1]}).folder,
        }


def stored(folder, table, column):
    with (folder / "tables" / f"{table}.csv").open(encoding="utf-8") as file:
        return [float(row[column]) for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    ("table", "column"),
    [("runs", "gap"), ("dynamics", "cdre_crossed"), ("layers", "cdre"), ("losses", "task_loss")],
)
def test_each_study_keeps_all_its_rows(studies, table, column):
    """The two runs have equal numbers at step 0, which must not be taken for a shared run."""
    rows = getattr(load_study(studies["slow"], studies["fast"]), table)
    assert rows.columns[0] == "study"
    for name in ("slow", "fast"):
        own_rows = rows.filter(study=name)
        assert own_rows[column].to_list() == stored(studies[name], table, column)
        assert set(own_rows["experiment"]) == {f"{name}/main"}


def test_a_list_of_folders_is_the_same_and_a_repeated_folder_counts_once(studies):
    both = load_study(studies["slow"], studies["fast"])
    assert load_study([str(studies["slow"]), studies["fast"], studies["slow"] / "tables"]).runs.equals(
        both.runs
    )
    assert load_study(studies["slow"], studies["slow"]).runs.equals(load_study(studies["slow"]).runs)
    assert pickle.loads(pickle.dumps(both)).layers.equals(both.layers)
    with pytest.raises(UserError, match="at least one study"):
        load_study([])


def test_the_setting_in_which_studies_differ_is_a_column_and_chooses_a_run(studies, tmp_path):
    copy = shutil.copytree(studies["fast"], tmp_path / "fast")
    both = load_study(studies["slow"], copy)
    assert [column for column in both.runs.columns if "." in column] == ["training.learning_rate"]
    assert both.runs["training.learning_rate"].to_list() == [SLOW, FAST]
    assert both.run(**{"training.learning_rate": FAST}).key == load_study(copy).run().key
    with pytest.raises(UserError, match=r"training\.learning_rate: 1e-05, 0\.01"):
        both.run()


def test_a_run_is_shared_even_if_one_study_knows_more_of_it(studies):
    """Only "sweep" has the unbiased baseline, and so the column `unbiased_clean` for the shared run."""
    assert load_study(studies["slow"]).runs["unbiased_clean"].to_list() == [None]
    both = load_study(studies["slow"], studies["sweep"])
    assert both.runs.select("ratio", "also_in").rows() == [(0.9, "sweep/main"), (0, None)]
    assert both.runs["unbiased_clean"].to_list() == stored(studies["sweep"], "runs", "unbiased_clean")
    assert both.run(ratio=0.9).key == both.runs["run"][0]


def test_a_study_of_an_earlier_release_keeps_its_runs_beside_a_new_one(studies):
    both = load_study(ROOT / "results/measured/runs/data-size", studies["nli"])
    assert both.runs["method"].unique().to_list() == ["baseline"]
    assert both.figure("figure3").axes[0].get_title().startswith("distilbert-base-uncased")


def test_a_shared_run_is_counted_once(studies):
    both = load_study(studies["slow"], studies["wider"])
    rows = both.runs.select("study", "experiment", "also_in", "seed").rows()
    assert rows == [("slow", "slow/main", "wider/main", 1), ("wider", "wider/main", None, 2)]
    assert sorted(both.layers["cdre"]) == sorted(stored(studies["wider"], "layers", "cdre"))
    assert both.run(seed=1).key == both.run(study="wider", seed=1).key


def test_a_run_that_two_caches_hold_is_counted_once_unless_its_numbers_differ(studies, tmp_path):
    assert len(load_study(studies["slow"], studies["again"]).runs) == 1
    changed = shutil.copytree(studies["again"], tmp_path / "changed")
    runs = pl.read_csv(changed / "tables/runs.csv")
    runs.with_columns(pl.col("gap") + 1).write_csv(changed / "tables/runs.csv")
    both = load_study(studies["slow"], changed)
    assert both.runs["study"].to_list() == ["slow", "changed"]
    with pytest.raises(UserError, match="study: slow, changed"):
        both.run()


def test_folders_of_one_name_are_told_apart_and_each_run_is_read_from_its_own_cache(studies):
    both = load_study(studies["slow"], studies["elsewhere"])
    names = {"results/slow": studies["slow"], "other_results/slow": studies["elsewhere"]}
    assert both.runs["study"].to_list() == list(names)
    for name, folder in names.items():
        losses = both.run(study=name).losses["task_loss"].to_list()
        assert losses == pytest.approx(stored(folder, "losses", "task_loss"))


def test_figures_have_a_panel_with_each_studys_numbers(studies):
    panels = load_study(studies["slow"], studies["fast"]).figure("figure8").axes
    for panel, (name, rate) in zip(panels, {"slow": SLOW, "fast": FAST}.items(), strict=True):
        assert f"training.learning_rate {rate}" in panel.get_title()
        (line,) = [line for line in panel.lines if line.get_label() == "Crossed"]
        assert list(line.get_ydata()) == stored(studies[name], "dynamics", "cdre_crossed")


def test_long_titles_do_not_run_into_each_other(studies):
    figure = load_study(studies["slow"], studies["fast"]).figure("figure1")
    figure.draw_without_rendering()
    left, right = (panel.title.get_window_extent() for panel in figure.axes)
    assert 0 < left.x0 < left.x1 < right.x0 < right.x1 < figure.bbox.width


def test_the_command_draws_several_studies_into_a_folder_of_their_own(studies, tmp_path, capsys):
    folders = [str(studies["slow"]), str(studies["fast"])]
    for out in ([], ["--out", folders[1]]):
        assert main(["figures", *folders, *out]) != 0
        assert "--out" in capsys.readouterr().err
    assert not list(studies["slow"].parent.glob("*/figures"))

    assert main(["figures", str(studies["nli"]), "--out", str(tmp_path)]) == 0
    assert (tmp_path / "report.html").exists()
    one_study = (tmp_path / "figures/training.png").read_bytes()
    assert main(["figures", *folders, "--out", str(tmp_path)]) == 0
    assert (tmp_path / "figures/training.png").read_bytes() != one_study
    assert not (tmp_path / "report.html").exists()  # it described the study that was drawn before
    assert "No report" in capsys.readouterr().out


def test_studies_of_two_analyses_share_their_runs_and_refuse_the_rest(studies):
    both = load_study(studies["slow"], studies["nli"])
    assert both.runs.select("study", "source").rows() == [("slow", "synthetic"), ("nli", "mnli")]
    assert both.runs["gap"].to_list() == [*stored(studies["slow"], "runs", "gap"), None]
    assert set(both.losses["study"]) == {"slow", "nli"}
    assert set(both.run(study="nli").predictions["set"]) == {"hans"}
    assert "layers" not in both.tables
    assert "2 runs" in repr(both)
    for refused in (lambda: both.layers, lambda: both.dynamics, lambda: both.figure("figure1")):
        with pytest.raises(UserError, match="entanglement, separability"):
            refused()


@pytest.mark.parametrize(("name", "figure"), [("slow", "figure1"), ("nli", "training")])
@pytest.mark.parametrize("subfolder", ["", "tables"])
def test_a_copied_folder_opens_without_its_cache(studies, tmp_path, name, figure, subfolder):
    original = load_study(studies[name])
    copy = load_study(shutil.copytree(studies[name] / subfolder, tmp_path / "handed over"))
    assert copy.runs.equals(original.runs)
    assert all(table.equals(original.tables[table_name]) for table_name, table in copy.tables.items())
    assert "1 runs" in repr(copy)
    assert copy.figure(figure).axes

    run = copy.run(seed=1)
    assert run.key == original.run().key
    for attribute in ("losses", "predictions", "checkpoint", "steps"):
        with pytest.raises(UserError, match="cache"):
            getattr(run, attribute)


def test_the_tables_folder_stands_for_its_study(studies):
    assert len(load_study(studies["slow"] / "tables").run().losses) == 8


def test_a_shared_run_is_read_from_the_study_that_still_has_its_cache(studies, tmp_path):
    copy = shutil.copytree(studies["slow"], tmp_path / "copy")
    assert len(load_study(copy, studies["wider"]).run(seed=1).losses) == 8


def test_a_folder_that_is_no_study_is_named(studies):
    job_folder = load_study(studies["slow"]).run().folders["run"]
    for path in (Path("nowhere"), job_folder):
        with pytest.raises(UserError, match=f"{path} has no tables/manifest.json"):
            load_study(studies["slow"], path)


def test_the_training_figure_takes_runs_with_and_without_a_cue(studies, tmp_path):
    load_study(studies["slow"], studies["nli"]).losses.write_csv(tmp_path / "losses.csv")
    titles = {panel.get_title() for panel in training_figure(tmp_path / "losses.csv").axes}
    assert titles == {"slow/main\nsynthetic, capitalization, tiny", "nli/main\nmnli, tiny"}


def test_an_empty_column_does_not_turn_anothers_numbers_into_text():
    empty = pl.read_csv(b"seed,errors\n1,\n")
    filled = pl.read_csv(b"seed,errors\n2,7\n")
    assert stack_tables([empty, filled]).rows() == [(1, None), (2, 7)]


@pytest.fixture(scope="module")
def by_seeds(tmp_path_factory, tiny_model, data_dir):
    """Return a function that runs a separability study with these seeds, and returns its folder."""
    keys = {"evaluate": ["hans"], "project": "hans", "fractions": [0.5, 1], "data_dir": str(data_dir)}
    config = small_separability(tiny_model("bert"), results_dir=tmp_path_factory.mktemp("seeds"), **keys)

    def run(*seeds, learning_rate=3e-3):
        name = "-".join(map(str, ("seeds", *seeds, int(1 / learning_rate))))
        training = config["training"] | {"learning_rate": learning_rate}
        return run_in_process(config | {"name": name, "seeds": list(seeds), "training": training}).folder

    return run


@pytest.mark.parametrize("second_seeds", [(2,), (2, 1)])
def test_studies_that_differ_only_in_their_seeds_are_drawn_as_one(by_seeds, second_seeds):
    first = by_seeds(1)
    both = load_study(first, by_seeds(*second_seeds))
    scores = pl.read_csv(by_seeds(1, 2) / "tables/scores.csv")
    assert scores.filter(fraction=1)["cross_validated"].n_unique() == 2
    expected = [scores.filter(fraction=share)["cross_validated"].mean() for share in (0.5, 1)]
    _, _, panel = both.figure("figure3").axes
    assert list(panel.lines[0].get_ydata()) == pytest.approx(expected)

    # Two seeds' principal components are not comparable, so only the first is shown.
    shown, alone = (study.figure("figure6").axes[0].patches for study in (both, load_study(first)))
    assert [bar.get_height() for bar in shown] == [bar.get_height() for bar in alone]


def test_seeds_are_not_pooled_over_studies_that_train_differently(by_seeds):
    folders = [by_seeds(1), by_seeds(2, learning_rate=FAST)]
    panels = load_study(folders).figure("figure3").axes[2::3]
    for panel, folder in zip(panels, folders, strict=True):
        assert list(panel.lines[0].get_ydata()) == stored(folder, "scores", "cross_validated")


def test_separability_tables_that_have_no_chance_column_are_drawn(by_seeds, tmp_path):
    original = by_seeds(1)
    path = shutil.copytree(original, tmp_path / "old") / "tables/scores.csv"
    pl.read_csv(path).drop("chance").write_csv(path)
    _, _, panel = load_study(tmp_path / "old").figure("figure3").axes
    assert list(panel.lines[0].get_ydata()) == stored(original, "scores", "cross_validated")
