"""Hidden states, predictions and probes."""


def extracted(stage):
    return {
        "states": directory(artefact(stage, "states")),
        "predictions": artefact(stage, "predictions.parquet"),
        "manifest": artefact(stage, "manifest.json"),
    }


rule extract_pretrained:
    input:
        model=until_done("extract_pretrained", upstream("extract_pretrained", "model")),
        check=until_done("extract_pretrained", upstream("extract_pretrained", "check")),
        rows=until_done("extract_pretrained", upstream("extract_pretrained", "dataset", "rows.parquet")),
        preflight=until_done("extract_pretrained", lambda wildcards: rules.preflight.output.passed),
    output:
        **extracted("extract_pretrained"),
    log:
        log_file("extract_pretrained"),
    benchmark:
        benchmark_file("extract_pretrained")
    params:
        **job_params("extract_pretrained"),
    threads: MODEL_THREADS
    shell:
        RUN_JOB


rule extract_snapshots:
    input:
        run=upstream("extract_snapshots", "run", "snapshots", "checkpoint"),
        rows=until_done("extract_snapshots", upstream("extract_snapshots", "dataset", "rows.parquet")),
    output:
        **extracted("extract_snapshots"),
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
        rows=until_done("extract_final", upstream("extract_final", "dataset", "rows.parquet")),
    output:
        **extracted("extract_final"),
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
