"""Training."""

_snapshots = directory(_study.file("finetune", "snapshots"))
_run_outputs = [
    _snapshots if _study.plan.study.keep == "all" else temp(_snapshots),
    *([] if _study.plan.study.keep == "none" else [directory(_study.file("finetune", "checkpoint"))]),
    *_study.outputs("finetune"),
]


rule finetune:
    input:
        **_study.inputs.of_fetched("finetune"),
    output:
        temp(touch(_study.ended)) if _study.stages_runs else _run_outputs,
    log:
        _study.log("finetune"),
    params:
        **_study.params("finetune"),
        attempts=lambda wildcards: _study.attempts(),
    threads: _study.submissions.model_threads
    resources:
        **_study.submissions.resources("finetune"),
    group:
        _study.submissions.group("finetune")
    conda:
        _study.environment
    shell:
        f"{_study.run_model_job} {{params.attempts}}"


if _study.stages_runs:

    rule collect_run:
        input:
            _study.awaited,
        output:
            _run_outputs,
        log:
            _study.log("collect_run"),
        params:
            staged=_study.staged_folder,
            folder=lambda wildcards: _study.plan.job("finetune", wildcards.key).folder,
        localrule: True
        retries: 0
        conda:
            _study.environment
        shell:
            """
            ls -- {params.staged:q}/manifest.json > {log:q} 2>&1 || {{ rm -f -- {input:q}; exit 1; }}
            rm -rf -- {params.folder:q} && mv -- {params.staged:q} {params.folder:q}
            """
