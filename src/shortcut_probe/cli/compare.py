"""Set two classifiers side by side, on the same rows and cues."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from shortcut_probe.cli.audit_options import add_audit_options, audit_options, print_result


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("a", metavar="A", help="a folder or hub id, an adapter, or module:function")
    add("b", metavar="B", help="another")
    add("--out", type=Path, metavar="DIR", help="for compare.html, compare.json and the cache")
    add("--fail-above", type=float, metavar="N", help="exit with 1 if a gap is surely N points larger in B")
    add("--json", action="store_true", help="print JSON")
    add_audit_options(parser, cue_help="the cues to compare (default: the shortcuts that either has)")


def run(arguments: Namespace) -> int:
    from shortcut_probe.api import compare

    result = compare(arguments.a, arguments.b, fail_above=arguments.fail_above, **audit_options(arguments))
    print(result.to_json()) if arguments.json else print_result(result)
    return 0 if arguments.fail_above is None else result.exit_code()
