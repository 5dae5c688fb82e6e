"""Finding and removing the cached artefacts that nothing uses."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.job import Job, job_file
from shortcut_probe.pipeline.locks import key_lock, running_studies
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import STAGES
from shortcut_probe.pipeline.store.handover import STAGED, staged
from shortcut_probe.pipeline.store.manifest import MANIFEST, is_done, read_manifest


def unused_artefacts(plans: Sequence[Plan]) -> tuple[list[Path], list[Path]]:
    """And the folders of the other studies whose tables keep artefacts from being among them."""
    jobs = [job for plan in plans for job in plan.jobs()]
    used = {Path(job.folder).resolve() for job in jobs}
    for run in (job for job in jobs if job.context.work and not is_done(job)):
        used |= {(Path(str(run.context.work)) / run.key).resolve(), Path(staged(run).folder).resolve()}
    used |= _local_inputs(jobs)
    caches = sorted({(plan.results / "cache").resolve(): plan.results / "cache" for plan in plans}.values())
    stages = [cache / stage for cache in caches for stage in (*STAGES, "work", STAGED)]
    folders = [folder for stage in stages for folder in sorted(stage.glob("*"))]
    unused = [folder for folder in folders if _is_ours(folder) and folder.resolve() not in used]
    reports = {tables: _behind(tables, cache) for cache in caches for tables in _tables_in(cache.parent)}
    keeping = sorted(
        {tables.parent for tables, kept in reports.items() if kept & {*map(Path.resolve, unused)}}
    )
    return [
        folder for folder in unused if not any(folder.resolve() in kept for kept in reports.values())
    ], keeping


def _tables_in(results: Path) -> Iterator[Path]:
    return (path.parent for name in ("tables", "partial") for path in results.glob(f"*/{name}/{MANIFEST}"))


def _behind(tables: Path, cache: Path) -> set[Path]:
    """Every artefact that these tables were made from, however far back."""
    waiting, found, jobs = [], set(), []
    with suppress(UserError, KeyError, TypeError):
        waiting = [name for run in read_manifest(tables)["settings"]["runs"] for name in run["jobs"].values()]
    while waiting:
        if (folder := cache / waiting.pop()).resolve() not in found:
            found.add(folder.resolve())
            with suppress(OSError, ValueError):
                jobs.append(job := Job.load(job_file(cache.parent, folder.parent.name, folder.name)))
                waiting += ["/".join(Path(given).parts[-2:]) for given in job.inputs.values()]
    return found | _local_inputs(jobs)


def _local_inputs(jobs: Sequence[Job]) -> set[Path]:
    """A study's model or data may lie in the cache: the checkpoint of another study's run, say."""
    inputs = set()
    for context in (job.context for job in jobs):
        for name in filter(
            None, [context.folder, context.clone, *(context.paths or context.own or {}).values()]
        ):
            path = Path(name).expanduser()
            inputs |= {path.resolve(), *(file.resolve() for file in path.rglob("*") if file.is_symlink())}
    return inputs | {parent for path in inputs for parent in path.parents}


def _is_ours(folder: Path) -> bool:
    """A job of that key was planned in this cache, or says so itself. A user's copy has another name."""
    stage = "finetune" if folder.parent.name in ("work", STAGED) else folder.parent.name
    with suppress(UserError, KeyError, TypeError, NotADirectoryError):
        return bool(read_manifest(folder)["key"] == folder.name)
    return folder.is_dir() and job_file(folder.parents[2], stage, folder.name).exists()


def size_of(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def remove(folders: Sequence[Path]) -> list[Path]:
    """Returns those that it removed. A study or a job that is running keeps its own."""
    if any(Path(".snakemake/locks").glob("*.lock")):
        raise UserError(
            "Snakemake is running in this folder, and its study may need these. Wait for it; or, if it was "
            "killed, run `snakemake --unlock`."
        )
    removed = []
    for cache in dict.fromkeys(folder.parents[1] for folder in folders):
        with running_studies(cache) as studies:
            in_use = {Path(name).name for study in studies for name in study["uses"]}
            for folder in (f for f in folders if f.parents[1] == cache and f.name not in in_use):
                with suppress(Timeout), key_lock(cache, folder.name).acquire(timeout=0):
                    _remove(folder)
                    removed.append(folder)
    return removed


def _remove(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    else:
        (folder / MANIFEST).unlink(missing_ok=True)  # first, so that a half-removed folder is not done
        shutil.rmtree(folder)
