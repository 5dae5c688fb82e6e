"""A Python function from texts to labels or probabilities, or an object with `predict` or `predict_proba`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from shortcut_probe.errors import UserError, about, first_line, listed, shortened
from shortcut_probe.fingerprints import Fingerprints
from shortcut_probe.models.backends.answers import ANOTHER, WRAPPER, Answers
from shortcut_probe.models.backends.estimators import (
    Container,
    both_outputs,
    container_for,
    has_both_outputs,
)
from shortcut_probe.models.options import Task
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts

MOST_UNKNOWN = 0.25  # of the first answers; more suggest that the labels are named differently
MOST_FAILURES = 5
LEAST_LEAD = 0.001  # of the answer's logit over any other
GO_ON = "Its answers so far are kept: run the same command again to go on."


class FunctionPredictor(Predictor):
    batch_size = 32  # a failure can cost the answers of one batch
    is_hashed = False

    def __init__(self, model: Any, name: str, task: Task, file: Path | None) -> None:
        """`file` holds its code or its pickle. An object from memory has none."""
        if getattr(model, "__name__", None) == "predict_proba" and hasattr(model, "__self__"):
            model = model.__self__  # its `predict` has the answers
        self.model, self.name, self.task, self.file = model, name, task, file
        self.function = getattr(model, "predict_proba", None) or (model if callable(model) else model.predict)
        self.owner = getattr(model, "__self__", model)  # of a method
        named = (getattr(model, key, None) for key in ("classes_", "labels"))
        classes = next(
            (list(map(str, names)) for names in named if isinstance(names, Sequence | np.ndarray)), None
        )
        self.has_both_outputs = has_both_outputs(model)
        self.answers = Answers(task, classes, are_decisions=self.has_both_outputs)
        self._probabilities = Answers(task, classes)
        # Only scikit-learn's models are tried on other inputs. A function is promised a list.
        self._container: Container | None = None if hasattr(self.owner, "get_params") else list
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
        identity = [self.name, self.labels, fit]
        if self.has_both_outputs:  # answers that came from its probabilities alone are not its own
            identity.append("predict")
        return identity

    def is_answer(self, answer: Predictions) -> bool:
        return self.labels[answer.logits.argmax()] != ANOTHER

    def is_edit(self, text: Texts) -> bool:
        return bool(self.task.tables) and text not in self.task.texts

    def notes(self) -> list[str]:
        notes, columns = [], self.answers.columns
        if self.answers.assumed_order or self._probabilities.assumed_order:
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
        answers, probabilities = self._call(texts)
        with about(f"The model {self.name}"):
            read = self.answers.read(answers)
            for text, answer, scores in zip(texts, answers, read, strict=True):
                if scores is None:
                    self._count_failure(text, answer)
            logits = np.array([self.answers.logits(scores or {ANOTHER: 1}) for scores in read])
            if probabilities is not None:
                logits = self._refined(logits, probabilities)
        return logits, [
            str(max(scores, key=scores.__getitem__))[:40]
            for scores, best in zip(read, logits.argmax(1), strict=True)
            if scores and self.labels[best] == ANOTHER
        ]

    def _call(self, texts: Sequence[Texts]) -> tuple[list[Any], list[Any] | None]:
        """Return the model's answer for each text, and its probabilities if it gives those separately."""
        given = self.as_input(texts)
        try:
            outputs = both_outputs(self.model, given) if self.has_both_outputs else [self.function(given)]
            by_text = [_by_text(output, len(texts)) for output in outputs]
        except Exception as error:
            advice = GO_ON if self._answered else f"It is given a list of texts, or of pairs. {WRAPPER}"
            raise UserError(
                f"The model {self.name} failed ({type(error).__name__}: {first_line(error)}). {advice}"
            ) from error
        if any(len(output) != len(texts) for output in by_text):
            raise UserError(
                f"The model {self.name}: it must give one answer for each of the {len(texts)} texts. "
                f"{WRAPPER}"
            )
        return by_text[0], by_text[1] if self.has_both_outputs else None

    def _refined(self, logits: np.ndarray, probabilities: Sequence[Any]) -> np.ndarray:
        """Return the logits of the probabilities, with each text's answer raised to the top if it is not."""
        refined = logits.copy()
        for row, scores in enumerate(self._probabilities.read(probabilities)):
            if scores is not None:
                answer = logits[row].argmax()
                refined[row] = self._probabilities.logits(scores)
                runner_up = np.delete(refined[row], answer).max()
                refined[row, answer] = max(refined[row, answer], runner_up + LEAST_LEAD)
        return refined

    def as_input(self, texts: Sequence[Texts]) -> Any:
        """Return the texts as the model takes them. A scikit-learn model may want a frame or a Series."""
        rows = [text if pair is None else (text, pair) for text, pair in texts]
        if self._container is None:
            with about(f"The model {self.name}"):
                self._container = container_for(self.owner, self.function, rows[0], self.task.columns)
        return self._container(rows)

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
