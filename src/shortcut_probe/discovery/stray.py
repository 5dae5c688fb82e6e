"""Is a word or phrase a stray: tied to a label for no reason that the texts show?"""

import numpy as np
from scipy.special import expit

from shortcut_probe.cues.corpus import Corpus
from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.lexicon import SURE_Z
from shortcut_probe.cues.meaning import Explanation
from shortcut_probe.cues.pools import Slot
from shortcut_probe.discovery.context import has_grammar, misfit_in
from shortcut_probe.discovery.links import correlation, log_odds_ratio

# A logistic regression of planted cues against honest ones. `python -m benchmarks.zoo.stray` fits it.
INTERCEPT = 3.96
WEIGHTS = {
    "fit": -2.63,  # how far it belongs to its sentences
    "correlation": 2.83,  # with the label
    "odds": 2.5,  # how surely it tells the label
    "rest": 1.64,  # how well its texts show the label without it
    "meaning": -1.38,  # how far similar words lean toward a label
    "kin": -10.57,  # how similar the nearest other word is that predicts a label
    "rows": 0.0,  # of each term. Rare words that were pooled for their lean may lean by chance.
}
LEAST_FIT, UNKNOWN_FIT, MOST_FIT = 0.25, 2.0, 4.0
SET_PHRASE, NEARLY_ALL, HOPELESS = 3, 0.95, 0.2


def stray_score(corpus: Corpus, cue: Cue, has_cue: np.ndarray, label: int, meaning: Explanation) -> float:
    """From 0 to 1. The rows cannot call a word a stray if it is all that they have of its label."""
    lexicon = corpus.lexicon(cue.field)
    if has_cue[corpus.labels == label].mean() > NEARLY_ALL and len(cue.terms[0].split()) < SET_PHRASE:
        if np.delete(lexicon.z[:, label], lexicon.columns(cue.terms)).max(initial=0) < SURE_Z:
            return 0.0
    found = features(corpus, cue, has_cue, label, meaning)
    if _score(found | {"fit": np.log(LEAST_FIT)}) < HOPELESS:  # the fit takes longest to find
        return 0.0
    return _score(found | {"fit": fit_of(corpus, cue, has_cue, label)})


def _score(found: dict[str, float]) -> float:
    return float(expit(INTERCEPT + sum(weight * found[name] for name, weight in WEIGHTS.items())))


def fit_of(corpus: Corpus, cue: Cue, has_cue: np.ndarray, label: int) -> float:
    if isinstance(cue, Slot):
        fit = misfit_in(corpus, cue.frame, cue.frame.detect(corpus.rows), label)
    else:
        fit = misfit_in(corpus, cue, has_cue, label) if has_grammar(corpus, cue.field) else UNKNOWN_FIT
    return float(np.log(np.clip(fit, LEAST_FIT, MOST_FIT)))


def features(corpus: Corpus, cue: Cue, has_cue: np.ndarray, label: int, meaning: Explanation) -> dict[str, float]:
    """All but the fit. Each is clipped, so that none decides alone."""
    is_label, terms = corpus.labels == label, [*cue.terms, *(cue.others if isinstance(cue, Slot) else [])]
    odds, variance = log_odds_ratio(has_cue, is_label)
    rest, error = corpus.lexicon(cue.field).rest_of_text(has_cue, terms, label)
    return {
        "correlation": np.log(np.clip(correlation(has_cue, is_label), 0.03, 0.45)),
        "odds": np.log(np.clip(odds - 2 * np.sqrt(variance), 0.2, 3)),
        "rest": np.clip(rest - error, 0.3, 1),
        "meaning": np.clip(max(meaning.direction, meaning.relevance), 0, 3),
        "kin": meaning.kin,
        "rows": np.log(np.clip(np.sum(has_cue & is_label) / len(cue.terms), 1, 20)),
    }
