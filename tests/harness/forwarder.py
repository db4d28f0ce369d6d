"""The DPDK forwarder on a veth, and both sides of its control socket."""

import contextlib
import os
import signal
import socket
import subprocess
import threading

from harness.namespace import IS_ROOT
from harness.tools import ROOT

FORWARDER = ROOT / "build/bin/tunic-forwarder"
# The two ends of the veth, and their addresses.
NIC, WIRE = "nic", "wire"
OUTER, OUTER_GATEWAY = "192.0.2.2", "192.0.2.1"
NIC_MAC, WIRE_MAC = "02:00:00:00:00:02", "02:00:00:00:00:01"
# The driver locks 4 KB for each frame, and an ordinary user may lock 8 MB.
AF_PACKET = f"net_af_packet0,iface={NIC},framecnt={4096 if IS_ROOT else 1024}"


def lay_wire(host, outside):
    """The host's kernel gets no address on its end."""
    peer = f"peer name {WIRE} address {WIRE_MAC} netns {outside.pid}"
    host.ip(
        f"link add {NIC} address {NIC_MAC} type veth {peer}",
        f"link set {NIC} arp off addrgenmode none",
        f"link set {NIC} up",
    )
    outside.ip(
        f"link set {WIRE} addrgenmode none",
        f"address add {OUTER_GATEWAY}/24 dev {WIRE}",
        f"link set {WIRE} up",
    )


def eal_options(driver=AF_PACKET):
    # DPDK would pin itself to one core, which other tests may be using.
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    return [
        *["--no-pci", "--no-huge", "-m", "64", "--no-shconf", "--no-telemetry"],
        *[f"--lcores=0@({cores})", f"--vdev={driver}"],
    ]


def connect(path):
    caller = socket.socket(socket.AF_UNIX)
    caller.settimeout(60)
    try:
        caller.connect(str(path))
    except OSError:
        caller.close()
        raise
    return caller


def request(path, line, *descriptors):
    """The connection, and the first line of the answer."""
    caller = connect(path)
    socket.send_fds(caller, [line.encode()], descriptors)
    with caller.makefile() as answer:
        return caller, answer.readline()


class Forwarder:
    def __init__(self, host, folder, *options, driver=AF_PACKET):
        self.host, self.folder = host, folder
        self.socket, self.log = folder / "forwarder.sock", folder / "forwarder.log"
        own = ["--address", f"{OUTER}/24", "--socket", self.socket, *options]
        self.command = [FORWARDER, *own, "--", *eal_options(driver)]
        self.start()

    def start(self, **environment):
        environment |= {"PATH": os.environ["PATH"], "RUNTIME_DIRECTORY": str(self.folder)}
        with self.log.open("a") as log:
            self.process = self.host.spawn(
                self.command, stdout=subprocess.PIPE, stderr=log, env=environment
            )
        self.pid = self.process.pid
        assert b"ready\n" in iter(self.process.stdout.readline, b""), self.log.read_text()

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(60)

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        self.start()

    def metrics_text(self):
        with connect(self.socket) as caller, caller.makefile() as answer:
            caller.sendall(b"metrics\n")
            return answer.read()

    def metrics(self):
        samples = [line.split() for line in self.metrics_text().splitlines() if line[0] != "#"]
        return {name: int(value) for name, value in samples}

    def metric(self, name, **labels):
        pairs = ",".join(f'{label}="{value}"' for label, value in labels.items())
        return self.metrics()[f"tunic_forwarder_{name}" + (f"{{{pairs}}}" if pairs else "")]


class Attachment:
    """Keeps a packet memory attached across the forwarder's restarts, as `tunic run` does."""

    def __init__(self, forwarder, memory, port, gateway):
        self.arguments = forwarder.socket, f"attach 1 {port} {gateway}\n", memory
        self.is_over = threading.Event()
        self.connection, answer = request(*self.arguments)
        assert answer == f"attached {OUTER}:{port}\n", answer
        self.thread = threading.Thread(target=self.keep, daemon=True)
        self.thread.start()

    def keep(self):
        while not self.is_over.is_set():
            with contextlib.suppress(OSError), self.connection:
                self.connection.settimeout(None)
                self.connection.recv(1)
            if not self.is_over.wait(0.02):
                with contextlib.suppress(OSError):
                    self.connection, _ = request(*self.arguments)

    def close(self):
        self.is_over.set()
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.connection.close()
