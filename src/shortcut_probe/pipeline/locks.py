"""File locks that let several studies and jobs share one cache.

A job holds a lock on its key while it runs. A study holds a lock too, beside a record of the jobs that it
uses. The operating system frees a lock when its process ends, so a crash leaves nothing locked.
"""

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
    """Return the cache's lock of this name, without acquiring it."""
    (cache / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(cache / "locks" / key)


@contextmanager
def job_lock(job: Job) -> Iterator[bool]:
    """Hold a job's lock, and yield whether another process finished the job while this one waited for it.

    That happens when a job outlives the Snakemake that started it, and the study is then started again.
    """
    if job.stage in REPORT_STAGES:  # they write to the study's folder, which has a lock of its own
        yield False
        return
    lock = key_lock(job.cache, job.key)
    has_waited = False
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print(f"Another process is making {job.folder}. Waiting for it.", file=sys.stderr, flush=True)
        lock.acquire()
        has_waited = True
    try:
        yield has_waited and is_done(job)
    finally:
        lock.release()


@contextmanager
def running_studies(cache: Path) -> Iterator[list[dict[str, Any]]]:
    """Yield the record of each study that is running in this cache. No study can start within the block.

    A record has the study's `name`, `where` it runs, and the jobs that it `uses`, each as "stage/key".
    """
    with key_lock(cache, "studies"):
        running = []
        for record in sorted((cache / "locks").glob("study-*.json")):
            try:
                with key_lock(cache, record.stem).acquire(timeout=0), suppress(PermissionError):
                    # The lock was free, so that study has ended.
                    record.unlink()
                    record.with_suffix("").unlink(missing_ok=True)
            except Timeout:
                running.append(read_json(record))
        yield running


class StudyLock:
    """A running study's claim on the cached jobs that it uses.

    Snakemake deletes a job's files before it starts the job, so one study must not make a job that another is
    using. Create the lock before Snakemake looks at the cache, since it notes which jobs are still to do.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        jobs = {f"{job.stage}/{job.key}": job for job in plan.jobs() if job.stage not in REPORT_STAGES}
        self._used = list(jobs)
        self._to_make = {
            reference
            for reference, job in jobs.items()
            if not is_done(job) or (job.stage == "finetune" and will_train(job))
        }

    def start(self) -> None:
        """Take the lock, for as long as this object lives. Raise a `UserError` if another study conflicts."""
        cache = self._plan.results / "cache"
        name = self._plan.study.name
        with running_studies(cache) as others:
            for other in others:
                shared = self._to_make.intersection(other["uses"])
                if shared or other["name"] == name:
                    place = cache / min(shared) if shared else self._plan.folder
                    raise UserError(
                        f"The study '{other['name']}' is running ({other['where']}), and it uses {place} "
                        "too. Run this one when it has ended: what it makes will not be made again."
                    )
            lock_name = f"study-{uuid.uuid4().hex}"
            self._lock = key_lock(cache, lock_name)
            self._lock.acquire()
            where = f"process {os.getpid()} on {platform.node()}, in {Path.cwd()}"
            record = {"name": name, "where": where, "uses": self._used}
            write_json(cache / "locks" / f"{lock_name}.json", record)
