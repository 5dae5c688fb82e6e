"""Is a word or phrase a stray: tied to a label for no reason that the texts show?"""

import numpy as np
from scipy.special import expit

from shortcut_probe.cues.corpus import Corpus
from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.lexicon import SURE_Z
from shortcut_probe.cues.meaning import Explanation
from shortcut_probe.cues.pools import Slot
from shortcut_probe.discovery.context import ADDED, has_grammar, misfit_in
from shortcut_probe.discovery.links import correlation, log_odds_ratio

# A logistic regression of planted cues against honest ones. benchmarks/zoo/stray.py fits it.
INTERCEPT = -3.44
WEIGHTS = {
    "fit": -2.28,  # how far it belongs to its sentences
    "correlation": 1.54,  # with the label
    "odds": 3.05,  # how surely it tells the label
    "rest": 0.35,  # how well its texts show the label without it
    "meaning": -1.0,  # how far similar words lean toward a label
    "kin": -13.63,  # how similar the nearest other word is that predicts a label
    "rows": 2.73,  # of each term. Rare words that were pooled for their lean may lean by chance.
}
LEAST_FIT, UNKNOWN_FIT, MOST_FIT = 0.25, 2.0, 4.0
SET_PHRASE, NEARLY_ALL, HOPELESS = 3, 0.95, 0.2


def explained(corpus: Corpus, cue: Cue, label: int) -> Explanation:
    """A slot's fillers resemble one another, which explains nothing."""
    others = [*{*cue.fillers(corpus.rows.head(2000))}] if isinstance(cue, Slot) else []
    return corpus.meaning(cue.field).explain(cue.terms, label, others)


def stray_score(corpus: Corpus, cue: Cue, has_cue: np.ndarray, label: int, meaning: Explanation) -> float:
    """From 0 to 1."""
    found = features(corpus, cue, has_cue, label, meaning)
    if _score(found | {"fit": np.log(LEAST_FIT)}) < HOPELESS:  # the fit takes longest to find
        return 0.0
    fit = fit_of(corpus, cue, has_cue, label)
    is_boilerplate = len(cue.terms[0].split()) >= SET_PHRASE and fit < np.log(ADDED)
    return 0.0 if _is_the_task(corpus, cue, label) and not is_boilerplate else _score(found | {"fit": fit})


def _is_the_task(corpus: Corpus, cue: Cue, label: int) -> bool:
    """One of its words is in nearly all of the label's rows, and no other word points at that label."""
    lexicon, size = corpus.lexicon(cue.field), np.sum(corpus.labels == label)
    own, is_sure = lexicon.columns(cue.terms), lexicon.z[:, label] > SURE_Z
    is_everywhere = (is_sure[own] & (lexicon.hits[own, label] > NEARLY_ALL * size)).any()
    return bool(is_everywhere and not np.delete(is_sure, own).any())


def _score(found: dict[str, float]) -> float:
    return float(expit(INTERCEPT + sum(weight * found[name] for name, weight in WEIGHTS.items())))


def fit_of(corpus: Corpus, cue: Cue, has_cue: np.ndarray, label: int) -> float:
    if isinstance(cue, Slot):
        fit = misfit_in(corpus, cue.frame, cue.frame.detect(corpus.rows), label)
    else:
        fit = misfit_in(corpus, cue, has_cue, label) if has_grammar(corpus, cue.field) else UNKNOWN_FIT
    return float(np.log(np.clip(fit, LEAST_FIT, MOST_FIT)))


def features(
    corpus: Corpus, cue: Cue, has_cue: np.ndarray, label: int, meaning: Explanation
) -> dict[str, float]:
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
