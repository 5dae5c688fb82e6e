"""Reading what a user's function returns for each text, and turning it into logits.

A function may answer with a label, with one score, or with a score for each label, in the forms that common
libraries use. docs/models.md lists them. Each answer is first brought into a "plain" form: a label, a float,
a dict of scores, or None for a failure. It then becomes a dict of scores, and last a row of logits.

A "target" is the one label of a multi-label model that is audited against its absence. The "real" labels are
all but OTHER_ANSWER.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit

from shortcut_probe.data.labels import canonical, label_order, match_labels, no_and_yes
from shortcut_probe.errors import UserError, shortened
from shortcut_probe.models.options import Task

OTHER_ANSWER = "(another answer)"  # an extra label for every answer that is none of the real labels
MIN_PROBABILITY = 1e-6  # given to a label that was not the answer, so that its logit is finite
SUM_TOLERANCE = 0.01  # how far the probabilities of labels that exclude each other may add up away from 1
QUOTED_CHARACTERS = 40  # of an answer that a message quotes
WRAPPER_ADVICE = (
    "Wrap it in a function that returns a label, or a dict from each label to its probability, for each "
    "text: `def predict(texts): return [label_of(text) for text in texts]`."
)
Scores = Mapping[Any, float]  # from the model's name for a label to its probability or logit


class AnswerReader:
    """Reads the answers of one model, and remembers what it had to assume about them.

    Its errors start with "it", since the caller puts the model's name before them.
    """

    def __init__(self, task: Task, classes: Sequence[str] | None, are_decisions: bool = False) -> None:
        """`classes` are the model's own labels, in the order of its scores, or None if it names none.

        `are_decisions` says that the answers come from a `predict` that goes with a `predict_proba`.
        """
        self._target = task.target
        self._classes = classes
        # Whether the labels are the model's own. They are the task's if the model names none, or if one of
        # its classes is the target.
        self.is_named = classes is not None and not (task.target and match_labels([task.target], classes))
        if classes and self.is_named:
            self.real_labels = list(classes)
        else:
            self.real_labels = no_and_yes(task.labels) or sorted(task.labels, key=label_order)
        # If the rows have one class, a function's other answers are not known, and count as one label.
        self.rest = f"not {self.real_labels[0]}" if len(self.real_labels) == 1 else None
        self.rest_names: list[str] = []  # the answers that have counted so
        if self.rest:
            self.real_labels.append(self.rest)
        self.labels = self.real_labels if self.is_named else [*self.real_labels, OTHER_ANSWER]
        self.assumed_order = False  # whether a list of scores has been read in the order of `real_labels`
        self.are_logits: bool | None = None  # whether single scores are logits. None until one is seen.
        self._meanings = self._decision_meanings(task) if are_decisions else {}
        self._column = cache(self._find_column)

    def read(self, answers: Sequence[Any]) -> list[Scores | None]:
        """Return each answer's scores by label, or None where the function gave no answer."""
        try:
            plain_answers = [self._to_plain(answer) for answer in answers]
            self._settle_scale([answer for answer in plain_answers if isinstance(answer, float)])
            return [None if answer is None else self._to_scores(answer) for answer in plain_answers]
        except UserError:  # it is a ValueError too, but has a better message already
            raise
        except (TypeError, ValueError, KeyError):
            raise UserError(
                f"its answers, such as {shortened(repr(answers[0]))}, cannot be read. {WRAPPER_ADVICE}"
            ) from None

    def logits(self, scores: Scores) -> np.ndarray:
        """Return one answer's logit for each of `labels`.

        Scores that all lie between 0 and 1 are taken for probabilities, and any others for logits. A label
        without a score gets a logit below all the others. Of several scores for a label, the largest counts.
        """
        values = np.array(list(scores.values()))
        if not ((values < 0) | (values > 1)).any():
            values = np.log(values + MIN_PROBABILITY)
        lowest = min(values.min() - 1, np.log(MIN_PROBABILITY))
        logits = np.full(len(self.labels), lowest)
        np.maximum.at(logits, [self._column(str(name)) for name in scores], values)
        return logits

    def _decision_meanings(self, task: Task) -> dict[str, str]:
        """Return the label that each answer of `predict` means, for when it is not the label's own name.

        With a target, every other class means the target's absence. And `predict` may give the position of a
        class, unless the classes are themselves numbers.
        """
        meanings = {name: name for name in self._classes or self.real_labels}
        if task.target and not self.is_named:
            absent, present = task.labels
            meanings = {name: present if match_labels([name], [task.target]) else absent for name in meanings}
        if not any(canonical(name).lstrip("-").isdecimal() for name in meanings):
            meanings |= {str(position): label for position, label in enumerate(meanings.values())}
        return meanings

    def _to_plain(self, answer: Any) -> Any:
        """Return one text's answer as a label, a float or a dict of scores, or as None if it is a failure."""
        if hasattr(answer, "tolist"):  # an array or a number of numpy or torch
            answer = answer.tolist()
        if isinstance(answer, list | tuple):
            answer = self._list_to_plain(answer)
        if isinstance(answer, Mapping) and "label" in answer:  # as a transformers pipeline gives
            answer = answer["label"]
        if isinstance(answer, Mapping):
            return self._dict_to_plain(answer)
        is_blank = isinstance(answer, str) and not answer.strip()
        is_nan = isinstance(answer, float) and math.isnan(answer)
        return None if is_blank or is_nan else answer

    def _dict_to_plain(self, answer: Mapping[Any, Any]) -> Scores | float | None:
        """Return a dict's scores as floats, or None if it is empty or has a NaN.

        The scores of a multi-label model are independent, so the largest says nothing about the target. If
        the dict has a score for the target and none for its absence, that one score is returned instead.
        """
        scores = {name: float(score) for name, score in answer.items()}
        if not scores or any(map(math.isnan, scores.values())):
            return None
        if self._target:
            matches = match_labels(map(str, scores), self.real_labels)
            name_by_label = {label: name for name, label in matches.items()}
            if list(name_by_label) == [self._target]:
                return scores[name_by_label[self._target]]
        return scores

    def _list_to_plain(self, items: Sequence[Any]) -> Any:
        """Return the label, score or dict of scores that a list or tuple stands for. None if it is empty."""
        if self._target and not self.is_named and all(isinstance(item, str) for item in items):
            # These are all the labels that apply to the text, so an empty list is an answer too.
            absent, present = self.real_labels
            return present if self._target in match_labels(items, self.real_labels).values() else absent
        if not items:
            return None
        first = items[0]
        if isinstance(first, Mapping):  # as a transformers pipeline gives for all of its labels
            return {item["label"]: item["score"] for item in items}
        if len(items) == 1:
            return self._to_plain(first)
        if isinstance(first, list | tuple):  # fastText's (labels, scores), or else (label, score) pairs
            return first[0] if isinstance(first[-1], str) else dict(items)
        if len(items) == 2 and _is_label_and_confidence(*items):
            return first
        return self._name_scores([float(item) for item in items])

    def _name_scores(self, numbers: list[float]) -> Scores:
        """Return a list of scores by label, in the model's order of classes or else in an assumed one."""
        self._require_known_labels()
        names = self._classes or self.real_labels
        # Such scores are a multi-label model's, and without its classes nothing says which is the target's.
        are_independent = self._target and min(numbers) >= 0 and abs(sum(numbers) - 1) > SUM_TOLERANCE
        if len(numbers) != len(names) or (are_independent and not self._classes):
            raise UserError(
                f"it gives {len(numbers)} numbers for a text, which are not one for each of the labels "
                f"{', '.join(names)}. Return a dict from each label to its probability."
            )
        self.assumed_order = not self._classes
        return dict(zip(names, numbers, strict=True))

    def _settle_scale(self, numbers: Sequence[float]) -> None:
        """Decide from the first batch of single scores whether they are logits, and hold later ones to that.

        One answer cannot tell, since a logit may lie between 0 and 1 too.
        """
        outside = [number for number in numbers if not 0 <= number <= 1 and not self._is_label(number)]
        if self.are_logits is None and numbers:
            self.are_logits = bool(outside)
        if outside and not self.are_logits and len(self.real_labels) == 2:
            raise UserError(
                f"its first scores looked like probabilities, but it has now given {outside[0]:g}. Return "
                "probabilities, such as `scipy.special.expit(logits)`."
            )

    def _is_label(self, number: float) -> bool:
        """Return whether a float is really the name of a label, as 2.0 is if the labels are 1 and 2."""
        return number.is_integer() and bool(match_labels([str(number)], self.real_labels))

    def _to_scores(self, answer: Any) -> Scores:
        """Return a plain answer as scores. A single score is that of the second of two labels."""
        if isinstance(answer, Mapping):
            return answer
        may_be_score = isinstance(answer, float) and len(self.real_labels) == 2
        if may_be_score and (self.are_logits or not self._is_label(answer)):
            self._require_known_labels()
            probability = float(expit(answer)) if self.are_logits else answer
            negative, positive = self.real_labels
            return {negative: 1 - probability, positive: probability}
        return {answer: 1.0}

    def _require_known_labels(self) -> None:
        """Refuse scores without names if the rows have one class, since nothing then shows their order."""
        if self.rest:
            raise UserError(
                f"it gives scores, and the rows have only the label {self.real_labels[0]}. Return a dict "
                "from each label to its probability, or add the other label, as in --labels unsafe=unsafe."
            )

    def _find_column(self, name: str) -> int:
        """Return the position in `labels` of the label that the model calls by this name."""
        matches = match_labels([name], self.real_labels)
        if not matches:
            as_number = {"True": "1", "False": "0"}.get(name, name)
            matches = match_labels([as_number], self.real_labels, self._meanings)
        if not matches and self.is_named:
            raise UserError(f"it answered '{name[:QUOTED_CHARACTERS]}', which is not among its labels.")
        if not matches and self.rest and name != OTHER_ANSWER:
            self.rest_names.append(name[:QUOTED_CHARACTERS])
            return self.labels.index(self.rest)
        label = next(iter(matches.values()), OTHER_ANSWER)
        return self.labels.index(label)


def _is_label_and_confidence(first: Any, second: Any) -> bool:
    """Return whether two values are a label and its score, as in ("spam", 0.9), and not two labels' scores.

    A whole number counts as a label too, except in a pair such as (0, 1.0) that reads as two probabilities.
    """
    may_be_label = isinstance(first, str) or (type(first) is int and second > 0 and second != 1 - first)
    return may_be_label and not isinstance(second, str | int)
