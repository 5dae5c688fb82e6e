"""Hidden states, predictions and probes."""


rule extract_snapshots:
    input:
        run=upstream("extract_snapshots", "run", "snapshots", "checkpoint"),
        dataset=until_done("extract_snapshots", upstream("extract_snapshots", "dataset", "rows.parquet")),
    output:
        states=directory(artefact("extract_snapshots", "states")),
        predictions=artefact("extract_snapshots", "predictions.parquet"),
        manifest=artefact("extract_snapshots", "manifest.json"),
    log:
        log_file("extract_snapshots"),
    benchmark:
        benchmark_file("extract_snapshots")
    params:
        **job_params("extract_snapshots"),
    threads: MODEL_THREADS
    # Ahead of new training, so that snapshots do not pile up on the disk.
    priority: 10
    shell:
        RUN_JOB


rule extract_final:
    input:
        run=upstream("extract_final", "run", "checkpoint"),
        dataset=until_done("extract_final", upstream("extract_final", "dataset", "rows.parquet")),
    output:
        predictions=artefact("extract_final", "predictions.parquet"),
        manifest=artefact("extract_final", "manifest.json"),
    log:
        log_file("extract_final"),
    benchmark:
        benchmark_file("extract_final")
    params:
        **job_params("extract_final"),
    threads: MODEL_THREADS
    shell:
        RUN_JOB


rule probe:
    input:
        states=upstream("probe", "states", "states", "predictions.parquet"),
    output:
        metrics=artefact("probe", "metrics.parquet"),
        directions=artefact("probe", "directions.safetensors"),
        manifest=artefact("probe", "manifest.json"),
    log:
        log_file("probe"),
    benchmark:
        benchmark_file("probe")
    params:
        **job_params("probe"),
    shell:
        RUN_JOB
