"""How a running job deals with the machine that it was given: its GPUs, and SLURM's time limit.

A long run goes back into SLURM's queue before the limit, and so takes as many turns as it needs.
"""

import fcntl
import logging
import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from shortcut_probe.errors import UserError, first_line
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.store.model_size import ModelSize

ALLOW_CPU = "SHORTCUT_PROBE_ALLOW_CPU"
GIVEN = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS")

OWN_SUBMISSION = "SHORTCUT_PROBE_SUBMITTED"  # the rules set it. A user's own allocation is never requeued.
MOST_MARGIN, MARGIN_SHARE = 600, 0.25  # seconds, and of the time left, for saving the state
KILL_SECONDS = 120

logger = logging.getLogger(__name__)


def require_given_gpu() -> None:
    """torch only warns about a GPU that it cannot use, and the job would hold it and crawl on the CPU."""
    if os.environ.get(ALLOW_CPU) or not any(os.environ.get(name) for name in GIVEN):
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


@contextmanager
def least_used_gpus(needed: int, locks: Path) -> Iterator[None]:
    """Of a machine's several GPUs, shows torch only those that the fewest of our jobs are using."""
    gpus = _visible()
    shares = [",".join(gpus[n : n + needed]) for n in range(0, len(gpus) - needed + 1, needed)]
    with ExitStack() as stack:
        for turn in count() if len(shares) > 1 else ():
            locks.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context((locks / f"{needed}-{turn}").open("w"))
            with suppress(BlockingIOError):  # the system frees the lock of a job that is killed
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.environ["CUDA_VISIBLE_DEVICES"] = shares[turn % len(shares)]
                break
        yield


def _visible() -> list[str]:
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return chosen.split(",")
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    lines = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
    return [line for line in lines if line.startswith("GPU-")]


def memory_advice(job: Job, size: ModelSize | None, card_bytes: int) -> str:
    fault = f"{job.key} ran out of memory on a GPU of {card_bytes / 1e9:.0f} GB."
    if size and (fixed := size.gpu_bytes(job)) > 0.9 * card_bytes:
        cure = "Set `training: {lora: 16}`, or use" if job.trains_all_weights else "Use"
        return (
            f"{fault} It needs {fixed / 1e9:.0f} GB before it sees any text, so a lower token_budget cannot "
            f"help. {cure} a larger GPU."
        )
    cure = f"lower `token_budget` (it was {job.context.tokens_per_pass})"
    if job.stage == "finetune" and not job.context.recomputes_activations:
        cure = f"set `gradient_checkpointing: true`, or else {cure}"
    elif job.trains_all_weights:
        cure += ", or set `training: {lora: 16}`. Gradient checkpointing was on already"
    return f"{fault} See that nothing else is using it, or {cure}. No finished job runs again."


def deadline() -> float:
    """When to save and stop, by time.monotonic."""
    if not (os.environ.get(OWN_SUBMISSION) and "SLURM_JOB_ID" in os.environ):
        return math.inf
    left = _ask("squeue", "--noheader", "--format=%L", f"--jobs={os.environ['SLURM_JOB_ID']}")
    if not (found := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", left or "")):  # such as UNLIMITED
        return math.inf
    seconds = sum(
        int(part) * unit for part, unit in zip(found.groups("0"), (86400, 3600, 60, 1), strict=True)
    )
    return time.monotonic() + seconds - min(MOST_MARGIN, MARGIN_SHARE * seconds)


def requeue() -> None:
    """If the site refuses, the job goes on to its limit, and a retry resumes it."""
    logger.info("The time limit is near. The state is saved, and the job goes back into the queue.")
    if _ask("scontrol", "requeue", os.environ["SLURM_JOB_ID"]) is not None:
        time.sleep(KILL_SECONDS)


def _ask(*command: str) -> str | None:
    try:
        return subprocess.check_output(command, text=True, timeout=60).strip()
    except (OSError, subprocess.SubprocessError) as error:
        logger.warning("%s", error)
        return None
