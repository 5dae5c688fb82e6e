"""Project ordinary and challenge rows onto the first three principal components of both together."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.decomposition import PCA

from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.manifest import read_manifest
from shortcut_probe.pipeline.settings import Settings
from shortcut_probe.pipeline.store import read_last_layer, write_table

COMPONENTS = 10


def run(job: Job, settings: Settings) -> dict[str, Any]:
    tables, parts = zip(*map(_last_layer, job.inputs_like("states")), strict=True)
    states = np.concatenate(parts, dtype=np.float64)
    pca = PCA(min(COMPONENTS, *states.shape), svd_solver="covariance_eigh")
    points = pca.fit_transform(states)[:, :3].astype(np.float32)
    # A component's sign is arbitrary. Put the challenge rows below, so that the views of all models compare.
    points[:, 2] *= -1 if points[len(parts[0]) :, 2].mean() > 0 else 1
    write_table(
        job.path("points.parquet"), pl.concat(tables).hstack(pl.DataFrame(points, schema=["x", "y", "z"]))
    )
    return {"explained": pca.explained_variance_ratio_.tolist()}


def _last_layer(folder: Path) -> tuple[pl.DataFrame, np.ndarray]:
    rows, states = read_last_layer(folder)
    names = dict(enumerate(read_manifest(folder)["labels"]))
    return rows.select("set", "label", pl.col("prediction").replace_strict(names)), states
