"""Holds idle connections, in a process of its own: each has its own limit on descriptors."""

import contextlib
import resource
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def held(port: int, count: int) -> Iterator[None]:
    """Opens connections to `port` in the background, and resets them at the end."""
    with subprocess.Popen([sys.executable, __file__, str(port), str(count)]) as holder:
        try:
            yield
            assert holder.poll() is None, "cannot hold the connections; raise `ulimit -Hn`"
        finally:
            holder.kill()


def hold(port: int, count: int) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    connections = []
    for _ in range(count):
        connections.append(socket.create_connection(("127.0.0.1", port)))
        # A reset frees the port at once.
        connections[-1].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    signal.pause()


if __name__ == "__main__":
    hold(int(sys.argv[1]), int(sys.argv[2]))
