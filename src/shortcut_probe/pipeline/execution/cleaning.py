"""Finding and removing the cached artefacts that nothing uses, for `shortcut-probe clean`.

An *artefact* is the folder that one job wrote, `cache/<stage>/<key>`. An unfinished training job also has a
folder under `cache/work/`, and on a cluster one under `cache/staged/`.
"""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.job import Job, job_file
from shortcut_probe.pipeline.locks import key_lock, running_studies
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import STAGES
from shortcut_probe.pipeline.store.handover import STAGED, staged_job
from shortcut_probe.pipeline.store.manifest import MANIFEST, is_done, read_manifest

UNFINISHED_RUNS = ("work", STAGED)  # the folders of the cache in which training jobs write until they end


def unused_artefacts(plans: Sequence[Plan]) -> tuple[list[Path], list[Path]]:
    """Return the artefacts that these studies do not use, and the studies that keep others from that list.

    What the tables of any study in the results folder were made from is never listed. The second result has
    the folders of the studies whose tables are the only reason to keep something.
    """
    jobs = [job for plan in plans for job in plan.jobs()]
    used = _local_inputs(jobs)
    for job in jobs:
        used.add(Path(job.folder).resolve())
        if job.context.work and not is_done(job):  # a run that may resume
            used.add(Path(job.context.work, job.key).resolve())
            used.add(Path(staged_job(job).folder).resolve())

    # Two studies may reach one cache by different paths.
    caches = {(plan.results / "cache").resolve(): plan.results / "cache" for plan in plans}
    candidates = []
    needed_by_tables = {}
    for cache in sorted(caches.values()):
        for stage in (*STAGES, *UNFINISHED_RUNS):
            folders = sorted((cache / stage).glob("*"))
            candidates += [folder for folder in folders if _is_ours(folder) and folder.resolve() not in used]
        for name in ("tables", "partial"):
            for manifest in cache.parent.glob(f"*/{name}/{MANIFEST}"):
                needed_by_tables[manifest.parent] = _made_from(manifest.parent, cache)

    resolved = {folder.resolve() for folder in candidates}
    keeping_studies = {tables.parent for tables, needed in needed_by_tables.items() if needed & resolved}
    kept = set[Path]().union(*needed_by_tables.values())
    unused = [folder for folder in candidates if folder.resolve() not in kept]
    return unused, sorted(keeping_studies)


def _made_from(tables: Path, cache: Path) -> set[Path]:
    """Return the resolved path of every artefact that these tables were made from, however far back."""
    to_visit = []  # as "stage/key"
    with suppress(UserError, KeyError, TypeError):  # the manifest may be damaged, or not ours
        runs = read_manifest(tables)["settings"]["runs"]
        to_visit = [name for run in runs for name in run["jobs"].values()]
    artefacts = set()
    jobs = []
    while to_visit:
        folder = cache / to_visit.pop()
        if folder.resolve() in artefacts:
            continue
        artefacts.add(folder.resolve())
        with suppress(OSError, ValueError):
            job = Job.load(job_file(cache.parent, folder.parent.name, folder.name))
            jobs.append(job)
            # The cache may have moved since the job was saved, so only the ends of its paths are used.
            to_visit += ["/".join(Path(path).parts[-2:]) for path in job.inputs.values()]
    return artefacts | _local_inputs(jobs)


def _local_inputs(jobs: Sequence[Job]) -> set[Path]:
    """Return the local models and data that these jobs read, their links' targets, and all folders above.

    A study's model or data may lie in the cache: the checkpoint of another study's run, say.
    """
    inputs = set()
    for job in jobs:
        data_files = job.context.paths or job.context.own or {}
        for name in (job.context.folder, job.context.clone, *data_files.values()):
            if name:
                path = Path(name).expanduser()
                inputs.add(path.resolve())
                inputs.update(file.resolve() for file in path.rglob("*") if file.is_symlink())
    return inputs | {parent for path in inputs for parent in path.parents}


def _is_ours(folder: Path) -> bool:
    """Return whether a job wrote a folder of the cache. A user's own copy of one has another name.

    The folder's name must be the key in its manifest or, without a manifest, that of a job planned here.
    """
    with suppress(UserError, KeyError, TypeError, NotADirectoryError):
        return bool(read_manifest(folder)["key"] == folder.name)
    stage = "finetune" if folder.parent.name in UNFINISHED_RUNS else folder.parent.name
    return folder.is_dir() and job_file(folder.parents[2], stage, folder.name).exists()


def size_of(folder: Path) -> int:
    """Return the bytes of the files in a folder. A link counts with its own size, not its target's."""
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def remove(folders: Sequence[Path]) -> list[Path]:
    """Delete these artefacts, but for those that a running study or job uses, and return the deleted ones."""
    if any(Path(".snakemake/locks").glob("*.lock")):
        raise UserError(
            "Snakemake is running in this folder, and its study may need these. Wait for it; or, if it was "
            "killed, run `snakemake --unlock`."
        )
    removed = []
    for cache in dict.fromkeys(folder.parents[1] for folder in folders):
        with running_studies(cache) as studies:  # no other study can start within this block
            keys_in_use = {Path(name).name for study in studies for name in study["uses"]}
            for folder in folders:
                if folder.parents[1] != cache or folder.name in keys_in_use:
                    continue
                with suppress(Timeout), key_lock(cache, folder.name).acquire(timeout=0):
                    _delete_artefact(folder)
                    removed.append(folder)
    return removed


def _delete_artefact(folder: Path) -> None:
    """Delete an artefact's folder. If it is a link, delete only the link."""
    if folder.is_symlink():
        folder.unlink()
    else:
        (folder / MANIFEST).unlink(missing_ok=True)  # first, so that a half-removed folder is not done
        shutil.rmtree(folder)
