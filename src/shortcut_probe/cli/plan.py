"""Say what a study will cost, before it runs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--configfile", nargs="+", metavar="FILE", help="the study (default: config.yaml)")
    parser.add_argument("--config", nargs="+", metavar="KEY=VALUE", help="as for snakemake")
    parser.add_argument("--profile", help="as for snakemake: count on this profile's limits")


def run(arguments: Namespace) -> int:
    from shortcut_probe.pipeline.config.files import merged_config
    from shortcut_probe.pipeline.estimates.forecast import forecast
    from shortcut_probe.pipeline.estimates.profile import Limits, snakemake_flags
    from shortcut_probe.pipeline.plan import Plan

    flags = snakemake_flags(["--profile", arguments.profile] if arguments.profile else [])
    # As in Snakemake, a flag on the command line replaces the profile's.
    files = [Path(file) for file in arguments.configfile or flags.configfile or ["config.yaml"]]
    config = merged_config(files, arguments.config or flags.config or [])
    print(forecast(Plan(config), Limits.of_flags(flags)))
    return 0
