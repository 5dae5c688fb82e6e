"""Takes the arguments of `python -m shortcut_probe.pipeline.stages`, and has the server run that job."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from shortcut_probe.pipeline.execution.warm import OWNER, is_same_user


def start_server(address: str) -> None:
    """Unless another job has: only one can bind the address."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address)
        except OSError:
            return
        listener.listen(socket.SOMAXCONN)
        server = [
            sys.executable,
            "-m",
            "shortcut_probe.pipeline.execution.warm.server",
            str(listener.fileno()),
        ]
        quiet = subprocess.DEVNULL
        subprocess.Popen(server, pass_fds=[listener.fileno()], stdin=quiet, stdout=quiet, stderr=quiet)


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Libraries fix their thread counts on import, so each count has its own server.
    address = f"\0shortcut-probe-{os.environ[OWNER]}-{os.environ.get('OMP_NUM_THREADS')}"
    start_server(address)
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rwb", buffering=0) as stream:
        is_started = False
        with suppress(OSError):
            connection.connect(address)
            if is_same_user(connection):
                socket.send_fds(connection, [b"\n"], [1, 2])
                connection.sendall(json.dumps([sys.argv, dict(os.environ)]).encode() + b"\n")
                is_started = bool(stream.readline())
        if not is_started:  # the job reports for itself whatever stopped the server
            os.execv(sys.executable, [sys.executable, "-m", "shortcut_probe.pipeline.stages", *sys.argv[1:]])
        if not (code := stream.readline()):
            sys.exit(f"Error: the job of {sys.argv[1]} was killed. It may have run out of memory.")
        return int(code)


if __name__ == "__main__":
    sys.exit(main())
