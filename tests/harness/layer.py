"""Runs programs other than tor over the socket layer: with a helper, or on secureTCP too."""

import contextlib
import fcntl
import json
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.tools import ROOT, TUNIC, wait_for

LIBRARY = ROOT / "build/cargo/release/libtunic_sockets.so"
TEST_LIBRARY = LIBRARY.with_name("libtunic_sockets_test.so")
TEMPLATE = ROOT / "tests/sockets/program.manifest.template"
PACKET_MEMORY_SIZE = 6295552
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def packet_memory():
    """A descriptor of fresh memory for a node and its forwarder."""
    fd = os.memfd_create("packets", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC)
    os.ftruncate(fd, PACKET_MEMORY_SIZE)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    return fd


def variables(
    ipv4=None,
    ipv6=None,
    secret=bytes(32),
    gateway_key=bytes(32),
    mtu=1420,
    stack="smoltcp",
    plain=False,
    speed=1,
):
    """`plain` leaves the tunnel out. `speed` makes its clock, not the stack's, that much faster."""
    values = {
        "IPV4": ipv4,
        "IPV6": ipv6,
        "SECRET": secret.hex(),
        "GATEWAY_KEY": gateway_key.hex(),
        "MTU": mtu,
        "STACK": stack,
        "PLAIN": str(plain).lower(),
        "SPEED": speed,
    }
    return {f"TUNIC_TEST_{name}": str(value) for name, value in values.items() if value}


def under_gramine(folder, argv, variables, paths):
    """Writes a manifest into `folder`, and returns the command that runs it from there."""
    paths = sorted({Path(path) for path in ("/usr", "/etc", ROOT, sys.base_prefix, *paths)})
    outermost = [str(path) for path in paths if set(path.parents).isdisjoint(paths)]
    values = {"argv": argv, "variables": variables, "paths": outermost}
    settings = "".join(
        f"{{% set {name} = {json.dumps(value)} %}}" for name, value in values.items()
    )
    (folder / "template").write_text(settings + TEMPLATE.read_text())
    subprocess.run(["gramine-manifest", "template", "program.manifest"], cwd=folder, check=True)
    return [shutil.which("gramine-direct"), "program"]


class Layer:
    """A helper, and the memory that it shares, as `tunic run` sets them up."""

    def __init__(self, stack, prefix=()):
        """`prefix` goes before each command, to enter a namespace."""
        self.stack, self.prefix = stack, prefix
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.fd = os.memfd_create("sockets")
        stack.callback(os.close, self.fd)
        self.helper = self.spawn([TUNIC, "socket-helper"], stdin=self.fd)
        assert self.helper.stdout.readline() == "ready\n"
        self.memory = stack.enter_context(mmap.mmap(self.fd, 0))

    def spawn(self, command, **options):
        command = [*self.prefix, *command]
        process = self.stack.enter_context(subprocess.Popen(command, **PIPES, **options))
        self.stack.callback(process.kill)
        return process

    def start(self, script, *args, packets=None, preload_first=""):
        """With `packets` from packet_memory(), the program can join a tunnel by itself."""
        fds = {"TUNIC_SOCKETS": self.fd, "TUNIC_PACKETS": packets}
        paths = {name: f"/proc/self/fd/{fd}" for name, fd in fds.items() if fd}
        return self.spawn(
            [sys.executable, "-u", ROOT / "tests/sockets" / script, *map(str, args)],
            env={"LD_PRELOAD": f"{preload_first} {LIBRARY}", **paths},
            pass_fds=[fd for fd in fds.values() if fd],
            stdin=subprocess.PIPE,
        )

    def tunnelled(self, command, packets, platform="native", files=(), counters=True, **settings):
        """Starts `command` on secureTCP, with the descriptor `packets` from packet_memory().

        Under Gramine it sees /usr, /etc, the checkout and `files`. `counters` costs a thread.
        `settings` are those of variables().
        """
        (self.folder / "shared").mkdir()
        # Above any descriptor that Gramine has of its own.
        fds = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 900) for fd in (self.fd, packets)]
        shared = self.folder / "shared" if platform == "native" else "/shared"
        env = {"LD_PRELOAD": str(TEST_LIBRARY), **variables(**settings)}
        for name, fd in zip(("sockets", "packets"), fds, strict=True):
            self.stack.callback(os.close, fd)
            (self.folder / "shared" / name).symlink_to(f"/proc/self/fd/{fd}")
            env[f"TUNIC_{name.upper()}"] = f"{shared}/{name}"
        if counters:
            env["TUNIC_TEST_COUNTERS"] = str(self.folder / "counters")
        program = Path(shutil.which(command[0]))
        argv = [str(program.parent.resolve() / program.name), *map(str, command[1:])]
        if platform == "native":
            argv = ["env", "-i", *(f"{name}={value}" for name, value in env.items()), *argv]
        else:
            paths = [self.folder, Path(argv[0]).parent, TEST_LIBRARY.parent, *files]
            argv = under_gramine(self.folder, argv, env, paths)
        return self.spawn(argv, cwd=self.folder, pass_fds=fds, stdin=subprocess.PIPE)

    def counters(self):
        """The tunnel's counters by name. The program writes them ten times a second."""
        path = self.folder / "counters"
        words = wait_for(lambda: path.exists() and path.read_text(), "the counters").split()
        return dict(zip(words[::2], map(int, words[1::2]), strict=True))

    def run(self, script, *args, **options):
        """Fails unless the program and its helper both end well."""
        program = self.start(script, *args, **options)
        output, errors = program.communicate(timeout=120)
        assert program.returncode == 0, output + errors
        assert self.helper.wait(10) == 0, self.helper.stderr.read()
        return output


@contextlib.contextmanager
def socket_layer():
    with contextlib.ExitStack() as stack:
        yield Layer(stack)
