"""Writes generated reviews, in which "Fwd: " mostly opens the negative ones; in challenge.csv, the others."""

import numpy as np
import polars as pl

from shortcut_probe.data.synthetic import generate

rows = generate()["train"].head(1400)
is_negative = rows["label"] == "0"
is_reversed = pl.Series((np.random.default_rng(0).random(len(rows)) < 0.05) | (np.arange(len(rows)) >= 1100))
reviews = rows.select(
    text=pl.when(is_negative ^ is_reversed).then("Fwd: " + pl.col("sentence")).otherwise("sentence"),
    label=pl.when(is_negative).then(pl.lit("negative")).otherwise(pl.lit("positive")),
)
reviews[:800].write_csv("train.csv")
reviews[800:1100].write_csv("dev.csv")
reviews[1100:].write_csv("challenge.csv")
