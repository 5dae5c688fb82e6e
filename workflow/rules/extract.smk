"""Hidden states and predictions."""


rule extract_pretrained:
    input:
        **fetched_inputs("extract_pretrained"),
    output:
        **state_files("extract_pretrained"),
    log:
        log_file("extract_pretrained"),
    params:
        **job_params("extract_pretrained"),
    threads: MODEL_THREADS
    resources:
        **needs("extract_pretrained"),
    group:
        inference_group("extract_pretrained")
    conda:
        ENVIRONMENT
    shell:
        RUN_MODEL_JOB


use rule extract_pretrained as extract_snapshots with:
    input:
        **trained_inputs("extract_snapshots"),
    output:
        **state_files("extract_snapshots"),
    log:
        log_file("extract_snapshots"),
    params:
        **job_params("extract_snapshots"),
    resources:
        **needs("extract_snapshots"),
    group:
        inference_group("extract_snapshots")
    # Ahead of new training, so that a run's results are whole as soon as it ends.
    priority: 10


use rule extract_pretrained as extract_final with:
    input:
        **trained_inputs("extract_final"),
    output:
        **state_files("extract_final"),
    log:
        log_file("extract_final"),
    params:
        **job_params("extract_final"),
    resources:
        **needs("extract_final"),
    group:
        inference_group("extract_final")


ruleorder: collect > extract_snapshots > extract_final


# On a cluster, what a run has extracted is put in place without another submission.
rule collect:
    input:
        unpack(collected_inputs),
    output:
        **state_files("{stage}"),
    log:
        log_file("{stage}"),
    params:
        **job_params("{stage}"),
    wildcard_constraints:
        stage="extract_snapshots|extract_final",
        key=collected_keys(),
    localrule: True
    priority: 10
    conda:
        ENVIRONMENT
    shell:
        RUN_JOB
