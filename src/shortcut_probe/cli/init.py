"""Copy the workflow into a folder."""

import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from shortcut_probe.errors import UserError

PROJECT_FILES = ("Snakefile", "config.yaml", "envs", "workflow")
# Where Snakemake looks for the default profile, and for `--profile slurm`.
LINKS = {"profiles": "workflow/profiles", "slurm": "workflow/profiles/slurm"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path)


def run(arguments: Namespace) -> int:
    init(arguments.folder)
    print(f"Wrote the workflow to {arguments.folder}. Run `snakemake` there for the default study.")
    return 0


def packaged_project() -> Path:
    """The folder with the Snakefile: inside the package, or the checkout for an editable install."""
    package = Path(__file__).parents[1]
    return package / "project" if (package / "project").is_dir() else package.parents[1]


def init(folder: Path) -> None:
    if taken := [name for name in (*PROJECT_FILES, *LINKS) if (folder / name).exists()]:
        raise UserError(f"{folder / taken[0]} exists already, and nothing is overwritten. Use a new folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in PROJECT_FILES:
            source = packaged_project() / name
            (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name)
        for name, target in LINKS.items():
            (folder / name).symlink_to(target)
    except OSError as error:
        raise UserError(f"{folder} cannot be written ({error.strerror}). Use another folder.") from None
