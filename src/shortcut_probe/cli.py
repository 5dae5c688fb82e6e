"""The `shortcut-probe` command."""

import argparse
import shutil
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from shortcut_probe.errors import UserError

PROJECT_FILES = ("Snakefile", "config.yaml", "workflow")


def packaged_project() -> Path:
    """The folder with the Snakefile: inside the package, or the checkout for an editable install."""
    package = Path(__file__).parent
    return package / "project" if (package / "project").is_dir() else package.parents[1]


def init(folder: Path) -> None:
    if taken := [name for name in (*PROJECT_FILES, "profiles") if (folder / name).exists()]:
        raise UserError(f"{folder / taken[0]} exists already, and nothing is overwritten. Use a new folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in PROJECT_FILES:
            source = packaged_project() / name
            (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name)
        (folder / "profiles").symlink_to("workflow/profiles")  # where Snakemake looks for the default one
    except OSError as error:
        raise UserError(f"{folder} cannot be written ({error.strerror}). Use another folder.") from None
    print(f"Wrote the workflow to {folder}. Run `snakemake` there for the default study.")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="shortcut-probe", description="Studies run with `snakemake`.")
    parser.add_argument("--version", action="version", version=version("shortcut-probe"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("init", help="copy the workflow into a folder").add_argument("folder", type=Path)
    try:
        init(parser.parse_args(arguments).folder)
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0
