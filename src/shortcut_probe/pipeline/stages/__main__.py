"""Runs one job: `python -m shortcut_probe.pipeline.stages JOB_FILE LOG_FILE [ATTEMPT [ATTEMPTS]]`."""

import gc
import logging
import os
import platform
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_type_hints

from shortcut_probe import progress
from shortcut_probe.errors import UserError, lack_of_space
from shortcut_probe.files import follow_umask
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.pipeline.analysis import PAGE
from shortcut_probe.pipeline.job import ERROR_PREFIX, Job
from shortcut_probe.pipeline.keys.origins import require_unchanged
from shortcut_probe.pipeline.locks import alone
from shortcut_probe.pipeline.registry import GPU_STAGES, MODEL_STAGES, REPORT_STAGES, STAGES
from shortcut_probe.pipeline.stages.machine import least_used_gpus, memory_advice, require_given_gpu
from shortcut_probe.pipeline.store.handover import checkpoint_of, collect, is_staged, is_waiting, staged
from shortcut_probe.pipeline.store.manifest import MANIFEST, write_manifest
from shortcut_probe.pipeline.store.model_size import ModelSize


def record_failure(log_file: Path, message: str) -> None:
    try:
        with log_file.open("a", encoding="utf-8") as log:
            log.write(f"{ERROR_PREFIX}{message}\n")
    except OSError:  # the disk is full
        print(f"{ERROR_PREFIX}{message}", file=sys.stderr)


def import_stage(stage: str) -> None:
    """Keeps the garbage collector off the libraries. Walking them takes a third of a short job."""
    gc.disable()
    try:
        resolve_name(STAGES[stage].code)
    finally:
        gc.freeze()
        gc.enable()


def run_job(job: Job) -> None:
    started = time.monotonic()
    try:
        with _in_study_folder(job) if job.stage in REPORT_STAGES else nullcontext(job) as placed:
            Path(placed.folder).mkdir(parents=True, exist_ok=True)
            facts = collect(placed) if is_waiting(placed) else _run_stage(placed)
            if _rank() == 0:
                follow_umask(Path(placed.folder))
                write_manifest(placed, facts, time.monotonic() - started)
    except Exception as error:
        if cause := lack_of_space(error):
            raise UserError(
                f"{job.folder} could not be written ({cause}). Free some space, for example with "
                "`shortcut-probe clean`, and run snakemake again: finished jobs are kept."
            ) from error
        if "CUDA" in str(error) and "out of memory" in str(error):
            raise UserError(_lack_of_memory(job)) from error
        raise


@contextmanager
def _in_study_folder(job: Job) -> Iterator[Job]:
    """The job, in a staging folder whose files then replace those that it wrote before."""
    study, name = OutputFolder(Path(job.folder).parent), Path(job.folder).name
    names = [name, *([PAGE] if job.stage == "figures" else []), f"{name}/{MANIFEST}"]
    with study.locked(wait=True), study.replacing(*names) as staging:
        yield replace(job, folder=str(staging / name), context=replace(job.context, study=str(study.path)))


def _run_stage(job: Job) -> dict[str, Any]:
    if job.stage in GPU_STAGES:
        require_given_gpu()
    stage = resolve_name(STAGES[job.stage].code)
    require_unchanged(job)
    facts = dict(stage(job, get_type_hints(stage)["settings"].model_validate(job.settings)))
    require_unchanged(job)
    return facts


def _lack_of_memory(job: Job) -> str:
    import torch

    from shortcut_probe.pipeline.store.artefacts import pretrained_folder

    folder = checkpoint_of(job.input("run")) if "run" in job.inputs else pretrained_folder(job)
    size = ModelSize.read(folder) if folder else None
    return memory_advice(job, size, torch.cuda.get_device_properties().total_memory)


def _rank() -> int:
    return int(os.environ["RANK"]) if "TORCHELASTIC_RUN_ID" in os.environ else 0


def _launch(processes: int) -> int:
    """This same command once for each GPU. `accelerate launch` would start only one process on a CPU."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "shortcut_probe.pipeline.stages"]
    return subprocess.call(
        [sys.executable, *launcher, *sys.argv[1:]], env={"GLOO_SOCKET_IFNAME": loopback} | dict(os.environ)
    )


def main(arguments: Sequence[str]) -> int:
    job, log_file = Job.load(Path(arguments[0])), Path(arguments[1])
    attempt, attempts = (*map(int, arguments[2:]), *(1, 0)[len(arguments) - 2 :])
    if attempts:
        if is_staged(job):  # before another run of its submission failed
            return 0
        job = staged(job)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return _run_logged(job, log_file, attempt)
    with alone(job) as is_made:
        code = 0 if is_made else _run_alone(job, log_file, attempt)
    # After its last attempt, a run must not hold back the others of its submission. It fails when collected.
    return 0 if attempt == attempts else code


def _run_alone(job: Job, log_file: Path, attempt: int) -> int:
    if job.stage not in MODEL_STAGES or is_waiting(job):
        return _run_logged(job, log_file, attempt)
    with least_used_gpus(job.context.processes, Path(".snakemake", "gpus", platform.node())):
        if job.context.processes > 1:
            return _launch(job.context.processes)
        return _run_logged(job, log_file, attempt)


def _run_logged(job: Job, log_file: Path, attempt: int) -> int:
    logger = logging.getLogger("shortcut_probe")
    logger.setLevel(logging.WARNING if _rank() else logging.INFO)
    log = logging.FileHandler(log_file, mode="a" if _rank() else "w", encoding="utf-8")
    logger.handlers = [logging.StreamHandler(), log]
    progress.logger.handlers = [log]
    try:
        if not is_waiting(job):
            import_stage(job.stage)
        run_job(replace(job, context=replace(job.context, attempt=attempt)))
    except UserError as error:
        record_failure(log_file, str(error))
        return 1
    except Exception:
        logger.exception("Traceback of %s:", job.key)
        record_failure(log_file, f"{job.stage} failed unexpectedly. The traceback is in {log_file}.")
        return 1
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
