"""An accuracy has Wilson's interval, which stays honest for rows that are weighted or related."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

from shortcut_probe import audit, compare
from shortcut_probe.stats import share

TRIALS = 1000


@pytest.mark.parametrize(("right", "rows"), [(28, 30), (0, 7), (7, 7), (1, 2), (451, 900)])
def test_plain_rows_get_wilsons_interval_with_or_without_trivial_weights_and_clusters(right, rows):
    hits = np.arange(rows) < right
    expected = 100 * np.array(binomtest(right, rows).proportion_ci(method="wilson"))
    for estimate in (share(hits), share(hits, np.full(rows, 3.0), np.arange(rows))):
        assert (estimate.low, estimate.high) == pytest.approx(expected)


@pytest.mark.parametrize("accuracy", [0.5, 0.9, 0.98])
@pytest.mark.parametrize("clusters", [30, 200])
@pytest.mark.parametrize(("size", "copying"), [(1, 0), (2, 1), (4, 0), (4, 0.7)])
@pytest.mark.parametrize("heavy_weight", [1, 10])
def test_the_interval_covers_the_true_accuracy(accuracy, clusters, size, copying, heavy_weight):
    """Each row copies its cluster's outcome with the chance `copying`. A tenth of the clusters are heavy."""
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(clusters), size)
    weights = np.where(cluster % 10 == 0, heavy_weight, 1)
    covered = 0
    for _ in range(TRIALS):
        shared = rng.random(clusters)[cluster]
        draws = np.where(rng.random(len(cluster)) < copying, shared, rng.random(len(cluster)))
        estimate = share(draws < accuracy, weights, cluster)
        covered += estimate.low <= 100 * accuracy <= estimate.high
    assert covered / TRIALS > 0.9


@pytest.mark.usefixtures("no_topics")
def test_an_audit_and_a_comparison_give_one_interval_for_one_accuracy():
    labels = ["p", "q"] * 50
    rows = pl.DataFrame({"text": [f"{label} {n}" for n, label in enumerate(labels)], "label": labels})

    def model(texts):
        return ["p" if text.endswith("9") else text[0] for text in texts]

    audited = audit(model, rows).accuracy
    compared = compare(model, model, rows, cues="word:zebra").a
    assert vars(compared.in_distribution) == pytest.approx(vars(audited))

    # The model gets every p right, and 40 of the 50 rows of q.
    group = compared.cues[0].groups["q, without the cue"]
    expected = 100 * np.array(binomtest(40, 50).proportion_ci(method="wilson"))
    assert (group.low, group.high) == pytest.approx(expected)
