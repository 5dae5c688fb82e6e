"""Load a config as `snakemake --configfile FILE --config key=value` would, and limit its size.

The limits matter because YAML's aliases let a file of a few lines expand to billions of values.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from shortcut_probe.errors import UserError, first_line, listed, prefix_errors

MAX_BYTES = 200_000
MAX_DEPTH = 30
MAX_VALUES = 100_000


def load_config(path: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Return the raw config in one file, with the `key=value` overrides applied."""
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
    """Raise a `UserError` if a config file is too large, or is neither JSON nor YAML. It may be missing.

    Call this before Snakemake loads the file, since Snakemake's errors name no line and it has no limits.
    """
    if not path.is_file():
        return
    with prefix_errors(path):
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"it is over {MAX_BYTES // 1000} KB. Name a study's config file.")
        try:
            text = path.read_text(encoding="utf-8")
            with suppress(ValueError, RecursionError):
                json.loads(text)  # JSON may have tabs, which YAML may not
                return
            _require_small_yaml(text)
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


def _require_small_yaml(text: str) -> None:
    """Check the size that YAML would have with its aliases expanded, without building it.

    Each event of the parser counts as one value, and an alias counts as many as the collection that it names.
    """
    value_count = 0
    sizes_by_anchor = {}
    open_collections = []  # the anchor of each, and the count at its start
    for event in yaml.parse(text):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_at_start = open_collections.pop()
            sizes_by_anchor[anchor] = value_count - count_at_start
        value_count += sizes_by_anchor.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        _require_within_limits(value_count, depth=len(open_collections))


def require_small(config: Any) -> None:
    """Check the size of a config that is loaded already.

    An alias has become a shared object, which may contain itself. The limits also end the walk in that case.
    """
    waiting = [(config, 0)]
    value_count = 0
    while waiting:
        value, depth = waiting.pop()
        if isinstance(value, dict):
            value = list(value.values())
        children = value if isinstance(value, list) else []
        value_count += len(children)
        _require_within_limits(value_count, depth)
        waiting += [(child, depth + 1) for child in children]


def _require_within_limits(value_count: int, depth: int) -> None:
    """Refuse a config in which a walk has counted too many values, or has gone too many levels deep."""
    if value_count > MAX_VALUES:
        raise UserError(
            f"it holds more than {MAX_VALUES:,} values once its aliases are written out. Use fewer."
        )
    if depth > MAX_DEPTH:
        raise UserError(f"it nests more than {MAX_DEPTH} levels deep. No key needs more than six.")
