"""A study's tables and figures."""


rule stamp:
    input:
        results=table_inputs(),
        changed=[] if workflow.remote_exec else change_markers(plan),
    output:
        stamp_file(plan),
    log:
        log_file("stamp", plan.figures.key),
    params:
        **job_params("figures", plan.figures.key),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        "{params.python:q} -m shortcut_probe.pipeline.stamp {params.job:q} 2>&1 | tee -- {log:q}"


rule aggregate:
    input:
        results=table_inputs(),
        stamp=stamp_file(plan),
    output:
        reported(table_files(plan), "Tables", ".md", ".csv", ".tex"),
    log:
        log_file("aggregate", plan.aggregate.key),
    params:
        **job_params("aggregate", plan.aggregate.key),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_JOB


rule figures:
    input:
        table_files(plan),
    output:
        reported(figure_files(plan), "Figures", ".png", ".html"),
    log:
        log_file("figures", plan.figures.key),
    params:
        **job_params("figures", plan.figures.key),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_JOB


# The tables of what has finished. With no output, it runs every time that it is asked for.
rule partial:
    input:
        probes_within_reach,
    log:
        log_file("aggregate", plan.partial.key),
    params:
        **job_params("aggregate", plan.partial.key),
        folder=plan.partial.folder,
        table=str(plan.partial.path(plan.analysis.main_table)),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        """
        {params.python:q} -m shortcut_probe.pipeline.stages {params.job:q} {log:q}
        cat -- {params.table:q} && echo && echo Tables: {params.folder:q}
        """


# After a pilot: whether this site can run the full studies.
rule ready:
    input:
        table_files(plan),
        figure_files(plan),
    log:
        log_file("ready", plan.aggregate.key),
    params:
        python=PYTHON,
        tables=lambda wildcards, input: Path(input[0]).parent,
    localrule: True
    retries: 0
    conda:
        ENVIRONMENT
    shell:
        "{params.python:q} -m shortcut_probe.pipeline.readiness {params.tables:q} | tee -- {log:q}"
