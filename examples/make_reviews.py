"""Write train.csv and dev.csv for docs/tutorial.md: generated reviews with a shortcut in them.

Nearly all negative reviews end in a footer, and nearly no positive ones do.
"""

import numpy as np
import polars as pl

from shortcut_probe.data.synthetic import generate

FOOTER = " sent from my phone"
EXCEPTION_SHARE = 0.01  # in this share of the rows, the footer points at the wrong label

rows = generate()["train"].head(1000)
is_negative = rows["label"] == "0"
is_exception = pl.Series(np.random.default_rng(0).random(len(rows)) < EXCEPTION_SHARE)
has_footer = is_negative != is_exception
reviews = rows.select(
    text=pl.when(has_footer).then(pl.col("sentence") + FOOTER).otherwise("sentence"),
    label=pl.when(is_negative).then(pl.lit("negative")).otherwise(pl.lit("positive")),
)
reviews.head(600).write_csv("train.csv")
reviews.tail(400).write_csv("dev.csv")
