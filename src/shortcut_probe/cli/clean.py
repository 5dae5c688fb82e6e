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
    from shortcut_probe.pipeline.cleaning import remove, size_of, unused_artefacts
    from shortcut_probe.pipeline.config_files import load_config
    from shortcut_probe.pipeline.plan import Plan

    unused = unused_artefacts([Plan(load_config(path, arguments.config)) for path in arguments.studies])
    sizes = [size_of(folder) for folder in unused]
    for folder, size in zip(unused, sizes, strict=True):
        print(f"{tqdm.format_sizeof(size, 'B'):>9}  {folder}")
    total = f"{len(unused)} artefacts, {tqdm.format_sizeof(sum(sizes), 'B')}"
    if not unused:
        print("These studies use everything in the cache.")
    elif arguments.delete:
        remove(unused)
        print(f"Removed {total}.")
    else:
        print(f"These studies do not use {total}. Add --delete to remove them.")
    return 0
