"""Everything before training. Only the two fetch rules use the network. All but the checks run locally."""


rule fetch_model:
    """Download a model into the Hugging Face cache, and record its commit and its size."""
    output:
        _cache / "fetch_model/{key}/manifest.json",
    log:
        _study.log("fetch_model"),
    params:
        **_study.params("fetch_model"),
    localrule: True
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule fetch_data:
    """Read a source from the hub or from the user's files, and write its rows as one table."""
    output:
        _cache / "fetch_data/{key}/rows.parquet",
        _cache / "fetch_data/{key}/manifest.json",
    log:
        _study.log("fetch_data"),
    params:
        **_study.params("fetch_data"),
    localrule: True
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule check:
    """Load a fetched model, test on the source's rows that it can see the cue and do the task, and record its
    architecture.
    """
    input:
        model=_inputs.always("model"),
        source=_inputs.always("source", "rows.parquet"),
    output:
        _cache / "check/{key}/manifest.json",
    log:
        _study.log("check"),
    params:
        **_study.params("check"),
    threads: _submissions.model_threads
    resources:
        **_submissions.resources("check"),
    group:
        _submissions.group("check")
    conda:
        _study.conda_file
    container:
        _study.image
    shell:
        _study.run_check


rule training_set:
    """Choose from a source's rows those that a run trains on as they are, and any validation rows."""
    input:
        source=_inputs.always("source", "rows.parquet"),
    output:
        _cache / "training_set/{key}/rows.parquet",
        _cache / "training_set/{key}/manifest.json",
    log:
        _study.log("training_set"),
    params:
        **_study.params("training_set"),
    localrule: True
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule evaluation_set:
    """Choose from a source's rows one set that models are scored on."""
    input:
        source=_inputs.always("source", "rows.parquet"),
    output:
        _cache / "evaluation_set/{key}/rows.parquet",
        _cache / "evaluation_set/{key}/manifest.json",
    log:
        _study.log("evaluation_set"),
    params:
        **_study.params("evaluation_set"),
    localrule: True
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule dataset:
    """Draw from a source's rows every set that the runs of one cue, ratio and seed use."""
    input:
        source=_inputs.always("source", "rows.parquet"),
    output:
        _cache / "dataset/{key}/rows.parquet",
        _cache / "dataset/{key}/manifest.json",
    log:
        _study.log("dataset"),
    params:
        **_study.params("dataset"),
    localrule: True
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule check_method:
    """Train a fetched model with a user's own method for two steps on a few rows, and keep no weights."""
    input:
        model=_inputs.always("model"),
        rows=_inputs.always("dataset", "rows.parquet"),
        check=_inputs.always("check"),
    output:
        _cache / "check_method/{key}/manifest.json",
    log:
        _study.log("check_method"),
    params:
        **_study.params("check_method"),
    threads: _submissions.model_threads
    resources:
        **_submissions.resources("check_method"),
    group:
        _submissions.group("check_method")
    conda:
        _study.conda_file
    container:
        _study.image
    shell:
        _study.run_check


rule preflight:
    """Wait for the checks and data sets of all runs, so that a mistake shows before the first run trains."""
    input:
        _inputs.checks_and_data_sets(),
    output:
        temp(touch(_inputs.preflight_marker)),
    localrule: True
