"""A config as `snakemake --configfile FILE --config key=value` would see it, and the limits on its size."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from shortcut_probe.errors import UserError, about, first_line, listed

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 200_000, 30, 100_000
TOO_DEEP = f"it nests more than {MAX_DEPTH} levels deep. No key needs more than six."
TOO_LARGE = f"it holds more than {MAX_VALUES:,} values once its aliases are written out. Use fewer."


def load_config(path: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    return merged_config([path], overrides)


def merged_config(paths: Sequence[Path], overrides: Sequence[str]) -> dict[str, Any]:
    """Have Snakemake merge the files in their order, and then the `key=value` overrides."""
    for path in paths:
        if not path.is_file():
            raise UserError(
                f"{path} is missing. Run this in a project's folder, or name a study with --configfile."
            )
        check_config_file(path)
    from snakemake.cli import parse_config
    from snakemake.settings.types import ConfigSettings
    from snakemake_interface_common.exceptions import WorkflowError

    try:
        values = parse_config(list(overrides))
    except (WorkflowError, ValueError, RecursionError) as error:
        raise UserError(f"--config: {first_line(error)}.") from None
    try:
        return dict(ConfigSettings(config=values, configfiles=paths).overwrite_config)
    except (WorkflowError, ValueError, OSError, RecursionError) as error:
        raise UserError(f"{listed(paths)} cannot be read as YAML: {first_line(error)}.") from None


def check_config_file(path: Path) -> None:
    """Before Snakemake loads it, since that names no line and has no limits."""
    if not path.is_file():
        return
    with about(path):
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"it is over {MAX_BYTES // 1000} KB. Name a study's config file.")
        try:
            text = path.read_text(encoding="utf-8")
            with suppress(ValueError, RecursionError):
                json.loads(text)  # JSON may have tabs, which YAML may not
                return
            _require_few_events(text)
            yaml.safe_load(text)
        except UnicodeDecodeError:
            raise UserError("it is not UTF-8. Save it in that encoding.") from None
        except yaml.MarkedYAMLError as error:
            lines = sorted({mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark})
            raise UserError(
                f"line {' or '.join(map(str, lines))} is not valid YAML ({error.problem}). Check its "
                "brackets, colons and quotes, and indent with spaces."
            ) from None
        except yaml.YAMLError as error:
            raise UserError(f"it is not valid YAML ({first_line(error)}). Correct it.") from None


def _require_few_events(text: str) -> None:
    values, sizes, open_ = 0, {}, []
    for event in yaml.parse(text):
        if isinstance(event, yaml.CollectionStartEvent):
            open_.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_) > MAX_DEPTH or values > MAX_VALUES:
            raise UserError(TOO_LARGE if values > MAX_VALUES else TOO_DEEP)


def require_small(config: Any) -> None:
    """For a config that is loaded already. Its aliases are still shared, and may form a cycle."""
    waiting, values = [(config, 0)], 0
    while waiting:
        value, depth = waiting.pop()
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        values += len(children)
        if depth > MAX_DEPTH or values > MAX_VALUES:
            raise UserError(TOO_LARGE if values > MAX_VALUES else TOO_DEEP)
        waiting += [(child, depth + 1) for child in children]
