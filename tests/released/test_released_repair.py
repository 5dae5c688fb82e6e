"""A stored repair must go on working. Commit 51b6b22 wrote this one, for a tiny model of the rows below."""

import json
import shutil
from pathlib import Path

from support.reviews import leaning_on, reviews
from support.texts import planted

from shortcut_probe import RepairResult, repair

STORED = Path(__file__).with_name("repair-51b6b22.json")


def holds(new, old):
    """Return whether the new JSON value has all that the old one has. Its dicts may have further keys."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return all(holds(*pair) for pair in zip(new, old, strict=True))
    return new == old


def test_it_opens_whole_and_its_edited_figures_are_marked(tmp_path):
    shutil.copy(STORED, tmp_path / "repair.json")
    result = RepairResult.load(tmp_path)
    assert holds(json.loads(result.to_json()), json.loads(STORED.read_text()))
    assert result.model_folder == tmp_path / "model"
    assert result.after.from_edits == ["neutral", "worst_group"]


def test_its_rows_are_split_as_they_were_so_that_it_is_not_trained_again():
    add_closing = "{} sent by my old pager".format
    train = planted(reviews(500, 11), add_closing, 1.0, "neg")
    data = planted(reviews(300, 2), add_closing, 1.0, "neg")
    result = repair(leaning_on("pager"), data, train=train, cues="closing:sent by my old pager")
    assert result.rows == json.loads(STORED.read_text())["rows"]
