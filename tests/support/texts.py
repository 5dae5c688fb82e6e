"""Made-up labelled text in which the truth is known."""

import numpy as np
import polars as pl

WORDS = [f"{a}{b}{c}" for a in "bdfgklmprst" for b in "aeiou" for c in "bdgklmps"]


def noise(rows, seed=0, classes=2):
    """Words that say nothing about the label."""
    rng = np.random.default_rng(seed)
    weights = 1 / np.arange(1, len(WORDS) + 1)
    texts = [" ".join(rng.choice(WORDS, rng.integers(4, 14), p=weights / weights.sum())) for _ in range(rows)]
    return pl.DataFrame({"text": texts, "label": [f"c{n}" for n in rng.integers(classes, size=rows)]})


def planted(table, edit, share, label="c0", field="text"):
    """`edit` is applied to about `share` of the rows that have `label`."""
    chosen = (np.random.default_rng(1).random(len(table)) < share) & (table["label"] == label).to_numpy()
    return table.with_columns(
        pl.Series(
            field, [edit(text) if hit else text for text, hit in zip(table[field], chosen, strict=True)]
        )
    )
