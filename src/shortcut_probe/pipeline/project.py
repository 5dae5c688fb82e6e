"""A project folder: the files that `init` writes for the user to own, and how they are upgraded."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

import yaml

from shortcut_probe.errors import UserError
from shortcut_probe.files import files_in
from shortcut_probe.migrations import released_project_files
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.pipeline import PACKAGED_PROJECT

PARTS = ("config.yaml", "workflow", "Snakefile")
# Where Snakemake looks for the default profile, and for `--profile slurm`.
LINKS = {"profiles": "workflow/profiles", "slurm": "workflow/profiles/slurm"}
RULES = "workflow/rules"  # a project includes them from the package, so that an upgrade of it reaches them


def init(folder: Path) -> None:
    if taken := [name for name in (*PARTS, *LINKS) if os.path.lexists(folder / name)]:
        raise UserError(
            f"{folder / taken[0]} exists already, and nothing is overwritten. Use a new folder, or --upgrade."
        )
    _write(OutputFolder(folder), list(packaged_files()), [])
    try:
        for name, target in LINKS.items():
            (folder / name).symlink_to(target)
    except OSError as error:
        raise UserError(f"{folder} cannot hold a link ({error.strerror}). Use another folder.") from None


def upgrade(folder: Path) -> dict[str, str]:
    """Returns the files that it left as they are, each with the reason."""
    if not (folder / "Snakefile").is_file():
        raise UserError(f"{folder} has no Snakefile. Name a folder that `shortcut-probe init` wrote.")
    if folder.resolve() == PACKAGED_PROJECT.resolve() or (folder / "src/shortcut_probe").is_dir():
        raise UserError(f"{folder} is a clone of shortcut-probe. Upgrade it with `git pull`.")
    project, released, packaged = OutputFolder(folder), released_project_files(), packaged_files()
    with project.locked():
        recorded = {path.relative_to(folder).as_posix() for path in project.own_files(*PARTS)}
        hashes = {name: _hash(folder / name) for name in {*released, *packaged, *recorded}}
        kept, ours = {}, []
        for name, found in sorted(hashes.items()):
            if found is None or (name in packaged and found == _hash(packaged[name])):
                continue
            if name not in recorded and found not in released.get(name, ()):
                kept[name] = "you have changed it"
            elif _has_results(folder, name):
                kept[name] = "it has results, and today's study of that name has other settings"
            else:
                ours.append(name)
        # A file that a release wrote and the user deleted stays deleted.
        new = [name for name in packaged if name in ours or (hashes[name] is None and name not in released)]
        project.adopt(*ours)
        _write(project, new, ours)
    return kept


def _write(project: OutputFolder, new: list[str], old: list[str]) -> None:
    packaged = packaged_files()
    with project.replacing(*old, *new) as staging:
        for name in new:
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(packaged[name], staging / name)


def packaged_files() -> dict[str, Path]:
    """Return the files that `init` copies, by their names within a project."""
    root = PACKAGED_PROJECT
    files = []
    for part in (root / name for name in PARTS):
        files += files_in(part) if part.is_dir() else [part]
    return {file.relative_to(root).as_posix(): file for file in files if file.parent != root / RULES}


def _hash(path: Path) -> str | None:
    if path.is_symlink():  # we wrote none
        return ""
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def _has_results(folder: Path, name: str) -> bool:
    """Replacing such a study would put other runs in its tables."""
    with suppress(yaml.YAMLError, KeyError, TypeError):
        return (folder / "results" / yaml.safe_load((folder / name).read_bytes())["name"]).exists()
    return False
