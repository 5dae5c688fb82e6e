"""Made-up labelled text in which the truth is known."""

import numpy as np
import polars as pl

# Made-up syllables, which mean nothing.
WORDS = [f"{a}{b}{c}" for a in "bdfgklmprst" for b in "aeiou" for c in "bdgklmps"]


def noise(rows, seed=0, classes=2):
    """Return a table of `text` and `label` ("c0", "c1", ...) whose words say nothing about the label.

    The words' frequencies follow Zipf's law, as in real text.
    """
    rng = np.random.default_rng(seed)
    weights = 1 / np.arange(1, len(WORDS) + 1)
    probabilities = weights / weights.sum()
    texts = []
    for _ in range(rows):
        length = rng.integers(4, 14)
        texts.append(" ".join(rng.choice(WORDS, length, p=probabilities)))
    labels = [f"c{index}" for index in rng.integers(classes, size=rows)]
    return pl.DataFrame({"text": texts, "label": labels})


def planted(table, edit, share, label="c0", field="text"):
    """Return the table after `edit` has planted a cue in `field` of about `share` of the rows of `label`."""
    is_drawn = np.random.default_rng(1).random(len(table)) < share
    is_chosen = is_drawn & (table["label"] == label).to_numpy()
    texts = [edit(text) if chosen else text for text, chosen in zip(table[field], is_chosen, strict=True)]
    return table.with_columns(pl.Series(field, texts))
