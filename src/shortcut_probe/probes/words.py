"""The control that needs no model: a linear probe on which words each text holds."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import hstack
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits


def word_features(*fields: Sequence[str]) -> np.ndarray:
    """Sparse [rows, words]. Each field has a vocabulary of its own."""
    return hstack(
        [CountVectorizer(token_pattern=r"\w+|\S", binary=True).fit_transform(f) for f in fields], "csr", float
    )


def out_of_fold_accuracy(
    features: np.ndarray, labels: np.ndarray, fold_of: np.ndarray, C: float = 1.0
) -> float:
    predicted = np.empty_like(labels)
    for fold in np.unique(fold_of):
        held_out = fold_of == fold
        if len(seen := np.unique(labels[~held_out])) == 1:
            predicted[held_out] = seen[0]
        else:
            with threadpool_limits(1):  # more threads only slow it
                model = LogisticRegression(C=C, max_iter=1000).fit(features[~held_out], labels[~held_out])
            predicted[held_out] = model.predict(features[held_out])
    return float(np.mean(predicted == labels))
