"""Going back into SLURM's queue before the time limit, so that a long run takes as many turns as it needs."""

import logging
import math
import os
import re
import subprocess
import time

OWN_SUBMISSION = "SHORTCUT_PROBE_SUBMITTED"  # the rules set it. A user's own allocation is never requeued.
MOST_MARGIN, MARGIN_SHARE = 600, 0.25  # seconds, and of the time left, for saving the state
KILL_SECONDS = 120

logger = logging.getLogger(__name__)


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
