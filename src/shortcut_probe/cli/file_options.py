"""The flags that say how to read a labelled file."""

from argparse import ArgumentParser, Namespace
from typing import Any

OPTIONS = ("text", "label", "no_label", "encoding", "part", "threshold")
OWN = ("text", "label", "part")  # what each further file may have its own of


def add_file_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading the file", "Needed only where the file is ambiguous.")
    group.add_argument(
        "--text", nargs="+", default=[], metavar="COL", help="the text column, or the two of a pair"
    )
    group.add_argument(
        "--label",
        metavar="COL",
        help="the label column, by name, dotted path or number; or A,B,C, one for each label",
    )
    group.add_argument("--no-label", nargs="*", metavar="VALUE", help="the labels that mean 'no gold label'")
    group.add_argument("--encoding", help="such as cp1250")
    group.add_argument(
        "--part", help="a sheet, a JSON key, a subfolder, a file in a zip, or a data set's [CONFIG/]SPLIT"
    )
    group.add_argument(
        "--threshold", type=float, metavar="X", help="for a label that is a score: X or more is class 1"
    )


def add_own_options(parser: ArgumentParser, role: str) -> None:
    add = parser.add_argument_group(
        f"reading --{role}", "Needed only where it differs from --data."
    ).add_argument
    add(f"--{role}-text", nargs="+", default=[], metavar="COL", help="as --text")
    if f"{role}_label" in own_options(role):
        add(f"--{role}-label", metavar="COL", help="as --label")
    add(f"--{role}-part", metavar="PART", help="as --part")


def own_options(role: str) -> list[str]:
    return [f"{role}_{name}" for name in OWN if (role, name) != ("unlabelled", "label")]


def file_options(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in OPTIONS}


def with_flags(message: str) -> str:
    """The reader's messages name config keys. On the command line, those are flags."""
    for name in (
        *OPTIONS,
        "target",
        *own_options("train"),
        *own_options("challenge"),
        *own_options("unlabelled"),
    ):
        message = message.replace(f"`{name}`", f"--{name.replace('_', '-')}")
    return message
