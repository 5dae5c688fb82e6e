"""The client, which has a job run by a server that has imported the job's libraries already.

It takes the arguments of `python -m shortcut_probe.pipeline.stages`, and ends with the job's exit code.
"""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from shortcut_probe.pipeline.execution.warm import OWNER, SERVER, is_same_user


def start_server(kind: str, address: str) -> None:
    """Start a server at this address, unless another job has: only one process can bind it."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address)
        except OSError:
            return
        listener.listen(socket.SOMAXCONN)
        # The server inherits the listening socket, so clients can connect while it is still starting.
        module = f"shortcut_probe.pipeline.execution.warm.{kind}"
        server = [sys.executable, "-m", module, str(listener.fileno())]
        quiet = subprocess.DEVNULL
        subprocess.Popen(server, pass_fds=[listener.fileno()], stdin=quiet, stdout=quiet, stderr=quiet)


def main() -> int:
    """Hand the job to the server and return its exit code. If the server fails, become the job instead."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends this process with no traceback
    kind = os.environ.get(SERVER, "forking")
    # Libraries fix their thread counts on import, so each count has its own server.
    address = f"\0shortcut-probe-{os.environ[OWNER]}-{kind}-{os.environ.get('OMP_NUM_THREADS')}"
    start_server(kind, address)
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rwb", buffering=0) as stream:
        is_started = False
        with suppress(OSError):
            connection.connect(address)
            if is_same_user(connection):
                socket.send_fds(connection, [b"\n"], [1, 2])  # stdout and stderr
                connection.sendall(json.dumps([sys.argv, dict(os.environ)]).encode() + b"\n")
                is_started = bool(stream.readline())
        if not is_started:  # the job reports for itself whatever stopped the server
            os.execv(sys.executable, [sys.executable, "-m", "shortcut_probe.pipeline.stages", *sys.argv[1:]])
        code = stream.readline()
        if not code:
            message = f"Error: the job of {sys.argv[1]} was killed. It may have run out of memory."
            with suppress(OSError), Path(sys.argv[2]).open("a", encoding="utf-8") as log:
                print(message, file=log)  # the workflow shows such lines when it ends
            sys.exit(message)
        return int(code)


if __name__ == "__main__":
    sys.exit(main())
