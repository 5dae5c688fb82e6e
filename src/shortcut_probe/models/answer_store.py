"""Models' answers in one SQLite file, a batch at a time. It holds hashes of the texts, and no text."""

import sqlite3
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from shortcut_probe.errors import UserError
from shortcut_probe.models.predictor import Predictions

FILE = "answers.sqlite"
# `run` is the process that asked. `source` is the function's code, once a run has finished with it.
# `answers` is NULL once they have proved to be another model's.
SCHEMA = "CREATE TABLE IF NOT EXISTS batches (model TEXT, run TEXT, source TEXT, answers BLOB)"
Answered = dict[bytes, Predictions]  # by the hash of the text


class AnswerStore:
    def __init__(self, folder: Path | None, others: Sequence[Path] = ()) -> None:
        """Without a folder, it is in memory. It takes in the answers that are stored in the `others`."""
        self.folder, self._others = folder, others
        self._name = str(folder / FILE) if folder else ":memory:"
        try:
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._name, check_same_thread=False, isolation_level=None)
        except (OSError, sqlite3.Error) as error:
            raise self._unusable(error) from None
        weakref.finalize(self, self._database.close)
        self._run(SCHEMA)

    def runs(self, model: str, source: str | None) -> dict[str, Answered]:
        """Each run's answers, the earliest first."""
        self._take_in(model)
        found: dict[str, Answered] = {}
        query = "SELECT run, answers FROM batches WHERE model = ? AND answers IS NOT NULL"
        for run, blob in self._run(
            f"{query} AND (source IS NULL OR source = ?) ORDER BY rowid", model, source
        ):
            found.setdefault(run, {}).update(_unpacked(blob))
        return found

    def add(self, model: str, run: str, answered: Answered) -> None:
        if answered:
            joined = Predictions.joined([*answered.values()])
            arrays = {name: np.ascontiguousarray(array) for name, array in vars(joined).items()}
            blob = save(arrays | {"keys": np.array([*map(list, answered)], np.uint8)})
            self._run("INSERT INTO batches VALUES (?, ?, NULL, ?)", model, run, blob)

    def discard(self, model: str) -> None:
        self._run("UPDATE batches SET answers = NULL WHERE model = ?", model)

    def finish(self, model: str, source: str | None) -> None:
        if self.folder:
            self._run("UPDATE batches SET source = ? WHERE model = ? AND source IS NULL", source, model)
        else:  # memory only serves to go on after a failure
            self._run("DELETE FROM batches WHERE model = ?", model)

    def take_in_files(self, model: str, labels: int) -> None:
        """From the newest folder of safetensors files, which is how format 1 stored a function's answers."""
        if not self.folder or self._run("SELECT 1 FROM batches LIMIT 1"):
            return
        folders = [path for cache in (self.folder, *self._others) for path in cache.glob("predictions/*")]
        for folder in sorted(folders, key=lambda path: path.stat().st_mtime)[-1:]:
            for path in folder.glob("*.safetensors"):
                with suppress(OSError, SafetensorError):
                    answered = _unpacked(path.read_bytes())
                    if all(a.logits.shape[1] == labels and not a.states.size for a in answered.values()):
                        self.add(model, folder.name, answered)

    def _take_in(self, model: str) -> None:
        for other in (folder / FILE for folder in self._others if (folder / FILE).is_file()):
            self._run("ATTACH ? AS other", str(other))
            self._run(
                "INSERT INTO batches SELECT * FROM other.batches WHERE model = ?1 AND run NOT IN "
                "(SELECT run FROM main.batches WHERE model = ?1)",
                model,
            )
            self._run("DETACH other")

    def _run(self, statement: str, *values: Any) -> list[Any]:
        try:
            return self._database.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> UserError:
        return UserError(
            f"The stored answers in {self._name} cannot be used ({error}). Check the folder's permissions "
            "and free space, or delete that file."
        )


@cache
def memory_store() -> AnswerStore:
    return AnswerStore(None)


def store_in(out: Path | None, others: Sequence[Path] = ()) -> AnswerStore:
    """Of an output folder, with what the other output folders have."""
    return AnswerStore(out / "cache", [other / "cache" for other in others]) if out else memory_store()


def _unpacked(blob: bytes) -> Answered:
    arrays = load(blob)
    keys, answers = arrays.pop("keys"), Predictions(**arrays)
    return {key.tobytes(): answers[row : row + 1] for row, key in enumerate(keys)}
