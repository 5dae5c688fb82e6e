"""Training."""

snapshots = directory(artefact("finetune", "snapshots"))
checkpoints_kept = [] if plan.study.keep == "none" else directory(artefact("finetune", "checkpoint"))


rule finetune:
    input:
        **fetched_inputs("finetune"),
    output:
        snapshots=snapshots if plan.study.keep == "all" else temp(snapshots),
        checkpoint=checkpoints_kept,
        losses=artefact("finetune", "losses.parquet"),
        manifest=artefact("finetune", "manifest.json"),
    log:
        log_file("finetune"),
    benchmark:
        benchmark_file("finetune")
    params:
        **job_params("finetune"),
    threads: MODEL_THREADS
    resources:
        **needs("finetune"),
    conda:
        ENVIRONMENT
    shell:
        RUN_MODEL_JOB
