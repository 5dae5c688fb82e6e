"""The `shortcut-probe` command."""

import argparse
import gc
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from shortcut_probe import __version__
from shortcut_probe.cli.file_options import with_flags
from shortcut_probe.cli.streams import forgiving_streams
from shortcut_probe.errors import UserError, first_line, lack_of_space
from shortcut_probe.report.results import printable

# Each imports its heavy parts only when it runs.
COMMANDS = ("scan", "audit", "repair", "compare", "init", "plan", "figures", "clean")


def command() -> int:
    """The process's entry point. Collecting garbage among the libraries would take seconds."""
    gc.set_threshold(100_000)
    code = main()
    gc.freeze()
    return code


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="shortcut-probe", description="Studies run with `snakemake`.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"shortcut_probe.cli.{name}")
        own = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(own)
        own.set_defaults(run=module.run)
    with forgiving_streams():
        return _run(parser.parse_args(arguments))


def _run(parsed: argparse.Namespace) -> int:
    try:
        code = int(parsed.run(parsed))
        sys.stdout.flush()
        return code
    except UserError as error:
        print(f"Error: {printable(with_flags(str(error))) if 'text' in parsed else error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BaseException as error:  # Python would exit with 1, which means that a shortcut was found
        if os.environ.get("SHORTCUT_PROBE_TRACEBACK"):
            traceback.print_exc()
        print(f"Error: {_explanation(error, parsed)}", file=sys.stderr)
        return 2


def _explanation(error: BaseException, parsed: argparse.Namespace) -> str:
    """Return the message for an error that is not a `UserError`."""
    if cause := lack_of_space(error):
        place = getattr(error, "filename", None) or getattr(parsed, "out", None) or "The output"
        return (
            f"{place} could not be written ({cause}). Free some space, and run the same command again: it "
            "goes on from what was saved."
        )
    return (
        f"{type(error).__name__}: {printable(first_line(error), 500)}. This was not foreseen. For the "
        "traceback, set SHORTCUT_PROBE_TRACEBACK=1."
    )
