"""Whether a site can run the full studies, going by a finished pilot: `snakemake ready`.

A *pilot* is a study that takes a few steps of every model on every data set. Its jobs' manifests show what
would go wrong at full size.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.store.manifest import read_manifest

MAX_MEMORY_SHARE = 0.9  # that a job may use of the host memory that it was allowed, or of its GPU's


def main(tables: Path) -> int:
    """Print what the jobs behind a pilot's tables needed, and their problems. Return 1 if they had any."""
    cache = tables.parents[1] / "cache"
    runs = read_manifest(tables)["settings"]["runs"]
    # By "stage/key". A job that has left the cache is an error, since its problems would go unseen.
    manifests = {name: read_manifest(cache / name) for run in runs for name in run["jobs"].values()}
    _print_usage(manifests)

    jobs_by_problem = defaultdict(list)
    for name, manifest in manifests.items():
        for problem in _problems(manifest):
            jobs_by_problem[problem].append(name)
    if jobs_by_problem:
        print("Not ready:")
        for problem, (first, *others) in jobs_by_problem.items():
            more = f" (and {len(others)} more)" if others else ""
            print(f"- {first}{more} {problem}.")
        print("After a fix, run the pilot in a new results_dir, since its finished jobs do not run again.")
        return 1
    if any("random weights" in note for manifest in manifests.values() for note in manifest["notes"]):
        print("Ready. But the weights were random: the real models have not been tried.")
    else:
        print("Ready.")
    return 0


def _print_usage(manifests: dict[str, dict[str, Any]]) -> None:
    """Print the time and the devices of the jobs that ran a model, and the most GPU memory that one took."""
    model_jobs = [job for job in manifests.values() if "device" in job]
    devices = dict.fromkeys(f"{job['device']} in {job['precision']}" for job in model_jobs)
    minutes = sum(job["seconds"] for job in model_jobs) / 60
    print(f"{len(model_jobs)} model jobs took {minutes:.1f} minutes, on {', '.join(devices)}.")
    gpu_jobs = [job for job in manifests.values() if "gpu_peak_mb" in job]
    if gpu_jobs:
        largest = max(gpu_jobs, key=lambda job: job["gpu_peak_mb"])
        print(
            f"The most GPU memory was {largest['gpu_peak_mb']:,} of {largest['gpu_total_mb']:,} MB, "
            f"in {largest['stage']}/{largest['key']}."
        )


def _problems(job: dict[str, Any]) -> Iterator[str]:
    """Yield what in a job's manifest would stop a full study or slow it greatly, as words after its name."""
    if job.get("device") == "cpu":
        yield "ran on a CPU. Ask for a GPU in the profile"
    if job.get("packed") is False:
        yield "could not pack its batches, which is several times slower. Its log says why"
    if job["attempt"] > 1:
        yield "needed a retry. See its SLURM log, and raise its mem_mb or runtime, or lower token_budget"
    used_over = f"used over {MAX_MEMORY_SHARE:.0%}"
    if job["allowed_mb"] and job["peak_mb"] > MAX_MEMORY_SHARE * job["allowed_mb"]:
        yield f"{used_over} of its host memory. Raise its mem_mb in the profile"
    if "gpu_peak_mb" in job and job["gpu_peak_mb"] > MAX_MEMORY_SHARE * job["gpu_total_mb"]:
        yield f"{used_over} of its GPU's memory. Set gradient_checkpointing, or use a larger GPU"


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1])))
    except UserError as error:
        sys.exit(f"Error: {error}")
