"""Everything before training. Only the two fetch rules use the network. All but the checks run locally."""


for _stage in ("fetch_model", "fetch_data", "dataset", "training_set", "evaluation_set"):

    rule:
        name:
            _stage
        input:
            source=_study.inputs.upstream(_stage, "source", "rows.parquet"),
        output:
            _study.outputs(_stage),
        log:
            _study.log(_stage),
        params:
            **_study.params(_stage),
        localrule: True
        conda:
            _study.environment
        shell:
            _study.run_job


for _stage in ("check", "check_method"):

    rule:
        name:
            _stage
        input:
            model=_study.inputs.upstream(_stage, "model"),
            source=_study.inputs.upstream(_stage, "source", "rows.parquet"),
            rows=_study.inputs.upstream(_stage, "dataset", "rows.parquet"),
            check=_study.inputs.upstream(_stage, "check"),
        output:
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
        conda:
            _study.environment
        shell:
            _study.run_check


# Every run waits for the checks and data sets of all runs, so a mistake shows before the first one trains.
rule preflight:
    input:
        _study.inputs.preflight(),
    output:
        temp(touch(_study.inputs.passed)),
    localrule: True
