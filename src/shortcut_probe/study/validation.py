"""From a raw config to checked experiments, with one plain message for whatever is wrong."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from shortcut_probe.errors import UserError
from shortcut_probe.study.config import Experiment, Study
from shortcut_probe.study.registry import SHORTCUTS, SOURCES

Schema = TypeVar("Schema", bound=Experiment)


def read_config(config: Mapping[str, Any]) -> tuple[Study, dict[str, Experiment]]:
    study = _parse(Study, dict(config), ())
    shared = {key: value for key, value in config.items() if key in Experiment.model_fields}
    experiments = {}
    for name, overrides in (study.experiments or {"main": None}).items():
        experiment = _parse(Experiment, _merge(shared, overrides or {}), ("experiments", name))
        if conflict := _conflict(experiment):
            raise UserError(f"experiments.{name}: {conflict}" if study.experiments else conflict)
        experiments[name] = experiment
    return study, experiments


def _merge(shared: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Sections merge key by key; anything else is replaced."""
    merged = shared | overrides
    for key, value in overrides.items():
        if key != "models" and isinstance(shared.get(key), dict) and isinstance(value, dict | None):
            merged[key] = shared[key] | (value or {})
    return merged


def _parse(schema: type[Schema], values: dict[str, Any], parents: tuple[str, ...]) -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            key = ".".join(
                part for part in (*parents, *problem["loc"]) if isinstance(part, str) and part != "[key]"
            )
            if problem["type"] == "value_error":
                cause = str(problem["ctx"]["error"])
            elif problem["type"] == "model_type":
                cause = f"expected indented `key: value` lines, not {problem['input']!r}."
            else:
                cause = f"{problem['msg']} (found {problem['input']!r})."
            lines.append(f"{key}: {cause}" if key else cause)
        raise UserError("\n".join(lines)) from None


def _conflict(experiment: Experiment) -> str | None:
    """The first pair of settings that are each valid but cannot work together."""
    for shortcut in experiment.shortcuts:
        if SHORTCUTS[shortcut].needs_pairs and not SOURCES[experiment.source].has_pairs:
            return (
                f"the shortcut {shortcut} compares two texts, but the source {experiment.source} has one. "
                "Use `source: mnli`, or another shortcut."
            )
    if "cdre" in experiment.methods and experiment.steps <= experiment.cdre.warmup_steps:
        return (
            f"training has {experiment.steps} optimiser steps, but cdre.warmup_steps is "
            f"{experiment.cdre.warmup_steps}, so the regulariser would never act. "
            "Lower cdre.warmup_steps, or raise sizes.train or training.epochs."
        )
    if "cdre" in experiment.methods and experiment.training.batch_size < 3:
        return "the regulariser is a correlation over a batch. Set training.batch_size to 3 or more."
    if math.ceil(experiment.sizes.probe * experiment.probe.test_fraction) < 4:
        return (
            "the probes' held-out split needs a row from each of four groups. "
            "Raise sizes.probe or probe.test_fraction."
        )
    return None
