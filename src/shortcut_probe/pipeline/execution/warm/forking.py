"""The server that imports a stage's code once, and forks a process for each job that a client sends."""

import os
import shutil
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from shortcut_probe.pipeline.execution.warm.requests import ClientJob, requests
from shortcut_probe.pipeline.registry import MODEL_STAGES
from shortcut_probe.pipeline.stages.__main__ import import_stage


def serve(listener: socket.socket) -> None:
    """Start the job of each client that connects."""
    for request in requests(listener):
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:  # reap the jobs that have ended
                pass
        stage = request.job_file.parent.name  # the file is jobs/<stage>/<key>.json
        # Importing the model libraries may start CUDA, which does not survive a fork.
        if not (stage in MODEL_STAGES and shutil.which("nvidia-smi")):
            with suppress(Exception):  # the job will meet the error again, and log it
                import_stage(stage)
        if os.fork() == 0:
            listener.close()
            _run_and_exit(request)


def _run_and_exit(request: ClientJob) -> NoReturn:
    """In the forked process, run the job and send its exit code. Never return to the server's loop."""
    code = 1
    try:
        code = request.run()
    finally:
        request.answer(code)
        os._exit(code)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
