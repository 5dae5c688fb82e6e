"""What the rules share. An artefact is the folder cache/<stage>/<key>."""

from uuid import uuid4

from snakemake.settings.types import DeploymentMethod

import shortcut_probe
from shortcut_probe.pipeline.failures import has_failed
from shortcut_probe.pipeline.freshness import Freshness
from shortcut_probe.pipeline.handover import checkpoint_of, will_train
from shortcut_probe.pipeline.job import job_file
from shortcut_probe.pipeline.manifest import is_done
from shortcut_probe.pipeline.outputs import change_markers, stamp_file
from shortcut_probe.pipeline.warm import OWNER

ENVIRONMENT = str(Path(workflow.basedir, "envs", "jobs.yaml"))
USES_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
# A conda environment holds only the dependencies. It finds this package, and no other, in this folder.
PACKAGE_FOLDER = Path(".snakemake", "package").absolute()
PYTHON = ["env", f"PYTHONPATH={PACKAGE_FOLDER}", "python"] if USES_CONDA else [sys.executable]
RUN_ALONE = "{params.python:q} -m shortcut_probe.pipeline.stages {params.job:q} {log:q}"
RUN_JOB = RUN_ALONE.replace(".stages", ".warm") if sys.platform == "linux" else RUN_ALONE
os.environ[OWNER] = f"{os.getpid()}-{uuid4().hex}"
freshness = Freshness(plan)

EXTRACTIONS = ("extract_pretrained", "extract_snapshots", "extract_final")
PROBE_FILES = {
    "probe": ["metrics.parquet", "directions.safetensors"],
    "separability": ["metrics.parquet"],
    "bag_of_words": ["metrics.parquet"],
    "project": ["points.parquet"],
    "repair": ["head.safetensors", "predictions.parquet"],
    "few_labels": ["curves.parquet"],
}


wildcard_constraints:
    key=r"[\w.-]+",


def artefact(stage, name, key="{key}"):
    return str(plan.results / "cache" / stage / key / name)


def log_file(stage, key="{key}"):
    return str(plan.results / "logs" / stage / f"{key}.log")


def job_params(stage, key="{key}"):
    return {"python": PYTHON, "job": str(job_file(plan.results, stage, key))}


def upstream(stage, role, *names):
    """Files of the inputs whose role starts with `role`. A manifest is always one: only that proves it whole."""

    def files(wildcards):
        folders = plan.job(stage, wildcards.key).inputs_like(role)
        return [str(folder / name) for folder in folders for name in (*names, "manifest.json")]

    return files


def until_done(stage, files):
    """Cheap inputs count only until the job is done, so touching or deleting them repeats no expensive work."""
    return lambda wildcards: [] if is_done(plan.job(stage, wildcards.key)) else files(wildcards)


def until_current(stage, files):
    """Weights and states count only while the job may have to run, since Snakemake would go by their dates."""

    def inputs(wildcards):
        asked = workflow.dag_settings
        is_forced = asked.forceall or asked.forcerun or asked.forcetargets
        return [] if not is_forced and freshness.is_current(plan.job(stage, wildcards.key)) else files(wildcards)

    return inputs


def fetched_inputs(stage):
    """The inputs of a job that starts from a model as it was fetched."""

    def rows(wildcards):
        job = plan.job(stage, wildcards.key)
        trains_again = stage == "finetune" and will_train(job) and not checkpoint_of(Path(job.folder))
        return upstream(stage, "dataset", "rows.parquet")(wildcards) if trains_again or not is_done(job) else []

    return {
        "model": until_done(stage, upstream(stage, "model")),
        "check": until_done(stage, upstream(stage, "check")),
        "rows": rows,
        "preflight": until_done(stage, lambda wildcards: rules.preflight.output.passed),
    }


def trained_inputs(stage):
    """A run has usually done the work already. If the weights that it would take are gone, it trains again."""

    def weights(wildcards):
        run = plan.job(stage, wildcards.key).input("run")
        names = {"snapshots"} if stage == "extract_snapshots" else set()
        if plan.study.keep != "none":
            names.add("checkpoint")
        elif not (run / "checkpoint").exists():
            names.add("snapshots")
        return upstream(stage, "run", *sorted(names))(wildcards)

    return {"run": until_current(stage, weights), "rows": until_done(stage, upstream(stage, "dataset", "rows.parquet"))}


def state_inputs(stage):
    return {
        "states": until_current(stage, upstream(stage, "states", "states", "predictions.parquet")),
        "rows": until_done(stage, upstream(stage, "dataset", "rows.parquet")),
    }


def row_files(stage):
    return {"rows": artefact(stage, "rows.parquet"), "manifest": artefact(stage, "manifest.json")}


def state_files(stage):
    return {
        "states": directory(artefact(stage, "states")),
        "predictions": artefact(stage, "predictions.parquet"),
        "manifest": artefact(stage, "manifest.json"),
    }


def probe_files(stage):
    return [artefact(stage, name) for name in (*PROBE_FILES[stage], "manifest.json")]


def table_inputs():
    files = dict.fromkeys(EXTRACTIONS, ["predictions.parquet"]) | PROBE_FILES | {"finetune": []}
    # The tables give these sets' sizes. They are cheap, and made again without reaching any model.
    files |= {"training_set": [], "evaluation_set": []}
    if not stamp_file(plan).exists():  # a check may have become stricter since the runs were cached
        files |= {"check": []}
    return [str(job.path(name)) for stage in files for job in plan.jobs(stage) for name in (*files[stage], "manifest.json")]


def probes_within_reach(wildcards):
    """On a cluster, a finished run's probes may have been waiting in one submission with a failed run's."""
    return [
        str(job.path("manifest.json"))
        for stage in PROBE_FILES
        for job in plan.jobs(stage)
        if all((Path(folder) / "manifest.json").exists() for folder in job.inputs.values())
        and not has_failed(Path(log_file(stage, job.key)))
    ]


def reported(files, category, *suffixes):
    """The files, of which those with these suffixes go into `snakemake --report`."""
    shown = {file: report(str(file), category=category, labels={"file": file.name}) for file in files}
    return [shown[file] if file.suffix in suffixes else str(file) for file in files]


def link_package():
    (link := PACKAGE_FOLDER / "shortcut_probe").unlink(missing_ok=True)
    PACKAGE_FOLDER.mkdir(parents=True, exist_ok=True)
    link.symlink_to(Path(shortcut_probe.__file__).parent)
