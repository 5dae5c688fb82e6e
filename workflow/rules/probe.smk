"""What is computed from stored states, with no model."""


rule probe:
    input:
        **state_inputs("probe"),
    output:
        probe_files("probe"),
    log:
        log_file("probe"),
    params:
        **job_params("probe"),
    resources:
        **needs("probe"),
    group:
        "probes"
    conda:
        ENVIRONMENT
    shell:
        RUN_JOB


use rule probe as separability with:
    input:
        **state_inputs("separability"),
    output:
        probe_files("separability"),
    log:
        log_file("separability"),
    params:
        **job_params("separability"),
    resources:
        **needs("separability"),


use rule probe as bag_of_words with:
    input:
        **state_inputs("bag_of_words"),
    output:
        probe_files("bag_of_words"),
    log:
        log_file("bag_of_words"),
    params:
        **job_params("bag_of_words"),
    resources:
        **needs("bag_of_words"),


use rule probe as project with:
    input:
        **state_inputs("project"),
    output:
        probe_files("project"),
    log:
        log_file("project"),
    params:
        **job_params("project"),
    resources:
        **needs("project"),


use rule probe as repair with:
    input:
        **state_inputs("repair"),
    output:
        probe_files("repair"),
    log:
        log_file("repair"),
    params:
        **job_params("repair"),
    resources:
        **needs("repair"),


use rule probe as few_labels with:
    input:
        **state_inputs("few_labels"),
    output:
        probe_files("few_labels"),
    log:
        log_file("few_labels"),
    params:
        **job_params("few_labels"),
    resources:
        **needs("few_labels"),
