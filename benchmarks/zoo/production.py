"""Audit a member with "production" text: unlabelled rows whose true labels only the zoo knows.

A model with a sampled or natural shortcut gets rows on which that shortcut fails, and its audit should fail.
An honest model gets rows with other shares of labels and topics, and its audit should still pass.
"""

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
from benchmarks.zoo.training import TEXT_COLUMNS, predict_with_confidence, tfidf_analyzer
from shortcut_probe import AuditResult
from shortcut_probe.stats import Estimate

MAX_ROWS = 800  # of production text
# An honest model's production is drawn from a pool of spare rows of this size, and is at most half of it.
MIN_POOL = 400
MAX_POOL = 4000
TOPICS = 5
MAX_WEIGHT = 4  # the most favoured label or topic is weighted this many times the least favoured


def production_rows(member: Member, data_dir: Path) -> pl.DataFrame | None:
    """Return the member's production rows, with their labels.

    Planted and retrained members have none, and neither do honest ones with too few spare rows.
    """
    fair = member.fair_rows(data_dir)
    if fair is not None:
        return fair.head(MAX_ROWS)
    if member.group != "honest" or member.seed:
        return None
    pool = member.spare_rows(data_dir).head(MAX_POOL)
    if len(pool) < MIN_POOL:
        return None
    return _sample_with_shifted_shares(pool, min(MAX_ROWS, len(pool) // 2))


def _sample_with_shifted_shares(pool: pl.DataFrame, size: int) -> pl.DataFrame:
    """Draw rows so that some labels and topics become commoner. The topics are k-means clusters of TF-IDF."""
    tfidf = TfidfVectorizer(analyzer=tfidf_analyzer(pool), min_df=2).fit_transform(pool["text"])
    vectors = normalize(TruncatedSVD(50, random_state=0).fit_transform(tfidf))
    topics = KMeans(TOPICS, random_state=0).fit_predict(vectors)
    _, labels = np.unique(pool["label"], return_inverse=True)
    rng = np.random.default_rng(0)
    weights = np.ones(len(pool))
    for groups in (topics, labels):
        group_weights = rng.permutation(np.geomspace(1, MAX_WEIGHT, groups.max() + 1))
        weights *= group_weights[groups]
    # Taking the smallest of these keys is weighted sampling without replacement.
    keys = rng.exponential(size=len(pool)) / weights
    return pool[np.argsort(keys)[:size]]


def audit_in_production(
    run_audit: Callable[..., AuditResult],
    model: str,
    data: pl.DataFrame,
    production: pl.DataFrame,
    is_true_cue: Callable[[Any], bool],
) -> dict[str, Any]:
    """Audit with production's texts, and return the forecast beside the true accuracy, in percent.

    `by_confidence` is the forecast to beat: average thresholded confidence (Garg et al., 2022). It finds the
    confidence under which as many rows of `data` lie as the model gets wrong, and counts the rows above it.
    """
    result = run_audit(unlabelled=production.select(TEXT_COLUMNS))
    data_predictions, data_confidence = predict_with_confidence(model, data)
    error_rate = np.mean(data_predictions != data["label"].to_numpy())
    threshold = np.quantile(data_confidence, error_rate)
    predictions, confidence = predict_with_confidence(model, production)
    true_accuracy = 100 * np.mean(predictions == production["label"].to_numpy())
    print(f"  with production: {result.sentence} Truly {true_accuracy:.0f}%.", flush=True)
    auc = result.production_auc
    return {
        "exit_code": result.exit_code(),
        "learned": any(cue.status == "learned" and is_true_cue(cue) for cue in result.cues),
        "truth": round(true_accuracy, 1),
        "forecast": rounded_interval(result.forecast),
        "auc": None if auc is None else round(auc, 2),
        "by_confidence": round(100 * np.mean(confidence > threshold), 1),
    }


def rounded_interval(estimate: Estimate | None) -> list[float] | None:
    """Return an estimate in the form in which the zoo stores it: [value, low, high], to one decimal."""
    if estimate is None:
        return None
    return [round(figure, 1) for figure in (estimate.value, estimate.low, estimate.high)]
