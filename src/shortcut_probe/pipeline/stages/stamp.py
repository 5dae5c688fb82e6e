"""Claim a study's folder for one config: `python -m shortcut_probe.pipeline.stages.stamp FIGURES_JOB_FILE`.

Tables and figures have the same file names under any config. So the folder holds a *stamp*: an empty file,
named after the key of the `figures` job, which says whose tables and figures they are.
"""

import sys
from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.pipeline.analysis import PAGE
from shortcut_probe.pipeline.job import Job

STAMP_PATTERN = f"*-{'[0-9a-f]' * 10}.stamp"  # a key ends in a hash of ten digits


def stamp(figures: Job) -> None:
    """Remove another config's tables, figures and stamp from a study's folder, and leave this config's stamp.

    Snakemake is about to delete whatever has the names of this config's files, so none may be the user's own.
    """
    folder = OutputFolder(Path(figures.folder).parent)
    with folder.locked(wait=True):
        folder.require_free(*figures.context.outputs)
        with folder.replacing("tables", "figures", PAGE):  # they are replaced by nothing
            for path in list(folder.path.glob(STAMP_PATTERN)):
                if not path.stat().st_size:  # a file with content is not one of our stamps
                    path.unlink()
    (folder.path / f"{figures.key}.stamp").touch()


if __name__ == "__main__":
    try:
        stamp(Job.load(Path(sys.argv[1])))
    except UserError as error:
        sys.exit(f"Error: {error}")
