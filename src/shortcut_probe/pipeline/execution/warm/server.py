"""The server, which imports a stage's code once and forks a process for each job that a client sends.

The package's `__init__.py` describes what the two send each other.
"""

import json
import os
import select
import shutil
import socket
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from shortcut_probe.pipeline.execution.warm import OWNER, is_same_user
from shortcut_probe.pipeline.registry import MODEL_STAGES
from shortcut_probe.pipeline.stages.__main__ import import_stage, main

POLL_SECONDS = 0.5  # between two looks at whether Snakemake is still there


def serve(listener: socket.socket) -> None:
    """Start the job of each client that connects, for as long as the study's Snakemake process lives."""
    snakemake_id = os.environ[OWNER].partition("-")[0]
    while Path("/proc", snakemake_id).exists():
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:  # reap the jobs that have ended
                pass
        has_client, _, _ = select.select([listener], [], [], POLL_SECONDS)
        if has_client:
            connection, _ = listener.accept()
            with connection:
                if is_same_user(connection):
                    _fork_job(connection, listener)


def _fork_job(connection: socket.socket, listener: socket.socket) -> None:
    """Read a client's request, and fork a process that runs it with the client's output and environment."""
    _, outputs, _, _ = socket.recv_fds(connection, bufsize=1, maxfds=2)  # its stdout and stderr
    with connection.makefile("rb") as stream:
        arguments, environment = json.loads(stream.readline())
    stage = Path(arguments[1]).parent.name  # the job's file is jobs/<stage>/<key>.json
    # Importing the model libraries may start CUDA, which does not survive a fork.
    if not (stage in MODEL_STAGES and shutil.which("nvidia-smi")):
        with suppress(Exception):  # the job will meet the error again, and log it
            import_stage(stage)
    if os.fork() == 0:
        listener.close()
        for number, output in enumerate(outputs, 1):
            os.dup2(output, number)
        sys.argv = arguments
        os.environ.clear()
        os.environ.update(environment)
        _run_and_exit(connection)
    for output in outputs:
        os.close(output)


def _run_and_exit(connection: socket.socket) -> NoReturn:
    """In the forked process, run the job and send its exit code. Never return to the server's loop."""

    def end_with_the_client() -> None:
        """Wait until the connection closes, as it does if Snakemake kills the client, and end the job."""
        with suppress(OSError):
            connection.recv(1)
        os._exit(1)

    code = 1
    try:
        connection.sendall(b"started\n")
        threading.Thread(target=end_with_the_client, daemon=True).start()
        code = main(sys.argv[1:])
    except Exception:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        with suppress(OSError):
            connection.sendall(b"%d\n" % code)
        os._exit(code)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
