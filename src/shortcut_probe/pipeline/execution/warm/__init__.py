"""Jobs forked from a process that has already imported their libraries, which takes seconds. Linux only."""

import os
import socket
import struct

OWNER = "SHORTCUT_PROBE_OWNER"  # Snakemake's process id and a random word. The Snakefile sets it.


def is_same_user(connection: socket.socket) -> bool:
    """An abstract socket leaves no file behind, but has no permissions either."""
    _, user, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.getuid())
