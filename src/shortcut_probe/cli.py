"""The `shortcut-probe` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from shortcut_probe.errors import UserError

# Each imports its heavy parts only when it runs.
COMMANDS = ("init", "plan", "clean")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="shortcut-probe", description="Studies run with `snakemake`.")
    parser.add_argument("--version", action="version", version=version("shortcut-probe"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"shortcut_probe.commands.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    parsed = parser.parse_args(arguments)
    try:
        return int(parsed.run(parsed))
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
