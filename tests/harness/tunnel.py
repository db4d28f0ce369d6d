"""secureTCP's whole path, in namespaces of its own.

host: program -- stack, tunnel -- rings -- forwarder -- veth -- wireguard-go, Linux :outside
"""

import base64
import contextlib
import itertools
import os
import shutil
import subprocess
from dataclasses import dataclass

from harness import layer, link, processes
from harness.forwarder import (
    FORWARDER,
    OUTER,
    OUTER_GATEWAY,
    WIRE,
    Attachment,
    Forwarder,
    lay_wire,
)
from harness.namespace import PATH, Namespace, Unavailable
from harness.tools import PLATFORM, wait_for

# Inside the tunnel: the gateway, which is also the client, and the first node.
GATEWAY, GATEWAY6 = "198.51.100.1", "2001:db8::1"
INNER, INNER6 = "198.51.100.2", "2001:db8::2"
GATEWAY_PORT, LINK_PORT = 51820, 51819
MTU = 1420


def require(*programs):
    for program in programs:
        if not shutil.which(program, path=PATH):
            raise Unavailable(f"{program} is missing: run make tunnel-tests")


class WireGuard:
    """Stock wireguard-go, in a namespace that has its own /run."""

    interface = "wg0"

    def __init__(self, namespace, log, endpoint, *addresses):
        require("wg", "wireguard-go")
        if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
            raise Unavailable("wireguard-go needs /dev/net/tun, which this user cannot open")
        self.namespace, self.endpoint = namespace, endpoint
        with log.open("a") as output:
            command = ["wireguard-go", "--foreground", self.interface]
            self.process = namespace.spawn(command, stdout=output, stderr=output)
        # Asked too early, wg would take the control socket for a dead one's, and delete it.
        sockets = ["ss", "-Hxl", "src", f"*/wireguard/{self.interface}.sock"]
        wait_for(lambda: "LISTEN" in namespace.run(*sockets), log.read_text)
        self.private_key, self.public_key = self.new_keys()
        self.set_key(self.private_key)
        self.wg("set", self.interface, "listen-port", GATEWAY_PORT)
        namespace.ip(
            f"link set {self.interface} mtu {MTU} addrgenmode none",
            *(f"address add {address} dev {self.interface}" for address in addresses),
            f"link set {self.interface} up",
        )

    def wg(self, *arguments, **options):
        return self.namespace.run("wg", *arguments, **options).strip()

    def new_keys(self):
        private = base64.b64encode(os.urandom(32)).decode()
        return private, self.wg("pubkey", input=private)

    def set_key(self, private_key):
        self.wg("set", self.interface, "private-key", "/dev/stdin", input=private_key)

    def add_peer(self, key, *addresses, endpoint=None):
        known = ["endpoint", endpoint] if endpoint else []
        self.wg("set", self.interface, "peer", key, "allowed-ips", ",".join(addresses), *known)

    def has_session(self, key):
        lines = self.wg("show", self.interface, "latest-handshakes").splitlines()
        return dict(map(str.split, lines))[key] != "0"

    def rekey(self):
        """A change of key expires all sessions, so the next packet starts a handshake."""
        self.set_key(self.new_keys()[0])
        self.set_key(self.private_key)


@dataclass
class Node:
    """A program on secureTCP."""

    address: str
    address6: str | None
    port: int
    layer: layer.Layer
    process: subprocess.Popen

    @property
    def pids(self):
        """The program, its socket helper and its stack."""
        started = filter(None, [self.process, self.layer.helper, self.layer.tcp_stack])
        return [pid for process in started for pid in processes.family(process.pid)]

    def counters(self):
        return self.layer.counters()


class Tunnel:
    def __init__(self, stack, folder, together, lossy):
        require(FORWARDER)
        self.stack, self.folder = stack, folder
        self.outside = Namespace(stack, own_run=True)
        self.host = self.outside if together else Namespace(stack, beside=self.outside)
        lay_wire(self.host, self.outside)
        self.forwarder = Forwarder(self.host, folder)
        front, back = (OUTER_GATEWAY, LINK_PORT), ("127.0.0.1", GATEWAY_PORT)
        self.link = link.Link(self.outside, front, back) if lossy else None
        endpoint = f"{OUTER_GATEWAY}:{LINK_PORT if lossy else GATEWAY_PORT}"
        inner = f"{GATEWAY}/24", f"{GATEWAY6}/64"
        self.gateway = WireGuard(self.outside, folder / "wireguard.log", endpoint, *inner)
        self.numbers = itertools.count(2)

    def capture(self):
        """The frames that the forwarder gets and sends."""
        return link.capture(self.outside, WIRE)

    def start(self, command, platform=PLATFORM, stack="smoltcp", **options):
        """Runs a program on secureTCP, and returns once it has a session with the gateway."""
        require(layer.TEST_LIBRARY)
        number = next(self.numbers)
        address6 = None if stack == "mtcp" else f"2001:db8::{number}"
        addresses = f"198.51.100.{number}", address6
        private_key, public_key = self.gateway.new_keys()
        self.gateway.add_peer(public_key, *filter(None, addresses))
        node = self.launch(
            command,
            addresses,
            GATEWAY_PORT + number,
            self.gateway.endpoint,
            secret=base64.b64decode(private_key),
            platform=platform,
            stack=stack,
            **options,
        )

        def has_joined():
            assert node.process.poll() is None, node.process.communicate()
            return self.gateway.has_session(public_key)

        wait_for(has_joined, "the first handshake")
        return node

    def launch(self, command, addresses, port, endpoint, **options):
        """Attaches a node to the forwarder, whatever is at `endpoint`. See Layer.tunnelled."""
        memory = layer.packet_memory()
        self.stack.callback(os.close, memory)
        self.stack.callback(Attachment(self.forwarder, memory, port, endpoint).close)
        sockets = layer.Layer(self.stack, prefix=self.host.command([]))
        process = sockets.tunnelled(
            command,
            memory,
            gateway_key=base64.b64decode(self.gateway.public_key),
            ipv4=addresses[0],
            ipv6=addresses[1],
            mtu=MTU,
            **options,
        )
        return Node(*addresses, port, sockets, process)

    def inject(self, node, message):
        """Needs a lossy link, from which the message seems to be the gateway's."""
        self.link.inject(message, (OUTER, node.port))


@contextlib.contextmanager
def tunnel(folder, together=False, lossy=False):
    """With `together`, host and outside are one namespace. `lossy` puts a Link between them."""
    with contextlib.ExitStack() as stack:
        yield Tunnel(stack, folder, together, lossy)
