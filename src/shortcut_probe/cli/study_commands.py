"""The subcommands that go with a study: `init`, `plan`, `figures` and `clean`. Snakemake runs the study.

Each function's docstring is its help. It imports the pipeline only when it runs, which keeps `--help` quick.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tqdm import tqdm

from shortcut_probe.errors import UserError


def _add_init_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument(
        "--upgrade", action="store_true", help="replace an earlier version's files, unless you changed them"
    )


def _run_init(parsed: Namespace) -> int:
    """Write a project folder: a config, the studies, the profiles and a Snakefile."""
    from shortcut_probe.pipeline.project import init, packaged_files, upgrade

    folder = parsed.folder
    if not parsed.upgrade:
        init(folder)
        print(f"Wrote a project to {folder}. Run `snakemake` there for the default study.")
        return 0
    kept = upgrade(folder)
    print(f"Upgraded {folder}. Its results are as they were.")
    packaged = packaged_files()
    for name, reason in kept.items():
        advice = f"The current version is {packaged[name]}." if name in packaged else "It is no longer used."
        print(f"Left {folder / name}: {reason}. {advice}")
    # An old Snakefile includes the project's copies of the rules, and not `shortcut_probe.SNAKEFILE`.
    if "Snakefile" in kept and b"SNAKEFILE" not in (folder / "Snakefile").read_bytes():
        print(
            "Before you run `snakemake`, edit your Snakefile: keep your own rules, and replace the lines "
            "that `init` wrote above them with these.\n"
        )
        print(packaged["Snakefile"].read_text(encoding="utf-8"))
    return 0


def _add_plan_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("targets", nargs="*", metavar="FILE", help="as for snakemake: a table or a figure")
    parser.add_argument("--configfile", nargs="+", metavar="FILE", help="the study (default: config.yaml)")
    parser.add_argument("--config", nargs="+", metavar="KEY=VALUE", help="as for snakemake")
    parser.add_argument("--profile", help="as for snakemake: count on this profile's limits")


def _run_plan(parsed: Namespace) -> int:
    """Say what a study will cost, before it runs."""
    from shortcut_probe.pipeline.config.files import merged_config
    from shortcut_probe.pipeline.estimates.forecast import forecast
    from shortcut_probe.pipeline.estimates.profile import ProfileLimits, snakemake_flags
    from shortcut_probe.pipeline.plan import Plan

    profile = snakemake_flags(["--profile", parsed.profile] if parsed.profile else [])
    # As in Snakemake, a flag on the command line replaces the profile's.
    files = parsed.configfile or profile.configfile or ["config.yaml"]
    overrides = parsed.config or profile.config or []
    plan = Plan(merged_config([Path(file) for file in files], overrides))
    for target in parsed.targets:
        if not plan.writes(target):
            raise UserError(f"This study writes no {target}. Name a table or a figure in {plan.folder}.")
    plan.narrow_to(parsed.targets)
    print(forecast(plan, ProfileLimits.from_flags(profile)))
    return 0


def _add_figures_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "studies",
        type=Path,
        nargs="+",
        metavar="STUDY",
        help="its folder, such as results/demo; several are drawn together",
    )
    parser.add_argument("--style", help="a matplotlib style's name, or its file")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="in place of the study's folder; required for several"
    )


def _run_figures(parsed: Namespace) -> int:
    """Draw a study's figures and report again, from its tables alone."""
    from shortcut_probe.pipeline.stages.drawing import Drawing
    from shortcut_probe.pipeline.store.combined_studies import open_studies
    from shortcut_probe.pipeline.store.study_folder import StudyFolder

    folders = [StudyFolder(path).folder for path in parsed.studies]
    out = parsed.out or folders[0]
    if len(folders) > 1 and out.resolve() in [folder.resolve() for folder in folders]:
        raise UserError(
            "The figures of several studies need a folder of their own, so that no study's figures are "
            "replaced. Name one with --out."
        )
    with open_studies(parsed.studies).as_one_folder() as tables:
        drawing = Drawing(tables, parsed.style)
        drawing.replace_in(out)
    print(f"Drew {len(drawing.names)} figures in {out / 'figures'}.")
    if not drawing.has_report:
        print("No report was written, because no claims have been judged on these runs together.")
    return 0


def _add_clean_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "studies", type=Path, nargs="+", metavar="STUDY", help="the config file of each study to keep"
    )
    parser.add_argument(
        "--config", nargs="+", default=[], metavar="KEY=VALUE", help="what they were run with"
    )
    parser.add_argument("--delete", action="store_true", help="remove what is listed")


def _run_clean(parsed: Namespace) -> int:
    """List, and on request remove, the cached artefacts that none of the given studies uses."""
    from shortcut_probe.pipeline.config.files import load_config
    from shortcut_probe.pipeline.execution.cleaning import remove, size_of, unused_artefacts
    from shortcut_probe.pipeline.plan import Plan

    plans = [Plan(load_config(path, parsed.config)) for path in parsed.studies]
    unused, other_studies = unused_artefacts(plans)
    sizes = {folder: size_of(folder) for folder in unused}
    for folder, size in sizes.items():
        print(f"{tqdm.format_sizeof(size, 'B'):>9}  {folder}")

    def count_and_size(folders: list[Path]) -> str:
        total_bytes = sum(sizes[folder] for folder in folders)
        return f"{len(folders)} artefacts, {tqdm.format_sizeof(total_bytes, 'B')}"

    for study in other_studies:
        print(f"The tables in {study} keep what they were made from. To free that, delete that folder.")
    if not unused:
        print("There is nothing to remove.")
    elif parsed.delete:
        removed = remove(unused)
        print(f"Removed {count_and_size(removed)}.")
        if len(removed) < len(unused):
            print(f"Kept {len(unused) - len(removed)} that a running study or job is using.")
    else:
        print(f"These studies do not use {count_and_size(unused)}. Add --delete to remove them.")
    return 0


# For each subcommand, the function that declares its arguments and the function that runs it.
STUDY_COMMANDS = {
    "init": (_add_init_arguments, _run_init),
    "plan": (_add_plan_arguments, _run_plan),
    "figures": (_add_figures_arguments, _run_figures),
    "clean": (_add_clean_arguments, _run_clean),
}
