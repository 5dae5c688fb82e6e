"""The `shortcut-probe` command: it parses the arguments, runs a subcommand, and turns errors into messages.

A subcommand returns its own exit code, where 1 means that a model failed a check. Every error therefore exits
with 2, and Ctrl-C with 130. Each subcommand imports its heavy parts only when it runs.
"""

import gc
import io
import os
import sys
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import Any

from shortcut_probe.cli.api_commands import API_COMMANDS, JSON_COMMANDS
from shortcut_probe.cli.flags import add_flags, with_flag_names
from shortcut_probe.cli.study_commands import STUDY_COMMANDS
from shortcut_probe.errors import UserError, first_line, full_disk_reason
from shortcut_probe.report.results import printable
from shortcut_probe.version import __version__

EXIT_ERROR = 2
EXIT_INTERRUPTED = 130


def command() -> int:
    """Run `main` as the entry point of a process.

    Garbage is collected rarely, and not at all at exit: going through the libraries' objects takes seconds.
    """
    gc.set_threshold(100_000)
    exit_code = main()
    gc.freeze()
    return exit_code


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or else with those of the process, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a text's characters
    with (
        redirect_stdout(_ForgivingStream(sys.stdout, BrokenPipeError)),
        redirect_stderr(_ForgivingStream(sys.stderr, OSError)),
    ):
        return _run(_parser().parse_args(arguments))


def _parser() -> ArgumentParser:
    """Build the parser. Its result has the subcommand's name as `command`, and its function as `run`."""
    parser = ArgumentParser(
        prog="shortcut-probe",
        description="Find and repair the shortcuts of text classifiers. To run a study, use `snakemake`.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for name, (arguments_class, run) in API_COMMANDS.items():
        subparser = subparsers.add_parser(name, help=run.__doc__, description=run.__doc__)
        add_flags(subparser, arguments_class, name)
        if name in JSON_COMMANDS:
            subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        subparser.set_defaults(run=run)
    for name, (add_arguments, run) in STUDY_COMMANDS.items():
        subparser = subparsers.add_parser(name, help=run.__doc__, description=run.__doc__)
        add_arguments(subparser)
        subparser.set_defaults(run=run)
    return parser


def _run(parsed: Namespace) -> int:
    """Run the subcommand and return its exit code. An error is printed as a message, with no traceback."""
    try:
        exit_code = int(parsed.run(parsed))
        sys.stdout.flush()
        return exit_code
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return EXIT_INTERRUPTED
    except UserError as error:
        message = str(error)
        if parsed.command in API_COMMANDS:  # in a study, the same options are config keys and not flags
            message = printable(with_flag_names(message))
    except BaseException as error:  # Python would exit with 1, which means that a shortcut was found
        if os.environ.get("SHORTCUT_PROBE_TRACEBACK"):
            traceback.print_exc()
        message = _explanation(error, parsed)
    print(f"Error: {message}", file=sys.stderr)
    return EXIT_ERROR


def _explanation(error: BaseException, parsed: Namespace) -> str:
    """Return the message for an error that is not a `UserError`: a full disk, or something unforeseen."""
    reason = full_disk_reason(error)
    if reason:
        place = getattr(error, "filename", None) or getattr(parsed, "out", None) or "The output"
        return (
            f"{place} could not be written ({reason}). Free some space, and run the same command again: it "
            "goes on from what was saved."
        )
    return (
        f"{type(error).__name__}: {printable(first_line(error), 500)}. This was not foreseen. For the "
        "traceback, set SHORTCUT_PROBE_TRACEBACK=1."
    )


class _ForgivingStream:
    """A standard stream whose reader may leave early, as `head` does, without changing the exit code.

    Once a write has failed, all further output is discarded. The error is raised only if it is not of the
    `forgiven` type.
    """

    def __init__(self, stream: Any, forgiven: type[OSError]) -> None:
        self._stream = stream or io.StringIO()  # Python gives None for a stream that was closed at the start
        self._forgiven = forgiven

    def write(self, text: str) -> int:
        """Write the text, and report all of it as written."""
        try:
            self._stream.write(text)
        except OSError as error:
            self._discard_output(error)
        return len(text)

    def flush(self) -> None:
        """Flush the stream, which is where a buffered write fails."""
        try:
            self._stream.flush()
        except OSError as error:
            self._discard_output(error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _discard_output(self, error: OSError) -> None:
        """Point the stream at the null device. Otherwise Python's last flush would fail and exit with 120."""
        with suppress(io.UnsupportedOperation):
            null_device = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null_device, self._stream.fileno())
        if not isinstance(error, self._forgiven):
            raise error
