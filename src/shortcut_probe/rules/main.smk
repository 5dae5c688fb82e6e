"""The workflow, which a project's Snakefile includes. The two share their names, so it defines few."""

import sys

from snakemake.utils import min_version

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config.files import check_config_file
from shortcut_probe.pipeline.execution.wiring import Wiring

min_version("9.27")

if not workflow.modifier.is_main_snakefile():
    sys.exit(
        "Error: shortcut-probe cannot be used as a `module`, because Snakemake skips a module's `onstart`, "
        "which prepares the jobs. Write `include: shortcut_probe.SNAKEFILE` in your main Snakefile instead."
    )

try:
    # --configfile merges into the config that is loaded here, so the default study would leak into others.
    if not workflow.overwrite_configfiles:
        check_config_file(Path("config.yaml"))

        configfile: "config.yaml"

    _study = Wiring(workflow, config)
except UserError as error:
    sys.exit(f"Error in the config: {error}")
run_files = _study.run_files


wildcard_constraints:
    key=r"[\w.-]+",


# The profile allows one `turn` in each submission, so the jobs of a group run one after another.
resource_scopes:
    turn="local",


rule study:
    input:
        _study.plan.table_files,
        _study.plan.figure_files,


include: "prepare.smk"
include: "finetune.smk"
include: "extract.smk"
include: "probe.smk"
include: "report.smk"


rule fetch:
    input:
        _study.inputs.fetched(),


rule tables:
    input:
        _study.plan.table_files,


onstart:
    _study.start()


onsuccess:
    _study.succeed()


onerror:
    _study.fail()
