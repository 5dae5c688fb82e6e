"""The study that an audit writes starts, has the rows' own bias, and cannot be passed by the shortcut."""

import polars as pl
import pytest
import yaml
from support.reviews import inside
from support.studies import run_in_process
from support.texts import noise, planted

from shortcut_probe.auditing.locating.retraining import retraining_study
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.reading.labelled import read_labelled
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.pipeline.store.artefacts import read_rows


@pytest.mark.parametrize(("rows", "classes"), [(400, 2), (3000, 2), (2000, 8)])
@pytest.mark.parametrize(
    ("spec", "edit"),
    [
        ("upper", str.upper),
        ("word:zebra", inside("zebra")),
        ("closing:sent by pager", lambda text: f"{text} sent by pager"),
        ("negation", inside("never")),
    ],
)
def test_the_study_starts_and_its_clean_view_does_not_reward_the_cue(
    tiny_model, tmp_path, spec, edit, rows, classes
):
    table = planted(noise(rows, classes=classes), edit, 0.8)
    for label in range(1, classes):
        table = planted(table, edit, 0.2, f"c{label}")
    table.write_csv(tmp_path / "train.csv")
    file = read_labelled(tmp_path / "train.csv", ReadOptions())
    cue = parse_cue(spec, False)
    config = yaml.safe_load(retraining_study(str(tiny_model("bert")), 16, ReadOptions(), file, cue))
    study = run_in_process(config | {"results_dir": tmp_path}, "dataset")
    sets = read_rows(study.jobs("dataset")[0].path(""))

    def agreement(name):
        """Return the share of a set's rows in which the cue goes with the first label."""
        part = sets.filter(set=name)
        return (cue.detect(part) == part.select(pl.col("label") == 0).to_numpy()[:, 0]).mean()

    assert config["ratios"] == [pytest.approx(0.8, abs=0.04)]
    assert agreement("train") == pytest.approx(config["ratios"][0], abs=0.02)
    assert agreement("clean") == pytest.approx(0.5, abs=0.03)
    assert config["sizes"]["train"] > (0.2 if spec == "negation" else 0.45) * rows
