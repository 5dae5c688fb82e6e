"""A config as `snakemake --configfile FILE --config key=value` would see it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError, first_line


def load_config(path: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    from snakemake.cli import parse_config
    from snakemake.common.configfile import load_configfile
    from snakemake.utils import update_config
    from snakemake_interface_common.exceptions import WorkflowError

    if not path.is_file():
        raise UserError(
            f"{path} is missing. Run this in a project's folder, or name a study with --configfile."
        )
    try:
        config: dict[str, Any] = load_configfile(path)
    except (WorkflowError, ValueError, OSError) as error:
        raise UserError(f"{path} cannot be read as YAML: {first_line(error)}.") from None
    try:
        update_config(config, parse_config(list(overrides)))
    except (WorkflowError, ValueError) as error:
        raise UserError(f"--config: {first_line(error)}.") from None
    return config
