"""List, and on request remove, the cached artefacts that none of the given studies uses."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tqdm import tqdm


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "studies", type=Path, nargs="+", metavar="STUDY", help="the config file of each study to keep"
    )
    parser.add_argument(
        "--config", nargs="+", default=[], metavar="KEY=VALUE", help="what they were run with"
    )
    parser.add_argument("--delete", action="store_true", help="remove what is listed")


def run(arguments: Namespace) -> int:
    from shortcut_probe.pipeline.config.files import load_config
    from shortcut_probe.pipeline.execution.cleaning import remove, size_of, unused_artefacts
    from shortcut_probe.pipeline.plan import Plan

    unused, reports = unused_artefacts(
        [Plan(load_config(path, arguments.config)) for path in arguments.studies]
    )
    sizes = {folder: size_of(folder) for folder in unused}
    for folder, size in sizes.items():
        print(f"{tqdm.format_sizeof(size, 'B'):>9}  {folder}")

    def total(folders: list[Path]) -> str:
        return f"{len(folders)} artefacts, {tqdm.format_sizeof(sum(map(sizes.__getitem__, folders)), 'B')}"

    for report in reports:
        print(f"The tables in {report} keep what they were made from. To free that, delete that folder.")
    if not unused:
        print("There is nothing to remove.")
    elif arguments.delete:
        print(f"Removed {total(removed := remove(unused))}.")
        if len(removed) < len(unused):
            print(f"Kept {len(unused) - len(removed)} that a running study or job is using.")
    else:
        print(f"These studies do not use {total(unused)}. Add --delete to remove them.")
    return 0
