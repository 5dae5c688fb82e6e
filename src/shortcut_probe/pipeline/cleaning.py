"""Finding and removing the cached artefacts that some studies do not use."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.job import Job, job_file
from shortcut_probe.pipeline.manifest import MANIFEST, is_done, read_manifest
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import STAGES
from shortcut_probe.pipeline.sharing import STAGED, staged


def unused_artefacts(plans: Sequence[Plan]) -> list[Path]:
    jobs = [job for plan in plans for job in plan.jobs()]
    used = {Path(job.folder).resolve() for job in jobs}
    for run in (job for job in jobs if job.context.work and not is_done(job)):
        used |= {(Path(str(run.context.work)) / run.key).resolve(), Path(staged(run).folder).resolve()}
    # A study's model or data may lie in the cache: the checkpoint of another study's run, say.
    inputs = {path.resolve() for job in jobs for path in _local_inputs(job)}
    used |= inputs | {parent for path in inputs for parent in path.parents}
    caches = sorted({(plan.results / "cache").resolve(): plan.results / "cache" for plan in plans}.values())
    stages = [cache / stage for cache in caches for stage in (*STAGES, "work", STAGED)]
    folders = [folder for stage in stages for folder in sorted(stage.glob("*"))]
    return [folder for folder in folders if _is_ours(folder) and folder.resolve() not in used]


def _local_inputs(job: Job) -> Iterator[Path]:
    context = job.context
    for name in filter(None, [context.folder, context.clone, *(context.paths or context.own or {}).values()]):
        yield (path := Path(name).expanduser())
        yield from (file for file in path.rglob("*") if file.is_symlink())


def _is_ours(folder: Path) -> bool:
    """A job of that key was planned in this cache, or says so itself. A user's copy has another name."""
    stage = "finetune" if folder.parent.name in ("work", STAGED) else folder.parent.name
    with suppress(UserError, KeyError, TypeError, NotADirectoryError):
        return bool(read_manifest(folder)["key"] == folder.name)
    return folder.is_dir() and job_file(folder.parents[2], stage, folder.name).exists()


def size_of(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def remove(folders: Sequence[Path]) -> None:
    if any(Path(".snakemake/locks").glob("*.lock")):
        raise UserError(
            "Snakemake is running in this folder, and its study may need these. Wait for it; or, if it was "
            "killed, run `snakemake --unlock`."
        )
    for folder in folders:
        if folder.is_symlink():
            folder.unlink()
        else:
            (folder / MANIFEST).unlink(missing_ok=True)  # first, so that a half-removed folder is not done
            shutil.rmtree(folder)
