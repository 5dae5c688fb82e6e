"""A study's tables and figures. They go into results/<name>/, and not into the cache."""

from shortcut_probe.pipeline.execution.wiring import with_report_flags as _with_report_flags


rule stamp:
    """Once all results are there, clear another config's files from the study's folder, and claim it."""
    input:
        results=_inputs.results(),
        changed=_study.config_change_markers(),
    output:
        _plan.stamp,
    log:
        _study.log("stamp", _plan.figures.key),
    params:
        **_study.params("figures", _plan.figures.key),
    localrule: True
    conda:
        _study.conda_file
    shell:
        "{params.python:q} -m shortcut_probe.pipeline.stages.stamp {params.job:q} 2>&1 | tee -- {log:q}"


rule aggregate:
    """Read the predictions, metrics and losses of every run, and write the tables and the verdicts."""
    input:
        _study.turn_off_rate_limit,
        results=_inputs.results(),
        stamp=_plan.stamp,
    output:
        _with_report_flags(_plan.table_files, "Tables", [".md", ".csv", ".tex"]),
    log:
        _study.log("aggregate", _plan.aggregate.key),
    params:
        **_study.params("aggregate", _plan.aggregate.key),
    localrule: True
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule figures:
    """Read the tables, and write the figures and report.html."""
    input:
        _plan.table_files,
    output:
        _with_report_flags(_plan.figure_files, "Figures", [".png", ".html"]),
    log:
        _study.log("figures", _plan.figures.key),
    params:
        **_study.params("figures", _plan.figures.key),
    localrule: True
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule partial:
    """Write the tables of the runs that have finished into partial/, and print the main one.

    It declares no output, so it runs every time that it is asked for.
    """
    input:
        _inputs.probes_within_reach,
    log:
        _study.log("aggregate", _plan.partial.key),
    params:
        **_study.params("aggregate", _plan.partial.key),
        folder=_plan.partial.folder,
        table=str(_plan.partial.path(_plan.main_table)),
    localrule: True
    conda:
        _study.conda_file
    shell:
        """
        {params.python:q} -m shortcut_probe.pipeline.stages {params.job:q} {log:q}
        cat -- {params.table:q} && echo && echo Tables: {params.folder:q}
        """


rule ready:
    """Read the manifests of a finished pilot, and print whether this site can run the full studies."""
    input:
        rules.study.input,
    log:
        _study.log("ready", _plan.aggregate.key),
    params:
        python=_study.python,
        tables=lambda wildcards, input: Path(input[0]).parent,
    localrule: True
    retries: 0
    conda:
        _study.conda_file
    shell:
        "{params.python:q} -m shortcut_probe.pipeline.execution.readiness {params.tables:q} | tee -- {log:q}"
