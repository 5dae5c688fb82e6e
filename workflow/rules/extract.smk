"""Running a model over rows, for its hidden states and its predictions.

A run has usually done its own extractions, and then these jobs only move the results into place. They have
priority over new training, so that a run's results are whole as soon as it ends.
"""


rule extract_pretrained:
    """Run a model as it was fetched over some rows, and write its states and predictions. The model is either
    step 0 of the runs that start from it, or one that is frozen, prompted or trained elsewhere.
    """
    input:
        model=_inputs.until_done("model"),
        check=_inputs.until_done("check"),
        rows=_inputs.until_done("dataset", "rows.parquet"),
        preflight=_inputs.passed_preflight,
    output:
        directory(_cache / "extract_pretrained/{key}/states"),
        _cache / "extract_pretrained/{key}/predictions.parquet",
        _cache / "extract_pretrained/{key}/manifest.json",
    log:
        _study.log("extract_pretrained"),
    params:
        **_study.params("extract_pretrained"),
    threads: _submissions.model_threads
    resources:
        **_submissions.resources("extract_pretrained"),
    group:
        _submissions.group("extract_pretrained")
    conda:
        _study.conda_file
    container:
        _study.image
    shell:
        _study.run_model_job


rule extract_snapshots:
    """Run each snapshot of a run over a sample of rows, and write the states and predictions of each step."""
    input:
        run=_inputs.weights_of_run,
        rows=_inputs.until_done("dataset", "rows.parquet"),
    output:
        directory(_cache / "extract_snapshots/{key}/states"),
        _cache / "extract_snapshots/{key}/predictions.parquet",
        _cache / "extract_snapshots/{key}/manifest.json",
    log:
        _study.log("extract_snapshots"),
    params:
        **_study.params("extract_snapshots"),
    threads: _submissions.model_threads
    resources:
        **_submissions.resources("extract_snapshots"),
    group:
        _submissions.group("extract_snapshots")
    priority: 10
    conda:
        _study.conda_file
    container:
        _study.image
    shell:
        _study.run_model_job


rule extract_final:
    """Run a run's final weights over the rows that are scored, and write their states and predictions."""
    input:
        run=_inputs.weights_of_run,
        rows=_inputs.until_done("dataset", "rows.parquet"),
    output:
        directory(_cache / "extract_final/{key}/states"),
        _cache / "extract_final/{key}/predictions.parquet",
        _cache / "extract_final/{key}/manifest.json",
    log:
        _study.log("extract_final"),
    params:
        **_study.params("extract_final"),
    threads: _submissions.model_threads
    resources:
        **_submissions.resources("extract_final"),
    group:
        _submissions.group("extract_final")
    priority: 10
    conda:
        _study.conda_file
    container:
        _study.image
    shell:
        _study.run_model_job


rule intervene:
    """Erase the cue's direction from one layer at a time, beside a random direction and the label's, and write
    the predictions on the views. The model is a run's final one, or one that was trained elsewhere.
    """
    input:
        run=_inputs.weights_of_run,
        model=_inputs.until_done("model"),
        check=_inputs.until_done("check"),
        rows=_inputs.until_done("dataset", "rows.parquet"),
    output:
        directory(_cache / "intervene/{key}/states"),
        _cache / "intervene/{key}/predictions.parquet",
        _cache / "intervene/{key}/manifest.json",
    log:
        _study.log("intervene"),
    params:
        **_study.params("intervene"),
    threads: _submissions.model_threads
    resources:
        **_submissions.resources("intervene"),
    group:
        _submissions.group("intervene")
    priority: 10
    conda:
        _study.conda_file
    container:
        _study.image
    shell:
        _study.run_model_job


ruleorder: collect > extract_snapshots > extract_final > intervene


rule collect:
    """On a cluster, move what a run has extracted into the extraction's folder, with no new submission."""
    input:
        run=_inputs.weights_of_run,
        rows=_inputs.until_done("dataset", "rows.parquet"),
    output:
        directory(_cache / "{stage}/{key}/states"),
        _cache / "{stage}/{key}/predictions.parquet",
        _cache / "{stage}/{key}/manifest.json",
    log:
        _study.log("{stage}"),
    params:
        **_study.params("{stage}"),
    wildcard_constraints:
        stage="extract_snapshots|extract_final|intervene",
        key=_study.keys_to_collect(),
    localrule: True
    priority: 10
    conda:
        _study.conda_file
    shell:
        _study.run_job
