"""Training in a folder on the node's own disk, which a profile names as the resource `scratch`.

A run's *work folder* holds its state to resume from and its unfinished results. With a scratch folder, the
run has a local one, and the one in the cache is only a copy, from which the run can go on at another node.
That copy is renewed at long intervals, before the run queues itself again, and when it fails.
"""

import json
import logging
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import BaseFileLock

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.locks import key_lock

# Environment variables.
SCRATCH = "SHORTCUT_PROBE_SCRATCH"  # the rules set it to the profile's `scratch`, with its variables
WORK_FOLDERS = "SHORTCUT_PROBE_WORK"  # the two folders of the present run, for all of its processes

SHORTEST_PAUSE_SECONDS = 1  # between two copies
# This waits until its input closes, as it does however the job ends, and then removes a folder.
REMOVE_AFTERWARDS = 'trap "" HUP INT TERM; read -r _; rm -rf -- "$0"'

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkFolders:
    """A run's work folder on the node, and its copy in the cache."""

    local: Path  # within a temporary folder of its own
    shared: Path

    def try_to_copy(self) -> None:
        """Renew the copy in the cache, even while the run goes on. A failure leaves the earlier copy."""
        try:
            with self._lock():
                self._copy_to_cache()
        except FileNotFoundError:  # the run has not begun, or has just moved some of its files
            pass
        except OSError as error:
            logger.warning("The state to resume from could not be copied to %s: %s", self.shared, error)

    @contextmanager
    def moved_to_cache(self) -> Iterator[None]:
        """Keep the work only in the cache during a block in which the job expects to be killed."""
        with self._lock():
            self._copy_to_cache()
            shutil.rmtree(self.local.parent)
            yield
            self.local.parent.mkdir(mode=0o700)
            shutil.copytree(self.shared, self.local)

    def remove_from_cache(self) -> None:
        """Remove the copy of a run that has finished."""
        for folder in (self.shared, self._staging):
            shutil.rmtree(folder, ignore_errors=True)

    def _copy_to_cache(self) -> None:
        """Replace the copy in the cache, so that it is never found half replaced."""
        frozen = self.local.with_name("frozen")
        try:
            _freeze(self.local, frozen)
            shutil.rmtree(self._staging, ignore_errors=True)
            shutil.copytree(frozen, self._staging / "new", copy_function=shutil.copyfile)
            if self.shared.exists():
                self.shared.rename(self._staging / "old")
            (self._staging / "new").rename(self.shared)
        finally:
            shutil.rmtree(frozen, ignore_errors=True)
            shutil.rmtree(self._staging, ignore_errors=True)

    def _lock(self) -> BaseFileLock:
        return key_lock(self.shared.parents[1], self._staging.name)

    @property
    def _staging(self) -> Path:
        return self.shared.with_name(f"{self.shared.name}.copying")


def run_on_scratch(job: Job, run: Callable[[], int]) -> int:
    """Call `run`, which does the job, and return its exit code. Give a run its local work folder first."""
    if not (job.context.work and os.environ.get(SCRATCH)):
        return run()
    with _temporary_folder(os.environ[SCRATCH]) as parent:
        folders = WorkFolders(parent / job.key, Path(job.context.work, job.key))
        if folders.shared.exists():
            try:
                shutil.copytree(folders.shared, folders.local)
            except OSError:
                raise UserError(
                    f"{folders.shared} could not be copied to the scratch folder {parent.parent}, which may "
                    "be full. Name a larger one as `scratch` in the profile, or none."
                ) from None
        with _in_use(folders, 60 * job.context.copy_every_minutes):
            code = run()
        if code == 0:
            folders.remove_from_cache()
        else:
            folders.try_to_copy()
    return code


def work_folders() -> WorkFolders | None:
    """Return the folders of the run that this process is part of, or None if it does not work on scratch."""
    if WORK_FOLDERS not in os.environ:
        return None
    local, shared = json.loads(os.environ[WORK_FOLDERS])
    return WorkFolders(Path(local), Path(shared))


def with_local_work(job: Job) -> Job:
    """Return a job that works in the folder which `run_on_scratch` has made for it, if there is one."""
    folders = work_folders()
    return replace(job, context=replace(job.context, work=str(folders.local.parent))) if folders else job


def with_lasting_paths(message: str) -> str:
    """Have an error message name the copy in the cache, since the local work folder will be gone."""
    folders = work_folders()
    return message.replace(str(folders.local), str(folders.shared)) if folders else message


def scratch_folder(setting: str) -> Path:
    """Return the folder that the profile's `scratch` names on this machine, and make it if it is missing."""
    folder = Path(os.path.expandvars(setting)).expanduser()
    fault = f"The profile's `scratch` is {setting}"
    unset = re.search(r"\$\{?\w+\}?", str(folder))
    if unset:
        raise UserError(f"{fault}, but {unset[0]} is not set on this node. Name another folder, or none.")
    if not folder.is_absolute():
        raise UserError(f"{fault}, which is not a full path. Name a folder on the node's disk, such as /tmp.")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"{fault}, but {folder} cannot be written on this node. Name another, or none.")
    return folder


@contextmanager
def _temporary_folder(setting: str) -> Iterator[Path]:
    """Yield a new folder in the scratch folder. Another process removes it, even if this one is killed."""
    folder = tempfile.mkdtemp(prefix="shortcut-probe-", dir=scratch_folder(setting))
    with subprocess.Popen(["sh", "-c", REMOVE_AFTERWARDS, folder], stdin=subprocess.PIPE):
        yield Path(folder)


@contextmanager
def _in_use(folders: WorkFolders, pause_seconds: float) -> Iterator[None]:
    """Make these the folders of the present run, and copy its work to the cache after each pause."""
    has_ended = threading.Event()

    def copy_now_and_then() -> None:
        while not has_ended.wait(min(max(pause_seconds, SHORTEST_PAUSE_SECONDS), threading.TIMEOUT_MAX)):
            folders.try_to_copy()

    copier = threading.Thread(target=copy_now_and_then)
    os.environ[WORK_FOLDERS] = json.dumps([str(folders.local), str(folders.shared)])
    copier.start()
    try:
        yield
    finally:
        has_ended.set()
        copier.join()
        del os.environ[WORK_FOLDERS]


def _freeze(source: Path, target: Path) -> None:
    """Make a quick copy of a work folder that is in use. Raise `FileNotFoundError` if a file moves meanwhile.

    A run replaces a file and never changes it, so a hard link keeps its content. The state comes before the
    subfolders, which therefore hold at least the snapshots up to that state.
    """
    target.mkdir()
    # A hidden file is one that is still being written.
    paths = [path for path in source.iterdir() if not path.name.startswith(".")]
    files = [path for path in paths if not path.is_dir()]
    for file in files:
        try:
            os.link(file, target / file.name)
        except OSError:  # the disk may have no links
            shutil.copyfile(file, target / file.name)
    for folder in set(paths) - set(files):
        _freeze(folder, target / folder.name)
    for file in files:
        file.stat()  # a run that has finished removes its record first, and then moves its subfolders
