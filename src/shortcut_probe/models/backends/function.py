"""A Python function from texts to labels or probabilities, or an object with `predict_proba`."""

import hashlib
import inspect
import runpy
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import joblib
import numpy as np

from shortcut_probe.errors import UserError, about, first_line
from shortcut_probe.models.backends.answers import Answers
from shortcut_probe.models.options import Task
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts

MOST_UNKNOWN = 0.25  # of the first answers; more suggest that the labels are named differently
_TOKENS: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_UNFINISHED: dict[str, dict[bytes, Predictions]] = {}


class FunctionPredictor(Predictor):
    batch_size = 32  # a failure can cost the answers of one batch

    def __init__(self, model: Any, name: str, task: Task, file: Path | None) -> None:
        """`file` holds its code or its pickle. An object from memory has none."""
        self.model, self.name, self.file = model, name, file
        self.function = getattr(model, "predict_proba", None) or (model if callable(model) else model.predict)
        named = (getattr(model, key, None) for key in ("classes_", "labels"))
        classes = next(
            (list(map(str, names)) for names in named if isinstance(names, Sequence | np.ndarray)), None
        )
        self.answers = Answers(task.labels, classes)
        self.labels, self._has_answered = self.answers.labels, False
        self.batch_size = 512 if hasattr(model, "get_params") else self.batch_size  # scikit-learn's are local
        self._token = uuid.uuid4().hex
        with suppress(TypeError):
            self._token = _TOKENS.setdefault(getattr(model, "__self__", model), self._token)

    def identity(self) -> Any:
        """Its code, and the fitted models that it refers to. What a remote model does cannot be seen."""
        code = hashlib.sha256(self.file.read_bytes()).hexdigest() if self.file else self._token
        objects = [getattr(self.model, "__self__", self.model)]
        if inspect.isfunction(self.model):
            scope = inspect.getclosurevars(self.model)
            objects = [*scope.nonlocals.values(), *self.model.__globals__.values()]
        fitted = [
            item
            for item in objects
            if not inspect.isclass(item)
            and any(hasattr(type(item), key) for key in ("get_params", "state_dict"))
        ]
        try:
            return [self.name, self.labels, code, joblib.hash([_weights(item) for item in fitted])]
        except Exception:  # it cannot be told from a changed one
            return uuid.uuid4().hex

    def resumption(self) -> tuple[Any, dict[bytes, Predictions]]:
        """By name, since the cure for a failure is often an edit to the function."""
        name = getattr(self.model, "__qualname__", "<object>")
        home = self._token if "<" in name and not self.file else self.model.__module__
        key = f"{home} {self.name} {self.labels}"
        return [self._token if name == "<lambda>" else self.name, self.labels], _UNFINISHED.setdefault(
            key, {}
        )

    def notes(self) -> list[str]:
        notes = []
        if self.answers.assumed_order:
            notes.append(
                f"The function's probabilities were read in the order {', '.join(self.answers.columns)}. If "
                "that "
                "is wrong, return a dict from each label to its probability."
            )
        if unknown := self.answers.unknown:
            notes.append(
                f"{unknown.total():,} answers were no label, such as '{next(iter(unknown))}', and count as "
                "wrong."
            )
        return notes

    def predict(self, texts: Sequence[Texts]) -> Predictions:
        try:
            returned = self.function([text if pair is None else (text, pair) for text, pair in texts])
            answers = (
                returned.to_dict("records")
                if hasattr(returned, "iloc") and returned.ndim == 2
                else list(returned)
            )
        except Exception as error:
            raise UserError(
                f"The model {self.name} failed ({type(error).__name__}: {first_line(error)}). It is given a "
                "list of texts, or of pairs. Its answers so far are kept: run the same audit again to go on."
            ) from error
        with about(f"The model {self.name}"):
            if len(answers) != len(texts) or isinstance(returned, str | dict):
                raise UserError(
                    f"it must return a list with one answer for each of the {len(texts)} texts that it is "
                    "given."
                )
            logits = np.array([self.answers.logits(answer) for answer in answers])
            if not self._has_answered and self.answers.unknown.total() > MOST_UNKNOWN * max(len(texts), 8):
                found = ", ".join(repr(name) for name, _ in self.answers.unknown.most_common(5))
                raise UserError(
                    f"it answers {found}, but the labels are {', '.join(self.answers.columns)}. Give its "
                    "name "
                    "for each with --labels FILE=MODEL. Add a label that the file lacks as NAME=NAME."
                )
        self._has_answered = True
        return Predictions.of(logits)


def _weights(model: Any) -> Any:
    if hasattr(model, "state_dict"):
        return [tensor.float().cpu().numpy() for tensor in model.state_dict().values()]
    return model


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
            f"{path} is not a pickle that loads here ({first_line(error)}). Save it with joblib.dump."
        ) from error
