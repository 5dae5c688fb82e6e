"""What is computed from stored states, with no model."""

PROBE_FILES = {
    "probe": ["metrics.parquet", "directions.safetensors"],
    "separability": ["metrics.parquet"],
    "bag_of_words": ["metrics.parquet"],
    "project": ["points.parquet"],
    "repair": ["head.safetensors", "predictions.parquet"],
    "few_labels": ["curves.parquet"],
}

for stage, names in PROBE_FILES.items():

    rule:
        name:
            stage
        input:
            states=upstream(stage, "states", "states", "predictions.parquet"),
            rows=until_done(stage, upstream(stage, "dataset", "rows.parquet")),
        output:
            [artefact(stage, name) for name in (*names, "manifest.json")],
        log:
            log_file(stage),
        benchmark:
            benchmark_file(stage)
        params:
            **job_params(stage),
        resources:
            **needs(stage),
        group:
            "probes"
        shell:
            RUN_JOB
