"""The predictor for a Python function, or for an object with `predict` or `predict_proba`.

Such a model may be a remote service, so two things can go wrong with an answer. It is a "failure" if it is
None, NaN or empty. It is "unknown" if it names something that is not a label. A few of either count as wrong
answers. Many stop the run, because the audit would otherwise measure an outage or a mismatch of names.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from shortcut_probe.errors import UserError, first_line, listed, prefix_errors, shortened
from shortcut_probe.files import Fingerprints
from shortcut_probe.models.backends.answers import (
    OTHER_ANSWER,
    QUOTED_CHARACTERS,
    WRAPPER_ADVICE,
    AnswerReader,
)
from shortcut_probe.models.backends.estimators import (
    InputBuilder,
    both_outputs,
    find_input_builder,
    has_both_outputs,
)
from shortcut_probe.models.options import Task
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts

MAX_FAILURES = 5  # texts in a whole run
MAX_UNKNOWN_SHARE = 0.25  # of the first batch. More suggests that the model names its labels differently.
MIN_FIRST_BATCH = 8  # a smaller first batch is allowed as many unknown answers as one of this size
MIN_OUTAGE_BATCH = 16  # a later batch suggests an outage if it is this large, and all unknown
MIN_LEAD = 0.001  # of the logit of the label that `predict` chose, over any other logit
RESUME_ADVICE = "Its answers so far are kept: run the same command again to go on."


class FunctionPredictor(Predictor):
    """Calls the user's function on lists of texts, and reads its answers as logits."""

    batch_size = 32  # small, since an exception costs the answers of a whole batch
    is_hashed = False

    def __init__(self, model: Any, name: str, task: Task, file: Path | None) -> None:
        """`file` holds the model's code or its pickle. It is None for an object from memory."""
        if getattr(model, "__name__", None) == "predict_proba" and hasattr(model, "__self__"):
            model = model.__self__  # the object's `predict` has the labels that it really gives
        self.model = model
        self.name = name
        self.task = task
        self.file = file
        self.source = Fingerprints(None).of(file) if file else None
        self.function: Any = getattr(model, "predict_proba", None)
        if not self.function:
            self.function = model if callable(model) else model.predict
        self.owner = getattr(model, "__self__", model)  # the object behind a bound method, or else the model
        self.has_both_outputs = has_both_outputs(model)
        if hasattr(model, "get_params"):  # a scikit-learn model runs locally, so little is at risk
            self.batch_size = 512
        # A function is promised a list. For a scikit-learn model, the kind of input is found on first use.
        self._build_input: InputBuilder | None = None if hasattr(self.owner, "get_params") else list

        classes = _declared_classes(model)
        self.answers = AnswerReader(task, classes, are_decisions=self.has_both_outputs)
        self._probabilities = AnswerReader(task, classes)  # reads `predict_proba`, if there are both outputs
        self.labels = self.answers.labels
        self.failed: set[Texts] = set()
        self._unknown_answers: Counter[str] = Counter()
        self._labelled_text: Texts | None = None  # a text that got a real label, once there is one

    def identity(self) -> Any:
        """Return the model's name and labels, and the hash of its pickle or its fitted scikit-learn object.

        Another pickle or another fit is surely another model. A function's code is left out, since it may
        only have been mended after a failure, and then its answers so far are still good.
        """
        fit_hash = self.source if self.file and self.file.suffix != ".py" else None
        if not fit_hash and hasattr(self.owner, "get_params"):
            with suppress(Exception):  # not everything can be pickled
                fit_hash = joblib.hash(self.owner)
        identity = [self.name, self.labels, fit_hash]
        if self.has_both_outputs:  # answers that were stored from the probabilities alone must not be used
            identity.append("predict")
        return identity

    def is_answer(self, answer: Predictions) -> bool:
        """Return whether one text's answer is a real label. Failures and unknown answers are not stored."""
        return self.labels[answer.logits.argmax()] != OTHER_ANSWER

    def is_edit(self, text: Texts) -> bool:
        """Return whether the text is known to be in none of the user's files, so that the audit made it."""
        return bool(self.task.tables) and text not in self.task.texts

    def notes(self) -> list[str]:
        """Return what had to be assumed to read the answers, and how many of them were no label."""
        notes = []
        labels = self.answers.real_labels
        if self.answers.assumed_order or self._probabilities.assumed_order:
            notes.append(
                f"The function's probabilities were read in the order {', '.join(labels)}. If that is "
                "wrong, return a dict from each label to its probability."
            )
        if self.answers.are_logits and len(labels) == 2:
            notes.append(f"The function's scores were read as logits: above 0 means {labels[1]}.")
        if self.answers.rest_names:
            notes.append(f"The answers {listed(map(repr, self.answers.rest_names), 5)} count as {labels[1]}.")
        if self._unknown_answers:
            example = next(iter(self._unknown_answers))
            notes.append(
                f"{self._unknown_answers.total():,} answers were no label, such as '{example}', and count as "
                "wrong."
            )
        if self.failed:
            notes.append(
                f"The function gave no answer for {len(self.failed)} of the texts, which count as wrong."
            )
        return notes

    def predict(self, texts: Sequence[Texts]) -> Predictions:
        """Return the model's answers, or stop the run if too many of them are not labels."""
        logits, unknown = self._ask(texts)
        self._unknown_answers.update(unknown)
        self._refuse_many_unknown(unknown, len(texts))
        if self.answers.rest_names and not self._labelled_text and logits.argmax(1).all():
            # It has not once given the rows' only label, so it probably has another name for that.
            self._refuse_many_unknown(self.answers.rest_names * len(texts), len(texts))
        for text, best in zip(texts, logits.argmax(1), strict=True):
            if self.labels[best] != OTHER_ANSWER:
                self._labelled_text = text
                break
        return Predictions.from_logits(logits)

    def as_input(self, texts: Sequence[Texts]) -> Any:
        """Return the texts as the model takes them. A scikit-learn model may want a frame or a Series."""
        rows = [text if pair is None else (text, pair) for text, pair in texts]
        if self._build_input is None:
            with prefix_errors(f"The model {self.name}"):
                self._build_input = find_input_builder(self.owner, self.function, rows[0], self.task.columns)
        return self._build_input(rows)

    def _refuse_many_unknown(self, unknown: list[str], text_count: int) -> None:
        """Stop the run if a batch's unknown answers show other names for the labels, or an outage.

        Until the model has given a label, many unknown answers mean that it names the labels differently.
        After that, a whole batch of them may be error messages, or just what the model says to such texts. A
        text that got a label before is asked about again, to tell which.
        """
        if self._labelled_text:
            if len(unknown) < max(text_count, MIN_OUTAGE_BATCH):
                return
            _, unknown_again = self._ask([self._labelled_text])
            if not unknown_again:
                return
            fix = f"It gave labels before. {RESUME_ADVICE}"
        else:
            if len(unknown) <= MAX_UNKNOWN_SHARE * max(text_count, MIN_FIRST_BATCH):
                return
            fix = (
                "Give its name for each label with --labels FILE=MODEL. Add a label that the file lacks as "
                "NAME=NAME."
            )
        commonest = listed(repr(name) for name, _ in Counter(unknown).most_common(5))
        labels = ", ".join(self.answers.real_labels)
        raise UserError(f"The model {self.name}: it answers {commonest}, but the labels are {labels}. {fix}")

    def _ask(self, texts: Sequence[Texts]) -> tuple[np.ndarray, list[str]]:
        """Return the logits [texts, labels], and the start of each answer that is unknown.

        Both a failure and an unknown answer get their largest logit at OTHER_ANSWER.
        """
        answers, probabilities = self._call(texts)
        with prefix_errors(f"The model {self.name}"):
            scores_by_text = self.answers.read(answers)
            for text, answer, scores in zip(texts, answers, scores_by_text, strict=True):
                if scores is None:
                    self._count_failure(text, answer)
            logits = np.array([self.answers.logits(scores or {OTHER_ANSWER: 1}) for scores in scores_by_text])
            if probabilities is not None:
                self._fill_in_probabilities(logits, probabilities)
        unknown = []
        for scores, best in zip(scores_by_text, logits.argmax(1), strict=True):
            if scores and self.labels[best] == OTHER_ANSWER:
                name = max(scores, key=scores.__getitem__)
                unknown.append(str(name)[:QUOTED_CHARACTERS])
        return logits, unknown

    def _call(self, texts: Sequence[Texts]) -> tuple[list[Any], list[Any] | None]:
        """Return the model's answer for each text, and its probabilities if it gives those separately."""
        inputs = self.as_input(texts)
        try:
            outputs = both_outputs(self.model, inputs) if self.has_both_outputs else [self.function(inputs)]
            by_text = [_split_by_text(output, len(texts)) for output in outputs]
        except Exception as error:
            advice = f"It is given a list of texts, or of pairs. {WRAPPER_ADVICE}"
            if self._labelled_text:
                advice = RESUME_ADVICE
            raise UserError(
                f"The model {self.name} failed ({type(error).__name__}: {first_line(error)}). {advice}"
            ) from error
        if any(len(output) != len(texts) for output in by_text):
            raise UserError(
                f"The model {self.name}: it must give one answer for each of the {len(texts)} texts. "
                f"{WRAPPER_ADVICE}"
            )
        return by_text[0], by_text[1] if self.has_both_outputs else None

    def _fill_in_probabilities(self, logits: np.ndarray, probabilities: Sequence[Any]) -> None:
        """Overwrite the logits, which only mark what `predict` chose, with those of `predict_proba`.

        The chosen label must still win. So if it is not the likeliest, its logit is raised just to the top.
        """
        for row, scores in enumerate(self._probabilities.read(probabilities)):
            if scores is not None:
                chosen = logits[row].argmax()
                logits[row] = self._probabilities.logits(scores)
                runner_up = np.delete(logits[row], chosen).max()
                logits[row, chosen] = max(logits[row, chosen], runner_up + MIN_LEAD)

    def _count_failure(self, text: Texts, answer: Any) -> None:
        """Record that a text got no answer, and stop the run if there are too many.

        A model that names its own labels has no column for OTHER_ANSWER, so one failure stops its run.
        """
        self.failed.add(text)
        if len(self.failed) > MAX_FAILURES or self.answers.is_named:
            advice = RESUME_ADVICE if self._labelled_text else WRAPPER_ADVICE
            raise UserError(
                f"it gave no answer for {len(self.failed)} of the texts. For the last of them, it returned "
                f"{shortened(repr(answer))}. None, NaN and empty answers count as failures. {advice}"
            )


def _declared_classes(model: Any) -> list[str] | None:
    """Return the labels that the model lists in `classes_` or `labels`, or None if it lists none."""
    for attribute in ("classes_", "labels"):
        names = getattr(model, attribute, None)
        if isinstance(names, Sequence | np.ndarray):
            return [str(name) for name in names]
    return None


def _split_by_text(output: Any, text_count: int) -> list[Any]:
    """Return what a function gave for a batch as one answer for each text, or [] if it is not that."""
    if hasattr(output, "iloc") and output.ndim == 2:  # a pandas frame, with a column for each label
        return output.to_dict("records")
    if isinstance(output, Mapping):  # a list of scores for each label
        if not all(hasattr(scores, "__len__") and len(scores) == text_count for scores in output.values()):
            return []
        return [dict(zip(output, row, strict=True)) for row in zip(*output.values(), strict=True)]
    is_pair = isinstance(output, tuple) and len(output) == 2
    if is_pair and all(isinstance(part, list | np.ndarray) and len(part) == text_count for part in output):
        return list(output[0])  # fastText gives all the labels, and then all their scores
    return [] if isinstance(output, str) else list(output)
