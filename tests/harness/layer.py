"""Runs a program of tests/sockets over the socket layer, with a helper and without Gramine."""

import contextlib
import mmap
import os
import subprocess
import sys

from harness.tools import ROOT, TUNIC

LIBRARY = ROOT / "build/cargo/release/libtunic_sockets.so"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


class Layer:
    """A helper, and the memory that it shares, as `tunic run` sets them up."""

    def __init__(self, stack):
        self.stack = stack
        self.fd = os.memfd_create("sockets")
        stack.callback(os.close, self.fd)
        self.helper = self.spawn([TUNIC, "socket-helper"], stdin=self.fd)
        assert self.helper.stdout.readline() == "ready\n"
        self.memory = stack.enter_context(mmap.mmap(self.fd, 0))

    def spawn(self, command, **options):
        process = self.stack.enter_context(subprocess.Popen(command, **PIPES, **options))
        self.stack.callback(process.kill)
        return process

    def start(self, script, *args):
        return self.spawn(
            [sys.executable, "-u", ROOT / "tests/sockets" / script, *map(str, args)],
            env={"LD_PRELOAD": str(LIBRARY), "TUNIC_SOCKETS": f"/proc/self/fd/{self.fd}"},
            pass_fds=[self.fd],
            stdin=subprocess.PIPE,
        )

    def run(self, script, *args):
        """Fails unless the program and its helper both end well."""
        program = self.start(script, *args)
        output, errors = program.communicate(timeout=120)
        assert program.returncode == 0, output + errors
        assert self.helper.wait(10) == 0, self.helper.stderr.read()
        return output


@contextlib.contextmanager
def socket_layer():
    with contextlib.ExitStack() as stack:
        yield Layer(stack)
