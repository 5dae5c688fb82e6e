"""Training."""

snapshots = directory(artefact("finetune", "snapshots"))
run_files = {
    "snapshots": snapshots if plan.study.keep == "all" else temp(snapshots),
    "checkpoint": [] if plan.study.keep == "none" else directory(artefact("finetune", "checkpoint")),
    "losses": artefact("finetune", "losses.parquet"),
    "manifest": artefact("finetune", "manifest.json"),
}


rule finetune:
    input:
        **fetched_inputs("finetune"),
    output:
        **run_files,
    log:
        log_file("finetune"),
    params:
        **job_params("finetune"),
    threads: MODEL_THREADS
    resources:
        **needs("finetune"),
    conda:
        ENVIRONMENT
    shell:
        RUN_MODEL_JOB


rule finetune_together:
    input:
        members=member_inputs,
        preflight=rules.preflight.output.passed,
    output:
        temp(touch(artefact(SHARED_RUNS, "ended"))),
    log:
        log_file(SHARED_RUNS),
    params:
        **job_params(SHARED_RUNS),
    threads: MODEL_THREADS
    resources:
        **needs(SHARED_RUNS),
    conda:
        ENVIRONMENT
    shell:
        RUN_MODEL_JOB


# For each run that is trained beside others, what it waits for.
awaited = {run.key: [] for run in plan.jobs("finetune") if is_done(staged(run)) and not is_done(run)}
awaited |= {run.key: str(job.path("ended")) for job in shared for run in costs.members(job)}


ruleorder: collect_run > finetune


rule collect_run:
    input:
        lambda wildcards: awaited[wildcards.key],
    output:
        **run_files,
    log:
        log_file("collect_run"),
    params:
        staged=artefact(STAGED, ""),
        folder=lambda wildcards: plan.job("finetune", wildcards.key).folder,
    wildcard_constraints:
        key="|".join(map(re.escape, awaited)) or "(?!)",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        """
        ls -- {params.staged:q}/manifest.json > {log:q} 2>&1
        rm -rf -- {params.folder:q} && mv -- {params.staged:q} {params.folder:q}
        """
