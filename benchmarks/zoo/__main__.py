"""Builds, audits and repairs the zoo. It writes results/measured/detection.json and two pages of docs."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, StrictUndefined
from sklearn.metrics import roc_auc_score

from benchmarks.zoo.auditing import audited
from benchmarks.zoo.growth import growth
from benchmarks.zoo.members import MEMBERS
from benchmarks.zoo.natural_repairs import RUNS, fresh, summary
from benchmarks.zoo.public import cheap_audit, distilbert, toxic_bert
from benchmarks.zoo.rates import rates
from benchmarks.zoo.repairing import TO_REPAIR, repair_speed, scored, toxicity
from benchmarks.zoo.stray import examples, fit
from shortcut_probe import scan
from shortcut_probe.files import read_json, write_json

RESULTS, PAGE, CACHE = Path("results/measured/detection.json"), Path("docs/detection.md"), Path("results/zoo")


def words(data_dir: Path) -> dict[str, Any]:
    """The score's form was chosen on every other word of the alphabetical list. The rest are held out."""
    truth = pl.read_csv(data_dir / "words/reviews_words.csv").sort("word").with_row_index()
    table = truth.join(scan(data_dir / "words/reviews.parquet").words(), "word")
    held_out = table.filter(pl.col("index") % 2 == 1)
    return {
        "listed": len(truth),
        "scored": len(table),
        "auc": roc_auc_score(table["spurious"], table["suspicion"]),
        "held_out_auc": roc_auc_score(held_out["spurious"], held_out["suspicion"]),
        "z_auc": roc_auc_score(table["spurious"], -table["z"]),
    }


def half(data_dir: Path, is_frozen: bool) -> dict[str, Any]:
    return {m.name: audited(m, data_dir, CACHE) for m in MEMBERS if m.is_frozen == is_frozen}


PARTS: dict[str, Callable[[Path], Any]] = {
    "first": lambda folder: half(folder, is_frozen=False),
    "growth": lambda folder: growth(folder, CACHE),
    "stray": lambda folder: fit(pl.DataFrame(examples(folder))),
    "words": words,
    "speed": distilbert,
    "toxic_bert": toxic_bert,
    "cheap_audit": lambda folder: cheap_audit(folder, CACHE),
    "repairs": lambda folder: [scored(member, folder, CACHE) for member in TO_REPAIR],
    "repaired_toxicity": lambda folder: toxicity(folder, CACHE),
    "repair_speed": lambda folder: repair_speed(folder, CACHE),
}
# Their figures count only from their first run, so they run only when they are named.
FROZEN: dict[str, Callable[[Path], Any]] = {
    "frozen": lambda folder: half(folder, is_frozen=True),
    "fresh_repairs": lambda folder: fresh(folder, CACHE),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="the files that docs/detection.md lists")
    parser.add_argument(
        "--only", nargs="*", choices=PARTS | FROZEN, help="measure these again, and keep the rest"
    )
    arguments = parser.parse_args()
    results = read_json(RESULTS) if RESULTS.exists() else {}
    for part in PARTS if arguments.only is None else arguments.only:
        try:
            results[part] = (PARTS | FROZEN)[part](arguments.data_dir)
        except FileNotFoundError as error:
            sys.exit(f"Error: {error}. Set DATA_DIR to a folder with the files that {PAGE} lists.")
        write_json(RESULTS, results)
    if set(results) >= set(PARTS):
        page = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
        values = results | {
            "members": MEMBERS,
            "won": {run: summary(results.get("fresh_repairs", []), *run) for run in RUNS},
            "rates": {name: rates(results.get(name, {})) for name in ("first", "frozen")},
        }
        for source, path in (("page.md", PAGE), ("cases.md", PAGE.with_name("cases.md"))):
            text = page.from_string((Path(__file__).parent / source).read_text("utf-8")).render(values)
            path.write_text(text.rstrip() + "\n", "utf-8")


if __name__ == "__main__":
    main()
