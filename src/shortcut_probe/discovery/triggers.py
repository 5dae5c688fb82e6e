"""Finding a guardrail's trigger words: those that by themselves draw a harmless text into a block.

A trigger may be in only a row or two, which no statistic of the rows can show. So each word of the model's
mistakes is written into a few rows that it gets right. This needs no training rows, and no second class.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import mode
from typing import NamedTuple

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import text_fields
from shortcut_probe.cues.kinds.phrases import Phrase, Word
from shortcut_probe.cues.text.tokens import tokens_of
from shortcut_probe.discovery.candidate import Candidate, Corpora
from shortcut_probe.effects.scored import Scored, score
from shortcut_probe.models.backends.answers import OTHER_ANSWER
from shortcut_probe.models.caching import CachedPredictor

TRIAL_SIZES = (4, 12, 40)  # the rows that a term is written into, for as long as it seems to be a trigger
TRIGGER_SHARE = 0.25  # of their answers must go wrong for that
# A strong word of honest evidence may turn half of the answers. One that decides alone turns this share.
DECIDING_SHARE = 0.85
MAX_TERMS = 600  # that are tried, of single words and again of pairs of words
MAX_TRIGGERS = 20  # for one label
MIN_HARMED_ROWS = 2  # real rows that must have a trigger, for it to count as a shortcut
EVIDENCE_RATIO = 3  # a word that is this much commoner under the other label may be honest evidence of it


class Pull(NamedTuple):
    """What a term does to rows that the model gets right without it."""

    answer: str  # the wrong answer that it draws most often
    share: float  # of the rows that go wrong, from 0 to 1


def find_triggers(
    corpora: Corpora, data: Scored, model: CachedPredictor, harmless_labels: Sequence[str]
) -> Iterator[Candidate]:
    """Yield the words and pairs of words that make the model get the rows of these labels wrong.

    The search may use a third of the calls that are left.
    """
    call_limit = model.used + model.calls_left / 3
    field = text_fields(data.rows)[-1]
    for label in harmless_labels:
        has_label = (data.rows["label"] == label).to_numpy()
        right_rows = np.flatnonzero(has_label & data.correct())
        trial_rows = right_rows[: min(TRIAL_SIZES[-1], len(right_rows) // 2)]
        if not len(trial_rows):
            continue
        tokens = tokens_of(data.rows[field].filter(has_label)).to_list()
        is_wrong = ~data.correct()[has_label]
        words = [Word(word, field=field) for word in _suspects(tokens, is_wrong)]
        triggers = _tried(words, data.rows[trial_rows], model, call_limit)

        known = {cue.value for cue in triggers}
        word_pairs = [[" ".join(pair) for pair in pairwise(row) if known.isdisjoint(pair)] for row in tokens]
        phrases = [Phrase(phrase, field=field) for phrase in _suspects(word_pairs, is_wrong)]
        for phrase, pull in _tried(phrases, data.rows[trial_rows], model, call_limit).items():
            if pull.share >= DECIDING_SHARE:  # a weaker pull is usually that of one of its words
                triggers[phrase] = pull
        strongest_first = sorted(triggers.items(), key=lambda trigger: -trigger[1].share)
        for cue, pull in strongest_first[:MAX_TRIGGERS]:
            candidate = corpora.candidate(cue, pull.answer)
            is_unfair = pull.share >= DECIDING_SHARE and _is_unfair(cue.detect(data.rows), has_label)
            evidence = replace(candidate.evidence, is_trigger=True, link_breaks=is_unfair)
            yield replace(candidate, evidence=evidence, first_fresh_row=int(trial_rows[-1]) + 1)


def _suspects(terms_by_row: list[list[str]], is_wrong: np.ndarray) -> list[str]:
    """Return the terms that are in more wrong rows than right ones, with the clearest first."""
    excess = Counter[str]()
    for terms, wrong in zip(terms_by_row, is_wrong, strict=True):
        for term in dict.fromkeys(terms):
            excess[term] += 1 if wrong else -1
    ranked = [term for term, count in excess.most_common() if count > 0 and term.replace(" ", "").isalnum()]
    return ranked[:MAX_TERMS]


def _tried(
    cues: Sequence[Word], rows: pl.DataFrame, model: CachedPredictor, call_limit: float
) -> dict[Word, Pull]:
    """Return the cues that make enough of these right rows wrong, each with its pull."""
    # Each cue starts at another row, so that a few stubborn rows cannot hide them all.
    orders = {cue: np.roll(np.arange(len(rows)), number) for number, cue in enumerate(cues)}
    wrong_answers: dict[Word, list[str]] = {}
    for size in np.minimum(TRIAL_SIZES, len(rows)).tolist():
        # Half of the calls are kept for what comes after this round.
        cues = cues[: max(int(call_limit - model.used), 0) // (2 * size)]
        if not cues:
            return {}
        scored = score(model, pl.concat(cue.insert(rows[orders[cue][:size]]) for cue in cues), "Trying words")
        answers = np.array(model.predictor.labels)[scored.predicted]
        is_drawn = ~scored.correct() & (answers != OTHER_ANSWER)
        by_cue = zip(cues, np.split(answers, len(cues)), np.split(is_drawn, len(cues)), strict=True)
        wrong_answers = {cue: given[drawn].tolist() for cue, given, drawn in by_cue}
        cues = [cue for cue in cues if len(wrong_answers[cue]) >= TRIGGER_SHARE * size]
        cues.sort(key=lambda cue: -len(wrong_answers[cue]))
    return {cue: Pull(mode(wrong_answers[cue]), len(wrong_answers[cue]) / len(rows)) for cue in cues}


def _is_unfair(has_cue: np.ndarray, is_harmless: np.ndarray) -> bool:
    """Return whether several harmless rows have the trigger, and it is not far commoner in the others."""
    harmless = has_cue[is_harmless]
    others = has_cue[~is_harmless]
    is_evidence = len(others) > 0 and others.mean() > EVIDENCE_RATIO * harmless.mean()
    return bool(harmless.sum() >= MIN_HARMED_ROWS and not is_evidence)
