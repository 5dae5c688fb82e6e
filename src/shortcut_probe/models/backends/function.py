"""A Python function from texts to labels or probabilities, or an object with `predict_proba`."""

import runpy
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import joblib
import numpy as np

from shortcut_probe.errors import UserError, about, first_line, listed, shortened
from shortcut_probe.fingerprints import Fingerprints
from shortcut_probe.models.backends.answers import ANOTHER, WRAPPER, Answers
from shortcut_probe.models.options import Task
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts

MOST_UNKNOWN = 0.25  # of the first answers; more suggest that the labels are named differently
MOST_FAILURES = 5
GO_ON = "Its answers so far are kept: run the same command again to go on."


class FunctionPredictor(Predictor):
    batch_size = 32  # a failure can cost the answers of one batch
    is_hashed = False

    def __init__(self, model: Any, name: str, task: Task, file: Path | None) -> None:
        """`file` holds its code or its pickle. An object from memory has none."""
        self.model, self.name, self.task, self.file = model, name, task, file
        self.function = getattr(model, "predict_proba", None) or (model if callable(model) else model.predict)
        self.owner = getattr(model, "__self__", model)  # of a method
        named = (getattr(model, key, None) for key in ("classes_", "labels"))
        classes = next(
            (list(map(str, names)) for names in named if isinstance(names, Sequence | np.ndarray)), None
        )
        self.answers = Answers(task, classes)
        self.labels = self.answers.labels
        self._answered: Texts | None = None  # a text that got a label
        self.batch_size = 512 if hasattr(model, "get_params") else self.batch_size  # scikit-learn's are local
        self.source = Fingerprints(None).of(file) if file else None
        self.failed: set[Texts] = set()
        self._unknown: Counter[str] = Counter()

    def identity(self) -> Any:
        """Another pickle or fit is surely another model. An edited function may only have been mended."""
        fit = self.source if self.file and self.file.suffix != ".py" else None
        if not fit and hasattr(self.owner, "get_params"):
            with suppress(Exception):  # not everything can be pickled
                fit = joblib.hash(self.owner)
        return [self.name, self.labels, fit]

    def is_answer(self, answer: Predictions) -> bool:
        return self.labels[answer.logits.argmax()] != ANOTHER

    def notes(self) -> list[str]:
        notes, columns = [], self.answers.columns
        if self.answers.assumed_order:
            notes.append(
                f"The function's probabilities were read in the order {', '.join(columns)}. If that is "
                "wrong, return a dict from each label to its probability."
            )
        if self.answers.are_logits and len(columns) == 2:
            notes.append(f"The function's scores were read as logits: above 0 means {columns[1]}.")
        if self._unknown:
            first = next(iter(self._unknown))
            notes.append(
                f"{self._unknown.total():,} answers were no label, such as '{first}', and count as wrong."
            )
        if self.failed:
            notes.append(
                f"The function gave no answer for {len(self.failed)} of the texts, which count as wrong."
            )
        return notes

    def predict(self, texts: Sequence[Texts]) -> Predictions:
        logits, names = self._ask(texts)
        self._unknown.update(names)
        if not self._answered:
            is_wrong = len(names) > MOST_UNKNOWN * max(len(texts), 8)
        else:  # they may be error messages, or what this model says to such texts
            is_wrong = len(names) >= max(len(texts), 16) and bool(self._ask([self._answered])[1])
        if is_wrong:
            found = listed((repr(name) for name, _ in Counter(names).most_common(5)), 5)
            fix = (
                f"It gave labels before. {GO_ON}"
                if self._answered
                else "Give its name for each with --labels FILE=MODEL. Add a label that the file lacks as "
                "NAME=NAME."
            )
            columns = ", ".join(self.answers.columns)
            raise UserError(f"The model {self.name}: it answers {found}, but the labels are {columns}. {fix}")
        labelled = (
            text for text, best in zip(texts, logits.argmax(1), strict=True) if self.labels[best] != ANOTHER
        )
        self._answered = next(labelled, self._answered)
        return Predictions.of(logits)

    def _ask(self, texts: Sequence[Texts]) -> tuple[np.ndarray, list[str]]:
        """The logits, and the answers that are no label."""
        given = self.as_input(texts)
        try:
            answers = _by_text(self.function(given), len(texts))
        except Exception as error:
            advice = GO_ON if self._answered else f"It is given a list of texts, or of pairs. {WRAPPER}"
            raise UserError(
                f"The model {self.name} failed ({type(error).__name__}: {first_line(error)}). {advice}"
            ) from error
        with about(f"The model {self.name}"):
            if len(answers) != len(texts):
                raise UserError(f"it must give one answer for each of the {len(texts)} texts. {WRAPPER}")
            read = self.answers.read(answers)
            for text, answer, scores in zip(texts, answers, read, strict=True):
                if scores is None:
                    self._count_failure(text, answer)
            logits = np.array([self.answers.logits(scores or {ANOTHER: 1}) for scores in read])
        return logits, [
            str(max(scores, key=scores.__getitem__))[:40]
            for scores, best in zip(read, logits.argmax(1), strict=True)
            if scores and self.labels[best] == ANOTHER
        ]

    def as_input(self, texts: Sequence[Texts]) -> Any:
        """A scikit-learn model that was fitted on a frame wants one."""
        rows = [text if pair is None else (text, pair) for text, pair in texts]
        if not (names := list(getattr(self.owner, "feature_names_in_", []))):
            return rows
        import pandas as pd

        columns = list(self.task.columns) if {*self.task.columns} <= {*names} else names
        if len(columns) != len(self.task.columns):
            raise UserError(
                f"The model {self.name} takes the columns {listed(names)}, but the texts are in "
                f"{listed(self.task.columns)}. Wrap it in a function that builds its frame from a list of "
                "texts."
            )
        return pd.DataFrame(rows, columns=columns)

    def _count_failure(self, text: Texts, answer: Any) -> None:
        self.failed.add(text)
        if len(self.failed) > MOST_FAILURES or self.answers.is_named:
            raise UserError(
                f"it gave no answer for {len(self.failed)} of the texts, but {shortened(repr(answer))}. "
                f"None, NaN and empty answers count as failures. {GO_ON if self._answered else WRAPPER}"
            )


def _by_text(returned: Any, count: int) -> list[Any]:
    if hasattr(returned, "iloc") and returned.ndim == 2:
        return list(returned.to_dict("records"))
    if isinstance(returned, Mapping):  # a list of scores for each label
        if not all(hasattr(scores, "__len__") and len(scores) == count for scores in returned.values()):
            return []
        return [dict(zip(returned, row, strict=True)) for row in zip(*returned.values(), strict=True)]
    is_pair = isinstance(returned, tuple) and len(returned) == 2
    if is_pair and all(isinstance(part, list | np.ndarray) and len(part) == count for part in returned):
        return list(returned[0])  # fastText's labels, and then their scores
    return [] if isinstance(returned, str) else list(returned)


def named_object(name: str) -> tuple[Any, Path | None]:
    """module:function or file.py:function, and the file. The module may lie in the current folder."""
    module, _, attribute = name.rpartition(":")
    folder = str(Path(module).expanduser().parent.resolve() if module.endswith(".py") else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        if module.endswith(".py"):
            file = Path(module).expanduser()
            return attrgetter(attribute)(SimpleNamespace(**runpy.run_path(str(file)))), file
        found, file_name = resolve_name(name), getattr(sys.modules[module], "__file__", None)
        return found, Path(file_name) if file_name else None
    except Exception as error:
        raise UserError(
            f"The model {name} cannot be imported ({type(error).__name__}: {first_line(error)}). Write it "
            "as module:function or file.py:function."
        ) from error


def unpickled(path: Path, is_allowed: bool) -> Any:
    if path.suffix in (".py", ".safetensors", ".json"):
        raise UserError(f"{path} is a file. Name a checkpoint's folder, or a function as file.py:function.")
    if not is_allowed:
        raise UserError(
            f"{path} would be unpickled, which can run code. If you trust it, add --allow-pickle."
        )
    try:
        return joblib.load(path)
    except Exception as error:
        raise UserError(
            f"{path} is not a pickle that loads here ({first_line(error)}). Save it with joblib.dump. For "
            "another kind of model, such as fastText's, load it in a Python file and name file.py:model."
        ) from error
