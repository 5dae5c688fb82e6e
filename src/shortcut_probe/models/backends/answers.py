"""Reading what a function returns for each text: a label, a score, or one for each label."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit

from shortcut_probe.data.labels import canonical, label_order, match_labels, no_and_yes
from shortcut_probe.errors import UserError, shortened
from shortcut_probe.models.options import Task

ANOTHER = "(another answer)"
LEAST = 1e-6  # the probability of a label that was not the answer
WRAPPER = (
    "Wrap it in a function that returns a label, or a dict from each label to its probability, for each "
    "text: `def predict(texts): return [label_of(text) for text in texts]`."
)
Scores = Mapping[Any, float]


class Answers:
    def __init__(self, task: Task, classes: Sequence[str] | None, are_decisions: bool = False) -> None:
        """`classes` are the model's own labels, in the order of its columns, if it names them.

        `are_decisions` says that the answers are those of a `predict` that goes with a `predict_proba`.
        """
        self._target, self._order = task.target, classes
        self.is_named = classes is not None and not (task.target and match_labels([task.target], classes))
        own = classes if self.is_named else None
        self.columns = list(own or no_and_yes(task.labels) or sorted(task.labels, key=label_order))
        self.labels = self.columns if self.is_named else [*self.columns, ANOTHER]
        self.assumed_order = False
        self.are_logits: bool | None = None  # of single scores. One answer cannot tell, so a batch does.
        self._meanings = self._meanings_of_decisions(task) if are_decisions else {}
        self._column = cache(self._find_column)

    def read(self, answers: Sequence[Any]) -> list[Scores | None]:
        """Each answer's scores by label, or None where the function gave none."""
        try:
            plain = [self._plain(answer) for answer in answers]
            self._settle_scale([answer for answer in plain if isinstance(answer, float)])
            return [None if answer is None else self._scores(answer) for answer in plain]
        except UserError:
            raise
        except (TypeError, ValueError, KeyError):
            raise UserError(
                f"its answers, such as {shortened(repr(answers[0]))}, cannot be read. {WRAPPER}"
            ) from None

    def logits(self, scores: Scores) -> np.ndarray:
        values = np.array(list(scores.values()))
        are_probabilities = not ((values < 0) | (values > 1)).any()
        values = np.log(values + LEAST) if are_probabilities else values
        logits = np.full(len(self.labels), min(values.min() - 1, np.log(LEAST)))
        np.maximum.at(logits, [self._column(str(name)) for name in scores], values)
        return logits

    def _meanings_of_decisions(self, task: Task) -> dict[str, str]:
        """Return the label that each answer means, where `predict` does not give the label's own name."""
        meanings = {name: name for name in self._order or self.columns}
        if task.target and not self.is_named:  # any other class is the target's absence
            meanings = {name: task.labels[bool(match_labels([name], [task.target]))] for name in meanings}
        if not any(canonical(name).lstrip("-").isdecimal() for name in meanings):
            meanings |= {str(position): label for position, label in enumerate(meanings.values())}
        return meanings

    def _plain(self, answer: Any) -> Any:
        """A label, one score, or a dict of scores."""
        answer = answer.tolist() if hasattr(answer, "tolist") else answer
        if isinstance(answer, list | tuple):
            answer = self._from_list(answer)
        if isinstance(answer, Mapping) and "label" in answer:  # as a transformers pipeline gives
            answer = answer["label"]
        if isinstance(answer, Mapping):
            answer = {name: float(score) for name, score in answer.items()}
            if not answer or any(map(math.isnan, answer.values())):
                return None
            # The scores of a multi-label model are independent, so the largest says nothing of the target.
            if self._target:
                own = {column: name for name, column in match_labels(map(str, answer), self.columns).items()}
                if list(own) == [self._target]:
                    return answer[own[self._target]]
        is_blank = isinstance(answer, str) and not answer.strip()
        return None if is_blank or (isinstance(answer, float) and math.isnan(answer)) else answer

    def _from_list(self, items: Sequence[Any]) -> Any:
        if self._target and not self.is_named and all(isinstance(item, str) for item in items):
            return self.columns[self._target in match_labels(items, self.columns).values()]
        if not items:
            return None
        if isinstance(items[0], Mapping):
            return {item["label"]: item["score"] for item in items}
        if len(items) == 1:
            return self._plain(items[0])
        if isinstance(items[0], list | tuple):  # (label, score) pairs, or fastText's (labels, scores)
            return items[0][0] if isinstance(items[0][-1], str) else dict(items)
        is_label = isinstance(items[0], str) or (type(items[0]) is int and 0 < items[1] != 1 - items[0])
        if len(items) == 2 and is_label and not isinstance(items[1], str | int):
            return items[0]
        names, numbers = self._order or self.columns, [float(item) for item in items]
        are_independent = self._target and min(numbers) >= 0 and abs(sum(numbers) - 1) > 0.01
        if len(numbers) != len(names) or (are_independent and not self._order):
            raise UserError(
                f"it gives {len(numbers)} numbers for a text, which are not one for each of the labels "
                f"{', '.join(names)}. Return a dict from each label to its probability."
            )
        self.assumed_order = not self._order
        return dict(zip(names, numbers, strict=True))

    def _settle_scale(self, numbers: Sequence[float]) -> None:
        outside = [number for number in numbers if not 0 <= number <= 1 and not self._is_label(number)]
        if self.are_logits is None and numbers:
            self.are_logits = bool(outside)
        if outside and not self.are_logits and len(self.columns) == 2:
            raise UserError(
                f"its first scores looked like probabilities, but it has now given {outside[0]:g}. Return "
                "probabilities, such as `scipy.special.expit(logits)`."
            )

    def _is_label(self, number: float) -> bool:
        return number.is_integer() and bool(match_labels([str(number)], self.columns))

    def _scores(self, answer: Any) -> Scores:
        if isinstance(answer, Mapping):
            return answer
        if (
            isinstance(answer, float)
            and len(self.columns) == 2
            and (self.are_logits or not self._is_label(answer))
        ):
            second = float(expit(answer)) if self.are_logits else answer
            return dict(zip(self.columns, (1 - second, second), strict=True))
        return {answer: 1.0}

    def _find_column(self, name: str) -> int:
        match = match_labels([{"True": "1", "False": "0"}.get(name, name)], self.columns, self._meanings)
        match = match_labels([name], self.columns) or match
        if not match and self.is_named:
            raise UserError(f"it answered '{name[:40]}', which is not among its labels.")
        return self.labels.index(next(iter(match.values()), ANOTHER))
