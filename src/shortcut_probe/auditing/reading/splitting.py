"""Keeping related rows on the same side of every split into rows to fit and rows to score.

Otherwise a probe or a new head could be scored on a near copy of a row that it was fitted on. A *split group*
is all rows that share a first text, with their edits. A *family* is the rows that share a value of --family,
such as a template.
"""

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer

from shortcut_probe.cues.text.tokens import TOKEN
from shortcut_probe.probes.separability import assign_folds, family_folds

EDIT_COSINE = 0.7  # a challenge text that is nearer than this to a text of --data counts as an edit of it


def with_split_groups(
    data: pl.DataFrame, challenge: pl.DataFrame | None
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """Add the integer column `split_group` to both tables. A group may have rows in both."""
    texts = data["text"] if challenge is None else pl.concat([data["text"], challenge["text"]])
    groups = texts.str.to_lowercase().rank("dense").cast(pl.Int64).to_numpy()
    data_groups, challenge_groups = np.split(groups, [len(data)])
    if challenge is not None:
        vectors = TfidfVectorizer(token_pattern=TOKEN, dtype=np.float32).fit_transform(texts)
        cosines = vectors[len(data) :] @ vectors[: len(data)].T  # sparse: [challenge rows, data rows]
        nearest_group = data_groups[np.ravel(cosines.argmax(1))]
        is_near = cosines.max(1).toarray().ravel() > EDIT_COSINE
        is_edit = is_near & ~np.isin(challenge_groups, data_groups)
        challenge = challenge.with_columns(split_group=np.where(is_edit, nearest_group, challenge_groups))
    return data.with_columns(split_group=data_groups), challenge


def folds_apart(
    split_groups: np.ndarray, families: np.ndarray | None, labels: np.ndarray, count: int
) -> np.ndarray:
    """Return each row's fold, out of `count`, such that no two folds share a family or a split group.

    Families are dealt to the folds first, and each split group goes where most of its rows went. A row whose
    family and split group are then in different folds gets -1, and must be left out.
    """
    by_group = assign_folds(split_groups, count, 0)
    if families is None:
        return by_group
    by_family = family_folds(families, labels, count, 0)
    _, group_of_row = np.unique(split_groups, return_inverse=True)
    votes = np.zeros((group_of_row.max() + 1, count))
    np.add.at(votes, (group_of_row, by_family), 1)
    votes[group_of_row, by_group] += 0.5  # breaks ties
    return np.where(votes.argmax(1)[group_of_row] == by_family, by_family, -1)
