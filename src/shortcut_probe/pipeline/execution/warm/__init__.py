"""Jobs that run in a process which has already imported their libraries, as that takes seconds. Linux only.

A rule runs the *client*, in `__main__.py`, which stands in for the job towards Snakemake. The first client
starts a *server*, which ends with Snakemake. There are two kinds:

forking    forks a process for each job, so that several can run at once
sharing    runs the model jobs of one SLURM submission in its own process, one after another

A client and a server talk over a Unix socket. `requests.py` is the server's side.

1. The client sends its stdout and stderr, and then a line of JSON with its arguments and its environment.
2. The job's process answers with one line as it starts.
3. When the job ends, that process sends a line with the exit code. It dies if the client does so before.
"""

import os
import socket
import struct

OWNER = "SHORTCUT_PROBE_OWNER"  # a variable with Snakemake's process id and a random word. `Wiring` sets it.
SERVER = "SHORTCUT_PROBE_SERVER"  # a variable with the kind of server, if it is not "forking"


def is_same_user(connection: socket.socket) -> bool:
    """Return whether the process at the other end belongs to this user.

    The socket is an abstract one, which leaves no file behind, but so has no file permissions either.
    """
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    _process, user, _group = struct.unpack("3i", peer)
    return bool(user == os.getuid())
