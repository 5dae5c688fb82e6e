"""Write the study's three files of generated reviews.

In train.csv and dev.csv, "Fwd: " opens the negative reviews, with 5% of exceptions. In challenge.csv, it
opens the positive ones instead.
"""

import numpy as np
import polars as pl

from shortcut_probe.data.synthetic import generate

DEV_START = 800
CHALLENGE_START = 1100

rows = generate()["train"].head(1400)
is_negative = rows["label"] == "0"
is_exception = np.random.default_rng(0).random(len(rows)) < 0.05
is_challenge = np.arange(len(rows)) >= CHALLENGE_START
is_forwarded = is_negative != pl.Series(is_exception | is_challenge)
reviews = rows.select(
    text=pl.when(is_forwarded).then("Fwd: " + pl.col("sentence")).otherwise("sentence"),
    label=pl.when(is_negative).then(pl.lit("negative")).otherwise(pl.lit("positive")),
)
reviews[:DEV_START].write_csv("train.csv")
reviews[DEV_START:CHALLENGE_START].write_csv("dev.csv")
reviews[CHALLENGE_START:].write_csv("challenge.csv")
