"""Reading what a function returns for one text: a label, a probability, or one for each label."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from shortcut_probe.data.labels import label_order, match_labels, no_and_yes
from shortcut_probe.errors import UserError

ANOTHER = "(another answer)"
LEAST = 1e-6  # the probability of a label that was not the answer


class Answers:
    def __init__(self, labels: Sequence[str], classes: Sequence[str] | None) -> None:
        """`classes` are the model's own labels, in the order of its columns, if it names them."""
        self.is_named = classes is not None
        self.columns = list(classes or no_and_yes(labels) or sorted(labels, key=label_order))
        self.labels = self.columns if self.is_named else [*self.columns, ANOTHER]
        self.unknown: Counter[str] = Counter()
        self.assumed_order = False
        self._column = cache(self._find_column)

    def logits(self, answer: Any) -> np.ndarray:
        answer = answer.tolist() if hasattr(answer, "tolist") else answer
        if isinstance(answer, Mapping) and "label" in answer:  # as a transformers pipeline gives
            answer = answer["label"]
        elif isinstance(answer, list | tuple) and answer and isinstance(answer[0], Mapping):
            answer = {item["label"]: item["score"] for item in answer}
        elif isinstance(answer, list | tuple) and len(answer) == 1:
            answer = answer[0]
        if isinstance(answer, float) and len(self.columns) == 2 and not answer > 1 and not answer < 0:
            answer = [1 - answer, answer]
        if isinstance(answer, list | tuple):
            if len(answer) != len(self.columns):
                raise UserError(
                    f"it gives {len(answer)} numbers for a text, but the labels are "
                    f"{', '.join(self.columns)}. "
                    "Return a dict from each label to its probability."
                )
            self.assumed_order = not self.is_named
            answer = dict(zip(self.columns, answer, strict=True))
        scores = answer if isinstance(answer, Mapping) else {answer: 1.0}
        values = np.array(list(scores.values()), dtype=float)
        are_probabilities = not ((values < 0) | (values > 1)).any()
        values = np.log(values + LEAST) if are_probabilities else values
        logits = np.full(len(self.labels), min(values.min() - 1, np.log(LEAST)))
        with np.errstate(invalid="ignore"):  # a NaN is reported later
            np.maximum.at(logits, [self._column(str(name)) for name in scores], values)
        if self.labels[logits.argmax()] == ANOTHER:
            self.unknown[str(list(scores)[values.argmax()])[:40]] += 1
        return logits

    def _find_column(self, name: str) -> int:
        match = match_labels([{"True": "1", "False": "0"}.get(name, name)], self.columns)
        match = match_labels([name], self.columns) or match
        if not match and self.is_named:
            raise UserError(f"it answered '{name[:40]}', which is not among its labels.")
        return self.labels.index(next(iter(match.values()), ANOTHER))
