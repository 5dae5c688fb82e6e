"""Training. A run also does its own extractions as it trains, while its weights are in memory."""

_snapshots = directory(_cache / "finetune/{key}/snapshots")
_run_outputs = [
    _snapshots if _plan.study.keep == "all" else temp(_snapshots),
    _cache / "finetune/{key}/losses.parquet",
    _cache / "finetune/{key}/manifest.json",
]
if _plan.study.keep != "none":
    _run_outputs.append(directory(_cache / "finetune/{key}/checkpoint"))


rule finetune:
    """Train a fetched model on a data set's rows, and write its losses and the weights that `keep` asks for.

    On a cluster it writes them to a staged folder, and its only output is a marker. Short runs share a
    submission, and Snakemake would delete the outputs of them all if one failed.
    """
    input:
        model=_inputs.until_done("model"),
        check=_inputs.until_done("check"),
        rows=_inputs.training_rows,
        preflight=_inputs.passed_preflight,
    output:
        temp(touch(_inputs.ended_marker)) if _study.uses_staging else _run_outputs,
    log:
        _study.log("finetune"),
    params:
        **_study.params("finetune"),
        attempts=lambda wildcards: _study.training_attempts(),
        scratch=lambda wildcards: _study.scratch,
    threads: _submissions.model_threads
    resources:
        **_submissions.resources("finetune"),
    group:
        _submissions.group("finetune")
    priority: _submissions.longest_first
    conda:
        _study.conda_file
    container:
        _study.image
    shell:
        _study.run_training


if _study.uses_staging:

    rule collect_run:
        """Move a run's staged folder into the cache, or fail if the run did not finish."""
        input:
            _inputs.end_of_run,
        output:
            _run_outputs,
        log:
            _study.log("collect_run"),
        params:
            staged=str(_cache / "staged/{key}"),
            folder=lambda wildcards: _plan.job("finetune", wildcards.key).folder,
        localrule: True
        retries: 0
        conda:
            _study.conda_file
        shell:
            """
            ls -- {params.staged:q}/manifest.json > {log:q} 2>&1 || {{ rm -f -- {input:q}; exit 1; }}
            rm -rf -- {params.folder:q} && mv -- {params.staged:q} {params.folder:q}
            """
