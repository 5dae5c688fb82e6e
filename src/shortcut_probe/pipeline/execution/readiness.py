"""Whether a site can run the full studies, going by a finished pilot: `snakemake ready`."""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.pipeline.store.stored_run import StoredRun

FULL = 0.9  # of the memory that a job was allowed, or of its GPU's


def problems(manifests: Sequence[dict[str, Any]]) -> list[str]:
    """What would stop a full study, or make it far slower."""
    tests = {
        "ran on a CPU. Ask for a GPU in the profile": lambda job: job.get("device") == "cpu",
        "could not pack its batches, which is several times slower. Its log says why": lambda job: (
            job.get("packed") is False
        ),
        "needed a retry. See its SLURM log, and raise its mem_mb or runtime, or lower token_budget": (
            lambda job: job["attempt"] > 1
        ),
        f"used over {FULL:.0%} of its host memory. Raise its mem_mb in the profile": lambda job: (
            job["allowed_mb"] and job["peak_mb"] > FULL * job["allowed_mb"]
        ),
        f"used over {FULL:.0%} of its GPU's memory. Set gradient_checkpointing, or use a larger GPU": (
            lambda job: "gpu_peak_mb" in job and job["gpu_peak_mb"] > FULL * job["gpu_total_mb"]
        ),
    }
    found = []
    for problem, test in tests.items():
        if jobs := [*filter(test, manifests)]:
            others = f" (and {len(jobs) - 1} more)" if jobs[1:] else ""
            found.append(f"{jobs[0]['stage']}/{jobs[0]['key']}{others} {problem}.")
    return found


def main(tables: Path) -> int:
    runs = read_manifest(tables)["settings"]["runs"]
    results = [StoredRun(tables.parents[1] / "cache", run) for run in runs]
    jobs = [*{(job["stage"], job["key"]): job for run in results for job in run.manifests.values()}.values()]
    devices = Counter(f"{job['device']} in {job['precision']}" for job in jobs if "device" in job)
    minutes = sum(job["seconds"] for job in jobs if "device" in job) / 60
    print(f"{devices.total()} model jobs took {minutes:.1f} minutes, on {', '.join(devices)}.")
    if on_gpus := [job for job in jobs if "gpu_peak_mb" in job]:
        largest = max(on_gpus, key=lambda job: job["gpu_peak_mb"])
        print(
            f"The most GPU memory was {largest['gpu_peak_mb']:,} of {largest['gpu_total_mb']:,} MB, "
            f"in {largest['stage']}/{largest['key']}."
        )
    if found := problems(jobs):
        print("Not ready:", *found, sep="\n- ")
        print("After a fix, run the pilot in a new results_dir, since its finished jobs do not run again.")
        return 1
    is_random = any("random weights" in note for job in jobs for note in job["notes"])
    print(
        "Ready." + (" But the weights were random: the real models have not been tried." if is_random else "")
    )
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
