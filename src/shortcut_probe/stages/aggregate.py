"""Gather a study's runs into its tables."""

import logging
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.report.provenance import check_provenance, data_notes
from shortcut_probe.report.rendering import write_tables
from shortcut_probe.report.tables import RunResult, make_tables
from shortcut_probe.states.store import read_predictions
from shortcut_probe.study.job import Job
from shortcut_probe.study.manifest import read_manifest

logger = logging.getLogger(__name__)


def run(job: Job) -> dict[str, Any]:
    results = [_read(Path(job.context["cache"]), dict(run)) for run in job.settings["runs"]]
    warnings, facts = check_provenance(results)
    for warning in warnings:
        logger.warning("Warning: %s", warning)
    write_tables(make_tables(results), [*warnings, *data_notes(results)], Path(job.folder))
    return facts


def _read(cache: Path, cell: dict[str, Any]) -> RunResult:
    folders = {stage: cache / stage / key for stage, key in cell.pop("keys").items()}
    return RunResult(
        cell,
        {stage: read_manifest(folder) for stage, folder in folders.items()},
        final=read_predictions(folders["extract_final"]),
        tracked=read_predictions(folders["extract_snapshots"]),
        probes=pl.read_parquet(folders["probe"] / "metrics.parquet", glob=False),
    )
