"""The `shortcut-probe` command."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from shortcut_probe.cli.file_options import printable, with_flags
from shortcut_probe.errors import UserError

# Each imports its heavy parts only when it runs.
COMMANDS = ("scan", "audit", "init", "plan", "clean")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="shortcut-probe", description="Studies run with `snakemake`.")
    parser.add_argument("--version", action="version", version=version("shortcut-probe"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"shortcut_probe.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a text's characters
    parsed = parser.parse_args(arguments)
    try:
        return int(parsed.run(parsed))
    except UserError as error:
        print(f"Error: {printable(with_flags(str(error))) if 'text' in parsed else error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
