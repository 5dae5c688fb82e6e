"""Opening what earlier stages wrote."""

from pathlib import Path
from pkgutil import resolve_name

import polars as pl

from shortcut_probe.data.shortcuts.base import Shortcut
from shortcut_probe.errors import UserError, first_line
from shortcut_probe.study.job import Job
from shortcut_probe.study.manifest import read_manifest
from shortcut_probe.study.registry import SHORTCUTS

ROWS = "rows.parquet"


def read_rows(folder: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(folder / ROWS, glob=False)
    except FileNotFoundError:
        raise UserError(f"{folder / ROWS} is missing. Run snakemake again, which rebuilds it.") from None
    except (pl.exceptions.PolarsError, OSError) as error:
        raise UserError(
            f"{folder / ROWS} is damaged ({first_line(error)}). Delete it and run snakemake again."
        ) from None


def make_shortcut(job: Job) -> Shortcut:
    settings = job.settings["shortcut"]
    return resolve_name(SHORTCUTS[settings["name"]].code)(**settings["options"])


def pretrained_folder(job: Job) -> Path:
    if job.context["model_folder"]:
        return Path(job.context["model_folder"])
    from shortcut_probe.hub import cached_model  # not at the top: the data stages have no use for it

    fetched = read_manifest(job.input("model"))
    repository = fetched["settings"]["id"]
    if folder := cached_model(repository, fetched["model_commit"]):
        return folder
    raise UserError(
        f"The model {repository} is no longer in the Hugging Face cache. "
        f"Delete {job.input('model')} and run snakemake again, which downloads it."
    )
