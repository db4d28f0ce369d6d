"""Network namespaces that a test makes for itself, as root or as an ordinary user.

Run as a program, this is the process that holds one open and makes sockets in it.
"""

import contextlib
import ctypes
import os
import socket
import struct
import subprocess
import sys
import threading
import unittest
from socket import AF_INET, AF_INET6, SOCK_STREAM

IS_ROOT = os.geteuid() == 0
# An ordinary user's PATH lacks the tools that configure a network.
PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
SOCKET_REQUEST = struct.Struct("iii")
CLONE_NEWNET = 0x40000000


class Unavailable(unittest.SkipTest):
    """This machine or user cannot have what the test needs, so pytest skips it."""


class Namespace:
    """It has loopback up, and ends with `stack`. To link two, make one `beside` the other.

    With `own_run` it has an empty /run too, where wireguard-go keeps its control socket.
    """

    def __init__(self, stack, beside=None, own_run=False):
        self.stack, self.asking = stack, threading.Lock()
        self.kinds = ["--net", "--mount"] if own_run else ["--net"]
        unshare = ["unshare", *self.kinds]
        if beside:
            unshare = beside.command(unshare)
        elif not IS_ROOT:
            unshare.append("--map-root-user")
        self.holder, theirs = socket.socketpair()
        with theirs:
            holder = subprocess.Popen([*unshare, sys.executable, "-IS", __file__], stdin=theirs)
        stack.enter_context(holder)
        stack.callback(holder.kill)
        stack.enter_context(self.holder)
        if not self.holder.recv(1):
            raise Unavailable("this user may not make network namespaces")
        self.pid = holder.pid
        if own_run:
            self.run("mount", "--no-mtab", "-t", "tmpfs", "run", "/run")
        self.ip("link set lo up")

    def command(self, arguments):
        """What runs `arguments` in here, under the process ID that it starts with."""
        user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        enter = ["nsenter", f"--target={self.pid}", *user, *self.kinds, "--wd=."]
        return [*enter, *map(str, arguments)]

    def run(self, *arguments, **options):
        options = {"env": os.environ | {"PATH": PATH}, "timeout": 120} | options
        done = subprocess.run(self.command(arguments), capture_output=True, text=True, **options)
        assert done.returncode == 0, f"{arguments}: {done.stdout}{done.stderr}"
        return done.stdout

    def ip(self, *lines):
        self.run("ip", "-batch", "-", input="\n".join(lines))

    def spawn(self, arguments, **options):
        process = self.stack.enter_context(subprocess.Popen(self.command(arguments), **options))
        self.stack.callback(process.kill)
        return process

    def socket(self, family=AF_INET, kind=SOCK_STREAM, protocol=0):
        """A socket of this namespace, in the caller's process."""
        with self.asking:
            self.holder.sendall(SOCKET_REQUEST.pack(family, kind, protocol))
            _, (fd,), _, _ = socket.recv_fds(self.holder, 1, 1)
        os.set_inheritable(fd, False)
        return socket.socket(family, kind, protocol, fd)

    def connect(self, address, kind=SOCK_STREAM, timeout=60):
        made = self.socket(AF_INET6 if ":" in address[0] else AF_INET, kind)
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(made).settimeout(timeout)
            made.connect(address)
            on_failure.pop_all()
        return made

    @contextlib.contextmanager
    def entered(self):
        """Moves the calling thread, and so the children that it starts, into this network."""

        def move(namespace):
            assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0

        if not IS_ROOT:
            raise Unavailable("only root can move a running test into a network namespace")
        with open("/proc/thread-self/ns/net") as before, open(f"/proc/{self.pid}/ns/net") as here:
            move(here)
            try:
                yield
            finally:
                move(before)


def hold():
    owner = socket.socket(fileno=0)
    owner.sendall(b"\0")
    while request := owner.recv(SOCKET_REQUEST.size):
        with socket.socket(*SOCKET_REQUEST.unpack(request)) as made:
            socket.send_fds(owner, [b"\0"], [made.fileno()])


if __name__ == "__main__":
    hold()
