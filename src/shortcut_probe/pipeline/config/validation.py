"""From a raw config to checked experiments, with one plain message for whatever is wrong."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from shortcut_probe.errors import UserError, shortened, suggest
from shortcut_probe.papers.registry import ANALYSES
from shortcut_probe.pipeline.config.files import require_small
from shortcut_probe.pipeline.config.schema import MAX_RUNS, Section
from shortcut_probe.pipeline.config.study import Experiment, Study

Schema = TypeVar("Schema", bound=Section)


def read_config(config: Mapping[str, Any]) -> tuple[Study, dict[str, Experiment]]:
    """Each experiment starts from the top level's values, and overrides some."""
    require_small(dict(config))
    study = _parse(Study, {key: value for key, value in config.items() if key in Study.model_fields}, ())
    schema = ANALYSES[study.analysis].schema
    shared = {key: value for key, value in config.items() if key not in Study.model_fields}
    for key in shared:
        if key not in schema.model_fields:
            owners = [name for name, analysis in ANALYSES.items() if key in analysis.schema.model_fields]
            choices = suggest(str(key), [*Study.model_fields, *schema.model_fields])
            fix = f"It belongs to `analysis: {owners[0]}`." if owners else choices
            raise UserError(f"there is no key '{key}'. {fix}")
    own = {"source": study.sources, "shortcut": study.cues}
    _parse(schema, shared, (), own)
    experiments, runs = {}, 0
    for name, overrides in (study.experiments or {"main": None}).items():
        experiment = _parse(schema, _merge(shared, overrides or {}), ("experiments", name), own)
        if (runs := runs + experiment.run_count) > MAX_RUNS:
            raise UserError(
                f"this study has {runs:,} runs or more, and the limit is {MAX_RUNS:,}. List fewer seeds, "
                "ratios, models or settings, or split it into several studies."
            )
        if conflict := experiment.conflict():
            raise UserError(f"experiments.{name}: {conflict}" if study.experiments else conflict)
        experiments[name] = experiment
    return study, experiments


def _merge(shared: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Sections merge key by key; anything else is replaced."""
    merged = shared | overrides
    for key, value in overrides.items():
        if key != "models" and isinstance(shared.get(key), dict) and isinstance(value, dict | None):
            merged[key] = _merge(shared[key], value or {})
    return merged


def _parse(schema: type[Schema], values: dict[str, Any], parents: tuple[str, ...], own: Any = None) -> Schema:
    try:
        return schema.model_validate(values, context=own)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            key = ".".join(
                part for part in (*parents, *problem["loc"]) if isinstance(part, str) and part != "[key]"
            )
            if problem["type"] == "value_error":
                cause = str(problem["ctx"]["error"])
            elif problem["type"] == "missing":
                cause = "this key is required."
            elif problem["type"] == "model_type":
                cause = f"expected indented `key: value` lines, not {shortened(repr(problem['input']))}."
            else:
                cause = f"{problem['msg']} (found {shortened(repr(problem['input']))})."
            lines.append(f"{key}: {cause}" if key else cause)
        raise UserError("\n".join(lines)) from None
