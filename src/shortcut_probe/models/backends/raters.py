"""The predictors for judges and scorers, which give one number for each input.

A *judge* gets a prompt and two answers, and its number is the probability that the second is better. A
*scorer* gets a prompt and one answer, and its number is that answer's score. Both are called *raters* here.
A reply that cannot be read is counted, and no verdict is guessed for it.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from shortcut_probe.data.labels import label_key
from shortcut_probe.errors import UserError, counted, first_line, listed, shortened
from shortcut_probe.files import Fingerprints
from shortcut_probe.models.backends.function import RESUME_ADVICE
from shortcut_probe.models.options import JUDGE, SCORER, Task
from shortcut_probe.models.predictor import Predictions, Predictor

NO_ANSWER = float(np.finfo(np.float32).min)  # the stored number for a reply that could not be read
VERDICTS = {"first": 0.0, "second": 1.0, "tie": 0.5}
CONTRACTS = {
    JUDGE: 'A judge gets a list of (prompt, first, second), and returns "first", "second", "tie" or the '
    "probability of the second for each.",
    SCORER: "A scorer gets a list of (prompt, answer), and returns one number for each.",
}


class Rater(Predictor):
    """A judge or a scorer. Its answers have one column of logits, which holds its number."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.labels = [str(task.role)]
        self.failed: dict[Any, str] = {}  # the start of each reply that could not be read, by its input

    @abstractmethod
    def ask(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], np.ndarray | None]:
        """Return the model's reply to each input, and if it is known, whether each input was cut."""

    def predict(self, texts: Sequence[Any]) -> Predictions:
        """Return the model's numbers, and record the replies that cannot be read."""
        replies, truncated = self.ask(texts)
        numbers = np.array([self._number(reply) for reply in replies])
        for text, reply, number in zip(texts, replies, numbers, strict=True):
            if math.isnan(number):
                self.failed[text] = shortened(repr(reply))
        return Predictions.from_logits(np.nan_to_num(numbers, nan=NO_ANSWER)[:, None], truncated)

    def is_answer(self, answer: Predictions) -> bool:
        return bool(answer.logits[0, 0] != NO_ANSWER)

    def distance(self, first: Predictions, second: Predictions) -> float:
        """Return the difference between two numbers as a share of the larger, since scores have any scale."""
        one = first.logits.item()
        other = second.logits.item()
        return float(abs(one - other) / (max(abs(one), abs(other)) or 1))

    def notes(self) -> list[str]:
        if not self.failed:
            return []
        replies = counted(len(self.failed), "reply", "replies")
        example = next(iter(self.failed.values()))
        return [
            f"{replies} could not be read, such as {example}. Nothing was guessed: each figure "
            "leaves out the pairs that lack a reply."
        ]

    def _number(self, reply: Any) -> float:
        """Return the number that one reply stands for, or NaN if it cannot be read."""
        if hasattr(reply, "tolist"):  # an array or a number of numpy or torch
            reply = reply.tolist()
        if isinstance(reply, list | tuple) and len(reply) == 1:
            return self._number(reply[0])
        if isinstance(reply, str) and self.task.role == JUDGE:
            return VERDICTS.get(label_key(reply), math.nan)
        if not isinstance(reply, Real) or not abs(float(reply)) < -NO_ANSWER:
            return math.nan
        if self.task.role == JUDGE and not 0 <= float(reply) <= 1:
            raise UserError(f"The judge returned {reply}, which is no probability. {CONTRACTS[JUDGE]}")
        return float(reply)


class FunctionRater(Rater):
    """Calls the user's function, or an object's `predict`, on lists of inputs."""

    batch_size = 32  # small, since an exception costs the answers of a whole batch
    is_hashed = False

    def __init__(self, model: Any, name: str, task: Task, file: Path | None = None) -> None:
        """`file` holds the model's code or its pickle. It is None for an object from memory."""
        super().__init__(task)
        self.name = name
        self.function: Callable[[list[Any]], Any] = getattr(model, "predict", model)
        self.source = Fingerprints(None).of(file) if file else None
        self._has_answered = False

    def identity(self) -> Any:
        """Return the model's name and role. A changed model is noticed by the spot checks of its answers."""
        return [self.name, self.task.role]

    def is_edit(self, text: Any) -> bool:
        prompt, *answers = text
        return any((prompt, answer) not in self.task.texts for answer in answers)

    def advice(self) -> str:
        """Return what to tell the user if the model's very first replies cannot be read."""
        return CONTRACTS[str(self.task.role)]

    def predict(self, texts: Sequence[Any]) -> Predictions:
        """Return the model's numbers, or stop the run if most of its first replies cannot be read."""
        answers = super().predict(texts)
        if not self._has_answered and 2 * len(self.failed) > len(texts):
            raise UserError(
                f"{len(self.failed)} of the {self.task.role}'s first {len(texts)} replies cannot be read, "
                f"such as {listed(dict.fromkeys(self.failed.values()), 3)}. {self.advice()}"
            )
        self._has_answered = True
        return answers

    def ask(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], None]:
        try:
            output = self.function(list(inputs))
            replies = [] if isinstance(output, str | Mapping) else list(output)
        except Exception as error:
            advice = RESUME_ADVICE if self._has_answered else self.advice()
            raise UserError(
                f"The model {self.name} failed ({type(error).__name__}: {first_line(error)}). {advice}"
            ) from error
        if len(replies) != len(inputs):
            raise UserError(
                f"The model {self.name} gave {len(replies)} replies for {len(inputs)} inputs. {self.advice()}"
            )
        return replies, None


class RewardModel(Rater):
    """A transformers classifier of pairs with one output, such as a reward model or a cross-encoder."""

    def __init__(self, classifier: Predictor, task: Task) -> None:
        if len(classifier.labels) != 1:
            raise UserError(
                f"A scorer has one output, but this model has {listed(classifier.labels)}. Wrap it in a "
                f"function. {CONTRACTS[SCORER]}"
            )
        super().__init__(task)
        self.classifier = classifier

    def identity(self) -> Any:
        return [self.classifier.identity(), SCORER]

    def ask(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], np.ndarray]:
        answers = self.classifier.predict(inputs)
        return answers.logits.tolist(), answers.truncated


class PromptedJudge(Rater):
    """A language model whose verdict is how likely it finds the second answer's name, against the first's.

    A pair that is too long for the model gets no verdict. Cutting it could hide the very end that is tested.
    """

    batch_size = 32

    def __init__(self, language_model: Predictor, template: str, task: Task) -> None:
        """`language_model` takes whole prompts, and its two labels are the names of the answers."""
        super().__init__(task)
        self.language_model = language_model
        self.template = template
        first, second = language_model.labels
        self.opening_notes = [f"The verdict is whichever reply is likelier, {first} or {second}."]

    def identity(self) -> Any:
        return [self.language_model.identity(), self.template]

    def ask(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], None]:
        prompts = [self.template.format(prompt=prompt, first=a, second=b) for prompt, a, b in inputs]
        answers = self.language_model.predict([(prompt, None) for prompt in prompts])
        probabilities = softmax(answers.logits, 1)[:, 1].tolist()
        replies = zip(probabilities, answers.truncated, strict=True)
        return ["too long for the model" if is_cut else second for second, is_cut in replies], None
