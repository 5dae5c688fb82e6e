"""The server that runs the model jobs of one SLURM submission in its own process, one after another.

They share its imports, its loaded model and its start of CUDA, which a forked process could not inherit. It
ends after any job that may have left it in an unknown state, and the next client then starts a fresh one.
"""

import ctypes
import gc
import os
import platform
import socket
import sys
from contextlib import suppress
from pathlib import Path

from shortcut_probe.pipeline.execution.warm.requests import requests
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.stages.machine import VISIBLE_GPUS, gpu_locks, least_used_gpus

RESET_PEAK_MEMORY = "5"  # what Linux takes for that command in /proc/self/clear_refs


def serve(listener: socket.socket) -> None:
    """Run the job of each client that connects. All get the same GPU, since CUDA starts only once."""
    with least_used_gpus(1, gpu_locks()):
        from shortcut_probe.models.loading import keep_last_model  # only now, since it may start CUDA

        keep_last_model()
        chosen_gpu = {name: value for name, value in os.environ.items() if name == VISIBLE_GPUS}
        for request in requests(listener):
            request.environment.update(chosen_gpu)
            code = request.run()
            is_last = code != 0 or _may_leave_state(Job.load(request.job_file))
            if is_last:
                listener.close()  # before the answer, so that the next client finds the address free
            request.answer(code)
            if is_last:
                return
            forget_last_job()


def _may_leave_state(job: Job) -> bool:
    """Return whether a job runs code that we cannot reset: a user's own method, or a tracker's library."""
    return bool(job.context.code or job.context.log_with)


def forget_last_job() -> None:
    """Free what a finished job has left in this process, and start the measures of peak memory afresh.

    No seed has to be reset, because each job seeds every generator that it draws from.
    """
    import torch
    from accelerate.state import AcceleratorState, GradientState

    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # a job tells glibc to keep what it frees
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text(RESET_PEAK_MEMORY)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)  # a thread that a failed job has left must not keep the GPU
