"""An output folder gets whole results, and the user's own files in it are never harmed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from support.reviews import reviews

from shortcut_probe.cli import main
from shortcut_probe.errors import UserError
from shortcut_probe.outputs.folder import OutputFolder


def publish(folder, files):
    """Write these texts, by file name, as a run that owns the folder `model` and the file `result`."""
    with OutputFolder(folder).replacing("model", "result") as staged:
        for name, text in files.items():
            (staged / name).parent.mkdir(exist_ok=True)
            (staged / name).write_text(text)


def shown(folder):
    """Return the text of each file that the user sees in the folder, by its name."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(p.relative_to(folder)): p.read_text() for p in paths if ".shortcut-probe" not in p.parts}


def test_only_our_own_unchanged_files_are_replaced_or_removed(tmp_path):
    publish(tmp_path, {"model/a": "1", "model/b": "1", "result": "1"})
    for name in ("model/b", "model/notes"):
        (tmp_path / name).write_text("mine")
    publish(tmp_path, {"result": "2"})
    assert shown(tmp_path) == {"model/b": "mine", "model/notes": "mine", "result": "2"}
    with pytest.raises(UserError, match="model/b is not ours"):
        publish(tmp_path, {"model/b": "3", "result": "3"})
    assert shown(tmp_path) == {"model/b": "mine", "model/notes": "mine", "result": "2"}


def test_a_run_that_stops_between_two_files_leaves_no_result_and_can_be_run_again(tmp_path, monkeypatch):
    publish(tmp_path, {"model/a": "1", "model/b": "1", "result": "1"})
    moves = [shutil.move]
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(shutil, "move", lambda *paths: moves.pop()(*paths))
        publish(tmp_path, {"model/a": "2", "model/b": "2", "result": "2"})
    assert shown(tmp_path) == {"model/a": "2"}
    publish(tmp_path, {"result": "3"})
    assert shown(tmp_path) == {"result": "3"}


def test_an_earlier_file_that_cannot_be_read_stops_the_run_before_any_is_removed(tmp_path, monkeypatch):
    earlier = {"model/a": "1", "model/b": "1", "result": "1"}
    publish(tmp_path, earlier)
    real_open = Path.open

    def open_or_refuse(path, *arguments, **options):
        if path == tmp_path / "model/b":
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="model/b cannot be read"):
        patch.setattr(Path, "open", open_or_refuse)
        publish(tmp_path, {"result": "2"})
    assert shown(tmp_path) == earlier


def test_a_busy_or_unwritable_folder_is_named(tmp_path):
    publish(tmp_path, {"result": "1"})
    with (
        FileLock(tmp_path / ".shortcut-probe/lock"),
        pytest.raises(UserError, match="Another run is writing"),
    ):
        publish(tmp_path, {"result": "2"})
    with pytest.raises(UserError, match=r"result cannot be written \(Not a directory"):
        publish(tmp_path / "result", {"result": "2"})


def test_without_a_record_only_what_a_result_names_is_taken_and_it_is_set_aside(tmp_path):
    old = {"format_version": 1, "outcome": "not repaired", "cues": [1], "step": None}
    files = {
        "train.csv": "old",
        "repair.html": "edited",
        "model/config.json": "mine",
        "repair.json": json.dumps(old),
    }
    (tmp_path / "model").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    os.utime(tmp_path / "repair.html", (2e9, 2e9))
    with OutputFolder(tmp_path).replacing("model", *files):
        pass
    assert shown(tmp_path) == {"repair.html": "edited", "model/config.json": "mine"}
    assert (tmp_path / ".shortcut-probe/earlier/train.csv").read_text() == "old"


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """Write some data and a model that leans on capitals, and return the flags --data and --out."""
    monkeypatch.chdir(tmp_path)
    reviews(200, 0).write_csv("data.csv")
    Path("model.py").write_text("from support.reviews import leaning_on\npredict = leaning_on('[A-Z]{3}')")
    return ["--data", "data.csv", "--out", "out"]


def test_a_failed_gate_exits_with_1_though_nobody_reads_its_output(gate):
    reader, writer = os.pipe()
    os.close(reader)
    command = [Path(sys.executable).with_name("shortcut-probe"), "audit", "--model=model.py:predict", *gate]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    assert subprocess.call([*command, "--fail-above=10"], stdout=writer, stderr=writer, env=environment) == 1
    assert "quote rows of your data" in Path("out/report.html").read_text()


def test_compare_keeps_the_users_page(gate):
    Path("out").mkdir()
    Path("out/compare.html").write_text("mine")
    assert main(["compare", "model.py:predict", "model.py:predict", *gate]) == 2
    assert shown(Path("out")) == {"compare.html": "mine"}
