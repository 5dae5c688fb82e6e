"""A full disk is named as the cause, whichever library meets it."""

import errno
import resource
import sqlite3
from contextlib import closing

import joblib
import numpy as np
import polars as pl
import pytest
from safetensors.numpy import save_file
from support.tiny_models import decoder_tokenizer

from shortcut_probe.cli import main
from shortcut_probe.hub import download_model

VALUES = np.random.default_rng(0).random(10_000)


def write_database(path):
    """Overfill a database of two pages, which SQLite reports as a full disk."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("PRAGMA max_page_count = 2")
        database.execute("CREATE TABLE numbers (value BLOB)")
        database.execute("INSERT INTO numbers VALUES (?)", [VALUES.tobytes()])


WRITERS = {
    "safetensors": lambda path: save_file({"values": VALUES}, path),
    "parquet": pl.DataFrame(VALUES).write_parquet,
    "csv": pl.DataFrame(VALUES).write_csv,
    "joblib": lambda path: joblib.dump(VALUES, path),
    "tokenizers": lambda path: decoder_tokenizer(False).backend_tokenizer.save(str(path)),
    "sqlite": write_database,
}


@pytest.mark.parametrize("library", WRITERS)
def test_a_write_that_finds_no_room_gives_the_cause_and_the_fix(library, tmp_path, monkeypatch, capsys):
    def repair(*_, **__):
        """Write while files may have only 1,000 bytes, which stands in for a full disk."""
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            WRITERS[library](tmp_path / "file")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr("shortcut_probe.api.repair", repair)
    assert main(["repair", "--model=m", "--data=d", "--out=fixed"]) == 2
    message = capsys.readouterr().err
    assert message.startswith("Error: fixed could not be written")
    assert "Free some space" in message


def test_a_download_that_finds_no_room_does_not_blame_the_network(monkeypatch):
    def download(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("shortcut_probe.hub.snapshot_download", download)
    with pytest.raises(ValueError, match=r"no space left.*HF_HOME"):
        download_model("acme/model", "main")
