"""A paper's numbers stand only beside the task that they were measured on, in every format."""

import json
from dataclasses import replace

import polars as pl
import pytest
from support.made_up import entanglement_tables, separability_tables

from shortcut_probe.papers.entanglement import figures
from shortcut_probe.papers.entanglement import rendering as entanglement
from shortcut_probe.papers.published import Paper
from shortcut_probe.papers.separability import rendering as separability
from shortcut_probe.report.typesetting import Panel


def with_values(tables, **values):
    """Return the tables with these columns set to one value each, in every table that has them."""
    changed = {}
    for name, table in vars(tables).items():
        if isinstance(table, pl.DataFrame) and len(table):
            changed[name] = table.with_columns(**{key: pl.lit(value) for key, value in values.items()})
    return replace(tables, **changed)


def headings_about_the_paper(folder):
    sections = json.loads((folder / "report.json").read_text())["sections"]
    return [title for title in sections if "paper" in title]


def files_with_published_numbers(folder):
    marks = ("(published)", "Published:", "published_")
    texts = {path.name: path.read_text() for path in folder.iterdir() if path.suffix != ".parquet"}
    return {name for name, text in texts.items() if any(mark in text for mark in marks)}


@pytest.mark.parametrize("source", ["sst2", "synthetic", "tickets", "mnli"])
def test_the_papers_cues_get_its_numbers_only_on_its_data_set(source, tmp_path):
    tables = with_values(entanglement_tables(lambda _: {}, seeds=[0]), source=source)
    entanglement.write_tables(tables, [], tmp_path)
    (legend,) = figures.ratio_sweeps(tables).legends
    is_drawn = any("(published)" in entry.get_text() for entry in legend.texts)

    assert is_drawn == (source == "sst2")
    formats = {f"{stem}.{suffix}" for stem in ("table1", "sweep") for suffix in ("md", "tex", "csv")}
    expected = {*formats, "report.json"} if source == "sst2" else set()
    assert files_with_published_numbers(tmp_path) == expected
    heading = "Beside the paper" if source == "sst2" else "In the paper's layout"
    assert headings_about_the_paper(tmp_path) == [heading]


def test_published_rows_follow_their_own_task_whatever_its_bracket_says():
    tasks = [
        "Capitalization, SST-2 (training.learning_rate 0.0001, sizes.train 40)",
        "Capitalization, tickets",
        "Capitalization, SST-2 (b)",
    ]
    ours = Panel("Ours.", [{"Task": task, "Model": "m"} for task in tasks])
    rows = Paper("entanglement").beside(ours, "table1").rows
    assert [(row["Task"], row["Model"]) for row in rows] == [
        (tasks[0], "m"),
        (tasks[2], "m"),
        ("Capitalization, SST-2", "Llama 3.2 1B (published)"),
        ("Capitalization, SST-2", "Gemma 3 1B (published)"),
        (tasks[1], "m"),
    ]


def test_a_model_of_the_users_own_source_gets_no_published_number_on_hans(tmp_path):
    tables = with_values(separability_tables(lambda _: {}), source="contracts")
    separability.write_tables(tables, [], tmp_path, ["table2.md", "table4.md"])
    assert "HANS" in (tmp_path / "table2.md").read_text()
    assert files_with_published_numbers(tmp_path) == set()
    assert headings_about_the_paper(tmp_path) == ["In the paper's layout"]


def test_table_2_has_the_papers_models_of_the_same_source_only(tmp_path):
    separability.write_tables(separability_tables(lambda _: {}), [], tmp_path, ["table2.md"])
    markdown = (tmp_path / "table2.md").read_text()
    assert "BERT (MNLI) (published)" in markdown
    assert "61.4 (57.2)" in markdown
    assert "(SNLI)" not in markdown
    assert headings_about_the_paper(tmp_path) == ["Beside the paper"]
    numbers = pl.read_csv(tmp_path / "table2.csv")
    assert not [name for name in numbers.columns if name.endswith("_snli")]
    assert set(numbers.filter(set="hans")["published_in_sample_bert_mnli"]) == {95.6}


def test_a_set_gets_published_numbers_only_for_the_sources_that_were_scored_on_it():
    rows = [
        {"Set": "HANS", "m (MNLI)": "90.0", "m (SNLI)": "-"},
        {"Set": "SICK", "m (MNLI)": "-", "m (SNLI)": "80.0"},
    ]
    hans, sick = Paper("separability").beside(Panel("Ours.", rows), "table2").rows
    assert hans["BERT (MNLI) (published)"] == "95.6 ± 0.7 (56.2)"
    assert "BERT (SNLI) (published)" not in hans
    assert sick["BERT (SNLI) (published)"] == "87.8 ± 0.8 (59.9)"
    assert "BERT (MNLI) (published)" not in sick


def test_table_3_has_the_papers_numbers_only_for_the_sets_that_we_scored():
    ours = {"Tuned on": "MNLI", "Model": "m", "Training rows": "all: 90", "contracts": "70.0"}
    paper = Paper("separability")
    assert paper.beside(Panel("Ours.", [ours]), "table3") == Panel("Ours.", [ours])
    both = paper.beside(Panel("Ours.", [ours | {"MNLI-m": "80.0"}]), "table3")
    assert both.columns == [*ours, "MNLI-m"]
    assert [row["MNLI-m"] for row in both.rows] == ["80.0", "84.7 ± 0.2", "81.6 ± 0.4"]
