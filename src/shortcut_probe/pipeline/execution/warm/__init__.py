"""Jobs forked from a process that has already imported their libraries, which takes seconds. Linux only.

A rule runs the *client*, in `__main__.py`, which stands in for the job towards Snakemake. The first client
starts the *server*, in `server.py`. They talk over a Unix socket:

1. The client sends its stdout and stderr, and then a line of JSON with its arguments and its environment.
2. The server forks the job's process, which answers with one line as it starts.
3. When the job ends, that process sends a line with the exit code. It dies if the client does.
"""

import os
import socket
import struct

OWNER = "SHORTCUT_PROBE_OWNER"  # a variable with Snakemake's process id and a random word. `Wiring` sets it.


def is_same_user(connection: socket.socket) -> bool:
    """Return whether the process at the other end belongs to this user.

    The socket is an abstract one, which leaves no file behind, but so has no file permissions either.
    """
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    _process, user, _group = struct.unpack("3i", peer)
    return bool(user == os.getuid())
