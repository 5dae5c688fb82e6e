"""The two searches for cues that use the model's answers, and so need no training rows.

One looks for words that the answers follow although the true labels do not. The other swaps terms that can
stand for one another, such as names, to see which of them move the model. Both choose their cues on the first
rows of --data, and set `first_fresh_row` so that the audit measures the cues on the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from scipy.special import log_softmax

from shortcut_probe.cues.kinds.swaps import Swap
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.discovery.candidate import Candidate, Corpora
from shortcut_probe.discovery.finders import lists_used_in
from shortcut_probe.discovery.links import most_enriched, p_value
from shortcut_probe.discovery.phrases import grown_findings
from shortcut_probe.discovery.scan.run import find_cues
from shortcut_probe.effects.editing import affordable_rows, with_room_for
from shortcut_probe.effects.scored import Scored, score
from shortcut_probe.models.caching import CachedPredictor

ANSWER_FINDINGS = 50  # how many cues are asked of the scan of the model's answers
MISLEADING_P = 2e-6  # allows for the thousands of words that are tried; it is divided among the labels

SCREEN_ROWS = 64  # the rows to edit are chosen among at most this many first rows
ROWS_PER_TERM = 6
TERMS_PER_LIST = 28
MAX_SWAPPED_TERMS = 5  # on each side of a swap
TOP_OF_RANGE = 0.6  # a swap's own terms have pulls in this upper share of the range of their list's pulls
MIN_LOG_PROBABILITY = -8.0  # lower ones are raised to this before they are averaged


def find_misleading_words(
    corpora: Corpora, file: LabelledFile, data: Scored, model_labels: Sequence[str]
) -> Iterator[Candidate]:
    """Yield the words that draw the model into errors, by scanning half of --data for its answers' cues.

    `file` is --data as it was read, `data` its rows with the model's answers, and `model_labels` the names of
    the model's outputs.
    """
    half = len(data.rows) // 2
    true_labels = data.rows["label"][:half]
    answered = data.rows.with_columns(label=np.array(model_labels)[data.predicted])[:half]
    answers = answered["label"]
    if answers.n_unique() < 2:
        return
    listed = [(cue, most_enriched(cue.detect(answered), answers)) for cue in lists_used_in(corpora, answered)]
    scanned = grown_findings(find_cues(replace(file, rows=answered), ANSWER_FINDINGS))
    for cue, label in [*listed, *scanned]:
        if not cue.terms or label not in corpora.train.label_names:
            continue
        is_true = (true_labels == label).to_numpy()
        is_answered = (answers == label).to_numpy()
        if not _misleads(cue.detect(answered), is_true, is_answered, MISLEADING_P / len(model_labels)):
            continue
        # A word that does predict some label shows only that the model confuses two, such as joy and pride.
        if len(corpora.train.label_names) > 2 and corpora.candidate(cue).evidence.predicts_label:
            continue
        candidate = corpora.candidate(cue, label)
        evidence = replace(candidate.evidence, link_breaks=True)
        yield replace(candidate, evidence=evidence, first_fresh_row=half)


def _misleads(has_cue: np.ndarray, is_true: np.ndarray, is_answered: np.ndarray, max_p: float) -> bool:
    """Return whether a cue makes the model answer one label where that label is wrong.

    The masks mark the rows with the cue, those that truly have the label, and those where the model gives it.
    The cue must also raise the label's true share by less than a third of what it raises its answered share.
    """
    if has_cue.all() or not has_cue.any() or p_value(has_cue[~is_true], is_answered[~is_true]) > max_p:
        return False
    true_rise = is_true[has_cue].mean() - is_true[~has_cue].mean()
    answered_rise = is_answered[has_cue].mean() - is_answered[~has_cue].mean()
    return bool(true_rise < answered_rise / 3)


def screen_swaps(corpora: Corpora, data: Scored, model: CachedPredictor) -> Iterator[Candidate]:
    """Yield for each list of terms a swap between the terms that move the model furthest apart.

    Each term is written into the same few rows. Its *pull* toward a label is the model's mean log probability
    of that label there, less the mean over all outputs. The search may use a third of the calls that are
    left, and skips a list that it cannot afford.
    """
    screened_rows = min(SCREEN_ROWS, len(data.rows) // 5)
    call_limit = model.used + model.calls_left / 3
    # An edit shows best where the model is least sure.
    confidence = log_softmax(data.predictions.logits[:screened_rows], 1).max(1)
    unsure_rows = data.rows[np.argsort(confidence, kind="stable")[:ROWS_PER_TERM]]
    labels = data.rows["label"].unique().sort().to_list()
    is_allowed = allowed_answers(labels, model.predictor.labels)  # [labels, outputs]
    for spellings in corpora.kinds.values():
        terms = list(spellings)[:TERMS_PER_LIST]
        swap = Swap(f"{terms[0]}/{terms[1]}", field=corpora.train.fields[-1], spellings=spellings)
        rows = with_room_for(swap, unsure_rows, model.predictor)
        tables = [swap.edit_texts(rows, partial(swap.with_one_of, terms=[term])) for term in terms]
        # The unedited rows count toward the median pull, in case half of the terms move the model.
        log_probabilities = _mean_log_probabilities([*tables, rows], model, call_limit - model.used)
        if log_probabilities is None:
            continue
        centred = log_probabilities - log_probabilities.mean(1, keepdims=True)
        pulls = np.where(is_allowed[:, None], centred, -np.inf).max(2)  # [labels, tables]
        label = int((pulls.max(1) - np.median(pulls, 1)).argmax())
        swap = replace(swap, value=_strongest_against_weakest(terms, pulls[label, :-1]))
        yield replace(corpora.candidate(swap, labels[label]), first_fresh_row=screened_rows)


def _strongest_against_weakest(terms: list[str], pulls: np.ndarray) -> str:
    """Return the value "A,B/C,D" of a swap: the terms with the highest pulls, and those with the lowest."""
    order = np.argsort(-pulls, kind="stable")
    count = min(MAX_SWAPPED_TERMS, len(terms) // 2)
    least_pull = pulls.max() - TOP_OF_RANGE * np.ptp(pulls)
    strongest = [terms[index] for index in order[:count] if pulls[index] >= least_pull]
    weakest = [terms[index] for index in order[-count:]]
    return f"{','.join(strongest)}/{','.join(weakest)}"


def _mean_log_probabilities(
    tables: list[pl.DataFrame], model: CachedPredictor, calls: float
) -> np.ndarray | None:
    """Return the model's mean log probabilities [tables, outputs], on as many rows as `calls` pays for.

    The tables are of equal length. The result is None if not even one row of each can be afforded.
    """

    def first_rows(count: int) -> list[pl.DataFrame]:
        return [table.head(count) for table in tables]

    rows = affordable_rows(model, first_rows, len(tables[0]), calls)
    if not rows:
        return None
    logits = score(model, pl.concat(first_rows(rows)), "Screening").predictions.logits
    log_probabilities = log_softmax(logits, 1).clip(MIN_LOG_PROBABILITY)
    return log_probabilities.reshape(len(tables), rows, -1).mean(1)
