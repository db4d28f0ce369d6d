"""Runs programs other than tor over the socket layer: with a helper, or on secureTCP too."""

import contextlib
import fcntl
import functools
import json
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.tools import IMAGE, ROOT, TUNIC, tunic, wait_for

# The web image's layer has all of tor's, and the calls that tor never makes.
LIBRARY = ROOT / "build/cargo/release/libtunic_web_sockets.so"
TEST_LIBRARY = LIBRARY.with_name("libtunic_sockets_test.so")
LIAR = LIBRARY.with_name("tunic-stack-liar")
TEMPLATE = ROOT / "tests/sockets/program.manifest.template"
PACKET_MEMORY_SIZE = 6295552
# A ring of 1 MB each way, with their counters, in whole pages.
LINK_MEMORY_SIZE = (2 << 20) + 4096
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def packet_memory():
    """A descriptor of fresh memory for a node and its forwarder."""
    fd = os.memfd_create("packets", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC)
    os.ftruncate(fd, PACKET_MEMORY_SIZE)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    return fd


@functools.cache
def simulated_cpu():
    with tempfile.TemporaryDirectory() as folder:
        vendor, cpu = Path(folder, "vendor"), Path(folder, "cpu")
        tunic("simulate", "vendor", vendor)
        tunic("simulate", "cpu", "--vendor", vendor, "--out", cpu)
        return cpu.read_bytes()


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
    """`plain` leaves the tunnel out. `speed` makes its clock, not the stack's, that much faster.

    Both need a stack `inside`.
    """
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
        self.tcp_stack = self.link_memory = None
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

    def share(self, name, fd):
        """Links to `fd` from input/, as `tunic run` does. Returns the number to pass on."""
        # Above any descriptor that Gramine has of its own.
        fd = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 900)
        self.stack.callback(os.close, fd)
        (self.folder / "input").mkdir(exist_ok=True)
        (self.folder / "input" / name).symlink_to(f"/proc/self/fd/{fd}")
        return fd

    def start_stack(self, packets, platform):
        """Starts the image's stack. Returns the descriptor and the variables for its program."""
        link = os.memfd_create("stack")
        self.stack.callback(os.close, link)
        os.ftruncate(link, LINK_MEMORY_SIZE)
        self.link_memory = self.stack.enter_context(mmap.mmap(link, 0))
        fds = self.share("stack", link), self.share("packets", packets)
        (cpu := self.folder / "input/cpu.json").write_bytes(simulated_cpu())
        (self.folder / "image").symlink_to(IMAGE)
        runtime = IMAGE / "gramine/direct"
        command = [runtime / "loader", runtime / "libpal.so", "init", "image/stack/stack"]
        if platform == "native":
            command = ["env", "TUNIC_STACK=input/stack", "TUNIC_PACKETS=input/packets"]
            command += [IMAGE / "stack/tunic-stack", "--enclave", "native"]
        self.tcp_stack = self.spawn(command, cwd=self.folder, pass_fds=fds)
        assert self.tcp_stack.stdout.readline() == "ready\n", self.tcp_stack.stderr.read()
        return fds[0], {
            "TUNIC_TEST_PIN": str(IMAGE / "stack/native.pin"),
            "TUNIC_TEST_CPU": str(cpu),
        }

    def start(self, script, *args, packets=None, preload_first=""):
        """With `packets` from packet_memory(), the program has a stack, and can join by itself."""
        fds, env = {"TUNIC_SOCKETS": self.fd}, {"LD_PRELOAD": f"{preload_first} {LIBRARY}"}
        if packets:
            fds["TUNIC_STACK"], env = self.start_stack(packets, "native")
            env |= {"LD_PRELOAD": f"{preload_first} {TEST_LIBRARY}", "TUNIC_TEST_LATE": "true"}
        return self.spawn(
            [sys.executable, "-u", ROOT / "tests/sockets" / script, *map(str, args)],
            env=env | {name: f"/proc/self/fd/{fd}" for name, fd in fds.items()},
            pass_fds=list(fds.values()),
            stdin=subprocess.PIPE,
        )

    def tunnelled(
        self, command, packets, platform="native", files=(), counters=True, inside=False, **settings
    ):
        """Starts `command` on secureTCP, with the descriptor `packets` from packet_memory().

        Under Gramine it sees /usr, /etc, the checkout and `files`. `counters` costs a thread.
        `inside` runs the stack in the program's process. `settings` are those of variables().
        """
        fds = {"sockets": self.share("sockets", self.fd)}
        if inside:
            fds["packets"], env = self.share("packets", packets), {}
        else:
            fds["stack"], env = self.start_stack(packets, platform)
        shared = self.folder / "input" if platform == "native" else "/shared"
        env |= {f"TUNIC_{name.upper()}": f"{shared}/{name}" for name in fds}
        env |= {"LD_PRELOAD": str(TEST_LIBRARY), **variables(**settings)}
        if counters:
            env["TUNIC_TEST_COUNTERS"] = str(self.folder / "counters")
        program = Path(shutil.which(command[0]))
        argv = [str(program.parent.resolve() / program.name), *map(str, command[1:])]
        if platform == "native":
            argv = ["env", "-i", *(f"{name}={value}" for name, value in env.items()), *argv]
        else:
            paths = [self.folder, Path(argv[0]).parent, TEST_LIBRARY.parent, *files]
            argv = under_gramine(self.folder, argv, env, paths)
        return self.spawn(argv, cwd=self.folder, pass_fds=list(fds.values()), stdin=subprocess.PIPE)

    def counters(self):
        """The tunnel's counters by name. They are at most a second old."""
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
