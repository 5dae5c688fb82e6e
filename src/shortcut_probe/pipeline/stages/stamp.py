"""Takes another config's tables and figures out of a study's folder: `python -m ... FIGURES_JOB_FILE`."""

import sys
from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.pipeline.analysis import PAGE
from shortcut_probe.pipeline.job import Job


def stamps_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob(f"*-{'[0-9a-f]' * 10}.stamp") if not path.stat().st_size]


def stamp(figures: Job) -> None:
    """Snakemake is about to delete whatever has the names of this config's files, so those must be ours."""
    folder = OutputFolder(Path(figures.folder).parent)
    with folder.locked(wait=True):
        folder.require_free(*figures.context.outputs)
        with folder.replacing("tables", "figures", PAGE):
            for path in stamps_in(folder.path):
                path.unlink()
    (folder.path / f"{figures.key}.stamp").touch()


if __name__ == "__main__":
    try:
        stamp(Job.load(Path(sys.argv[1])))
    except UserError as error:
        sys.exit(f"Error: {error}")
