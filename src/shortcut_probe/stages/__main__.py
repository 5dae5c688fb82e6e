"""Runs one job: `python -m shortcut_probe.stages JOB_FILE LOG_FILE`."""

import logging
import sys
import time
from importlib import import_module
from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.study.failures import record_failure
from shortcut_probe.study.job import Job
from shortcut_probe.study.manifest import write_manifest


def run_job(job: Job) -> None:
    started = time.monotonic()
    Path(job.folder).mkdir(parents=True, exist_ok=True)
    facts = import_module(f"shortcut_probe.stages.{job.stage}").run(job)
    write_manifest(job, facts, time.monotonic() - started)


def main(job_file: Path, log_file: Path) -> int:
    logger = logging.getLogger("shortcut_probe")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    logger.addHandler(logging.FileHandler(log_file, mode="w", encoding="utf-8"))
    try:
        run_job(Job.load(job_file))
    except UserError as error:
        record_failure(log_file, str(error))
        return 1
    except Exception:
        logger.exception("%s failed unexpectedly.", job_file.stem)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
