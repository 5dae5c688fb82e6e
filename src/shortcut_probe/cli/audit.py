"""Find which cue a classifier leans on and where the fault is, and repair its head."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from shortcut_probe.cli.audit_options import (
    PRODUCTION,
    add_audit_options,
    add_production_options,
    as_flags,
    audit_options,
    flag_with,
    label_mapping,
    print_result,
)
from shortcut_probe.cli.file_options import add_own_options, own_options
from shortcut_probe.report.results import printable

OPTIONS: tuple[str, ...] = (
    "challenge",
    "family",
    "slices",
    "max_calls",
    "fail_above",
    "baseline",
    *own_options("challenge"),
    *PRODUCTION,
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, metavar="MODEL", help="a folder or hub id, an adapter, or module:function")
    add("--out", required=True, type=Path, metavar="DIR", help="for the report, a new head and the cache")
    add_audit_options(parser, cue_help="also test these")
    add_production_options(parser)
    add("--challenge", metavar="FILE", help="rows made to defeat a shortcut, such as HANS")
    add("--challenge-labels", nargs="+", metavar="FILE=MODEL", help="as --labels, for the challenge file")
    add("--family", metavar="COL", help="a column of templates to hold out whole (default: subcase)")
    add(
        "--slice",
        nargs="+",
        action="extend",
        default=[],
        dest="slices",
        metavar="COL",
        help="report error rates for each value of these columns",
    )
    add(
        "--fail-above",
        type=float,
        metavar="N",
        help="exit with 1 for a gap surely over N points or a failed challenge set, and 3 if inconclusive",
    )
    add(
        "--baseline", metavar="OLD", help="an earlier audit: fail only on a shortcut that is new or has grown"
    )
    add("--max-calls", type=int, metavar="N", help="the most texts that the model may be asked about")
    add_own_options(parser, "challenge")


def run(arguments: Namespace) -> int:
    from shortcut_probe.api import audit

    own = {name: getattr(arguments, name) for name in OPTIONS}
    own["challenge_labels"] = label_mapping(arguments, "challenge_labels")
    result = audit(arguments.model, **audit_options(arguments), **own)
    print_result(result)
    if result.repair:
        print(f"Model with the new head: {arguments.out / 'repaired'}")
    if result.retraining_study:
        print(f"Study that retrains with other methods: {arguments.out / result.retraining_study}")
    print(f"Report: {arguments.out / 'report.html'}" + " (it quotes rows of your data)" * result.quotes_rows)
    print(
        f"For a pull request: {arguments.out / 'summary.md'}. To accept cues: {arguments.out / 'rulings.txt'}"
    )
    if result.to_label:
        aim = "To be surer" if result.forecast else "For a forecast"
        print(f"{aim}, fill in the labels of {arguments.out / 'to_label.csv'}, and add it as --labelled.")
    if result.shortcuts:
        base = " For the best result, add --base with the model that it was trained from."
        print("To repair it, run this." + base * (not result.skipped))
        print(printable(_repair_command(arguments)))
    if result.gate:  # the end of a log is what people read
        print(printable(result.sentence))
    return result.gate or 0


def _repair_command(arguments: Namespace) -> str:
    folders = flag_with("--audit", arguments.out), flag_with("--out", arguments.out / "repair")
    return " ".join(
        ["shortcut-probe repair", flag_with("--model", arguments.model), *as_flags(arguments), *folders]
    )
