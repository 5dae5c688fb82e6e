"""Decide which runs have their snapshots read in fp32, whatever the precision of their training.

A *snapshot* is the model at one step of its training. Many checkpoints are published in bf16, so their
weights start exactly on the grid of numbers that bf16 can hold. Until training has moved a weight by half the
grid's spacing, bf16 arithmetic rounds it back. Early snapshots would then show too little change, followed by
a jump.
"""

from pathlib import Path
from typing import Any

from shortcut_probe.migrations import has_sound_snapshots
from shortcut_probe.pipeline.graph import JobGraph
from shortcut_probe.pipeline.job import Job, make_key
from shortcut_probe.pipeline.settings import FinetuneSettings
from shortcut_probe.pipeline.store.manifest import MANIFEST, read_manifest
from shortcut_probe.pipeline.store.model_size import is_stored_in_bf16

GRID_SPACING = 2**-13  # between neighbouring bf16 numbers, at a weight of 0.02
EARLY_STEPS = 4  # these steps are early at any learning rate, since some models have far larger weights


def with_snapshot_precision(
    graph: JobGraph, name: str, settings: FinetuneSettings, first_snapshot: int, steps: int
) -> FinetuneSettings:
    """Return a run's settings, with `fp32_snapshots` set if its first snapshot is too early for bf16.

    `first_snapshot` counts optimiser steps, of which the run has `steps`. The new setting changes the run's
    key, so it is left out if the run is cached without it and rounding did its snapshots no harm.
    """
    # AdamW moves a weight by about the learning rate in each step.
    movement = first_snapshot * settings.training.learning_rate
    if warmup_steps := settings.training.warmup * steps:  # the rate rises from 0, so its mean is lower
        movement *= min(1, first_snapshot / (2 * warmup_steps))
    is_early = first_snapshot <= EARLY_STEPS or movement < GRID_SPACING
    if settings.precision == "fp32" or not is_early:
        return settings
    run = graph.cache / "finetune" / make_key("finetune", name, settings.model_dump())
    model = graph.jobs["fetch_model", settings.model]

    def cached_state() -> str:
        if not (run / MANIFEST).exists():
            return "missing"
        is_sound = has_sound_snapshots(read_manifest(run), lambda: _starts_in_bf16(model))
        return "sound" if is_sound else "unusable"

    # The answer is saved with the config, so that a job on a cluster plans as the login node did.
    if graph.identities.compute_once(f"state of {run.name}", cached_state) == "sound":
        return settings
    return settings.model_copy(update={"fp32_snapshots": True})


def snapshot_settings(run: Job) -> dict[str, Any]:
    """Return the settings that the extraction of a run's snapshots overrides."""
    return {"precision": "fp32", "fp32_snapshots": True} if run.settings.get("fp32_snapshots") else {}


def _starts_in_bf16(model: Job) -> bool:
    """Return whether the weights that a `fetch_model` job got are stored in bf16."""
    from shortcut_probe.pipeline.store.artefacts import fetched_folder  # imports polars

    return is_stored_in_bf16(fetched_folder(Path(model.folder), model.context.folder))
