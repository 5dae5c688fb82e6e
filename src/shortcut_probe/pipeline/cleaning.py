"""Finding and removing the cached artefacts that some studies do not use."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.manifest import MANIFEST, is_done
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import STAGES


def unused_artefacts(plans: Sequence[Plan]) -> list[Path]:
    jobs = [job for plan in plans for job in plan.jobs()]
    used = {Path(job.folder).resolve() for job in jobs}
    used |= {
        (Path(job.context.work) / job.key).resolve() for job in jobs if job.context.work and not is_done(job)
    }
    caches = sorted({(plan.results / "cache").resolve(): plan.results / "cache" for plan in plans}.values())
    stages = [cache / stage for cache in caches for stage in (*STAGES, "work")]
    folders = [folder for stage in stages for folder in sorted(stage.glob("*"))]
    return [folder for folder in folders if folder.is_dir() and folder.resolve() not in used]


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
