"""What the rules share. An artefact is the folder cache/<stage>/<key>."""

from shortcut_probe.pipeline.job import job_file
from shortcut_probe.pipeline.manifest import is_done

RUN_JOB = "{params.python:q} -m shortcut_probe.pipeline.stages {params.job:q} {log:q}"


wildcard_constraints:
    key=r"[\w.-]+",


def artefact(stage, name, key="{key}"):
    return str(plan.results / "cache" / stage / key / name)


def log_file(stage, key="{key}"):
    return str(plan.results / "logs" / stage / f"{key}.log")


def benchmark_file(stage):
    return str(plan.results / "logs" / stage / "{key}.benchmark.tsv")


def job_params(stage, key="{key}"):
    return {"python": sys.executable, "job": str(job_file(plan.results, stage, key))}


def upstream(stage, role, *names):
    """Files of the inputs whose role starts with `role`. A manifest is always one: only that proves it whole."""

    def files(wildcards):
        folders = plan.job(stage, wildcards.key).inputs_like(role)
        return [str(folder / name) for folder in folders for name in (*names, "manifest.json")]

    return files


def until_done(stage, files):
    """Cheap inputs count only until the job is done, so touching or deleting them repeats no expensive work."""
    return lambda wildcards: [] if is_done(plan.job(stage, wildcards.key)) else files(wildcards)


def fetched_inputs(stage):
    """Of a job that starts from a model as it was fetched."""
    return {
        "model": until_done(stage, upstream(stage, "model")),
        "check": until_done(stage, upstream(stage, "check")),
        "rows": until_done(stage, upstream(stage, "dataset", "rows.parquet")),
        "preflight": until_done(stage, lambda wildcards: rules.preflight.output.passed),
    }
