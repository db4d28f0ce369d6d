"""The ways in which `make bench-tcp` runs a server. All are reached from one Linux namespace."""

import ctypes
import itertools
import os
import socket
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import link, processes
from harness.forwarder import OUTER, OUTER_GATEWAY
from harness.namespace import Namespace
from harness.tools import HAS_GRAMINE, ROOT
from harness.tunnel import GATEWAY, GATEWAY_PORT, MTU, Tunnel, WireGuard

LOAD = ROOT / "build/tcp-load"
BASELINE, OURS = "native", "gramine"
PLATFORM = "direct" if HAS_GRAMINE else "native"
WAYS = {
    BASELINE: "the default stack and the tunnel, outside Gramine",
    OURS: "the same in Gramine",
    "mtcp": f"mTCP and the tunnel, on {PLATFORM}",
    "plain": f"the default stack and no tunnel, on {PLATFORM}",
    "kernel": "Linux's stack and wireguard-go, outside Gramine",
}
SYS_PIDFD_GETFD = 438


@dataclass
class Server:
    way: str
    address: str
    process: Any
    # Beside the program's own processes: its socket helper, or its wireguard-go.
    helper: int

    @property
    def pids(self) -> list[int]:
        return [*processes.family(self.process.pid), self.helper]


def enlarge_udp_buffers(pid: int) -> None:
    """Debian's wireguard-go has room for 90 packets, so any burst would measure its losses."""
    process = os.pidfd_open(pid)
    for number in map(int, os.listdir(f"/proc/{pid}/fd")):
        fd = ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, process, number, 0)
        if fd < 0:
            continue
        if stat.S_ISSOCK(os.fstat(fd).st_mode):
            link.enlarge(socket.socket(fileno=fd)).detach()
        os.close(fd)
    os.close(process)


class Servers:
    def __init__(self, tunnel: Tunnel) -> None:
        self.tunnel = tunnel
        # The last byte of the addresses that the tunnel does not hand out itself.
        self.numbers = itertools.count(200, 2)
        enlarge_udp_buffers(tunnel.gateway.process.pid)

    def start(self, way: str, command: list[Any], files: list[Path]) -> Server:
        if way == "kernel":
            return self.on_linux(command)
        if way == "plain":
            node = self.without_tunnel(command, files)
        else:
            platform = "native" if way == BASELINE else PLATFORM
            stack = "mtcp" if way == "mtcp" else "smoltcp"
            node = self.tunnel.start(command, platform, stack, files=files, counters=False)
        return Server(way, node.address, node.process, node.layer.helper.pid)

    def without_tunnel(self, command: list[Any], files: list[Path]) -> Any:
        number, outside = next(self.numbers), self.tunnel.outside
        address, port, interface = f"198.51.100.{number}", GATEWAY_PORT + number, f"plain{number}"
        relay = [LOAD / "plain", interface, OUTER_GATEWAY, port, OUTER, port]
        gateway = outside.spawn(relay, stdout=subprocess.PIPE)
        assert gateway.stdout.readline() == b"ready\n"
        enlarge_udp_buffers(gateway.pid)
        outside.ip(
            f"link set {interface} mtu {MTU} addrgenmode none",
            f"link set {interface} up",
            f"route add {address} dev {interface} src {GATEWAY}",
        )
        options = {"plain": True, "platform": PLATFORM, "files": files, "counters": False}
        endpoint = f"{OUTER_GATEWAY}:{port}"
        return self.tunnel.launch(command, (address, None), port, endpoint, **options)

    def on_linux(self, command: list[Any]) -> Server:
        number, outside, gateway = next(self.numbers), self.tunnel.outside, self.tunnel.gateway
        address, near, far = (
            f"198.51.100.{number}",
            f"203.0.113.{number}",
            f"203.0.113.{number + 1}",
        )
        host = Namespace(self.tunnel.stack, beside=outside, own_run=True)
        outside.ip(
            f"link add linux{number} type veth peer name nic netns {host.pid}",
            f"address add {near}/31 dev linux{number}",
            f"link set linux{number} up",
        )
        host.ip(f"address add {far}/31 dev nic", "link set nic up")
        log = self.tunnel.folder / f"wireguard-{number}.log"
        own = WireGuard(host, log, f"{far}:{GATEWAY_PORT}", f"{address}/24")
        own.add_peer(gateway.public_key, GATEWAY)
        gateway.add_peer(own.public_key, address, endpoint=own.endpoint)
        enlarge_udp_buffers(own.process.pid)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return Server("kernel", address, host.spawn(command, **pipes), own.process.pid)
