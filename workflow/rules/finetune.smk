"""Training."""

snapshots = directory(artefact("finetune", "snapshots"))


rule finetune:
    input:
        model=until_done("finetune", upstream("finetune", "model")),
        check=until_done("finetune", upstream("finetune", "check")),
        dataset=until_done("finetune", upstream("finetune", "dataset", "rows.parquet")),
        preflight=until_done("finetune", lambda wildcards: rules.preflight.output.passed),
    output:
        snapshots=snapshots if plan.study.keep == "all" else temp(snapshots),
        checkpoint=directory(artefact("finetune", "checkpoint")),
        losses=artefact("finetune", "losses.parquet"),
        manifest=artefact("finetune", "manifest.json"),
    log:
        log_file("finetune"),
    benchmark:
        benchmark_file("finetune")
    params:
        **job_params("finetune"),
    threads: MODEL_THREADS
    shell:
        RUN_JOB
