"""The record that every artefact carries. It is written last, so it also marks the artefact as whole."""

import os
import platform
import resource
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from shortcut_probe import __version__
from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json, write_json
from shortcut_probe.migrations import upgraded_manifest
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import STAGES

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
# What the fetch stages found passes to everything made from it: [fetch key, name, commit], and sentences.
HANDED_DOWN = ("commits", "notes")
PACKAGES = ("torch", "transformers", "tokenizers", "accelerate", "numpy", "scikit-learn")


def write_manifest(job: Job, facts: dict[str, Any], seconds: float) -> None:
    """`facts` are what the stage found out: the device, row counts."""
    manifest = {
        "format_version": FORMAT_VERSION,
        "stage": job.stage,
        "stage_version": STAGES[job.stage].version,
        "key": job.key,
        "settings": job.settings,
        "packages": {"python": platform.python_version(), "shortcut-probe": __version__}
        | {name: version(name) for name in PACKAGES},
        "seconds": round(seconds - facts.get("extraction_seconds", 0), 2),
        "finished": time.time(),
        "attempt": job.context.attempt,
        "peak_mb": peak_mb(),
        "allowed_mb": int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or None,
    }
    handed_down = {name: inherited(job, name) for name in HANDED_DOWN}
    write_json(job.path(MANIFEST), manifest | handed_down | facts)


def peak_mb() -> int:
    """Of this process's memory, so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def is_done(job: Job) -> bool:
    return job.path(MANIFEST).exists()


def inherited(job: Job, name: str) -> list[Any]:
    """One of HANDED_DOWN, gathered from the job's inputs."""
    entries = [entry for role in job.inputs for entry in read_manifest(job.input(role))[name]]
    return [entry for index, entry in enumerate(entries) if entry not in entries[:index]]


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest: dict[str, Any] = read_json(path)
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Run snakemake again, which rebuilds it.") from None
    except ValueError:
        raise UserError(f"{path} is damaged. Delete {folder} and run snakemake again.") from None
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer shortcut-probe. Upgrade to read it.")
    return upgraded_manifest(manifest)


def study_settings(folder: Path) -> dict[str, Any]:
    if not (folder / "tables" / MANIFEST).is_file():
        raise UserError(
            f"{folder} has no tables/{MANIFEST}. Name the folder of a study whose tables have been made, "
            "such as results/demo."
        )
    return dict(read_manifest(folder / "tables")["settings"])
