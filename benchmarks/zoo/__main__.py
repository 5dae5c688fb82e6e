"""Build, audit and repair the zoo. Write the figures and their two pages to results/measured/."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.zoo import checks, planted_repairs, sampled_repairs
from benchmarks.zoo.auditing import audit_member
from benchmarks.zoo.members import MEMBERS
from benchmarks.zoo.pages import write_pages
from benchmarks.zoo.stray import examples, fit
from benchmarks.zoo.training import CACHE
from shortcut_probe.files import read_json, write_json

RESULTS = Path("results/measured/detection.json")
DATA_HELP = "a folder with the files that results/measured/detection.md lists"


def audit_members(data_dir: Path, held_out: bool) -> dict[str, Any]:
    """Audit either the held-out members or the development ones, and return the figures by name."""
    members = [member for member in MEMBERS if member.is_held_out == held_out]
    return {member.name: audit_member(member, data_dir, CACHE) for member in members}


# Each part takes the data folder, and returns what is stored under its name in RESULTS.
DEFAULT_PARTS: dict[str, Callable[[Path], Any]] = {
    "first": partial(audit_members, held_out=False),
    "growth": checks.count_growth_alarms,
    "stray": lambda data_dir: fit(pl.DataFrame(examples(data_dir))),
    "words": checks.score_suspicion,
    "speed": checks.audit_distilbert,
    "toxic_bert": checks.audit_toxic_bert,
    "cheap_audit": checks.time_bag_of_words_audit,
    "repairs": planted_repairs.score_repairs,
    "repaired_toxicity": planted_repairs.score_toxicity_repair,
    "repair_speed": planted_repairs.time_repair,
}
# The last two are held-out tests. Only their first run counts, so they run only when `--only` names them.
ALL_PARTS: dict[str, Callable[[Path], Any]] = DEFAULT_PARTS | {
    "frozen": partial(audit_members, held_out=True),
    "fresh_repairs": sampled_repairs.score_repairs,
}


def main() -> None:
    """Measure the chosen parts, saving after each, and write the pages if no default part is missing."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help=DATA_HELP)
    parser.add_argument(
        "--only",
        nargs="*",
        choices=ALL_PARTS,
        default=list(DEFAULT_PARTS),
        help="measure only these parts again; with none, only write the pages",
    )
    arguments = parser.parse_args()
    results = read_json(RESULTS) if RESULTS.exists() else {}
    for part in arguments.only:
        try:
            results[part] = ALL_PARTS[part](arguments.data_dir)
        except FileNotFoundError as error:
            sys.exit(f"Error: {error}. Set DATA_DIR to {DATA_HELP}.")
        write_json(RESULTS, results)
    if set(results) >= set(DEFAULT_PARTS):
        write_pages(results, RESULTS.parent)


if __name__ == "__main__":
    main()
