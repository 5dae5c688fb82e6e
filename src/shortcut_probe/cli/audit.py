"""Find which cue a classifier leans on and where the fault is, and repair its head."""

import math
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from shortcut_probe.cli.file_options import add_file_options, file_options, printable, with_flags
from shortcut_probe.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    names = partial(add, nargs="+", default=[], metavar="FILE=MODEL")
    number = partial(add, type=int, metavar="N")
    add("--model", required=True, metavar="ID_OR_DIR", help="a fine-tuned sequence classifier")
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
    add("--family", metavar="COL", help="a column of templates to hold out whole (default: subcase)")
    names("--labels", help="the model's name for each of the file's labels")
    names("--challenge-labels", help="the same for the challenge file")
    number("--fail-above", type=float, help="exit with 1 if a learned cue's gap is surely over N points")
    number("--max-rows", default=2000, help="rows of a file that the model is asked about (default: 2000)")
    number("--max-length", default=256, help="tokens of a row that it sees (default: 256)")
    add("--allow-pickle", action="store_true", help="load weights that are not in safetensors")
    add_file_options(parser)


def run(arguments: Namespace) -> int:
    if arguments.max_rows < 20 or arguments.max_length < 8:
        raise UserError("--max-rows must be 20 or more, and --max-length 8 or more.")
    if arguments.fail_above is not None and not math.isfinite(arguments.fail_above):
        raise UserError("--fail-above takes a number of points, such as 10.")
    mappings = {name: _mapping(name, getattr(arguments, name)) for name in ("labels", "challenge_labels")}

    from shortcut_probe.auditing.request import Request
    from shortcut_probe.auditing.run import audit
    from shortcut_probe.data.reading.options import ReadOptions

    names = ("model", "data", "out", "train", "challenge", "family", "max_rows", "max_length", "allow_pickle")
    values: dict[str, Any] = {name: getattr(arguments, name) for name in names} | mappings
    result = audit(Request(**values, cues=arguments.cue, options=ReadOptions(**file_options(arguments))))
    lines = [*map(with_flags, result["notes"]), "", *_lines(result, arguments.out)]
    print(*map(printable, lines), sep="\n")
    limit = math.inf if arguments.fail_above is None else arguments.fail_above
    if over := [cue for cue in result["cues"] if cue["status"] == "learned" and cue["gap"]["low"] > limit]:
        print(
            printable(f"Failed: the gap of {over[0]['name']} is at least {over[0]['gap']['low']:.1f} points.")
        )
    return int(bool(over))


def _mapping(name: str, items: list[str]) -> dict[str, str]:
    if wrong := [item for item in items if "=" not in item]:
        raise UserError(f"--{name.replace('_', '-')}: write '{wrong[0]}' as FILE=MODEL, such as 0=negative.")
    return {ours: theirs for ours, _, theirs in (item.rpartition("=") for item in items)}


def _lines(result: dict[str, Any], out: Path) -> list[str]:
    lines = [result["sentence"]]
    for cue in result["cues"]:
        gap = cue["gap"] and ", gap {value:.1f} points ({low:.1f} to {high:.1f})".format(**cue["gap"])
        lines.append(f"  {cue['name']}: {cue['status']}{gap or ''}")
    if repair := result["repair"]:
        worst, ordinary = (
            " -> ".join(f"{repair[when][key]['value']:.1f}%" for when in ("before", "after"))
            for key in ("worst_group", "ordinary")
        )
        lines.append(
            f"A new head {'is enough' if repair['is_enough'] else 'does not help enough'}: worst group "
            f"{worst}, ordinary rows {ordinary}."
        )
        lines.append(f"Model with the new head: {out / 'repaired'}")
    elif result["no_repair_because"]:
        lines.append(f"No repair was made. {result['no_repair_because']}")
    if result["retraining_study"]:
        lines.append(f"Study that retrains with other methods: {out / result['retraining_study']}")
    return [*lines, f"Report: {out / 'report.html'}"]
