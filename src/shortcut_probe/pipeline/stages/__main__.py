"""Run one job: `python -m shortcut_probe.pipeline.stages JOB_FILE LOG_FILE [ATTEMPT [ATTEMPTS]]`.

The rules of the workflow call this. ATTEMPT counts from 1. ATTEMPTS is how often a training job on a cluster
may be tried. Such a job writes to a *staged* folder, from which a later rule moves its results into the cache
(see `store/handover.py`). With ATTEMPTS at 0, the default, a job writes straight to its cache folder.

From the outside in, `main` takes the job's lock, `run_on_scratch` gives a run its local folder,
`_run_on_gpus` chooses the GPUs, `_run_logged` opens the log, and `run_job` calls the stage and writes its
manifest.
"""

import gc
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_type_hints

from shortcut_probe import progress
from shortcut_probe.errors import UserError, full_disk_reason
from shortcut_probe.files import follow_umask
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.pipeline.analysis import PAGE
from shortcut_probe.pipeline.job import ERROR_PREFIX, Job
from shortcut_probe.pipeline.keys.origins import require_unchanged
from shortcut_probe.pipeline.locks import job_lock
from shortcut_probe.pipeline.registry import GPU_STAGES, MODEL_STAGES, REPORT_STAGES, STAGES
from shortcut_probe.pipeline.stages.machine import (
    gpu_locks,
    least_used_gpus,
    memory_advice,
    require_given_gpu,
)
from shortcut_probe.pipeline.stages.scratch import (
    run_on_scratch,
    with_lasting_paths,
    with_local_work,
    work_folders,
)
from shortcut_probe.pipeline.store.handover import (
    checkpoint_of,
    collect_waiting,
    is_staged,
    is_waiting,
    staged_job,
)
from shortcut_probe.pipeline.store.manifest import MANIFEST, write_manifest
from shortcut_probe.pipeline.store.model_size import ModelSize

LAUNCHED_BY_TORCH = "TORCHELASTIC_RUN_ID"  # a variable that torch's launcher sets in each of its processes


def main(arguments: Sequence[str]) -> int:
    """Run the job that the command's arguments name, and return the exit code."""
    job = Job.load(Path(arguments[0]))
    log_file = Path(arguments[1])
    attempt = int(arguments[2]) if len(arguments) > 2 else 1
    attempts = int(arguments[3]) if len(arguments) > 3 else 0
    if attempts:
        if is_staged(job):  # it finished, but its submission is tried again because another run failed
            return 0
        job = staged_job(job)
    if LAUNCHED_BY_TORCH in os.environ:  # the process that launched this one holds the lock and the GPUs
        return _run_logged(job, log_file, attempt)
    with job_lock(job) as was_made_meanwhile:
        if was_made_meanwhile:
            return 0
        try:
            return run_on_scratch(job, partial(_run_on_gpus, job, log_file, attempt))
        except UserError as error:  # the scratch folder cannot be used
            _log_failure(log_file, str(error))
            return 1


def _run_on_gpus(job: Job, log_file: Path, attempt: int) -> int:
    """Run a job, on the machine's least used GPUs if it loads a model, and return the exit code."""
    if job.stage not in MODEL_STAGES or is_waiting(job):
        return _run_logged(job, log_file, attempt)
    with least_used_gpus(job.context.processes, gpu_locks()):
        if job.context.processes > 1:
            return _launch_processes(job.context.processes)
        return _run_logged(job, log_file, attempt)


def _launch_processes(processes: int) -> int:
    """Run this same command once for each GPU with torch's launcher, and return the exit code.

    `accelerate launch` would start only one process on a CPU.
    """
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    launcher += ["--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {"GLOO_SOCKET_IFNAME": loopback, **os.environ}
    return subprocess.call(
        [*launcher, "-m", "shortcut_probe.pipeline.stages", *sys.argv[1:]], env=environment
    )


def _is_main_process() -> bool:
    """Return whether this is a job's only process, or the first of those that train together."""
    return LAUNCHED_BY_TORCH not in os.environ or os.environ["RANK"] == "0"


def _run_logged(job: Job, log_file: Path, attempt: int) -> int:
    """Run a job with its messages copied to its log, and return the exit code.

    Of several processes, the first starts the log afresh, and the others add only their warnings and errors.
    """
    logger = logging.getLogger("shortcut_probe")
    logger.setLevel(logging.INFO if _is_main_process() else logging.WARNING)
    log = logging.FileHandler(log_file, mode="w" if _is_main_process() else "a", encoding="utf-8")
    logger.handlers = [logging.StreamHandler(), log]
    progress.logger.handlers = [log]
    try:
        if not is_waiting(job):  # moving finished results into place needs none of the stage's libraries
            import_stage(job.stage)
        run_job(with_local_work(replace(job, context=replace(job.context, attempt=attempt))))
    except UserError as error:
        _log_failure(log_file, with_lasting_paths(str(error)))
        return 1
    except Exception:
        logger.exception("Traceback of %s:", job.key)
        _log_failure(log_file, f"{job.stage} failed unexpectedly. The traceback is in {log_file}.")
        return 1
    finally:
        log.close()
    return 0


def _log_failure(log_file: Path, message: str) -> None:
    """Add the line that says why a job failed to its log. The workflow shows such lines when it ends."""
    try:
        with log_file.open("a", encoding="utf-8") as log:
            log.write(f"{ERROR_PREFIX}{message}\n")
    except OSError:  # the disk is full
        print(f"{ERROR_PREFIX}{message}", file=sys.stderr)


def import_stage(stage: str) -> None:
    """Import a stage's code, and hide all that it loads from the garbage collector.

    Walking the objects of the libraries would take a third of a short job.
    """
    if STAGES[stage].code.partition(":")[0] in sys.modules:  # what earlier jobs left must stay collectable
        return
    gc.disable()
    try:
        resolve_name(STAGES[stage].code)
    finally:
        gc.freeze()
        gc.enable()


def run_job(job: Job) -> None:
    """Make a job's folder in this process. A full disk or GPU becomes an error that says what to do."""
    started = time.monotonic()
    try:
        with _in_output_folder(job) as placed:
            facts = collect_waiting(placed) if is_waiting(placed) else _call_stage(placed)
            if _is_main_process():
                follow_umask(Path(placed.folder))
                write_manifest(placed, facts, time.monotonic() - started)
    except Exception as error:
        cause = full_disk_reason(error)
        if cause:
            place = f"{job.folder}, or the profile's `scratch` folder," if work_folders() else job.folder
            raise UserError(
                f"{place} could not be written ({cause}). Free some space, for example with "
                "`shortcut-probe clean`, and run snakemake again: finished jobs are kept."
            ) from error
        if "CUDA" in str(error) and "out of memory" in str(error):
            raise UserError(_explain_full_gpu(job)) from error
        raise


@contextmanager
def _in_output_folder(job: Job) -> Iterator[Job]:
    """Make the folder that a job writes to, and yield the job with that folder.

    Tables and figures belong in the study's folder, beside the user's own files. Their jobs write to a
    temporary folder, whose files replace the earlier ones only if the block succeeds.
    """
    folder = Path(job.folder)
    if job.stage not in REPORT_STAGES:
        folder.mkdir(parents=True, exist_ok=True)
        yield job
        return
    study = OutputFolder(folder.parent)
    names = [folder.name, PAGE] if job.stage == "figures" else [folder.name]
    # The last name is put in place last, so a manifest still proves that the other files are whole.
    with study.locked(wait=True), study.replacing(*names, f"{folder.name}/{MANIFEST}") as staging:
        (staging / folder.name).mkdir(exist_ok=True)
        context = replace(job.context, study=str(study.path))
        yield replace(job, folder=str(staging / folder.name), context=context)


def _call_stage(job: Job) -> dict[str, Any]:
    """Call the function of a job's stage, and return its entries for the manifest.

    The user's files must match the job's key both before and after, or the result would be stored wrongly.
    """
    if job.stage in GPU_STAGES:
        require_given_gpu()
    stage = resolve_name(STAGES[job.stage].code)
    require_unchanged(job)
    settings_class = get_type_hints(stage)["settings"]
    facts = dict(stage(job, settings_class.model_validate(job.settings)))
    require_unchanged(job)
    return facts


def _explain_full_gpu(job: Job) -> str:
    """Return the error message for a job that ran out of GPU memory, with advice that fits its model."""
    import torch

    from shortcut_probe.pipeline.store.artefacts import pretrained_folder

    folder = checkpoint_of(job.input("run")) if "run" in job.inputs else pretrained_folder(job)
    size = ModelSize.read(folder) if folder else None
    return memory_advice(job, size, torch.cuda.get_device_properties().total_memory)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)  # the shell's code for Ctrl-C
