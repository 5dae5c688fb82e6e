"""The files through which stages hand things on."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import polars as pl

from shortcut_probe.cues.shortcuts import Shortcut, own
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.manifest import read_manifest
from shortcut_probe.pipeline.own import OwnShortcut
from shortcut_probe.pipeline.registry import SHORTCUTS
from shortcut_probe.pipeline.settings import Variant
from shortcut_probe.pipeline.store import METRICS, scan_table, write_table

ROWS = "rows.parquet"
RANDOM_MODEL = "random"


def scan_rows(folder: Path) -> pl.LazyFrame:
    return scan_table(folder / ROWS)


def read_rows(folder: Path) -> pl.DataFrame:
    return scan_rows(folder).collect()


def write_rows(job: Job, rows: pl.DataFrame) -> None:
    write_table(job.path(ROWS), rows)


def write_metrics(job: Job, rows: Sequence[tuple[Any, ...]]) -> None:
    schema = {"step": pl.Int64, "set": pl.String, "layer": pl.Int64, "metric": pl.String, "value": pl.Float64}
    write_table(job.path(METRICS), pl.DataFrame(rows, schema=schema, orient="row"))


def task_labels(job: Job, labels: list[str]) -> list[str]:
    """Those of a user's own file are not known until it has been read."""
    role = "source" if "source" in job.inputs else "dataset"
    return list(labels or read_manifest(job.input(role))["labels"])


def make_shortcut(variant: Variant, train: pl.DataFrame, labels: Sequence[str]) -> Shortcut:
    if variant.name in SHORTCUTS:
        return resolve_name(SHORTCUTS[variant.name].code)(train, labels, **variant.options)
    keys = OwnShortcut.model_validate(variant.options)
    return own(train, labels, keys.spec, keys.label, keys.edit)


def pretrained_folder(job: Job) -> Path:
    if job.context.model_folder:
        return Path(job.context.model_folder)
    from shortcut_probe.hub import cached_model  # not at the top: the data stages have no use for it

    fetched = read_manifest(job.input("model"))
    if fetched["settings"].get("random"):
        return job.input("model") / RANDOM_MODEL
    repository = fetched["settings"]["id"]
    if folder := cached_model(repository, fetched["commit"]):
        return folder
    raise UserError(
        f"The model {repository} is no longer in the Hugging Face cache. "
        f"Delete {job.input('model')} and run snakemake again, which downloads it."
    )
