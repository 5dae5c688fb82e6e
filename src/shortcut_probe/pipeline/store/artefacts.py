"""How a job finds the rows, the cue and the model among its inputs, and writes its own rows and metrics.

A job's inputs are the cache folders of other jobs. Each has a *role*, such as "source", "dataset" or "model".
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import polars as pl

from shortcut_probe.cues.kinds.user_defined import OwnEdit
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.shortcuts import Shortcut, user_shortcut
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config.own import OwnShortcut
from shortcut_probe.pipeline.job import Job, require_same
from shortcut_probe.pipeline.registry import METRICS, ROWS, SHORTCUTS
from shortcut_probe.pipeline.settings import Variant
from shortcut_probe.pipeline.store.arrays import scan_table, write_table
from shortcut_probe.pipeline.store.manifest import read_manifest

RANDOM_MODEL = "random"  # the subfolder in which `fetch_model` saves a model with random weights


def scan_rows(folder: Path) -> pl.LazyFrame:
    """Open the rows in the cache folder of a source or a data set, without reading them yet."""
    return scan_table(folder / ROWS)


def read_rows(folder: Path) -> pl.DataFrame:
    """Return the texts and labels in the cache folder of a source or a data set."""
    return scan_rows(folder).collect()


def write_rows(job: Job, rows: pl.DataFrame) -> None:
    """Store the rows that a job has read or drawn, where `read_rows` finds them."""
    write_table(job.path(ROWS), rows)


def write_metrics(job: Job, rows: Sequence[tuple[Any, ...]]) -> None:
    """Write what a job has measured. Each row is a step, a set, a layer or None, a metric and its value."""
    schema = {"step": pl.Int64, "set": pl.String, "layer": pl.Int64, "metric": pl.String, "value": pl.Float64}
    write_table(job.path(METRICS), pl.DataFrame(rows, schema=schema, orient="row"))


def task_labels(job: Job, labels: list[str]) -> list[str]:
    """Return the names of the task's classes: `labels`, or else those that the job's input has recorded.

    A job's settings have no labels for a user's own source, since they are known only once it has been read.
    """
    role = "source" if "source" in job.inputs else "dataset"
    return list(labels or read_manifest(job.input(role))["labels"])


def cue_fingerprint(cue: OwnShortcut, source: pl.DataFrame) -> str:
    """Return a hash of what a user's functions to detect and to edit a cue return for the source's rows."""
    parsed = parse_cue(cue.spec, has_pairs=not source["text_pair"].has_nulls())
    digest = hashlib.sha256(parsed.detect(source).tobytes())
    if cue.edit_function:
        for rows in OwnEdit.around(parsed, cue.edit_function).checked_forms(source):
            digest.update(rows.select("text", "text_pair").write_csv().encode())
    return digest.hexdigest()


def current_shortcut(job: Job, variant: Variant, source: pl.DataFrame) -> Variant:
    """Return a shortcut's settings, with a user's own cue as the config defines it now.

    The settings in a key may name a function that has since been moved or renamed. Its successor must still
    return what it did when the study was planned.
    """
    if not job.context.cue:
        return variant
    if job.context.cue_content:
        cue = OwnShortcut(**job.context.cue)
        subject = f"What {' or '.join(cue.functions)} returns"
        require_same(subject, job.context.cue_content, cue_fingerprint(cue, source))
    return variant.model_copy(update={"options": job.context.cue})


def make_shortcut(variant: Variant, train: pl.DataFrame, labels: Sequence[str]) -> Shortcut:
    """Build the built-in shortcut or the user's own that `variant` describes, for these training rows."""
    if variant.name in SHORTCUTS:
        build = resolve_name(SHORTCUTS[variant.name].code)
        return build(train, labels, **variant.options)
    cue = OwnShortcut.model_validate(variant.options)
    return user_shortcut(train, labels, cue.spec, cue.label, cue.edit)


def pretrained_folder(job: Job) -> Path:
    """Return the folder with a job's fetched model. Pickled weights are refused unless they are allowed."""
    from shortcut_probe.models.checkpoints import refuse_pickles  # not at the top: it brings the hub's client

    folder = fetched_folder(job.input("model"), job.context.model_folder)
    if not job.context.allow_pickle:
        refuse_pickles(folder, "`allow_pickle: true` to the config")
    return folder


def fetched_folder(fetch: Path, local: str | None) -> Path:
    """Return where a model's files are, given the cache folder of its `fetch_model` job.

    `local` is the user's own folder, or None for a model from the hub, which is in the Hugging Face cache.
    """
    if local:
        return Path(local)
    from shortcut_probe.hub import cached_model

    manifest = read_manifest(fetch)
    if manifest["settings"].get("random"):
        return fetch / RANDOM_MODEL
    repository = manifest["settings"]["id"]
    folder = cached_model(repository, manifest["commit"])
    if not folder:
        raise UserError(
            f"The model {repository} is no longer in the Hugging Face cache. "
            f"Delete {fetch} and run snakemake again, which downloads it."
        )
    return folder
