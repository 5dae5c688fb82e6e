"""Which studies and jobs are at work in a cache. Each holds a lock, which the system frees when it ends."""

import os
import platform
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json, write_json
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import REPORT_STAGES
from shortcut_probe.pipeline.store.handover import will_train
from shortcut_probe.pipeline.store.manifest import is_done


def key_lock(cache: Path, key: str) -> BaseFileLock:
    (cache / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(cache / "locks" / key)


@contextmanager
def alone(job: Job) -> Iterator[bool]:
    """Yields whether another process made the artefact meanwhile: a job that outlived its Snakemake, say."""
    if job.stage in REPORT_STAGES:  # their folder has a lock of its own
        yield False
        return
    lock, has_waited = key_lock(Path(job.folder).parents[1], job.key), False
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print(f"Another process is making {job.folder}. Waiting for it.", file=sys.stderr, flush=True)
        has_waited = bool(lock.acquire())
    try:
        yield has_waited and is_done(job)
    finally:
        lock.release()


@contextmanager
def running_studies(cache: Path) -> Iterator[list[dict[str, Any]]]:
    """No study starts within this block."""
    with key_lock(cache, "studies"):
        found = []
        for record in sorted((cache / "locks").glob("study-*.json")):
            try:
                with key_lock(cache, record.stem).acquire(timeout=0), suppress(PermissionError):
                    record.unlink()
                    record.with_suffix("").unlink(missing_ok=True)
            except Timeout:
                found.append(read_json(record))
        yield found


class StudyRun:
    """Snakemake deletes a job's files before it starts the job, so two of them must not plan the same one."""

    def __init__(self, plan: Plan) -> None:
        """Call it before Snakemake looks at the cache."""
        self._plan = plan
        jobs = [job for job in plan.jobs() if job.stage not in REPORT_STAGES]
        self._used = [f"{job.stage}/{job.key}" for job in jobs]
        self._to_make = {
            f"{job.stage}/{job.key}"
            for job in jobs
            if not is_done(job) or (job.context.work and will_train(job))
        }

    def start(self) -> None:
        cache, name = self._plan.results / "cache", self._plan.study.name
        with running_studies(cache) as others:
            for other in others:
                if (shared := self._to_make & {*other["uses"]}) or other["name"] == name:
                    place = cache / min(shared) if shared else self._plan.folder
                    raise UserError(
                        f"The study '{other['name']}' is running ({other['where']}), and it uses {place} "
                        "too. Run this one when it has ended: what it makes will not be made again."
                    )
            own = f"study-{uuid.uuid4().hex}"
            self._lock = key_lock(cache, own)
            self._lock.acquire()
            where = f"process {os.getpid()} on {platform.node()}, in {Path.cwd()}"
            write_json(cache / "locks" / f"{own}.json", {"name": name, "where": where, "uses": self._used})
