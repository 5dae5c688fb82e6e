"""Everything before training. Only the two fetch rules use the network. All but the check run locally."""


rule fetch_model:
    output:
        manifest=artefact("fetch_model", "manifest.json"),
    log:
        log_file("fetch_model"),
    params:
        **job_params("fetch_model"),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_JOB


rule fetch_data:
    output:
        **row_files("fetch_data"),
    log:
        log_file("fetch_data"),
    params:
        **job_params("fetch_data"),
    localrule: True
    conda:
        ENVIRONMENT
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
    conda:
        ENVIRONMENT
    shell:
        RUN_JOB


rule dataset:
    input:
        source=upstream("dataset", "source", "rows.parquet"),
    output:
        **row_files("dataset"),
    log:
        log_file("dataset"),
    params:
        **job_params("dataset"),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        RUN_JOB


use rule dataset as training_set with:
    input:
        source=upstream("training_set", "source", "rows.parquet"),
    output:
        **row_files("training_set"),
    log:
        log_file("training_set"),
    params:
        **job_params("training_set"),
    localrule: True


use rule dataset as evaluation_set with:
    input:
        source=upstream("evaluation_set", "source", "rows.parquet"),
    output:
        **row_files("evaluation_set"),
    log:
        log_file("evaluation_set"),
    params:
        **job_params("evaluation_set"),
    localrule: True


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
