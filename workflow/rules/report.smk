"""A study's tables and figures."""

from shortcut_probe.pipeline.failures import has_failed
from shortcut_probe.pipeline.outputs import change_markers, outdated_files, stamp_file

TABLE_INPUTS = dict.fromkeys(EXTRACTIONS, ["predictions.parquet"]) | PROBE_FILES | {"finetune": []}
results = [
    str(job.path(name)) for stage, names in TABLE_INPUTS.items() for job in plan.jobs(stage) for name in (*names, "manifest.json")
]
# The tables give these sets' sizes. They are cheap, and made again without reaching any model.
sets = [str(job.path("manifest.json")) for stage in ("training_set", "evaluation_set") for job in plan.jobs(stage)]


def probes_within_reach(wildcards):
    """On a cluster, a finished run's probes may have been waiting in one submission with a failed run's."""
    return [
        str(job.path("manifest.json"))
        for stage in PROBE_FILES
        for job in plan.jobs(stage)
        if all((Path(folder) / "manifest.json").exists() for folder in job.inputs.values())
        and not has_failed(Path(log_file(stage, job.key)))
    ]


rule stamp:
    input:
        results=results + sets,
        changed=[] if workflow.remote_exec else change_markers(plan),
    output:
        stamp_file(plan),
    params:
        outdated=[str(path) for path in outdated_files(plan)],
    localrule: True
    shell:
        "rm -f -- {params.outdated:q} && touch -- {output:q}"


rule aggregate:
    input:
        results=results + sets,
        stamp=stamp_file(plan),
    output:
        table_files(plan),
    log:
        log_file("aggregate", plan.aggregate.key),
    params:
        **job_params("aggregate", plan.aggregate.key),
    localrule: True
    shell:
        RUN_JOB


rule figures:
    input:
        table_files(plan),
    output:
        figure_files(plan),
    log:
        log_file("figures", plan.figures.key),
    params:
        **job_params("figures", plan.figures.key),
    localrule: True
    shell:
        RUN_JOB


# The tables of what has finished. With no output, it runs every time that it is asked for.
rule partial:
    input:
        probes_within_reach,
    params:
        **job_params("aggregate", plan.partial.key),
        log=log_file("aggregate", plan.partial.key),
        folder=plan.partial.folder,
        table=str(plan.partial.path(plan.analysis.main_table)),
    localrule: True
    shell:
        """
        rm -rf -- {params.folder:q} && mkdir -p -- "$(dirname -- {params.log:q})"
        {params.python:q} -m shortcut_probe.pipeline.stages {params.job:q} {params.log:q}
        cat -- {params.table:q} && echo && echo Tables: {params.folder:q}
        """
