"""Models' answers in one SQLite file, a batch at a time. It holds hashes of the texts, and no text."""

import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from shortcut_probe.errors import UserError, first_line, lack_of_space
from shortcut_probe.migrations import latest_answer_files
from shortcut_probe.models.predictor import Predictions

FILE = "answers.sqlite"
# `run` is the process that asked. `source` is UNFINISHED, until a run finishes and sets it to the hash of the
# function's file, or to NULL if there is none.
# `answers` is NULL once they have proved to be another model's.
SCHEMA = "CREATE TABLE IF NOT EXISTS batches (model TEXT, run TEXT, source TEXT, answers BLOB)"
UNFINISHED = "unfinished"
Answered = dict[bytes, Predictions]  # by the hash of the text


class AnswerStore:
    def __init__(self, folder: Path | None, others: Sequence[Path] = ()) -> None:
        """Without a folder, it is in memory. It takes in the answers that are stored in the `others`."""
        self.folder, self._others = folder, others
        self._name = str(folder / FILE) if folder else ":memory:"
        with _explained(self._name):
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._name, check_same_thread=False, isolation_level=None)
        weakref.finalize(self, self._database.close)
        self._run(SCHEMA)

    def runs(self, model: str, source: str | None) -> dict[str, Answered]:
        """Each run's answers, the earliest first."""
        self._take_in(model)
        found: dict[str, Answered] = {}
        query = "SELECT run, answers FROM batches WHERE model = ? AND answers IS NOT NULL"
        for run, blob in self._run(
            f"{query} AND (source IS NULL OR source IN (?, ?)) ORDER BY rowid", model, source, UNFINISHED
        ):
            with _explained(self._name):
                found.setdefault(run, {}).update(_unpacked(blob))
        return found

    def unfinished_runs(self, model: str) -> set[str]:
        """Return the runs that were interrupted, and that no later run has finished."""
        query = "SELECT run FROM batches WHERE model = ? AND source = ?"
        return {run for (run,) in self._run(query, model, UNFINISHED)}

    def add(self, model: str, run: str, answered: Answered, source: str | None = UNFINISHED) -> None:
        if answered:
            joined = Predictions.joined([*answered.values()])
            arrays = {name: np.ascontiguousarray(array) for name, array in vars(joined).items()}
            blob = save(arrays | {"keys": np.array([*map(list, answered)], np.uint8)})
            self._run("INSERT INTO batches VALUES (?, ?, ?, ?)", model, run, source, blob)

    def discard(self, model: str) -> None:
        self._run("UPDATE batches SET answers = NULL WHERE model = ?", model)

    def finish(self, model: str, source: str | None) -> None:
        if self.folder:
            query = "UPDATE batches SET source = ? WHERE model = ? AND (source IS NULL OR source = ?)"
            self._run(query, source, model, UNFINISHED)
        else:  # memory only serves to go on after a failure
            self._run("DELETE FROM batches WHERE model = ?", model)

    def take_in_files(self, model: str, labels: int) -> None:
        """Fill an empty store with a function's answers, if an earlier release left some in files."""
        if not self.folder or self._run("SELECT 1 FROM batches LIMIT 1"):
            return
        for path in latest_answer_files([self.folder, *self._others]):
            with suppress(OSError, SafetensorError):
                answered = _unpacked(path.read_bytes())
                if all(a.logits.shape[1] == labels and not a.states.size for a in answered.values()):
                    self.add(model, path.parent.name, answered, source=None)

    def _take_in(self, model: str) -> None:
        for other in (folder / FILE for folder in self._others if (folder / FILE).is_file()):
            with _explained(str(other)):  # so that a damaged answer is blamed on its own file
                self._database.execute("ATTACH ? AS other", [str(other)])
                query = "SELECT answers FROM other.batches WHERE model = ? AND answers IS NOT NULL"
                for (blob,) in self._database.execute(query, [model]):
                    _unpacked(blob)
            self._run(
                "INSERT INTO batches SELECT * FROM other.batches WHERE model = ?1 AND run NOT IN "
                "(SELECT run FROM main.batches WHERE model = ?1)",
                model,
            )
            self._run("DETACH other")

    def _run(self, statement: str, *values: Any) -> list[Any]:
        with _explained(self._name):
            return self._database.execute(statement, values).fetchall()


@contextmanager
def _explained(file: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        fix = "Check the folder's permissions and free space, or delete that file."
        if lack_of_space(error):
            fix = "Free some space, and run the same command again: the answers so far are kept."
        raise UserError(f"The stored answers in {file} cannot be used ({error}). {fix}") from None
    except (sqlite3.Error, SafetensorError, KeyError, TypeError) as error:
        raise UserError(
            f"The stored answers in {file} are damaged ({first_line(error)}). Delete that file, and the "
            "model will be asked again."
        ) from None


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
