"""Find which cue a classifier leans on and where the fault is, and repair its head."""

import math
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from shortcut_probe.cli.file_options import add_file_options, file_options, with_flags
from shortcut_probe.cli.model_options import add_model_options, model_options
from shortcut_probe.errors import UserError
from shortcut_probe.report.results import printable


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    names = partial(add, nargs="+", default=[], metavar="FILE=MODEL")
    number = partial(add, type=int, metavar="N")
    add("--model", required=True, metavar="MODEL", help="a folder or hub id, an adapter, or module:function")
    add("--data", required=True, metavar="FILE", help="labelled rows that it was not trained on")
    add(
        "--out",
        required=True,
        type=Path,
        metavar="DIR",
        help="for the report, a repaired model and the cache",
    )
    add("--train", metavar="FILE", help="the rows that it was trained on")
    add("--challenge", metavar="FILE", help="rows made to defeat a shortcut, such as HANS")
    add("--cue", nargs="+", action="extend", default=[], help="also test these: upper, word:TEXT, ...")
    add("--expected", metavar="FILE", help="cues that you rule to be honest evidence, one a line")
    add("--terms", nargs="+", action="extend", metavar="FILE", help="your own terms to swap, one a line")
    add(
        "--slice",
        nargs="+",
        action="extend",
        default=[],
        dest="slices",
        metavar="COL",
        help="report error rates for each value of these columns",
    )
    add("--family", metavar="COL", help="a column of templates to hold out whole (default: subcase)")
    names("--labels", help="the model's name for each of the file's labels")
    names("--challenge-labels", help="the same for the challenge file")
    number(
        "--fail-above",
        type=float,
        help="exit with 1 for a gap surely over N points or a failed challenge set, and 3 if inconclusive",
    )
    number("--max-rows", default=2000, help="rows of a file that the model is asked about (default: 2000)")
    number("--max-length", default=256, help="tokens of a row that it sees (default: 256)")
    number("--max-calls", help="the most texts that the model may be asked about")
    add_model_options(parser)
    add_file_options(parser)


def run(arguments: Namespace) -> int:
    from shortcut_probe.api import audit

    if arguments.fail_above is not None and not math.isfinite(arguments.fail_above):
        raise UserError("--fail-above takes a number of points, such as 10.")
    names: tuple[str, ...] = (
        "model",
        "data",
        "out",
        "train",
        "challenge",
        "family",
        "max_rows",
        "max_length",
        "max_calls",
    )
    names += ("expected", "terms", "slices")
    values: dict[str, Any] = {name: getattr(arguments, name) for name in names}
    values |= {name: _mapping(name, getattr(arguments, name)) for name in ("labels", "challenge_labels")}
    result = audit(**values, cues=arguments.cue, **model_options(arguments), **file_options(arguments))
    print(*(printable(with_flags(note)) for note in result.notes), "", result, sep="\n")
    if result.repair:
        print(f"Model with the new head: {arguments.out / 'repaired'}")
    if result.retraining_study:
        print(f"Study that retrains with other methods: {arguments.out / result.retraining_study}")
    print(f"Report: {arguments.out / 'report.html'}")
    code = 0 if arguments.fail_above is None else result.exit_code(arguments.fail_above)
    if code == 1:
        worst = result.cues[0] if result.cues and result.cues[0].sure_gap > arguments.fail_above else None
        cause = (
            f"the gap of {worst.name} is at least {worst.sure_gap:.1f} points"
            if worst
            else "the challenge set"
        )
        print(printable(f"Failed: {cause}."))
    elif code:
        print("Not passed: the audit is inconclusive.")
    return code


def _mapping(name: str, items: list[str]) -> dict[str, str]:
    if wrong := [item for item in items if "=" not in item]:
        raise UserError(f"--{name.replace('_', '-')}: write '{wrong[0]}' as FILE=MODEL, such as 0=negative.")
    return {ours: theirs for ours, _, theirs in (item.rpartition("=") for item in items)}
