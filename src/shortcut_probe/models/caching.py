"""A wrapper that asks a predictor about each text only once, and reuses the answers of earlier runs.

A stored answer must never be credited to another model. A transformers model is "hashed": its weights and
settings are in the key of its answers, so those are trusted. A function is not, since it may call a service
or read files that change unseen. Its stored answers are spot-checked: a sample of the texts is asked about
again, and all the stored answers are dropped if the model has changed.

A "run" is the life of one `CachedPredictor`. An "edit" is a text that the audit made, and that is in none of
the user's files. docs/folders.md gives these rules from the user's side.
"""

import hashlib
import json
import math
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.stats import binom

from shortcut_probe.errors import UserError
from shortcut_probe.models.answer_store import AnswersByHash, AnswerStore
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts, in_chunks
from shortcut_probe.progress import progress_bar

# A spot check asks again about one in SAMPLE_ONE_IN of the stored texts that a request needs.
SAMPLE_ONE_IN = 25
MIN_SAMPLE = 4  # texts from each earlier run
MIN_FIRST_SAMPLE = 32  # texts in all, if the model has not yet been asked anything
MAX_RETRIES = 32  # texts that one check asks about a third time, to tell noise from a change
PROBABILITY_TOLERANCE = 1e-4  # two answers are the same if no probability differs by more
SIGNIFICANCE = 0.01  # of the sign test that tells a changed model from a noisy one
MIN_TEXTS_FOR_PROGRESS_BAR = 64

Result = TypeVar("Result")
_encode_json = json.JSONEncoder(sort_keys=True).encode  # `json.dumps` would build an encoder for each text


class ModelChanged(Exception):
    """Stored answers that were already in use have proved to be another model's."""


def with_current_answers(work: Callable[[], Result]) -> Result:
    """Return the result of `work`, starting it again whenever it turns out to have used stale answers.

    The loop ends, because a model that raises `ModelChanged` has no stored answers left to be misled by.
    """
    while True:
        with suppress(ModelChanged):
            return work()


def digest(value: object) -> bytes:
    """Return a 16-byte hash of a value that JSON can hold. Stored answers are keyed by such hashes."""
    return hashlib.sha256(_encode_json(value).encode()).digest()[:16]


class StoredAnswer(NamedTuple):
    """An earlier run's answer for one text."""

    run: str
    answer: Predictions


class CachedPredictor:
    """A predictor with a memory of its answers, and with two budgets that callers set and keep to.

    `limit` counts every distinct text whose answer is used, whether it was stored or not. A second audit
    therefore looks at just the texts that the first one did. `max_calls` counts the texts that are really
    sent to the model, spot checks included.
    """

    def __init__(self, predictor: Predictor, store: AnswerStore | None = None, role: str = "") -> None:
        """`role` keeps apart the answers of two functions of one name, as in a comparison."""
        self.predictor = predictor
        # A store in memory only serves to go on after a function has failed, so a hashed model does without.
        self.store = store if store and (store.folder or not predictor.is_hashed) else None
        self.limit = math.inf
        self.max_calls = math.inf
        self._role = role
        self._run = uuid.uuid4().hex
        self._calls = 0
        # How often a text whose answer had changed got the new answer again, and how often the stored one.
        self._repeats = 0
        self._reversions = 0
        self._fresh: AnswersByHash = {}  # what the model has answered in this run
        self._used: AnswersByHash = {}  # what `predict` has returned, whether fresh or stored

        runs: dict[str, AnswersByHash] = {}
        self._unfinished_runs: set[str] = set()
        if self.store:
            if not predictor.is_hashed and not predictor.has_both_outputs:
                self.store.import_answer_files(self._model_key, len(predictor.labels))
            runs = self.store.answers_by_run(self._model_key, predictor.source)
            self._unfinished_runs = self.store.unfinished_runs(self._model_key)
        self._earlier_runs = list(runs)
        self._stored = {
            text_hash: StoredAnswer(run, answer)
            for run, answers in runs.items()
            for text_hash, answer in answers.items()
            if predictor.is_answer(answer)
        }

    @cached_property
    def _model_key(self) -> str:
        """Return the key under which this model's answers are stored."""
        role = "" if self.predictor.is_hashed else self._role
        return digest([self.predictor.identity(), role]).hex()

    @property
    def fingerprints(self) -> list[str]:
        """Return the ids by which results may know this model, the earliest first.

        A hashed model has one. Any other is known by this run and by the earlier runs whose answers it still
        gives, so its list can be trusted only after `predict` has made a spot check.
        """
        if self.predictor.is_hashed:
            return [self._model_key]
        return [*self._earlier_runs, self._run]

    @property
    def used(self) -> int:
        """Return the number of distinct texts whose answers `predict` has returned."""
        return len(self._used)

    @property
    def stored(self) -> int:
        """Return the number of texts that have an answer from an earlier run."""
        return len(self._stored)

    @property
    def calls_left(self) -> float:
        """Return how many more texts both budgets allow. It is infinite if neither is set."""
        return min(self.limit - self.used, self.max_calls - self._calls)

    def notes(self) -> list[str]:
        """Return sentences for the user on how the model was opened and how it has answered so far."""
        notes = [*self.predictor.opening_notes, *self.predictor.notes()]
        if self._reversions:
            notes.append(
                "The model does not always repeat its answer when it is given the same text again. So a "
                "small change to the model since its answers were stored could go unnoticed."
            )
        return notes

    def unanswered(self, texts: Sequence[Texts]) -> list[Texts]:
        """Return the distinct texts that would count against `limit`, because they have not been used yet."""
        return [text for text in dict.fromkeys(texts) if digest(text) not in self._used]

    def predict(self, texts: Sequence[Texts], name: str = "Inference") -> Predictions:
        """Return the answers for the texts, asking the model only where no known answer will do.

        `name` labels the progress bar. `ModelChanged` is raised if an earlier call returned stale answers.
        """
        hashes = {text: digest(text) for text in dict.fromkeys(texts)}
        needed = {text: text_hash for text, text_hash in hashes.items() if text_hash not in self._used}
        # Every request is spot-checked, since a changed model may differ only on the edits for one cue.
        if not self.predictor.is_hashed:
            reusable = [text for text, text_hash in needed.items() if self._can_reuse(text, text_hash)]
            sample = self._sample(reusable)
            self._drop_stored_if_changed(sample, self._ask(sample))
        # There is a second round only if the first one leads to the stored answers being dropped.
        while missing := self._missing(needed):
            self._ask_and_store(missing, name)
        for text_hash in needed.values():
            self._used[text_hash] = self._fresh.get(text_hash) or self._stored[text_hash].answer
        return Predictions.joined([self._used[hashes[text]] for text in texts])

    def finish(self) -> None:
        """Record that the run is complete.

        Later runs then reuse a function's answers only for edits, and only while its file stays as it is.
        """
        if self.store:
            self.store.finish(self._model_key, self.predictor.source)

    def _missing(self, hashes: dict[Texts, bytes]) -> list[Texts]:
        """Return those of the texts that have neither a fresh answer nor a stored one that may be used."""
        return [
            text
            for text, text_hash in hashes.items()
            if text_hash not in self._fresh and not self._can_reuse(text, text_hash)
        ]

    def _can_reuse(self, text: Texts, text_hash: bytes) -> bool:
        """Return whether the text lacks a fresh answer, and has a stored one that may stand in for it.

        A function can change unseen. So once a run has finished, its answers serve only for edits, and the
        user's own rows are all asked about again.
        """
        if text_hash in self._fresh or text_hash not in self._stored:
            return False
        was_interrupted = self._stored[text_hash].run in self._unfinished_runs
        return self.predictor.is_hashed or was_interrupted or self.predictor.is_edit(text)

    def _ask_and_store(self, texts: list[Texts], progress_name: str) -> None:
        """Ask the model about the texts, and store each batch of answers as it arrives."""
        texts = sorted(texts, key=lambda text: len(str(text)))  # a model runs texts of one length together
        is_quick = len(texts) < MIN_TEXTS_FOR_PROGRESS_BAR
        with progress_bar(progress_name, len(texts), "text", hidden=is_quick) as bar:
            for batch in in_chunks(texts, self.predictor.batch_size):
                answers = self._ask(batch)
                # After that many retries the model is known to be noisy, and more would only cost calls.
                if self._repeats + self._reversions < MAX_RETRIES:
                    self._drop_stored_if_changed(batch, answers)
                self._remember(answers)
                bar.update(len(batch))

    def _ask(self, texts: Sequence[Texts]) -> AnswersByHash:
        """Send the texts to the model, and count them against `max_calls`. The answers are not kept."""
        answers: AnswersByHash = {}
        for batch in in_chunks(texts, self.predictor.batch_size):
            predictions = self.predictor.predict(batch)
            self._calls += len(batch)
            if not np.isfinite(predictions.logits.max(1)).all():
                raise UserError(
                    "The model's output is NaN or infinite. Its weights are damaged, or its training "
                    "diverged. Use another checkpoint."
                )
            answers |= {digest(text): predictions[row : row + 1] for row, text in enumerate(batch)}
        return answers

    def _remember(self, answers: AnswersByHash) -> None:
        """Keep fresh answers for this run, and store those that name a label for later runs."""
        self._fresh |= answers
        if self.store:
            labelled = {key: answer for key, answer in answers.items() if self.predictor.is_answer(answer)}
            self.store.add(self._model_key, self._run, labelled)

    def _sample(self, texts: list[Texts]) -> list[Texts]:
        """Return the texts to spot-check, with some from each earlier run that answered any of `texts`."""
        # Sorting by a hash shuffles the texts without a random seed, in a new order whenever the store grows.
        shuffled = sorted(texts, key=lambda text: digest([text, len(self._stored)]))
        by_run = defaultdict(list)
        for text in shuffled:
            by_run[self._stored[digest(text)].run].append(text)
        minimum = MIN_SAMPLE
        if by_run and not self._calls:
            minimum = max(MIN_SAMPLE, math.ceil(MIN_FIRST_SAMPLE / len(by_run)))
        sample = []
        for run_texts in by_run.values():
            sample += run_texts[: max(minimum, len(run_texts) // SAMPLE_ONE_IN)]
        return sample

    def _drop_stored_if_changed(self, texts: Sequence[Texts], new_answers: AnswersByHash) -> None:
        """Drop all the stored answers if the new answers for these texts show that the model has changed.

        If `predict` has already returned a stored answer, raise `ModelChanged`, so that the work starts over.
        """
        if not (self.store and self._stored and self._has_changed(texts, new_answers)):
            return
        self.store.discard(self._model_key)
        was_misled = any(text_hash not in self._fresh for text_hash in self._used)
        self._earlier_runs = []
        self._stored = {}
        self._remember(self._fresh | new_answers)  # this run's answers were discarded with the others
        if was_misled:
            self._used = {}
            raise ModelChanged

    def _has_changed(self, texts: Sequence[Texts], new_answers: AnswersByHash) -> bool:
        """Return whether the new answers differ from the stored ones, other than by the model's own noise.

        A text whose answer differs is asked about a third time. A changed model repeats its new answer, while
        a noisy one is as likely to go back to the stored answer. The model has changed if it has never gone
        back in this run, or if a one-sided sign test finds that it repeats more often than it goes back.
        """
        distance = self.predictor.distance
        differing = []
        for text in texts:
            text_hash = digest(text)
            if text_hash not in self._stored or text in self.predictor.failed:
                continue
            if distance(new_answers[text_hash], self._stored[text_hash].answer) > PROBABILITY_TOLERANCE:
                differing.append(text)
        if not differing:
            return False
        for text_hash, retry in self._ask(differing[:MAX_RETRIES]).items():
            if distance(retry, new_answers[text_hash]) < distance(retry, self._stored[text_hash].answer):
                self._repeats += 1
            else:
                self._reversions += 1
        p_value = binom.sf(self._repeats - 1, self._repeats + self._reversions, 0.5)
        return not self._reversions or p_value <= SIGNIFICANCE
