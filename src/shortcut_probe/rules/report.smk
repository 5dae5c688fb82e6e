"""A study's tables and figures."""


rule stamp:
    input:
        results=_study.inputs.of_tables(),
        changed=_study.change_markers(),
    output:
        _study.plan.stamp,
    log:
        _study.log("stamp", _study.plan.figures.key),
    params:
        **_study.params("figures", _study.plan.figures.key),
    localrule: True
    conda:
        _study.environment
    shell:
        "{params.python:q} -m shortcut_probe.pipeline.execution.stamp {params.job:q} 2>&1 | tee -- {log:q}"


rule aggregate:
    input:
        _study.without_rate_limit,
        results=_study.inputs.of_tables(),
        stamp=_study.plan.stamp,
    output:
        _study.reported(_study.plan.table_files, "Tables", ".md", ".csv", ".tex"),
    log:
        _study.log("aggregate", _study.plan.aggregate.key),
    params:
        **_study.params("aggregate", _study.plan.aggregate.key),
    localrule: True
    conda:
        _study.environment
    shell:
        _study.run_job


rule figures:
    input:
        _study.plan.table_files,
    output:
        _study.reported(_study.plan.figure_files, "Figures", ".png", ".html"),
    log:
        _study.log("figures", _study.plan.figures.key),
    params:
        **_study.params("figures", _study.plan.figures.key),
    localrule: True
    conda:
        _study.environment
    shell:
        _study.run_job


# The tables of what has finished. With no output, it runs every time that it is asked for.
rule partial:
    input:
        _study.inputs.probes_within_reach,
    log:
        _study.log("aggregate", _study.plan.partial.key),
    params:
        **_study.params("aggregate", _study.plan.partial.key),
        folder=_study.plan.partial.folder,
        table=str(_study.plan.partial.path(_study.plan.analysis.main_table)),
    localrule: True
    conda:
        _study.environment
    shell:
        """
        {params.python:q} -m shortcut_probe.pipeline.stages {params.job:q} {log:q}
        cat -- {params.table:q} && echo && echo Tables: {params.folder:q}
        """


# After a pilot: whether this site can run the full studies.
rule ready:
    input:
        rules.study.input,
    log:
        _study.log("ready", _study.plan.aggregate.key),
    params:
        python=_study.python,
        tables=lambda wildcards, input: Path(input[0]).parent,
    localrule: True
    retries: 0
    conda:
        _study.environment
    shell:
        "{params.python:q} -m shortcut_probe.pipeline.execution.readiness {params.tables:q} | tee -- {log:q}"
