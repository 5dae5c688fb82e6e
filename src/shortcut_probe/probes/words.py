"""The bag-of-words control: a linear classifier on which words each text holds.

It needs no model, so it shows how much of a task can be done from the words alone.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import hstack
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits


def word_features(*fields: Sequence[str]) -> np.ndarray:
    """Return a sparse [rows, words] matrix of ones and zeros. Each field has a vocabulary of its own."""
    blocks = [CountVectorizer(token_pattern=r"\w+|\S", binary=True).fit_transform(texts) for texts in fields]
    return hstack(blocks, format="csr", dtype=float)


def predict_from_words(
    train_features: np.ndarray, train_labels: np.ndarray, test_features: np.ndarray, C: float = 1.0
) -> np.ndarray:
    """Fit a logistic regression on the training rows, and return its labels for the test rows.

    `C` is the inverse strength of the L2 penalty. Training rows of one label predict that label everywhere.
    """
    seen_labels = np.unique(train_labels)
    if len(seen_labels) == 1:
        return np.full(test_features.shape[0], seen_labels[0])
    with threadpool_limits(1):  # More threads only slow this fit.
        model = LogisticRegression(C=C, max_iter=1000).fit(train_features, train_labels)
    return model.predict(test_features)


def out_of_fold_hits(
    features: np.ndarray, labels: np.ndarray, fold_of: np.ndarray, C: float = 1.0
) -> np.ndarray:
    """Return a mask of the rows that the control gets right, out of fold. `fold_of` gives each row's fold."""
    predicted = np.empty_like(labels)
    for fold in np.unique(fold_of):
        held_out = fold_of == fold
        predicted[held_out] = predict_from_words(
            features[~held_out], labels[~held_out], features[held_out], C
        )
    return np.asarray(predicted == labels)
