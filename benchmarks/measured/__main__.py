"""Runs the measured studies' seeds that are not stored yet, then writes the reports and docs/results.md."""

import argparse
from pathlib import Path

from benchmarks.measured.page import PAGE, render
from benchmarks.measured.reports import write_report
from benchmarks.measured.studies import STUDIES, TABLES


def main() -> None:
    names = [study.file.stem for study in STUDIES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="in place of the hub's data")
    parser.add_argument("--only", nargs="*", choices=names, default=names, help="run only these, or none")
    arguments = parser.parse_args()
    for study in STUDIES:
        for seed in study.missing_seeds() if study.file.stem in arguments.only else []:
            study.run(seed, arguments.data_dir and arguments.data_dir.resolve())
    for analysis in TABLES:
        write_report(analysis)
    PAGE.write_text(render(), encoding="utf-8")


if __name__ == "__main__":
    main()
