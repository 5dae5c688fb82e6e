"""Say what a study will cost, before it runs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--configfile", type=Path, default=Path("config.yaml"), metavar="FILE", help="the study"
    )
    parser.add_argument("--config", nargs="+", default=[], metavar="KEY=VALUE", help="as for snakemake")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="count on this profile's limits: slurm")


def run(arguments: Namespace) -> int:
    from shortcut_probe.pipeline.config_files import load_config
    from shortcut_probe.pipeline.forecast import forecast
    from shortcut_probe.pipeline.plan import Plan
    from shortcut_probe.pipeline.profile import Limits

    limits = Limits.of_profile(arguments.profile) if arguments.profile else Limits.model_validate({})
    print(forecast(Plan(load_config(arguments.configfile, arguments.config)), limits))
    return 0
