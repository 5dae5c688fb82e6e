"""Write a project folder: a config, the studies, the profiles and a Snakefile."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument(
        "--upgrade", action="store_true", help="replace an earlier version's files, unless you changed them"
    )


def run(arguments: Namespace) -> int:
    from shortcut_probe.pipeline.project import init, packaged_files, upgrade

    folder = arguments.folder
    if not arguments.upgrade:
        init(folder)
        print(f"Wrote a project to {folder}. Run `snakemake` there for the default study.")
        return 0
    kept = upgrade(folder)
    print(f"Upgraded {folder}. Its results are as they were.")
    packaged = packaged_files()
    for name, reason in kept.items():
        fix = f"Today's is {packaged[name]}." if name in packaged else "It is no longer used."
        print(f"Left {folder / name}: {reason}. {fix}")
    if "Snakefile" in kept and b"SNAKEFILE" not in (folder / "Snakefile").read_bytes():
        print("Before you run `snakemake`, put these lines in place of ours, above your own rules.\n")
        print(packaged["Snakefile"].read_text(encoding="utf-8"))
    return 0
