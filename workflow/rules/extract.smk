"""Hidden states and predictions."""


def trained_inputs(stage, *weights):
    return {"run": upstream(stage, "run", *weights), "rows": until_done(stage, upstream(stage, "dataset", "rows.parquet"))}


EXTRACTIONS = {
    "extract_pretrained": fetched_inputs("extract_pretrained"),
    "extract_snapshots": trained_inputs("extract_snapshots", "snapshots", "checkpoint"),
    "extract_final": trained_inputs("extract_final", "checkpoint"),
}

for stage, inputs in EXTRACTIONS.items():

    rule:
        name:
            stage
        input:
            **inputs,
        output:
            states=directory(artefact(stage, "states")),
            predictions=artefact(stage, "predictions.parquet"),
            manifest=artefact(stage, "manifest.json"),
        log:
            log_file(stage),
        benchmark:
            benchmark_file(stage)
        params:
            **job_params(stage),
        threads: MODEL_THREADS
        resources:
            **needs(stage),
        group:
            reading_group(stage)
        # Ahead of new training, so that snapshots do not pile up on the disk.
        priority: 10 if stage == "extract_snapshots" else 0
        shell:
            RUN_MODEL_JOB
