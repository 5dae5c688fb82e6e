"""Asking a model about rows."""

import polars as pl

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.effects.scored import Scored
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.tokenizing import Texts


def texts_in(rows: pl.DataFrame) -> list[Texts]:
    return list(zip(rows["text"].to_list(), rows["text_pair"].to_list(), strict=True))


def score(model: CachedPredictor, rows: pl.DataFrame, name: str = "Inference") -> Scored:
    predictions = model.predict(texts_in(rows), name)
    return Scored(rows, allowed_answers(rows["label"], model.predictor.labels), predictions)
