"""A wrapper that asks a predictor about each text once, and reuses only answers that are this model's."""

import hashlib
import json
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy.special import softmax
from scipy.stats import binom

from shortcut_probe.errors import UserError
from shortcut_probe.models.answer_store import Answered, AnswerStore
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts
from shortcut_probe.progress import progress_bar

# Of the stored texts that one request needs, these are asked again: a few, and one in so many.
FIRST_SAMPLE, LEAST_SAMPLE, SAMPLE_EVERY = 32, 4, 25
TOLERANCE = 1e-4  # of a probability
NOISY = "The model does not always repeat its own answers, so a small change to it could go unnoticed."
Result = TypeVar("Result")
_AS_JSON = json.JSONEncoder(sort_keys=True).encode  # `json.dumps` would build one for each text


class ModelChanged(Exception):
    """Stored answers that were in use have proved to be another model's."""


def with_current_answers(work: Callable[[], Result]) -> Result:
    """Each model can raise `ModelChanged` only once."""
    while True:
        with suppress(ModelChanged):
            return work()


def digest(value: object) -> bytes:
    return hashlib.sha256(_AS_JSON(value).encode()).digest()[:16]


class CachedPredictor:
    """Budgets count a stored answer as a new one, so that a second run does just what the first did."""

    def __init__(self, predictor: Predictor, store: AnswerStore | None = None, role: str = "") -> None:
        """`role` keeps apart two models of one name that cannot be hashed."""
        self.predictor, self._role, self._run = predictor, role, uuid.uuid4().hex
        self.store = store if store and (store.folder or not predictor.is_hashed) else None
        self.limit = self.max_calls = math.inf  # texts that may be used, and that may be asked about
        self._calls = self._same = self._other = 0  # the last two count how the model repeats itself
        self._fresh: Answered = {}
        self._used: Answered = {}
        self._runs: dict[str, Answered] = {}
        self._unfinished: set[str] = set()
        if self.store:
            if not predictor.is_hashed and not predictor.has_both_outputs:
                self.store.take_in_files(self._key, len(predictor.labels))
            self._runs = self.store.runs(self._key, predictor.source)
            self._unfinished = self.store.unfinished_runs(self._key)
        self._stored = {
            key: (run, answer)
            for run, answered in self._runs.items()
            for key, answer in answered.items()
            if predictor.is_answer(answer)
        }

    @cached_property
    def _key(self) -> str:
        return digest([self.predictor.identity(), "" if self.predictor.is_hashed else self._role]).hex()

    @property
    def fingerprints(self) -> list[str]:
        """What this model has been known by, the earliest first. Rely on it only after some answers."""
        return [self._key] if self.predictor.is_hashed else [*self._runs, self._run]

    @property
    def used(self) -> int:
        return len(self._used)

    @property
    def stored(self) -> int:
        return len(self._stored)

    @property
    def calls_left(self) -> float:
        return min(self.limit - self.used, self.max_calls - self._calls)

    def notes(self) -> list[str]:
        return [*self.predictor.opening_notes, *self.predictor.notes(), *([NOISY] if self._other else [])]

    def unanswered(self, texts: Sequence[Texts]) -> list[Texts]:
        return [text for text in dict.fromkeys(texts) if digest(text) not in self._used]

    def predict(self, texts: Sequence[Texts], name: str = "Inference") -> Predictions:
        every = {text: digest(text) for text in dict.fromkeys(texts)}
        keys = {text: key for text, key in every.items() if key not in self._used}
        if not self.predictor.is_hashed:  # in every request, since a model may differ only on one cue's edits
            sample = self._sample([text for text, key in keys.items() if self._can_reuse(text, key)])
            self._check(sample, self._ask(sample))
        # It goes round again if a check drops the stored answers.
        while new := [text for text, key in keys.items() if not self._is_known(text, key)]:
            new.sort(key=lambda text: len(str(text)))  # a model runs texts of one length together
            with progress_bar(name, len(new), "text", hidden=len(new) < 64) as bar:
                for batch in self._batches(new):
                    answered = self._ask(batch)
                    if self._same + self._other < FIRST_SAMPLE:  # beyond that, the model is known to be noisy
                        self._check(batch, answered)
                    self._keep(answered)
                    bar.update(len(batch))
        self._used |= {key: self._fresh.get(key) or self._stored[key][1] for key in keys.values()}
        return Predictions.joined([self._used[every[text]] for text in texts])

    def finish(self) -> None:
        """From now on, a function's answers serve only for edits, and while its file stays as it is."""
        if self.store:
            self.store.finish(self._key, self.predictor.source)

    def _is_known(self, text: Texts, key: bytes) -> bool:
        return key in self._fresh or self._can_reuse(text, key)

    def _can_reuse(self, text: Texts, key: bytes) -> bool:
        """Return whether a stored answer may stand in for a new one.

        A function can change unseen. So once a run has finished, its answers serve only for edited texts.
        """
        if key in self._fresh or key not in self._stored:
            return False
        run, _ = self._stored[key]
        return self.predictor.is_hashed or run in self._unfinished or self.predictor.is_edit(text)

    def _batches(self, texts: Sequence[Texts]) -> Iterator[Sequence[Texts]]:
        size = self.predictor.batch_size
        return (texts[start : start + size] for start in range(0, len(texts), size))

    def _ask(self, texts: Sequence[Texts]) -> Answered:
        answered: Answered = {}
        for batch in self._batches(texts):
            answers = self.predictor.predict(batch)
            self._calls += len(batch)
            if not np.isfinite(answers.logits.max(1)).all():
                raise UserError(
                    "The model's output is NaN or infinite. Its weights are damaged, or its training "
                    "diverged."
                )
            answered |= {digest(text): answers[row : row + 1] for row, text in enumerate(batch)}
        return answered

    def _keep(self, answered: Answered) -> None:
        self._fresh |= answered
        if self.store:
            real = {key: answer for key, answer in answered.items() if self.predictor.is_answer(answer)}
            self.store.add(self._key, self._run, real)

    def _check(self, texts: Sequence[Texts], first: Answered) -> None:
        """Drop all the stored answers if the new ones for these texts, `first`, are another model's."""
        if not self._stored:
            return
        sample = [
            text for text in texts if digest(text) in self._stored and text not in self.predictor.failed
        ]
        stored = {key: self._stored[key][1] for key in map(digest, sample)}
        unlike = [text for text in sample if _distance(first[digest(text)], stored[digest(text)]) > TOLERANCE]
        # A model with noise is as likely to go back to the stored answer as to repeat the new one.
        for key, second in self._ask(unlike[:FIRST_SAMPLE]).items():
            is_same = _distance(second, first[key]) < _distance(second, stored[key])
            self._same, self._other = self._same + is_same, self._other + (not is_same)
        by_chance = binom.sf(self._same - 1, self._same + self._other, 0.5)
        if not unlike or (self._other and by_chance > 0.01):
            return
        assert self.store
        self.store.discard(self._key)
        was_misled = any(key not in self._fresh for key in self._used)
        self._runs, self._stored = {}, {}
        self._keep(self._fresh | first)
        if was_misled:
            self._used = {}
            raise ModelChanged

    def _sample(self, texts: list[Texts]) -> list[Texts]:
        by_run: dict[str, list[Texts]] = {}
        for text in sorted(texts, key=lambda text: digest([text, len(self._stored)])):
            by_run.setdefault(self._stored[digest(text)][0], []).append(text)
        least = max(LEAST_SAMPLE, 0 if self._calls else math.ceil(FIRST_SAMPLE / max(len(by_run), 1)))
        return [text for own in by_run.values() for text in own[: max(least, len(own) // SAMPLE_EVERY)]]


def _distance(first: Predictions, second: Predictions) -> float:
    return float(np.abs(softmax(first.logits) - softmax(second.logits)).max())
