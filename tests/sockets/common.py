"""For the programs here, which run with the socket layer preloaded."""

import ctypes
import fcntl
import os
import socket
import stat
import struct
import time

SYS_SOCKET = 41


def kernel_socket(family=socket.AF_INET, kind=socket.SOCK_STREAM):
    """A socket that the layer knows nothing of."""
    return socket.socket(family, kind, 0, ctypes.CDLL(None).syscall(SYS_SOCKET, family, kind, 0))


def layer_socket(family=socket.AF_INET, kind=socket.SOCK_STREAM):
    made = socket.socket(family, kind)
    assert not stat.S_ISSOCK(os.fstat(made.fileno()).st_mode), "the layer is not in use"
    return made


def listening(make, backlog=128):
    listener = make()
    listener.bind(("127.0.0.1", 0))
    listener.listen(backlog)
    return listener


def pair(make_peer=kernel_socket):
    """A socket of the layer, and its peer."""
    with listening(make_peer) as listener:
        ours = layer_socket()
        ours.connect(listener.getsockname())
        return ours, listener.accept()[0]


def ioctl(sock, request):
    return struct.unpack("i", fcntl.ioctl(sock, request, bytes(4)))[0]


def catch_up(sock):
    """Waits for the helper. Each answer proves that it has finished the batch before."""
    for _ in range(4):
        sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


def eventually(condition, what):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline, what()
        time.sleep(0.001)
