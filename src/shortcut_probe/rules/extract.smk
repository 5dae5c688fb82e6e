"""Hidden states and predictions."""


for _stage in ("extract_pretrained", "extract_snapshots", "extract_final"):

    rule:
        name:
            _stage
        input:
            **_study.inputs.of_extraction(_stage),
        output:
            directory(_study.file(_stage, "states")),
            _study.outputs(_stage),
        log:
            _study.log(_stage),
        params:
            **_study.params(_stage),
        threads: _study.submissions.model_threads
        resources:
            **_study.submissions.resources(_stage),
        group:
            _study.submissions.group(_stage)
        # Ahead of new training, so that a run's results are whole as soon as it ends.
        priority: 0 if _stage == "extract_pretrained" else 10
        conda:
            _study.environment
        shell:
            _study.run_model_job


ruleorder: collect > extract_snapshots > extract_final


# On a cluster, what a run has extracted is put in place without another submission.
rule collect:
    input:
        unpack(_study.inputs.of_collected),
    output:
        directory(_study.file("{stage}", "states")),
        _study.file("{stage}", "predictions.parquet"),
        _study.file("{stage}", "manifest.json"),
    log:
        _study.log("{stage}"),
    params:
        **_study.params("{stage}"),
    wildcard_constraints:
        stage="extract_snapshots|extract_final",
        key=_study.collected_keys(),
    localrule: True
    priority: 10
    conda:
        _study.environment
    shell:
        _study.run_job
