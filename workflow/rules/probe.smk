"""What is computed from stored states, with no model.

The first four rules are for runs with a cue, and the others are for evaluation sets.
"""


rule probe:
    """Fit probes to each snapshot's and layer's states, and write CDRE, the other signals and the probes'
    directions.
    """
    input:
        states=_inputs.until_current("states", "states", "predictions.parquet"),
    output:
        _cache / "probe/{key}/metrics.parquet",
        _cache / "probe/{key}/directions.safetensors",
        _cache / "probe/{key}/manifest.json",
    log:
        _study.log("probe"),
    params:
        **_study.params("probe"),
    resources:
        **_submissions.resources("probe"),
    group:
        _submissions.group("probe")
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule own_metric:
    """Call a user's own metric on each snapshot's and layer's states, and write its values."""
    input:
        states=_inputs.until_current("states", "states", "predictions.parquet"),
    output:
        _cache / "own_metric/{key}/metrics.parquet",
        _cache / "own_metric/{key}/manifest.json",
    log:
        _study.log("own_metric"),
    params:
        **_study.params("own_metric"),
    resources:
        **_submissions.resources("own_metric"),
    group:
        _submissions.group("own_metric")
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule repair:
    """Fit a new last layer to a run's states of held-out rows, and write it with its predictions."""
    input:
        states=_inputs.until_current("states", "states", "predictions.parquet"),
    output:
        _cache / "repair/{key}/head.safetensors",
        _cache / "repair/{key}/predictions.parquet",
        _cache / "repair/{key}/manifest.json",
    log:
        _study.log("repair"),
    params:
        **_study.params("repair"),
    resources:
        **_submissions.resources("repair"),
    group:
        _submissions.group("repair")
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule conflict:
    """Probe the final states where the cue conflicts, and locate a fault in the head or the encoder."""
    input:
        states=_inputs.until_current("states", "states", "predictions.parquet"),
        head=_inputs.until_current("refit", "predictions.parquet"),
        rows=_inputs.until_current("dataset", "rows.parquet"),
    output:
        _cache / "conflict/{key}/metrics.parquet",
        _cache / "conflict/{key}/manifest.json",
    log:
        _study.log("conflict"),
    params:
        **_study.params("conflict"),
    resources:
        **_submissions.resources("conflict"),
    group:
        _submissions.group("conflict")
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule separability:
    """Fit linear probes to one extraction's states, and write how well they separate the labels."""
    input:
        states=_inputs.until_current("states", "states", "predictions.parquet"),
    output:
        _cache / "separability/{key}/metrics.parquet",
        _cache / "separability/{key}/manifest.json",
    log:
        _study.log("separability"),
    params:
        **_study.params("separability"),
    resources:
        **_submissions.resources("separability"),
    group:
        _submissions.group("separability")
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule bag_of_words:
    """Fit the same kind of probe to the words of a set's rows, and write its score as a control."""
    input:
        rows=_inputs.until_done("dataset", "rows.parquet"),
    output:
        _cache / "bag_of_words/{key}/metrics.parquet",
        _cache / "bag_of_words/{key}/manifest.json",
    log:
        _study.log("bag_of_words"),
    params:
        **_study.params("bag_of_words"),
    resources:
        **_submissions.resources("bag_of_words"),
    group:
        _submissions.group("bag_of_words")
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule project:
    """Project the states of several sets on their principal components, and write the points to plot."""
    input:
        states=_inputs.until_current("states", "states", "predictions.parquet"),
    output:
        _cache / "project/{key}/points.parquet",
        _cache / "project/{key}/manifest.json",
    log:
        _study.log("project"),
    params:
        **_study.params("project"),
    resources:
        **_submissions.resources("project"),
    group:
        _submissions.group("project")
    conda:
        _study.conda_file
    shell:
        _study.run_job


rule few_labels:
    """Refit a head on the states of more and more challenge rows, and write its accuracy at each number."""
    input:
        states=_inputs.until_current("states", "states", "predictions.parquet"),
    output:
        _cache / "few_labels/{key}/curves.parquet",
        _cache / "few_labels/{key}/manifest.json",
    log:
        _study.log("few_labels"),
    params:
        **_study.params("few_labels"),
    resources:
        **_submissions.resources("few_labels"),
    group:
        _submissions.group("few_labels")
    conda:
        _study.conda_file
    shell:
        _study.run_job
