"""A model that guesses has no gap, and must not be taken for a robust one."""

import json
import shutil

import pytest
import torch
from support.made_up import entanglement_tables
from support.oracles import markdown_tables, run_saved
from support.studies import sentences, small_config
from transformers import AutoModelForSequenceClassification

from shortcut_probe import load_study
from shortcut_probe.papers.entanglement import figures, repairs
from shortcut_probe.papers.weak_runs import FIGURE_LABEL

WARNING = "Too weak to count as robust, with a run under 70% on every view"


def with_accuracies(aligned, clean, conflicting):
    """Return made-up tables in which the baseline has these accuracies, and every other method 90."""

    def scores(cell):
        views = (aligned, clean, conflicting) if cell["method"] == "baseline" else (90.0, 90.0, 90.0)
        named = dict(zip(("aligned", "clean", "conflicting"), views, strict=True))
        return named | {"gap": views[0] - views[1], "worst_group": min(views)}

    return entanglement_tables(scores)


def marked_points(panel):
    marks = [points for points in panel.collections if points.get_label() == FIGURE_LABEL]
    return [point for points in marks for point in points.get_offsets().tolist()]


@pytest.mark.parametrize(
    ("accuracies", "is_weak"),
    [((50.0,) * 3, True), ((69.9,) * 3, True), ((70.0,) * 3, False), ((100.0, 50.0, 0.0), False)],
)
def test_a_run_is_weak_only_if_it_is_near_chance_on_every_view(accuracies, is_weak):
    tables = with_accuracies(*accuracies)
    caption = repairs.overview_panels(tables.runs)[0].caption
    assert caption.endswith(f"{WARNING}: Baseline.") == is_weak
    baseline_runs = tables.runs.filter(method="baseline")["run"].n_unique()
    assert len(marked_points(figures.signals_figure(tables).axes[0])) == is_weak * baseline_runs


@pytest.mark.parametrize("accuracy", [50.0, 90.0])
def test_level_groups_leave_little_to_repair_only_if_the_baseline_does_its_task(accuracy):
    scores = dict.fromkeys(("aligned", "clean", "conflicting", "worst_group"), accuracy)
    caption = repairs.overview_panels(entanglement_tables(lambda _: scores).runs)[0].caption
    assert ("little to repair" in caption) == (accuracy == 90)


@pytest.mark.parametrize("analysis", ["entanglement", "separability"])
def test_a_model_that_always_gives_one_answer_is_called_weak_everywhere(analysis, tiny_model, tmp_path):
    labels = {"id2label": {0: "negative", 1: "positive"}, "label2id": {"negative": 0, "positive": 1}}
    checkpoint = shutil.copytree(tiny_model("bert"), tmp_path / "constant")
    model = AutoModelForSequenceClassification.from_pretrained(checkpoint, **labels)
    with torch.no_grad():
        model.classifier.bias[0] = 100
    model.save_pretrained(checkpoint)
    for seed, split in enumerate(("train", "validation", "test")):
        sentences(200, seed).write_parquet(tmp_path / f"data/sst2/{split}.parquet", mkdir=True)

    config = small_config(None, results_dir=tmp_path, data_dir=tmp_path / "data", analysis=analysis)
    config["models"] = [{"id": str(checkpoint), "name": "constant", "finetuned": True, "ratio": 0}]
    config["sizes"] |= {"eval": 100}
    study = load_study(run_saved(config | {"source": "sst2", "shortcuts": ["capitalization"]}).folder)
    assert study.run().manifests["conflict"]["fault"] == "no gap"
    assert study.runs["clean", "gap", "fault"].rows() == [(50, 0, "too weak")]

    tables = study.folder / "tables"
    ((row,),) = markdown_tables(tables / "measures.md")
    assert row["Fault"] == "too weak"
    with_a_gap = [path for path in tables.glob("*.md") if "gap |" in path.read_text().lower()]
    assert tables / "measures.md" in with_a_gap
    assert all(WARNING in path.read_text() for path in with_a_gap)
    assert any(WARNING in note for note in json.loads((tables / "report.json").read_text())["notes"])
    for panel, measure in zip(study.figure("cdre_and_ls").axes, ("cdre_crossed", "ls"), strict=True):
        assert marked_points(panel) == [[0, study.runs[measure].item()]]
