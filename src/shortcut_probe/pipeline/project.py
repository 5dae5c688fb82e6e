"""Write and upgrade a project folder, for `shortcut-probe init`.

A project holds a Snakefile, a config, the shipped studies and the Snakemake profiles. Those files are the
user's to edit, so an upgrade replaces only the ones that are still as we wrote them.
"""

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

COPIED_PATHS = ("config.yaml", "workflow", "Snakefile")
# These links stand where Snakemake looks for the default profile, and for `--profile slurm`.
LINKS = {"profiles": "workflow/profiles", "slurm": "workflow/profiles/slurm"}
# The rules are not copied. A project includes them from the package, so that a new release reaches it.
RULES = "workflow/rules"


def init(folder: Path) -> None:
    """Write a new project. Raise a `UserError` if any of its files or links exists already."""
    for name in (*COPIED_PATHS, *LINKS):
        if os.path.lexists(folder / name):
            raise UserError(
                f"{folder / name} exists already, and nothing is overwritten. Use a new folder, or --upgrade."
            )
    _replace_files(OutputFolder(folder), to_remove=[], to_copy=list(packaged_files()))
    try:
        for name, target in LINKS.items():
            (folder / name).symlink_to(target)
    except OSError as error:
        raise UserError(f"{folder} cannot hold a link ({error.strerror}). Use another folder.") from None


def upgrade(folder: Path) -> dict[str, str]:
    """Bring a project's files up to date. Return the outdated ones that it left, each with the reason."""
    if not (folder / "Snakefile").is_file():
        raise UserError(f"{folder} has no Snakefile. Name a folder that `shortcut-probe init` wrote.")
    if folder.resolve() == PACKAGED_PROJECT.resolve() or (folder / "src/shortcut_probe").is_dir():
        raise UserError(f"{folder} is a clone of shortcut-probe. Upgrade it with `git pull`.")
    project = OutputFolder(folder)
    released = released_project_files()  # the hashes of each file, from the releases that kept no record
    packaged = packaged_files()
    with project.locked():
        # These are the files that the project's record shows to be ours, and unchanged.
        recorded = {path.relative_to(folder).as_posix() for path in project.own_files(*COPIED_PATHS)}
        hashes = {name: _file_hash(folder / name) for name in {*released, *packaged, *recorded}}
        kept = {}
        outdated = []
        for name, current_hash in sorted(hashes.items()):
            if current_hash is None or (name in packaged and current_hash == _file_hash(packaged[name])):
                continue
            if name not in recorded and current_hash not in released.get(name, ()):
                kept[name] = "you have changed it"
            elif _is_study_with_results(folder, name):
                kept[name] = "it has results, and today's study of that name has other settings"
            else:
                outdated.append(name)
        # A file that a release wrote and the user deleted stays deleted.
        to_copy = [
            name for name in packaged if name in outdated or (hashes[name] is None and name not in released)
        ]
        project.adopt(*outdated)
        _replace_files(project, to_remove=outdated, to_copy=to_copy)
    return kept


def _replace_files(project: OutputFolder, to_remove: list[str], to_copy: list[str]) -> None:
    """Remove some of a project's files, and copy others into it from the package."""
    packaged = packaged_files()
    with project.replacing(*to_remove, *to_copy) as staging:
        for name in to_copy:
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(packaged[name], staging / name)


def packaged_files() -> dict[str, Path]:
    """Return the files that `init` copies, by their names within a project."""
    root = PACKAGED_PROJECT
    files = []
    for part in (root / name for name in COPIED_PATHS):
        files += files_in(part) if part.is_dir() else [part]
    return {file.relative_to(root).as_posix(): file for file in files if file.parent != root / RULES}


def _file_hash(path: Path) -> str | None:
    """Return a file's SHA-256, or None if it is missing. A link gets "", which matches no file of ours."""
    if path.is_symlink():
        return ""
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def _is_study_with_results(folder: Path, name: str) -> bool:
    """Return whether a file is the config of a study that has run. A new config would change its tables."""
    with suppress(yaml.YAMLError, KeyError, TypeError):
        config = yaml.safe_load((folder / name).read_bytes())
        return (folder / "results" / config["name"]).exists()
    return False
