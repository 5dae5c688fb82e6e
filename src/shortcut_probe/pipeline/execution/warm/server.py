"""Imports a stage's code once, and forks a process for each job. It ends when its Snakemake does."""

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


def serve(listener: socket.socket) -> None:
    owner = Path("/proc", os.environ[OWNER].partition("-")[0])
    while owner.exists():
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:  # jobs that have ended
                pass
        if select.select([listener], [], [], 0.5)[0]:
            with listener.accept()[0] as connection:
                if is_same_user(connection):
                    _start(connection, listener)


def _start(connection: socket.socket, listener: socket.socket) -> None:
    outputs = socket.recv_fds(connection, 1, 2)[1]
    with connection.makefile("rb") as stream:
        arguments, environment = json.loads(stream.readline())
    stage = Path(arguments[1]).parent.name
    # Importing the model libraries may start CUDA, which does not survive a fork.
    if not (stage in MODEL_STAGES and shutil.which("nvidia-smi")):
        with suppress(Exception):  # the job will meet it again, and log it
            import_stage(stage)
    if os.fork() == 0:
        listener.close()
        for number, output in enumerate(outputs, 1):
            os.dup2(output, number)
        sys.argv = arguments
        os.environ.clear()
        os.environ.update(environment)
        _run(connection)
    for output in outputs:
        os.close(output)


def _run(connection: socket.socket) -> NoReturn:
    def end_with_the_client() -> None:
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
