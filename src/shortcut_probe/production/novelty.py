"""Testing whether production's text is of another kind than the labelled rows.

Both the forecast and the test of a cue's link assume that each label is written in production as it is in
the labelled rows. A bag of words that can tell the two apart shows that this is false.
"""

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from threadpoolctl import threadpool_limits

from shortcut_probe.cues.text.embeddings import load_encoder
from shortcut_probe.cues.text.tokens import TOKEN

ANOTHER_KIND = 0.7  # the AUC from which production counts as another kind of text
CHANCE = 0.5  # the AUC of texts that cannot be told apart
NEIGHBOURS = 5  # the labelled texts that each of production's is set against
FOLDS = 5
MIN_TEXTS = 20  # that each file has and the other lacks, for the test to be made


def novelty_auc(
    known: pl.Series,
    new: pl.Series,
    known_answers: np.ndarray,
    new_answers: np.ndarray,
    weights: np.ndarray,
    encoder: str,
) -> float:
    """Return the AUC with which a bag of words tells the `new` texts from the `known` texts most like them.

    The known texts are those of --data, and the new ones are production's. Each new text is set against the
    known texts that are nearest in meaning and get the same answer from the model. So other shares of labels
    or of topics leave the result near 0.5. `weights` has one entry for each new text, and `encoder` names
    the model whose sentence vectors measure nearness.
    """
    # A text that both files hold would be trained on under one name and scored under the other.
    only_known = ~known.is_in(new.implode()).to_numpy()
    only_new = ~new.is_in(known.implode()).to_numpy()
    if min(only_known.sum(), only_new.sum()) < MIN_TEXTS:
        return CHANCE
    known = known.filter(only_known)
    new = new.filter(only_new)
    known_scores, new_scores = _newness(known, new)

    vectors = load_encoder(encoder).vectors
    similarity = vectors(new) @ vectors(known).T
    has_same_answer = new_answers[only_new, None] == known_answers[only_known]
    # A cosine spans 2, so every text with the same answer comes before any other.
    nearest = np.argpartition(-(similarity + 2 * has_same_answer), NEIGHBOURS)[:, :NEIGHBOURS]
    wins = (np.sign(new_scores[:, None] - known_scores[nearest]) + 1) / 2  # a tie is half a win
    return float(np.average(wins.mean(1), weights=weights[only_new]))


def _newness(known: pl.Series, new: pl.Series) -> list[np.ndarray]:
    """Score how much each text looks like the new ones, by a classifier that was not trained on it.

    Return the known texts' scores and the new texts'. Letter case and punctuation are kept, since a change in
    either can sway a model.
    """
    tokens = pl.concat([known.alias(""), new.alias("")]).str.extract_all(TOKEN).to_list()
    features = TfidfVectorizer(analyzer=list, sublinear_tf=True).fit_transform(tokens)
    is_new = np.arange(len(tokens)) >= len(known)
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    classifier = LogisticRegression(C=3, max_iter=1000)
    with threadpool_limits(1):  # more threads only slow it
        scores = cross_val_predict(classifier, features, is_new, cv=folds, method="decision_function")
    return np.split(scores, [len(known)])
