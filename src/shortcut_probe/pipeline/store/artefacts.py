"""The files through which stages hand things on."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import polars as pl

from shortcut_probe.cues.own_edit import OwnEdit
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.shortcuts import Shortcut, own
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config.own import OwnShortcut
from shortcut_probe.pipeline.job import Job, require_same
from shortcut_probe.pipeline.registry import METRICS, ROWS, SHORTCUTS
from shortcut_probe.pipeline.settings import Variant
from shortcut_probe.pipeline.store.arrays import scan_table, write_table
from shortcut_probe.pipeline.store.manifest import read_manifest

RANDOM_MODEL = "random"


def scan_rows(folder: Path) -> pl.LazyFrame:
    return scan_table(folder / ROWS)


def read_rows(folder: Path) -> pl.DataFrame:
    return scan_rows(folder).collect()


def write_rows(job: Job, rows: pl.DataFrame) -> None:
    write_table(job.path(ROWS), rows)


def write_metrics(job: Job, rows: Sequence[tuple[Any, ...]]) -> None:
    schema = {"step": pl.Int64, "set": pl.String, "layer": pl.Int64, "metric": pl.String, "value": pl.Float64}
    write_table(job.path(METRICS), pl.DataFrame(rows, schema=schema, orient="row"))


def task_labels(job: Job, labels: list[str]) -> list[str]:
    """Those of a user's own file are not known until it has been read."""
    role = "source" if "source" in job.inputs else "dataset"
    return list(labels or read_manifest(job.input(role))["labels"])


def cue_fingerprint(cue: OwnShortcut, source: pl.DataFrame) -> str:
    """Of what the user's functions return for the source's rows."""
    parsed = parse_cue(cue.spec, has_pairs=not source["text_pair"].has_nulls())
    content = hashlib.sha256(parsed.detect(source).tobytes())
    if cue.edit_function:
        for rows in OwnEdit.around(parsed, cue.edit_function).checked_forms(source):
            content.update(rows.select("text", "text_pair").write_csv().encode())
    return content.hexdigest()


def current_shortcut(job: Job, variant: Variant, source: pl.DataFrame) -> Variant:
    """A user's function may have moved since its key was made, but must still give the same."""
    if not job.context.cue:
        return variant
    if job.context.cue_content:
        cue = OwnShortcut(**job.context.cue)
        require_same(
            f"What {' or '.join(cue.functions)} returns",
            job.context.cue_content,
            cue_fingerprint(cue, source),
        )
    return variant.model_copy(update={"options": job.context.cue})


def make_shortcut(variant: Variant, train: pl.DataFrame, labels: Sequence[str]) -> Shortcut:
    if variant.name in SHORTCUTS:
        return resolve_name(SHORTCUTS[variant.name].code)(train, labels, **variant.options)
    keys = OwnShortcut.model_validate(variant.options)
    return own(train, labels, keys.spec, keys.label, keys.edit)


def tokenizer_folder(job: Job) -> Path:
    """A Trainer saves the tokenizer in its checkpoints only if it was given one."""
    if "model_base" in job.inputs:
        return fetched_folder(job.input("model_base"), job.context.base_folder)
    return pretrained_folder(job)


def pretrained_folder(job: Job) -> Path:
    from shortcut_probe.models.checkpoints import refuse_pickles  # not at the top: it brings the hub's client

    folder = fetched_folder(job.input("model"), job.context.model_folder)
    if not job.context.allow_pickle:
        refuse_pickles(folder, "`allow_pickle: true` to the config")
    return folder


def fetched_folder(fetch: Path, local: str | None) -> Path:
    if local:
        return Path(local)
    from shortcut_probe.hub import cached_model

    fetched = read_manifest(fetch)
    if fetched["settings"].get("random"):
        return fetch / RANDOM_MODEL
    repository = fetched["settings"]["id"]
    if folder := cached_model(repository, fetched["commit"]):
        return folder
    raise UserError(
        f"The model {repository} is no longer in the Hugging Face cache. "
        f"Delete {fetch} and run snakemake again, which downloads it."
    )
