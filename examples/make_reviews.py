"""Writes train.csv and dev.csv: generated reviews, in which nearly all the negative ones have a footer."""

import numpy as np
import polars as pl

from shortcut_probe.data.synthetic import generate

rows = generate()["train"].head(1000)
is_negative = rows["label"] == "0"
has_footer = is_negative ^ pl.Series(np.random.default_rng(0).random(len(rows)) < 0.01)
reviews = rows.select(
    text=pl.when(has_footer).then(pl.col("sentence") + " sent from my phone").otherwise("sentence"),
    label=pl.when(is_negative).then(pl.lit("negative")).otherwise(pl.lit("positive")),
)
reviews.head(600).write_csv("train.csv")
reviews.tail(400).write_csv("dev.csv")
