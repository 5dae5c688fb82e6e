"""Running a study's model jobs in an Apptainer image, under `snakemake --sdm apptainer`.

The image holds only the dependencies. A container sees few of the machine's folders, so this module names
those that the jobs need, in the variables that Apptainer reads.
"""

import csv
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from io import StringIO
from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline import PACKAGE, PACKAGED_PROJECT
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.stages.scratch import scratch_folder

IMAGE = "shortcut-probe.sif"  # in the project's folder
DEFINITION = Path("envs", "apptainer.def")
MOUNTS = "APPTAINER_MOUNT"  # a variable with a line of CSV for each folder


def prepare_container(plan: Plan, scratch: str) -> None:
    """Show this machine's GPUs and the study's folders to the containers that this process will start.

    `scratch` is the profile's setting, or "" if no run will train on this machine. Raise a `UserError` if the
    image has not been built.
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    if not Path(IMAGE).exists():
        definition = DEFINITION if DEFINITION.exists() else PACKAGED_PROJECT / DEFINITION
        folder = shlex.quote(str(definition.parent))
        image = shlex.quote(str(Path(IMAGE).absolute()))
        raise UserError(
            f"`--sdm apptainer` needs the image {IMAGE}, which is not here. Build it with "
            f"`(cd {folder} && apptainer build {image} {definition.name})`."
        )
    os.environ["HF_HUB_CACHE"] = HF_HUB_CACHE  # Snakemake gives the container another home folder
    if shutil.which("nvidia-smi"):
        os.environ["APPTAINER_NV"] = "1"

    written = [plan.results, Path(HF_HUB_CACHE)]
    for path in written:
        path.mkdir(parents=True, exist_ok=True)
    with suppress(UserError):  # the run reports it
        written += [scratch_folder(scratch)] if scratch else []
    folders = [PACKAGE, *written, *_model_folders(plan)]
    # A folder is mounted by the name that the jobs use, and by its real one.
    paths = sorted({path for folder in folders for path in (folder.absolute(), folder.resolve())})
    lines = [*os.environ.get(MOUNTS, "").splitlines(), *map(_mount, paths)]
    os.environ[MOUNTS] = "\n".join(dict.fromkeys(lines))


def _model_folders(plan: Plan) -> Iterator[Path]:
    """Yield the folders of the study's local models, and those into which their files link."""
    for fetch in plan.jobs("fetch_model"):
        if fetch.context.folder:
            folder = Path(fetch.context.folder)
            yield folder
            yield from (file.resolve().parent for file in folder.iterdir() if file.is_file())


def _mount(path: Path) -> str:
    """Return the line that shows a folder to a container under its own name."""
    line = StringIO()
    csv.writer(line, lineterminator="").writerow(["type=bind", f"source={path}", f"destination={path}"])
    return line.getvalue()
