import os
import sys

from snakemake.utils import min_version

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config_files import check_config_file
from shortcut_probe.pipeline.failures import Failures
from shortcut_probe.pipeline.milestones import BRIEF, Milestones
from shortcut_probe.pipeline.outputs import closing_text, figure_files, table_files
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.running import StudyRun

min_version("9.27")

try:
    # --configfile merges into the config that is loaded here, so the default study would leak into others.
    if not workflow.overwrite_configfiles:
        check_config_file(Path("config.yaml"))

        configfile: "config.yaml"

    plan = Plan(config)
except UserError as error:
    sys.exit(f"Error in the config: {error}")
failures = Failures(plan.results / "logs")
this_run = StudyRun(plan)
milestones = Milestones(plan) if os.environ.get(BRIEF) else None


rule all:
    input:
        table_files(plan),
        figure_files(plan),


include: "workflow/rules/common.smk"
include: "workflow/rules/cluster.smk"
include: "workflow/rules/prepare.smk"
include: "workflow/rules/finetune.smk"
include: "workflow/rules/extract.smk"
include: "workflow/rules/probe.smk"
include: "workflow/rules/report.smk"


rule fetch:
    input:
        [job.path("manifest.json") for stage in ("fetch_model", "fetch_data") for job in plan.jobs(stage)],


rule tables:
    input:
        table_files(plan),


onstart:
    if milestones:
        milestones.follow()
    if USES_CONDA:
        link_package()
    for job in shared:
        job.settings["retries"] = workflow.execution_settings.retries
    try:
        this_run.start()
        # A job on a cluster reads this file and the config again when it leaves the queue. It gets today's.
        workflow.config_settings.configfiles = [plan.save().resolve()]
    except UserError as error:
        sys.exit(f"Error: {error}")
    # The rate limiter leaves a repeating timer behind for every finished job, until they fill a core.
    if workflow.local_exec:
        workflow.scheduler.job_rate_limiter = None


onsuccess:
    if milestones:
        milestones.report()
    print(closing_text(plan))


onerror:
    print("", *failures.messages(), sep="\n", file=sys.stderr)
    if any(map(is_done, plan.jobs("finetune"))):
        print("For the tables of what did finish, run `snakemake partial` with the same flags.", file=sys.stderr)
