"""Rank the cues that predict the label in a labelled file. Needs no model."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from shortcut_probe.cli.file_options import add_file_options, file_options, with_flags


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", help="a table, a labelling tool's export, a folder for each class, or a hub id"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead")
    parser.add_argument(
        "--top", type=int, default=20, metavar="N", help="how many cues to show (default: 20)"
    )
    parser.add_argument(
        "--words", metavar="FILE.csv", help="write every word in at least five rows, with its suspicion"
    )
    parser.add_argument("--target", metavar="LABEL", help="scan one label against its absence")
    parser.add_argument("--no-topics", action="store_true", help="skip topics and sources, to save seconds")
    add_file_options(parser)


def run(arguments: Namespace) -> int:
    from shortcut_probe.api import scan

    result = scan(
        arguments.file,
        top=arguments.top,
        words=arguments.words,
        target=arguments.target,
        topics=not arguments.no_topics,
        **file_options(arguments),
    )
    result = replace(
        result, notes=[*map(with_flags, result.notes)], _account=[*map(with_flags, result._account)]
    )
    print(result.to_json() if arguments.json else result)
    return 0
