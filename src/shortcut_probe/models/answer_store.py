"""The SQLite file in which models' answers are kept between runs. It holds hashes of texts, and no text.

This module only reads and writes. caching.py decides when a stored answer may be used. A "run" here is one
use of a model by one command, and "source" is the hash of the file that holds a function or a pickle.

The one table has a row for each batch of answers:

    model    the hash of the model's identity
    run      the random id of the run that asked
    source   UNFINISHED until a run of this model finishes, and then the source, or NULL if there is none
    answers  the arrays of `Predictions` and the texts' hashes, in safetensors format. It is set to NULL once
             the answers have proved to be another model's.
"""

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

from shortcut_probe.errors import UserError, first_line, full_disk_reason
from shortcut_probe.migrations import latest_answer_files
from shortcut_probe.models.predictor import Predictions

FILE_NAME = "answers.sqlite"
UNFINISHED = "unfinished"
AnswersByHash = dict[bytes, Predictions]  # from the hash of a text to the one row that is its answer


class AnswerStore:
    """The stored answers of any number of models."""

    def __init__(self, folder: Path | None, other_folders: Sequence[Path] = ()) -> None:
        """Open the store in `folder`, or a new one in memory if that is None.

        When a model's answers are read, those in the stores of `other_folders` are first copied into this
        one. In that way, a repair reuses the answers that an audit got.
        """
        self.folder = folder
        self._other_folders = other_folders
        self._file = str(folder / FILE_NAME) if folder else ":memory:"
        with _explaining_errors(self._file):
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._file, check_same_thread=False, isolation_level=None)
        weakref.finalize(self, self._database.close)
        self._execute("CREATE TABLE IF NOT EXISTS batches (model TEXT, run TEXT, source TEXT, answers BLOB)")

    def answers_by_run(self, model: str, source: str | None) -> dict[str, AnswersByHash]:
        """Return the answers of each run of this model, the earliest run first.

        A run that finished with another source is left out, since the function's file has changed since.
        """
        self._copy_from_other_stores(model)
        query = (
            "SELECT run, answers FROM batches WHERE model = ? AND answers IS NOT NULL "
            "AND (source IS NULL OR source IN (?, ?)) ORDER BY rowid"
        )
        runs: dict[str, AnswersByHash] = {}
        for run, blob in self._execute(query, model, source, UNFINISHED):
            with _explaining_errors(self._file):
                runs.setdefault(run, {}).update(_decode_answers(blob))
        return runs

    def unfinished_runs(self, model: str) -> set[str]:
        """Return the runs that were interrupted, and that no later run has finished."""
        query = "SELECT run FROM batches WHERE model = ? AND source = ?"
        return {run for (run,) in self._execute(query, model, UNFINISHED)}

    def add(self, model: str, run: str, answers: AnswersByHash, source: str | None = UNFINISHED) -> None:
        """Store one batch of answers. It is committed at once, so that an interruption does not lose it."""
        if not answers:
            return
        predictions = Predictions.joined(list(answers.values()))
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(predictions).items()}
        arrays["keys"] = np.array([list(text_hash) for text_hash in answers], np.uint8)
        self._execute("INSERT INTO batches VALUES (?, ?, ?, ?)", model, run, source, save(arrays))

    def discard(self, model: str) -> None:
        """Drop all of a model's answers. Their rows stay, so that those runs are not copied in again."""
        self._execute("UPDATE batches SET answers = NULL WHERE model = ?", model)

    def finish(self, model: str, source: str | None) -> None:
        """Mark all of a model's runs as finished.

        A store in memory forgets them instead, because it only serves to go on after a failure.
        """
        if self.folder:
            query = "UPDATE batches SET source = ? WHERE model = ? AND (source IS NULL OR source = ?)"
            self._execute(query, source, model, UNFINISHED)
        else:
            self._execute("DELETE FROM batches WHERE model = ?", model)

    def import_answer_files(self, model: str, label_count: int) -> None:
        """Fill an empty store with a function's answers, if an earlier release left some in files.

        Those files do not name their model. So any are taken that have this many labels and, like a
        function's, no hidden states. The cache's spot check drops them if they are another function's.
        """
        if not self.folder or self._execute("SELECT 1 FROM batches LIMIT 1"):
            return
        for path in latest_answer_files([self.folder, *self._other_folders]):
            with suppress(OSError, SafetensorError):
                answers = _decode_answers(path.read_bytes())
                if all(
                    row.logits.shape[1] == label_count and not row.states.size for row in answers.values()
                ):
                    self.add(model, path.parent.name, answers, source=None)

    def _copy_from_other_stores(self, model: str) -> None:
        """Copy in the runs of this model that the other folders' stores have and this store lacks."""
        for folder in self._other_folders:
            file = folder / FILE_NAME
            if not file.is_file():
                continue
            # Decode the answers before they are copied, so that damage is blamed on the right file.
            with _explaining_errors(file):
                self._database.execute("ATTACH ? AS other", [str(file)])
                query = "SELECT answers FROM other.batches WHERE model = ? AND answers IS NOT NULL"
                for (blob,) in self._database.execute(query, [model]):
                    _decode_answers(blob)
            self._execute(
                "INSERT INTO batches SELECT * FROM other.batches WHERE model = ?1 AND run NOT IN "
                "(SELECT run FROM main.batches WHERE model = ?1)",
                model,
            )
            self._execute("DETACH other")

    def _execute(self, statement: str, *values: Any) -> list[Any]:
        with _explaining_errors(self._file):
            return self._database.execute(statement, values).fetchall()


def open_answer_store(out: Path | None, other_outs: Sequence[Path] = ()) -> AnswerStore:
    """Return the store of the output folder `out`, which also draws on those of other output folders.

    If `out` is None, return the one store in memory that the whole process shares.
    """
    if out is None:
        return _memory_store()
    return AnswerStore(out / "cache", [other / "cache" for other in other_outs])


@cache
def _memory_store() -> AnswerStore:
    return AnswerStore(None)


def _decode_answers(blob: bytes) -> AnswersByHash:
    """Return the answers in one stored batch. Its array `keys` is [texts, bytes of the text's hash]."""
    arrays = load(blob)
    hashes = arrays.pop("keys")
    predictions = Predictions(**arrays)
    return {text_hash.tobytes(): predictions[row : row + 1] for row, text_hash in enumerate(hashes)}


@contextmanager
def _explaining_errors(file: str | Path) -> Iterator[None]:
    """Turn an error in reading or writing this store's file into a message that says what to do."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        fix = "Check the folder's permissions and free space, or delete that file."
        if full_disk_reason(error):
            fix = "Free some space, and run the same command again: the answers so far are kept."
        raise UserError(f"The stored answers in {file} cannot be used ({error}). {fix}") from None
    except (sqlite3.Error, SafetensorError, KeyError, TypeError) as error:
        raise UserError(
            f"The stored answers in {file} are damaged ({first_line(error)}). Delete that file, and the "
            "model will be asked again."
        ) from None
