"""The commands `scan`, `audit`, `repair` and `compare`.

Each calls its namesake in `api.py`, prints the result and where its files are, and returns the exit code.
`api` is imported only when a command runs, so that `--help` is quick.
"""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from shortcut_probe.arguments import AuditArguments, CompareArguments, RepairArguments, ScanArguments
from shortcut_probe.cli.flags import as_flags, keywords, with_flag_names
from shortcut_probe.report.results import printable


def _scan(parsed: Namespace) -> int:
    """Rank the cues that predict the label in a labelled file. This needs no model."""
    from shortcut_probe.api import scan

    result = scan(**keywords(parsed, ScanArguments))
    result = replace(
        result,
        notes=[with_flag_names(note) for note in result.notes],
        _account=[with_flag_names(line) for line in result._account],
    )
    print(result.to_json() if parsed.json else result)
    return 0


def _audit(parsed: Namespace) -> int:
    """Find which cues a classifier, a judge or a scorer leans on, and where the fault is."""
    from shortcut_probe.api import audit

    result = audit(**keywords(parsed, AuditArguments))
    out = parsed.out
    _print_result(result)
    if result.repair:
        print(f"Model with the new head: {out / 'repaired'}")
    if result.retraining_study:
        print(f"Study that retrains with other methods: {out / result.retraining_study}")
    warning = " (it quotes rows of your data)" if result.quotes_rows else ""
    print(f"Report: {out / 'report.html'}{warning}")
    print(f"For a pull request: {out / 'summary.md'}. To accept cues: {out / 'rulings.txt'}")
    if result.to_label:
        print(f"Rows to label, and then to add as --labelled: {out / 'to_label.csv'}")
    has_proved_fall = "labelled" in result.files and result.fall and result.fall.low > 0
    if result.can_be_repaired and (result.shortcuts or has_proved_fall):
        advice = "To repair it, run this."
        # An audit skips nothing only if it could look inside the model.
        if result.shortcuts and not result.skipped:
            advice += " For the best result, add --base with the model that it was trained from."
        print(advice)
        print(printable(_repair_command(parsed)))
    return result.gate or 0


def _repair_command(audit_flags: Namespace) -> str:
    """Return the command that repairs an audit's shortcuts, with those of its flags that a repair takes."""
    values = vars(audit_flags) | {"audit": audit_flags.out, "out": audit_flags.out / "repair"}
    values.pop("cues", None)  # a repair would remove these cues even if the audit found them harmless
    return " ".join(["shortcut-probe repair", *as_flags(values, RepairArguments)])


def _repair(parsed: Namespace) -> int:
    """Repair a classifier's shortcuts, and prove it on rows that the repair never saw."""
    from shortcut_probe.api import repair

    result = repair(**keywords(parsed, RepairArguments))
    _print_result(result)
    files = {
        "Model": result.model_folder or result.model_file,
        "Corrected training rows": result.train_file,
        "Rows to label": result.to_label_file,
        "Report": parsed.out / "repair.html",
    }
    for title, path in files.items():
        if path:
            print(f"{title}: {path}")
    return result.exit_code


def _compare(parsed: Namespace) -> int:
    """Set two classifiers side by side, on the same rows and cues."""
    from shortcut_probe.api import compare

    result = compare(**keywords(parsed, CompareArguments))
    if parsed.json:
        print(result.to_json())
    else:
        _print_result(result)
    return result.exit_code() if "fail_above" in parsed else 0


def _print_result(result: Any) -> None:
    """Print the notes of an audit, a repair or a comparison, then an empty line and the result itself."""
    for note in result.notes:
        print(printable(with_flag_names(note)))
    print()
    print(result)


# For each command, the class that declares its flags and the function that runs it. That function's docstring
# is the command's description in --help.
API_COMMANDS = {
    "scan": (ScanArguments, _scan),
    "audit": (AuditArguments, _audit),
    "repair": (RepairArguments, _repair),
    "compare": (CompareArguments, _compare),
}
JSON_COMMANDS = ("scan", "compare")  # these also take --json
