"""The stages that make a study's tables and figures, and the test that its runs can stand in one table."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import polars as pl

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.analysis import LOSS_TABLE, load_analysis
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import LOSSES
from shortcut_probe.pipeline.settings import ReportSettings
from shortcut_probe.pipeline.stages.drawing import CURVES, Drawing
from shortcut_probe.pipeline.store.arrays import scan_table
from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_tables import once_each

logger = logging.getLogger(__name__)

POINTS = 200  # of a curve, at most


def aggregate(job: Job, settings: ReportSettings) -> dict[str, Any]:
    """Gather a study's runs into its tables."""
    cache = Path(str(job.context.study)).parent / "cache"
    results = [StoredRun(cache, run) for run in settings.runs]
    if not settings.allow_gaps:
        for result in results:
            for role in result.missing:
                read_manifest(result.folders[role])  # which says what is missing
    if all(result.missing for result in results):
        raise UserError("No run of this study has finished yet, so there is nothing to put in a table.")
    manifests = [manifest for result in results for manifest in result.manifests.values()]
    warnings, facts = check_provenance(manifests)
    warnings += [_describe_gap(result) for result in results if result.missing]
    for warning in warnings:
        logger.warning("Warning: %s", warning)
    write_report = resolve_name(load_analysis(settings.analysis).write_report)
    write_report(results, [*warnings, *data_notes(manifests)], Path(job.folder), settings.files)
    if LOSS_TABLE in settings.files:
        write_losses(results, job.path(LOSS_TABLE))
    return facts


def _describe_gap(run: StoredRun) -> str:
    """Return the warning about a run that has not finished."""
    first = run.folders[run.missing[0]]
    place = ", ".join(f"{key} {value}" for key, value in run.place.items())
    return f"Missing: {place}. Its first unfinished job is {first.parent.name}/{first.name}."


def figures(job: Job, settings: ReportSettings) -> dict[str, Any]:
    """Draw a study's figures from its tables, and put both into its report."""
    Drawing(Path(str(job.context.study)), settings.style).write(Path(job.folder).parent)
    return {}


def check_provenance(manifests: Sequence[dict[str, Any]]) -> tuple[list[str], dict[str, Any]]:
    """Warnings, and facts for the manifest. Refuses results from two commits of one model or source."""
    seen: dict[str, set[str]] = defaultdict(set)
    for manifest in manifests:
        for package, version in manifest["packages"].items():
            seen[f"versions of {package}"].add(version)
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
        "commits": _commits(manifests),
        "devices": sorted({manifest["device"] for manifest in manifests if "device" in manifest}),
        "precisions": sorted(seen["precisions"]),
    }
    return warnings, facts


def _commits(manifests: Sequence[dict[str, Any]]) -> list[list[str]]:
    examples: dict[str, dict[str, str]] = defaultdict(dict)
    for manifest in manifests:
        for _, name, commit in manifest["commits"]:
            examples[name].setdefault(commit, f"{manifest['stage']}/{manifest['key']}")
    for name, commits in examples.items():
        if len(commits) > 1:
            found = "; ".join(f"{commit} in {key}" for commit, key in commits.items())
            raise UserError(
                f"The runs use different commits of {name} ({found}), so they cannot be compared. Set its "
                "`revision` to one commit, or delete the other commit's folders from the cache."
            )
    return [
        list(entry) for entry in sorted({tuple(e) for manifest in manifests for e in manifest["commits"]})
    ]


def data_notes(manifests: Sequence[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(note for manifest in manifests for note in manifest["notes"]))


def write_losses(results: Sequence[StoredRun], path: Path) -> None:
    """A longer run has the means over equal stretches, each at its last step."""
    parts = []
    for result in results:
        if "run" in result.manifests and "repair" not in result.folders:  # a refit has the baseline's run
            losses = scan_table(result.folders["run"] / LOSSES).collect()
            stretch = (pl.col("step") - 1) // -(-len(losses) // POINTS)
            means = losses.group_by(stretch.alias("stretch"), maintain_order=True).agg(
                pl.max("step"), pl.mean(*CURVES)
            )
            cell = result.place | {"run": result.folders["run"].name}
            parts.append(
                means.select(*(pl.lit(value).alias(name) for name, value in cell.items()), "step", *CURVES)
            )
    table = (
        pl.concat(parts, how="diagonal_relaxed") if parts else pl.DataFrame(schema=["run", "step", *CURVES])
    )
    once_each(table).write_csv(path)
