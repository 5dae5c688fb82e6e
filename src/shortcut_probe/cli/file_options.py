"""The flags that say how to read a labelled file."""

from argparse import ArgumentParser, Namespace
from typing import Any

OPTIONS = ("text", "label", "no_label", "encoding", "part")


def add_file_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading the file", "Needed only where the file is ambiguous.")
    group.add_argument(
        "--text", nargs="+", default=[], metavar="COL", help="the text column, or the two of a pair"
    )
    group.add_argument(
        "--label", metavar="COL", help="the label column; columns go by name, or by number from 1"
    )
    group.add_argument("--no-label", nargs="*", metavar="VALUE", help="the labels that mean 'no gold label'")
    group.add_argument("--encoding", help="such as cp1250")
    group.add_argument("--part", help="a workbook's sheet, a JSON key, or a hub data set's [CONFIG/]SPLIT")


def file_options(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in OPTIONS}


def with_flags(message: str) -> str:
    """The reader's messages name config keys. On the command line, those are flags."""
    for name in OPTIONS:
        message = message.replace(f"`{name}`", f"--{name.replace('_', '-')}")
    return message
