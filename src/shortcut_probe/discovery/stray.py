"""The stray score, which says how far a word's link to a label is unexplained by the texts.

A *stray* is a word, phrase or family of words that predicts a label by an accident of the data. The score
is a logistic regression that tells planted cues from honest ones. benchmarks/zoo/stray.py fits its weights.

Throughout, `label` is an index into the corpus's label names, and `has_cue` is a mask of the corpus's rows.
A *slot* is the part of a set phrase that varies, its *fillers* are the words found there, and its *frame* is
the phrase itself.
"""

import numpy as np
from scipy.special import expit

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.kinds.swaps import Slot
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.cues.text.lexicon import SURE_Z
from shortcut_probe.cues.text.meaning import Explanation
from shortcut_probe.discovery.context import ADDED_MISFIT, has_grammar, misfit_in
from shortcut_probe.discovery.links import correlation, log_odds_ratio

INTERCEPT = -3.44
WEIGHTS = {
    "fit": -2.28,  # how far the cue belongs to its sentences
    "correlation": 1.54,  # its correlation with the label
    "odds": 3.05,  # a lower bound on its log odds ratio with the label
    "rest": 0.35,  # how well its texts show the label without it
    "meaning": -1.0,  # how far similar words lean toward a label
    "kin": -13.63,  # its similarity to the nearest other word that predicts a label
    "rows": 2.73,  # the rows of each term, since rare words that were pooled may lean by chance
}
LEAST_FIT = 0.25
UNKNOWN_FIT = 2.0  # stands in where the texts have no grammar
MOST_FIT = 4.0
NEGLIGIBLE_SCORE = 0.2  # a cue that cannot reach this with any fit gets a score of 0
SET_PHRASE_TOKENS = 3  # a phrase of at least this length may be boilerplate
NEARLY_ALL = 0.95  # a share of a label's rows
FILLER_ROWS = 2000  # the rows in which a slot's fillers are collected


def explain_by_meaning(corpus: Corpus, cue: Cue, label: int) -> Explanation:
    """Return how far words of similar meaning account for the cue's link to the label.

    A slot's fillers resemble one another, which explains nothing, so none of them counts as a similar word.
    """
    fillers = list(set(cue.fillers(corpus.rows.head(FILLER_ROWS)))) if isinstance(cue, Slot) else []
    return corpus.meaning(cue.field).explain(cue.terms, label, fillers)


def stray_score(corpus: Corpus, cue: Cue, has_cue: np.ndarray, label: int, meaning: Explanation) -> float:
    """Return a score from 0, for a link that the texts explain, to 1, for one that nothing explains."""
    values = stray_features(corpus, cue, has_cue, label, meaning)
    # The fit takes longest to find, so first try the value that would give the highest score.
    if _predict(values, np.log(LEAST_FIT)) < NEGLIGIBLE_SCORE:
        return 0.0
    fit = fit_feature(corpus, cue, has_cue, label)
    is_boilerplate = len(cue.terms[0].split()) >= SET_PHRASE_TOKENS and fit < np.log(ADDED_MISFIT)
    if _defines_label(corpus, cue, label) and not is_boilerplate:
        return 0.0
    return _predict(values, fit)


def stray_features(
    corpus: Corpus, cue: Cue, has_cue: np.ndarray, label: int, meaning: Explanation
) -> dict[str, float]:
    """Return the features of WEIGHTS except for "fit". They are clipped, so that none decides alone."""
    is_label = corpus.labels == label
    terms = cue.terms + cue.others if isinstance(cue, Slot) else cue.terms
    log_odds, variance = log_odds_ratio(has_cue, is_label)
    rest, rest_error = corpus.lexicon(cue.field).other_words_evidence(has_cue, terms, label)
    rows_per_term = np.sum(has_cue & is_label) / len(cue.terms)
    return {
        "correlation": np.log(np.clip(correlation(has_cue, is_label), 0.03, 0.45)),
        "odds": np.log(np.clip(log_odds - 2 * np.sqrt(variance), 0.2, 3)),
        "rest": np.clip(rest - rest_error, 0.3, 1),
        "meaning": np.clip(max(meaning.direction, meaning.relevance), 0, 3),
        "kin": meaning.kin,
        "rows": np.log(np.clip(rows_per_term, 1, 20)),
    }


def fit_feature(corpus: Corpus, cue: Cue, has_cue: np.ndarray, label: int) -> float:
    """Return the feature "fit", which is high if the cue, or a slot's frame, belongs to its sentences.

    It is the log of the clipped misfit: of how badly chance accounts for the words beside the cue.
    """
    if isinstance(cue, Slot):
        misfit = misfit_in(corpus, cue.frame, cue.frame.detect(corpus.rows), label)
    elif has_grammar(corpus, cue.field):
        misfit = misfit_in(corpus, cue, has_cue, label)
    else:
        misfit = UNKNOWN_FIT
    return float(np.log(np.clip(misfit, LEAST_FIT, MOST_FIT)))


def _predict(values: dict[str, float], fit: float) -> float:
    """Return the logistic regression's probability that a cue with these features was planted."""
    values = values | {"fit": fit}
    return float(expit(INTERCEPT + sum(weight * values[name] for name, weight in WEIGHTS.items())))


def _defines_label(corpus: Corpus, cue: Cue, label: int) -> bool:
    """Return whether the task seems to be to spot this very cue, which is then no accident.

    That is so if one of its words is in nearly all of the label's rows, and no other word predicts the label.
    """
    lexicon = corpus.lexicon(cue.field)
    cue_words = lexicon.columns(cue.terms)
    predicts_label = lexicon.z[:, label] > SURE_Z
    is_everywhere = lexicon.hits[cue_words, label] > NEARLY_ALL * np.sum(corpus.labels == label)
    others_predict = np.delete(predicts_label, cue_words).any()
    return bool((predicts_label[cue_words] & is_everywhere).any() and not others_predict)
