"""Build, audit and repair the zoo. Write the figures and their pages to results/measured/."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.zoo import checks, planted_repairs, sampled_repairs
from benchmarks.zoo.auditing import audit_member
from benchmarks.zoo.members import CHEAP_MEMBERS, MEMBERS, Member
from benchmarks.zoo.pages import write_pages
from benchmarks.zoo.pairs import PAIRS
from benchmarks.zoo.real_shifts import measure_pair
from benchmarks.zoo.stray import examples, fit
from benchmarks.zoo.training import CACHE
from benchmarks.zoo.witness import compare_designs
from shortcut_probe.files import read_json, write_json

RESULTS = Path("results/measured/detection.json")
DATA_HELP = "a folder with the files that results/measured/detection.md lists"


def audit_members(data_dir: Path, members: list[Member]) -> dict[str, Any]:
    """Audit the members, and return their figures by name."""
    return {member.name: audit_member(member, data_dir, CACHE) for member in members}


def measure_pairs(data_dir: Path, held_out: bool, kind: str) -> dict[str, Any]:
    """Measure one kind of model on the held-out pairs or the others, and return the figures by pair."""
    return {pair.name: measure_pair(pair, kind, data_dir) for pair in PAIRS if pair.is_held_out == held_out}


# Each part takes the data folder, and returns what is stored under its name in RESULTS.
DEFAULT_PARTS: dict[str, Callable[[Path], Any]] = {
    "first": partial(audit_members, members=[member for member in CHEAP_MEMBERS if not member.is_held_out]),
    "witness": compare_designs,
    "pairs_ngrams": partial(measure_pairs, held_out=False, kind="ngrams"),
    "growth": checks.count_growth_alarms,
    "stray": lambda data_dir: fit(pl.DataFrame(examples(data_dir))),
    "words": checks.score_suspicion,
    "cheap_audit": checks.time_bag_of_words_audit,
}
# These run only when `--only` names them. The first four are held-out tests, and the rest are slow on a CPU.
ALL_PARTS: dict[str, Callable[[Path], Any]] = DEFAULT_PARTS | {
    "frozen": partial(audit_members, members=[member for member in CHEAP_MEMBERS if member.is_held_out]),
    "held_out_pairs_ngrams": partial(measure_pairs, held_out=True, kind="ngrams"),
    "held_out_pairs_minilm": partial(measure_pairs, held_out=True, kind="minilm"),
    "sampled_repairs_ngrams": partial(sampled_repairs.score_repairs, kind="ngrams"),
    "sampled_repairs_minilm": partial(sampled_repairs.score_repairs, kind="minilm"),
    "pairs_minilm": partial(measure_pairs, held_out=False, kind="minilm"),
    "slow_members": partial(
        audit_members, members=[member for member in MEMBERS if member not in CHEAP_MEMBERS]
    ),
    "speed": checks.audit_distilbert,
    "toxic_bert": checks.audit_toxic_bert,
    "repairs": planted_repairs.score_repairs,
    "repaired_toxicity": planted_repairs.score_toxicity_repair,
    "repair_speed": planted_repairs.time_repair,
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
