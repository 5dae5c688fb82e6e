"""Run the parts that results/measured lacks, then write each paper's report and the folder's README."""

import argparse
from pathlib import Path

from benchmarks.measured.figures import write_figures
from benchmarks.measured.page import PAGE, render
from benchmarks.measured.reports import tables_of, write_report
from benchmarks.measured.studies import STUDIES
from shortcut_probe.pipeline.registry import ANALYSES


def main() -> None:
    """Run one part at a time and store it, so that the command can be stopped and started again."""
    names = [study.file.stem for study in STUDIES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="a folder of Parquet files to use instead of the hub")
    parser.add_argument(
        "--only",
        nargs="*",
        choices=names,
        default=names,
        help="run only these studies; name none to run none",
    )
    arguments = parser.parse_args()
    # Snakemake is started in the repository's root, where a relative path would mean another folder.
    data_dir = arguments.data_dir.resolve() if arguments.data_dir else None
    for study in STUDIES:
        if study.file.stem in arguments.only:
            for part in study.missing_parts():
                study.run(part, data_dir)
    for analysis in ANALYSES:
        write_report(analysis)
    write_figures(tables_of("entanglement").runs)
    PAGE.write_text(render(), encoding="utf-8")


if __name__ == "__main__":
    main()
