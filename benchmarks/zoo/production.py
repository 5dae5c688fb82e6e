"""Auditing a member with unlabelled rows, whose labels only the zoo knows."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from benchmarks.zoo.members import Member
from benchmarks.zoo.training import answers_and_confidence
from shortcut_probe import AuditResult

ROWS, FEWEST, POOL, TOPICS, RATIO = 800, 200, 4000, 5, 4


def production_rows(member: Member, data_dir: Path) -> pl.DataFrame | None:
    """For an honest model, each label and each topic is made up to four times as common as another."""
    if (fair := member.fair_rows(data_dir)) is not None:
        return fair.head(ROWS)
    if (
        member.group != "honest"
        or member.seed
        or len(rows := member.spare_rows(data_dir).head(POOL)) < 2 * FEWEST
    ):
        return None
    is_spaced = rows["text"].str.contains(" ").to_numpy().mean() > 0.5
    words = TfidfVectorizer(analyzer="word" if is_spaced else "char", min_df=2).fit_transform(rows["text"])
    topics = KMeans(TOPICS, random_state=0).fit_predict(
        normalize(TruncatedSVD(50, random_state=0).fit_transform(words))
    )
    rng, labels = np.random.default_rng(0), np.unique(rows["label"], return_inverse=True)[1]
    weights = np.prod([rng.permutation(np.geomspace(1, RATIO, g.max() + 1))[g] for g in (topics, labels)], 0)
    return rows[np.argsort(rng.exponential(size=len(rows)) / weights)[: min(ROWS, len(rows) // 2)]]


def in_production(
    run: Callable[..., AuditResult],
    model: str,
    data: pl.DataFrame,
    rows: pl.DataFrame,
    is_right: Callable[[Any], bool],
) -> dict[str, Any]:
    """Thresholded confidence (Garg et al., 2022) is the forecast to beat."""
    result = run(unlabelled=rows.select(pl.col("^text.*$")))
    (on_data, known), (said, confidence) = (answers_and_confidence(model, part) for part in (data, rows))
    threshold = np.quantile(known, np.mean(on_data != data["label"].to_numpy()))
    truth = 100 * np.mean(said == rows["label"].to_numpy())
    print(f"  with production: {result.sentence} Truly {truth:.0f}%.", flush=True)
    forecast = result.forecast
    return {
        "exit_code": result.exit_code(),
        "learned": any(cue.status == "learned" and is_right(cue) for cue in result.cues),
        "truth": round(truth, 1),
        "forecast": forecast
        and [round(figure, 1) for figure in (forecast.value, forecast.low, forecast.high)],
        "auc": result.production_auc and round(result.production_auc, 2),
        "by_confidence": round(100 * np.mean(confidence > threshold), 1),
    }
