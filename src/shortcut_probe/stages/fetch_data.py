"""Bring a source's rows into the cache, in one form wherever they came from."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import polars as pl

from shortcut_probe.data.rows import Split, normalise
from shortcut_probe.data.sources import read_parquet, read_repository
from shortcut_probe.errors import UserError
from shortcut_probe.hub import dataset_commit
from shortcut_probe.stages.inputs import ROWS
from shortcut_probe.study.job import Job
from shortcut_probe.study.registry import SOURCES, Source


def run(job: Job) -> dict[str, Any]:
    source = SOURCES[job.settings["source"]]
    splits, commit = _read(job, source)
    tables, counts = [], {}
    for name, split in splits.items():
        rows, counts[name] = normalise(name, split, source.text_columns, source.labels)
        if rows.is_empty() and name not in source.evaluation_splits[1:]:
            raise UserError(f"{split.origin} has no row with both a text and a label. Check its columns.")
        tables.append(rows.with_columns(split=pl.lit(name)))
    pl.concat(tables).write_parquet(job.path(ROWS))
    return {"data_commit": commit, "splits": counts}


def _read(job: Job, source: Source) -> tuple[dict[str, Split], str | None]:
    if source.generator:
        return resolve_name(source.generator)(), None
    if "paths" in job.context:
        return {name: read_parquet(Path(path)) for name, path in job.context["paths"].items()}, None
    assert source.hub
    names = ("train", *source.evaluation_splits)
    if "clone" in job.context:
        return read_repository(job.context["clone"], source.hub[1], None, names), None
    commit = dataset_commit(job.settings["id"], job.settings["revision"])
    return read_repository(job.settings["id"], source.hub[1], commit, names), commit
