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

from harness import link
from harness.forwarder import OUTER, OUTER_GATEWAY
from harness.namespace import Namespace
from harness.tools import HAS_GRAMINE, ROOT
from harness.tunnel import GATEWAY, GATEWAY_PORT, MTU, Tunnel, WireGuard

LOAD = ROOT / "build/tcp-load"
BASELINE, OURS = "native", "gramine"
PLATFORM = "direct" if HAS_GRAMINE else "native"
WAYS = {
    BASELINE: "the default stack and the tunnel, in the server's process and outside Gramine",
    OURS: "the same in an enclave of their own, both it and the server in Gramine",
    "mtcp": f"mTCP and the tunnel in an enclave of their own, on {PLATFORM}",
    "plain": f"{BASELINE} without the tunnel",
    "kernel": "Linux's stack and wireguard-go, outside Gramine",
    "linux": "Linux's stack without a tunnel, outside Gramine",
}
# These use no forwarder.
ON_LINUX = ("kernel", "linux")
SYS_PIDFD_GETFD = 438


@dataclass
class Server:
    way: str
    address: str
    process: Any
    # With those of its socket helper and its stack, or of its wireguard-go.
    pids: list[int]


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
        if way in ON_LINUX:
            return self.on_linux(way, command)
        if way == "plain":
            node = self.without_tunnel(command)
        else:
            platform = "native" if way == BASELINE else PLATFORM
            stack = "mtcp" if way == "mtcp" else "smoltcp"
            options = {"files": files, "counters": False, "inside": way == BASELINE}
            node = self.tunnel.start(command, platform, stack, **options)
        return Server(way, node.address, node.process, node.pids)

    def without_tunnel(self, command: list[Any]) -> Any:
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
        options = {"plain": True, "inside": True, "counters": False}
        endpoint = f"{OUTER_GATEWAY}:{port}"
        return self.tunnel.launch(command, (address, None), port, endpoint, **options)

    def on_linux(self, way: str, command: list[Any]) -> Server:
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
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        if way == "linux":
            server = host.spawn(command, **pipes)
            return Server(way, far, server, [server.pid])
        log = self.tunnel.folder / f"wireguard-{number}.log"
        own = WireGuard(host, log, f"{far}:{GATEWAY_PORT}", f"{address}/24")
        own.add_peer(gateway.public_key, GATEWAY)
        gateway.add_peer(own.public_key, address, endpoint=own.endpoint)
        enlarge_udp_buffers(own.process.pid)
        server = host.spawn(command, **pipes)
        return Server(way, address, server, [server.pid, own.process.pid])
