"""The flags that audit, repair and compare share."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

from shortcut_probe.cli import file_options, model_options
from shortcut_probe.errors import UserError
from shortcut_probe.report.results import printable

DEFAULTS = {"max_rows": 2000, "seed": 0}
SHARED = (
    "data",
    "train",
    "expected",
    "terms",
    "labels",
    *DEFAULTS,
    "max_length",
    *model_options.OPTIONS,
    *file_options.OPTIONS,
    *file_options.own_options("train"),
)
PRODUCTION = ("unlabelled", "labelled", *file_options.own_options("unlabelled"))


def add_production_options(parser: ArgumentParser) -> None:
    parser.add_argument("--unlabelled", metavar="FILE", help="text from production, with no labels")
    parser.add_argument("--labelled", metavar="FILE", help="the rows that you were asked to label, filled in")
    file_options.add_own_options(parser, "unlabelled")


def add_audit_options(parser: ArgumentParser, cue_help: str) -> None:
    add = parser.add_argument
    several, number = partial(add, nargs="+", action="extend"), partial(add, type=int, metavar="N")
    add("--data", required=True, metavar="FILE", help="labelled rows that it was not trained on")
    add("--train", metavar="FILE", help="the rows that it was trained on")
    several("--cue", default=[], help=f"{cue_help}: upper, word:TEXT, ...")
    add("--expected", metavar="FILE", help="cues that you rule to be honest evidence, one a line")
    several("--terms", metavar="FILE", help="your own terms to swap, one a line")
    add("--labels", nargs="+", metavar="FILE=MODEL", help="the model's name for each of the file's labels")
    number("--max-rows", help="rows of a file that the model is scored on (default: 2000)")
    number("--max-length", help="tokens of a row that it sees (default: as many as it can read)")
    number("--seed", help="for the rows that are drawn, and the intervals (default: 0)")
    parser.set_defaults(**DEFAULTS)
    model_options.add_model_options(parser)
    file_options.add_file_options(parser)
    file_options.add_own_options(parser, "train")


def audit_options(arguments: Namespace) -> dict[str, Any]:
    values = {name: getattr(arguments, name) for name in (*SHARED, "out")}
    return values | {"cues": arguments.cue, "labels": label_mapping(arguments, "labels")}


def as_flags(arguments: Namespace) -> Iterator[str]:
    """The shared flags that were given, quoted for a shell."""
    for name in (*SHARED, *PRODUCTION):
        value, flag = getattr(arguments, name), f"--{name.replace('_', '-')}"
        if value is True or (value == [] and name == "no_label"):
            yield flag
        elif isinstance(value, list) and value:
            yield shlex.join([flag, *value])
        elif (value or (name == "threshold" and value is not None)) and value != DEFAULTS.get(name):
            yield flag_with(flag, str(value).replace("\n", "\\n"))


def flag_with(flag: str, value: object) -> str:
    return flag + ("=" if str(value).startswith("-") else " ") + shlex.quote(str(value))


def label_mapping(arguments: Namespace, name: str) -> dict[str, str]:
    items = getattr(arguments, name) or []
    if wrong := [item for item in items if "=" not in item]:
        raise UserError(f"--{name.replace('_', '-')}: write '{wrong[0]}' as FILE=MODEL, such as 0=negative.")
    return {ours: theirs for ours, _, theirs in (item.rpartition("=") for item in items)}


def print_result(result: Any) -> None:
    print(*(printable(file_options.with_flags(note)) for note in result.notes), "", result, sep="\n")
