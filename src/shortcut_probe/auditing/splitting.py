"""Keeping related rows on one side of every split."""

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer

from shortcut_probe.cues.tokens import TOKEN
from shortcut_probe.probes.separability import assign_folds, family_folds

DERIVED = 0.7  # a challenge text with this cosine to one of the data is taken to be an edit of it


def with_split_groups(
    data: pl.DataFrame, challenge: pl.DataFrame | None
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """A split group is the rows with one first text, in either file, and all of their edits."""
    texts = data["text"] if challenge is None else pl.concat([data["text"], challenge["text"]])
    groups = texts.str.to_lowercase().rank("dense").cast(pl.Int64).to_numpy()
    own, others = groups[: len(data)], groups[len(data) :]
    if challenge is not None:
        vectors = TfidfVectorizer(token_pattern=TOKEN, dtype=np.float32).fit_transform(texts)
        cosines = vectors[len(data) :] @ vectors[: len(data)].T
        is_derived = (cosines.max(1).toarray().ravel() > DERIVED) & ~np.isin(others, own)
        challenge = challenge.with_columns(
            split_group=np.where(is_derived, own[np.ravel(cosines.argmax(1))], others)
        )
    return data.with_columns(split_group=own), challenge


def folds_apart(
    split_groups: np.ndarray, families: np.ndarray | None, labels: np.ndarray, count: int
) -> np.ndarray:
    """Each row's fold. Folds share no family and no split group: a row that would join two gets -1."""
    own = assign_folds(split_groups, count, 0)
    if families is None:
        return own
    folds, members = family_folds(families, labels, count, 0), np.unique(split_groups, return_inverse=True)[1]
    votes = np.zeros((members.max() + 1, count))
    np.add.at(votes, (members, folds), 1)
    votes[members, own] += 0.5  # for ties
    return np.where(votes.argmax(1)[members] == folds, folds, -1)
