"""How a server takes a job from a client and runs it. The package's `__init__.py` says what the two send."""

import json
import os
import select
import socket
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shortcut_probe.pipeline.execution.warm import OWNER, is_same_user
from shortcut_probe.pipeline.stages.__main__ import main

POLL_SECONDS = 0.5  # between two looks at whether Snakemake is still there


@dataclass(frozen=True)
class ClientJob:
    """One client's job."""

    connection: socket.socket
    outputs: list[int]  # the client's stdout and stderr
    arguments: list[str]  # its sys.argv
    environment: dict[str, str]

    @property
    def job_file(self) -> Path:
        return Path(self.arguments[1])

    def run(self) -> int:
        """Run the job in this process, with the client's output and environment, and return its exit code."""
        sys.argv = self.arguments
        os.environ.clear()
        os.environ.update(self.environment)
        own_outputs = [os.dup(1), os.dup(2)]
        _redirect(self.outputs)
        has_ended = threading.Event()
        try:
            self.connection.sendall(b"started\n")
            threading.Thread(target=self._end_with_the_client, args=[has_ended], daemon=True).start()
            return main(sys.argv[1:])
        except Exception:
            traceback.print_exc()
            return 1
        finally:
            has_ended.set()
            _redirect(own_outputs)
            for output in own_outputs:
                os.close(output)

    def answer(self, code: int) -> None:
        """Send the job's exit code, with which the client ends."""
        with suppress(OSError):
            self.connection.sendall(b"%d\n" % code)

    def _end_with_the_client(self, has_ended: threading.Event) -> None:
        """Wait until the connection closes, as it does if Snakemake kills the client, and end the job."""
        with suppress(OSError):
            self.connection.recv(1)
        if not has_ended.is_set():
            os._exit(1)


def requests(listener: socket.socket) -> Iterator[ClientJob]:
    """Yield the job of each client that connects, for as long as the study's Snakemake process lives."""
    snakemake_id = os.environ[OWNER].partition("-")[0]
    while Path("/proc", snakemake_id).exists():
        has_client, _, _ = select.select([listener], [], [], POLL_SECONDS)
        if not has_client:
            continue
        connection, _ = listener.accept()
        with connection:
            if is_same_user(connection):
                _, outputs, _, _ = socket.recv_fds(connection, bufsize=1, maxfds=2)
                with connection.makefile("rb") as stream:
                    arguments, environment = json.loads(stream.readline())
                yield ClientJob(connection, outputs, arguments, environment)
                for output in outputs:
                    os.close(output)


def _redirect(outputs: list[int]) -> None:
    """Send this process's stdout and stderr to these two file descriptors from now on."""
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    for number, output in enumerate(outputs, 1):
        os.dup2(output, number)
