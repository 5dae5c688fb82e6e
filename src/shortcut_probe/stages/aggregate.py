"""Gather a study's runs into its tables."""

import logging
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.report.provenance import check_provenance, data_notes
from shortcut_probe.report.rendering import write_tables
from shortcut_probe.report.tables import RunResult, make_tables, shortfalls
from shortcut_probe.stages.artefacts import read_metrics
from shortcut_probe.states.store import read_predictions
from shortcut_probe.study.job import Job
from shortcut_probe.study.manifest import read_manifest

logger = logging.getLogger(__name__)


def run(job: Job) -> dict[str, Any]:
    results = [_read(Path(job.context["cache"]), dict(run)) for run in job.settings["runs"]]
    manifests = [manifest for result in results for manifest in result.manifests.values()]
    warnings, facts = check_provenance(manifests)
    for warning in warnings:
        logger.warning("Warning: %s", warning)
    notes = [*warnings, *data_notes(manifests), *shortfalls(results)]
    write_tables(make_tables(results), notes, Path(job.folder))
    return facts


def _read(cache: Path, cell: dict[str, Any]) -> RunResult:
    folders = {role: cache / name for role, name in cell.pop("jobs").items()}
    return RunResult(
        cell,
        {role: read_manifest(folder) for role, folder in folders.items()},
        final=read_predictions(folders["final"]),
        tracked=pl.concat(read_predictions(folders[role]) for role in ("untuned", "snapshots")),
        probes=pl.concat(read_metrics(folders[role]) for role in ("untuned_probe", "probe")),
    )
