"""Everything before training. Only the two fetch rules use the network. All but the check run locally."""


rule fetch_model:
    output:
        manifest=artefact("fetch_model", "manifest.json"),
    log:
        log_file("fetch_model"),
    params:
        **job_params("fetch_model"),
    localrule: True
    shell:
        RUN_JOB


rule fetch_data:
    output:
        rows=artefact("fetch_data", "rows.parquet"),
        manifest=artefact("fetch_data", "manifest.json"),
    log:
        log_file("fetch_data"),
    params:
        **job_params("fetch_data"),
    localrule: True
    shell:
        RUN_JOB


rule check:
    input:
        model=upstream("check", "model"),
        source=upstream("check", "source", "rows.parquet"),
    output:
        manifest=artefact("check", "manifest.json"),
    log:
        log_file("check"),
    params:
        **job_params("check"),
    resources:
        **needs("check"),
    group:
        "checks"
    shell:
        RUN_JOB


for stage in ("dataset", "training_set", "evaluation_set"):

    rule:
        name:
            stage
        input:
            source=upstream(stage, "source", "rows.parquet"),
        output:
            rows=artefact(stage, "rows.parquet"),
            manifest=artefact(stage, "manifest.json"),
        log:
            log_file(stage),
        params:
            **job_params(stage),
        localrule: True
        shell:
            RUN_JOB


# Every run waits for the checks and data sets of all runs, so a mistake shows before the first one trains.
rule preflight:
    input:
        sorted(
            {
                str(folder / "manifest.json")
                for stage in GPU_STAGES
                for job in plan.jobs(stage)
                if not is_done(job)
                for folder in job.inputs_like("check") + job.inputs_like("dataset")
            }
        ),
    output:
        passed=temp(touch(artefact("preflight", "passed", plan.aggregate.key))),
    localrule: True
