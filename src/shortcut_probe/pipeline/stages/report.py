"""The last two stages, which make a study's tables and figures.

`papers/` lays out the results. Here are the test that the runs can be compared, the record of what they were
made with, and the table of training losses.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import polars as pl
import yaml

from shortcut_probe.errors import UserError
from shortcut_probe.files import write_json
from shortcut_probe.pipeline.analysis import (
    CONFIG_FILE,
    LOSS_TABLE,
    REPORT_WRITER,
    VERSIONS_FILE,
    load_analysis,
)
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import ReportSettings
from shortcut_probe.pipeline.stages.drawing import CURVES, Drawing
from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_tables import merge_shared_rows
from shortcut_probe.report.spreadsheets import write_csv

logger = logging.getLogger(__name__)

CONFIG_HEADING = "# The config that these tables were made with, with every default filled in.\n"
MAX_CURVE_POINTS = 200  # for each run, in the table of losses


def aggregate(job: Job, settings: ReportSettings) -> dict[str, Any]:
    """Gather a study's runs into its tables. With `allow_gaps`, an unfinished run is only a warning."""
    cache = Path(str(job.context.study)).parent / "cache"
    runs = [StoredRun(cache, planned) for planned in settings.runs]
    unfinished = [run for run in runs if run.missing]
    if unfinished and not settings.allow_gaps:
        first = unfinished[0]
        read_manifest(first.folders[first.missing[0]])  # raises the error that says what is missing
    if len(unfinished) == len(runs):
        raise UserError("No run of this study has finished yet, so there is nothing to put in a table.")

    manifests = [manifest for run in runs for manifest in run.manifests.values()]
    warnings, facts = _check_provenance(manifests)
    if settings.targets:
        lacking = f"lack {len(unfinished)} of the study's {len(runs)} runs, and " if unfinished else ""
        warnings.append(
            f"Only the jobs for {' and '.join(settings.targets)} were asked for. The other tables "
            f"{lacking}may lack LS. To add the rest, run snakemake with no target."
        )
    else:
        warnings += [_describe_gap(run) for run in unfinished]
    for warning in warnings:
        logger.warning("Warning: %s", warning)
    notes = dict.fromkeys(note for manifest in manifests for note in manifest["notes"])
    write_report = resolve_name(REPORT_WRITER)
    write_report(
        load_analysis(settings.analysis), runs, [*warnings, *notes], Path(job.folder), settings.files
    )
    config = yaml.safe_dump(job.context.config, sort_keys=False, allow_unicode=True, default_flow_style=None)
    job.path(CONFIG_FILE).write_text(CONFIG_HEADING + config, encoding="utf-8")
    write_json(job.path(VERSIONS_FILE), _versions(manifests, facts))
    if LOSS_TABLE in settings.files:
        _write_losses(runs, job.path(LOSS_TABLE))
    return facts


def figures(job: Job, settings: ReportSettings) -> dict[str, Any]:
    """Draw a study's figures from its tables, and put both into its report."""
    drawing = Drawing(Path(str(job.context.study)), settings.style)
    drawing.names = settings.figures
    drawing.write(Path(job.folder).parent)
    return {}


def _describe_gap(run: StoredRun) -> str:
    """Return the warning about a run that has not finished."""
    first = run.folders[run.missing[0]]
    place = ", ".join(f"{key} {value}" for key, value in run.place.items())
    return f"Missing: {place}. Its first unfinished job is {first.parent.name}/{first.name}."


def _check_provenance(manifests: Sequence[dict[str, Any]]) -> tuple[list[str], dict[str, Any]]:
    """Test whether the jobs with these manifests were made alike, so that their results can be compared.

    Return warnings about mixed package versions or precisions, and the entries for the tables' manifest.
    """
    _require_single_commits(manifests)
    seen: dict[str, set[str]] = defaultdict(set)
    # Only the jobs of one stage are compared, since a container runs some stages with its own packages.
    by_stage: dict[tuple[str, str], set[str]] = defaultdict(set)
    for manifest in manifests:
        for package, version in manifest["packages"].items():
            versions = by_stage[package, manifest["stage"]]
            versions.add(version)
            if len(versions) > 1:
                seen[f"versions of {package}"] |= versions
        # Early snapshots are read in fp32 on purpose, whatever their run's precision.
        is_early = manifest["stage"] == "extract_snapshots" and manifest["settings"].get("fp32_snapshots")
        if "precision" in manifest and not is_early:
            seen["precisions"].add(manifest["precision"])
    warnings = [
        f"The runs were made with different {what} ({', '.join(sorted(values))}), so small differences "
        "between them may come from that."
        for what, values in seen.items()
        if len(values) > 1
    ]
    facts = {
        "commits": sorted({tuple(entry) for manifest in manifests for entry in manifest["commits"]}),
        "devices": sorted({manifest["device"] for manifest in manifests if "device" in manifest}),
        "precisions": sorted(seen["precisions"]),
    }
    return warnings, facts


def _versions(manifests: Sequence[dict[str, Any]], facts: dict[str, Any]) -> dict[str, Any]:
    """Return what the results were made with: each package's versions, the hub's commits and the hardware."""
    versions = defaultdict(set)
    for manifest in manifests:
        for package, version in manifest["packages"].items():
            versions[package].add(version)
    return {
        "packages": {package: sorted(used) for package, used in versions.items()},
        "commits": {name: commit for _, name, commit in facts["commits"]},
        "devices": facts["devices"],
        "precisions": facts["precisions"],
    }


def _require_single_commits(manifests: Sequence[dict[str, Any]]) -> None:
    """Refuse results from two commits of one model or source.

    A key holds a revision such as "main", which may have moved on the hub between two jobs.
    """
    first_jobs: dict[str, dict[str, str]] = defaultdict(dict)  # by model or source, and then by commit
    for manifest in manifests:
        for _, name, commit in manifest["commits"]:
            first_jobs[name].setdefault(commit, f"{manifest['stage']}/{manifest['key']}")
    for name, jobs in first_jobs.items():
        if len(jobs) > 1:
            examples = "; ".join(f"{commit} in {job}" for commit, job in jobs.items())
            raise UserError(
                f"The runs use different commits of {name} ({examples}), so they cannot be compared. Set its "
                "`revision` to one commit, or delete the other commit's folders from the cache."
            )


def _write_losses(runs: Sequence[StoredRun], path: Path) -> None:
    """Write a CSV with the training curves of every run that trained a model.

    A run of over MAX_CURVE_POINTS steps gets the means over equal windows of steps, each at its last step.
    """
    curves = []
    for run in runs:
        if "run" not in run.manifests or "repair" in run.folders:  # a refit has only the baseline's curve
            continue
        losses = run.losses
        window = (pl.col("step") - 1) // math.ceil(len(losses) / MAX_CURVE_POINTS)
        means = losses.group_by(window=window, maintain_order=True).agg(pl.max("step"), pl.mean(*CURVES))
        place = run.place | {"run": run.key}
        place_columns = [pl.lit(value).alias(name) for name, value in place.items()]
        curves.append(means.select(*place_columns, "step", *CURVES))
    if curves:
        table = pl.concat(curves, how="diagonal_relaxed")
    else:
        table = pl.DataFrame(schema=["run", "step", *CURVES])
    write_csv(merge_shared_rows(table), path, decimals=None)
