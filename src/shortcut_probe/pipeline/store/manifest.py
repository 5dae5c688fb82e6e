"""The `manifest.json` in every job's cache folder, which records how the folder was made.

It is written last, so it also marks the folder as whole.
"""

import os
import platform
import resource
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json, write_json
from shortcut_probe.migrations import upgraded_manifest
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import STAGES
from shortcut_probe.version import __version__

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
# Lists that the fetch stages start, and that every later job copies from its inputs. A commit is
# [the fetch's key, the name of the model or source, the commit's hash], and a note is a sentence for users.
INHERITED_ENTRIES = ("commits", "notes")
RECORDED_PACKAGES = ("torch", "transformers", "tokenizers", "accelerate", "numpy", "scikit-learn")


def write_manifest(job: Job, facts: dict[str, Any], seconds: float) -> None:
    """Mark a job as done. `facts` are the stage's own entries, such as the device, and override the rest."""
    packages = {"python": platform.python_version(), "shortcut-probe": __version__}
    packages |= {name: version(name) for name in RECORDED_PACKAGES}
    manifest = {
        "format_version": FORMAT_VERSION,
        "stage": job.stage,
        "stage_version": STAGES[job.stage].version,
        "key": job.key,
        "settings": job.settings,
        "packages": packages,
        # The time that a run spent on its extractions is in their own manifests.
        "seconds": round(seconds - facts.get("extraction_seconds", 0), 2),
        "finished": time.time(),
        "attempt": job.context.attempt,
        "peak_mb": peak_mb(),
        "allowed_mb": int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or None,
    }
    manifest |= {name: inherited(job, name) for name in INHERITED_ENTRIES}
    write_json(job.path(MANIFEST), manifest | facts)


def peak_mb() -> int:
    """Return the most memory that this process has held so far, in MiB."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak >> (20 if sys.platform == "darwin" else 10)  # macOS counts bytes, and Linux KiB


def is_done(job: Job) -> bool:
    """Return whether a job has finished. Its inputs may have been made again since."""
    return job.path(MANIFEST).exists()


def inherited(job: Job, name: str) -> list[Any]:
    """Return the "commits" or the "notes" in the manifests of a job's inputs, each once."""
    entries = [entry for role in job.inputs for entry in read_manifest(job.input(role))[name]]
    return [entry for index, entry in enumerate(entries) if entry not in entries[:index]]


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return a folder's manifest in today's format, whichever release wrote it."""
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
