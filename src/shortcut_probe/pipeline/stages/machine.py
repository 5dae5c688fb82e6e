"""How a running job deals with the machine that it was given: its GPUs, and SLURM's time limit.

A long run goes back into SLURM's queue before the limit, and so takes as many turns as it needs.
"""

import fcntl
import logging
import math
import os
import platform
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from pathlib import Path

from shortcut_probe.errors import UserError, first_line
from shortcut_probe.pipeline.estimates.gpus import USABLE_GPU_SHARE
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.stages.scratch import work_folders
from shortcut_probe.pipeline.store.model_size import ModelSize

# Environment variables.
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
ALLOW_CPU = "SHORTCUT_PROBE_ALLOW_CPU"  # lets a job that was given a GPU run without it
SLURM_GPU_VARIABLES = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS")  # one is set if it was given any
OWN_SUBMISSION = "SHORTCUT_PROBE_SUBMITTED"  # the rules set it. A user's own allocation is never requeued.

# A run keeps this share of its time for saving its state, but no more than these seconds.
SAVING_SHARE = 0.25
MAX_SAVING_SECONDS = 600
KILL_SECONDS = 120  # how long a requeued job waits for SLURM to end it

logger = logging.getLogger(__name__)


def require_given_gpu() -> None:
    """Fail at once if SLURM has given this job a GPU that torch cannot use.

    torch would only warn, and the job would hold the GPU while it crawls on the CPU.
    """
    if os.environ.get(ALLOW_CPU) or not any(os.environ.get(name) for name in SLURM_GPU_VARIABLES):
        return
    import torch

    try:
        (torch.ones(1, device="cuda") + 1).item()
    except (RuntimeError, AssertionError) as error:
        build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "a build for CPUs"
        raise UserError(
            f"This job was given a GPU that torch {torch.__version__}, {build}, cannot use "
            f"({first_line(error)}). Install a build for the CUDA version that `nvidia-smi` shows on a GPU "
            "node. For drivers before 580, or a V100: pip install --force-reinstall torch --index-url "
            f"https://download.pytorch.org/whl/cu126. To use the CPU even so, set {ALLOW_CPU}=1."
        ) from None


def gpu_locks() -> Path:
    """Return the folder in which this project's jobs on this machine say which GPUs they use."""
    return Path(".snakemake", "gpus", platform.node())


@contextmanager
def least_used_gpus(needed: int, locks: Path) -> Iterator[None]:
    """Show torch only the `needed` GPUs that the fewest of our jobs are using, if there is a choice.

    The GPUs are divided into sets of that size. Each job locks the first free one of the numbered files in
    `locks`, and the numbers take turns among the sets. The system frees the lock of a job that is killed.
    """
    gpus = _visible_gpus()
    gpu_sets = [gpus[start : start + needed] for start in range(0, len(gpus) - needed + 1, needed)]
    if len(gpu_sets) < 2:
        yield
        return
    locks.mkdir(parents=True, exist_ok=True)
    for slot in count():
        with (locks / f"{needed}-{slot}").open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            os.environ[VISIBLE_GPUS] = ",".join(gpu_sets[slot % len(gpu_sets)])
            yield
            return


def _visible_gpus() -> list[str]:
    """Return the ids of the GPUs that this job may use, without starting CUDA, which would fix the choice."""
    if VISIBLE_GPUS in os.environ:
        return os.environ[VISIBLE_GPUS].split(",")
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    lines = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
    return [line for line in lines if line.startswith("GPU-")]


def memory_advice(job: Job, size: ModelSize | None, card_bytes: int) -> str:
    """Return the message for a job that ran out of GPU memory, with only the remedies that can help it."""
    fault = f"{job.key} ran out of memory on a GPU of {card_bytes / 1e9:.0f} GB."
    bytes_without_text = size.gpu_bytes(job) if size else 0
    if bytes_without_text > USABLE_GPU_SHARE * card_bytes:
        remedy = "Set `training: {lora: 16}`, or use" if job.trains_all_weights else "Use"
        return (
            f"{fault} It needs {bytes_without_text / 1e9:.0f} GB before it sees any text, so a lower "
            f"token_budget cannot help. {remedy} a larger GPU."
        )
    remedy = f"lower `token_budget` (it was {job.context.tokens_per_pass})"
    if job.stage == "finetune" and not job.context.recomputes_activations:
        remedy = f"set `gradient_checkpointing: true`, or else {remedy}"
    elif job.trains_all_weights:
        remedy += ", or set `training: {lora: 16}`. Gradient checkpointing was on already"
    return f"{fault} See that nothing else is using it, or {remedy}. No finished job runs again."


def deadline() -> float:
    """Return the time.monotonic() at which a run must save its state and stop, before SLURM's limit.

    It is infinite unless the workflow submitted this job, and SLURM gives it a limit.
    """
    if not (os.environ.get(OWN_SUBMISSION) and "SLURM_JOB_ID" in os.environ):
        return math.inf
    time_left = _ask_slurm("squeue", "--noheader", "--format=%L", f"--jobs={os.environ['SLURM_JOB_ID']}")
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", time_left or "")
    if not match:  # such as UNLIMITED
        return math.inf
    days, hours, minutes, seconds = map(int, match.groups("0"))
    seconds_left = 86400 * days + 3600 * hours + 60 * minutes + seconds
    return time.monotonic() + seconds_left - min(MAX_SAVING_SECONDS, SAVING_SHARE * seconds_left)


def requeue() -> None:
    """Put this job back into SLURM's queue, and wait to be killed.

    If the site refuses, the job goes on to its time limit, and a retry resumes it.
    """
    folders = work_folders()
    with folders.moved_to_cache() if folders else nullcontext():  # its next turn may be on another node
        logger.info("The time limit is near. The state is saved, and the job goes back into the queue.")
        if _ask_slurm("scontrol", "requeue", os.environ["SLURM_JOB_ID"]) is not None:
            time.sleep(KILL_SECONDS)


def _ask_slurm(*command: str) -> str | None:
    """Return what a SLURM command prints. If it fails, log a warning and return None."""
    try:
        return subprocess.check_output(command, text=True, timeout=60).strip()
    except (OSError, subprocess.SubprocessError) as error:
        logger.warning("%s", error)
        return None
