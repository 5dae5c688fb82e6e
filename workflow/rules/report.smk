"""A study's tables and figures."""

from shortcut_probe.study.outputs import change_markers, outdated_files, stamp_file

RUN_FILES = {
    "finetune": ["manifest.json"],
    "extract_pretrained": ["predictions.parquet", "manifest.json"],
    "extract_snapshots": ["predictions.parquet", "manifest.json"],
    "extract_final": ["predictions.parquet", "manifest.json"],
    "probe": ["metrics.parquet", "manifest.json"],
}
results = [str(job.path(name)) for stage in RUN_FILES for job in plan.jobs(stage) for name in RUN_FILES[stage]]


rule stamp:
    input:
        results=results,
        changed=change_markers(plan),
    output:
        stamp_file(plan),
    params:
        outdated=[str(path) for path in outdated_files(plan)],
    localrule: True
    shell:
        "rm -f -- {params.outdated:q} && touch -- {output:q}"


rule aggregate:
    input:
        results=results,
        stamp=stamp_file(plan),
    output:
        table_files(plan),
    log:
        log_file("aggregate", plan.aggregate.key),
    params:
        **job_params("aggregate", plan.aggregate.key),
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
    shell:
        RUN_JOB
