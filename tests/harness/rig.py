"""A forwarder by itself: Linux on its wire, and stand-ins for enclaves and gateways."""

import socket

from harness import link, packets
from harness.forwarder import (
    NIC_MAC,
    OUTER,
    OUTER_GATEWAY,
    WIRE,
    WIRE_MAC,
    Forwarder,
    lay_wire,
    request,
)
from harness.namespace import Namespace
from harness.rings import Rings
from harness.tools import wait_for

PORT, GATEWAY = 51821, (OUTER_GATEWAY, 51820)


class Rig:
    """A forwarder, and the namespace at the other end of its wire."""

    def __init__(self, stack, folder, *options, **more):
        self.stack, self.outside = stack, Namespace(stack)
        self.host = Namespace(stack, beside=self.outside)
        lay_wire(self.host, self.outside)
        self.forwarder = Forwarder(self.host, folder, *options, **more)
        self.wire = stack.enter_context(self.outside.socket(socket.AF_PACKET, socket.SOCK_RAW))
        self.wire.bind((WIRE, 0))

    def udp(self, namespace, address):
        made = self.stack.enter_context(namespace.socket(kind=socket.SOCK_DGRAM))
        made.bind(address)
        made.settimeout(60)
        return link.enlarge(made)

    def ask(self, line, *descriptors):
        """The answer. An attachment lasts until the test ends."""
        connection, answer = request(self.forwarder.socket, line, *descriptors)
        self.stack.enter_context(connection)
        return answer

    def inject(self, body, kind=packets.IPV4, source=WIRE_MAC, destination=NIC_MAC):
        self.wire.send(packets.ethernet(source, destination, kind, body))

    def wait_metric(self, least, name, **labels):
        wait_for(lambda: self.forwarder.metric(name, **labels) >= least, f"{name} {labels}", 60)


class Node(Rings):
    """An attached stand-in, and a socket that plays its gateway."""

    def __init__(self, rig, port=PORT, gateway=GATEWAY):
        super().__init__(rig.stack)
        self.rig, self.port = rig, port
        self.gateway = rig.udp(rig.outside, gateway)
        self.attach()

    def attach(self):
        line = "attach 1 {} {}:{}\n".format(self.port, *self.gateway.getsockname())
        self.connection, answer = request(self.rig.forwarder.socket, line, self.fd)
        self.rig.stack.enter_context(self.connection)
        assert answer == f"attached {OUTER}:{self.port}\n"

    def check_both_ways(self, payload=b"still there"):
        self.send(payload)
        assert self.gateway.recvfrom(2048) == (payload, (OUTER, self.port))
        self.gateway.sendto(payload, (OUTER, self.port))
        assert self.receive() == payload

    def dropped(self, reason):
        return self.rig.forwarder.metric("dropped_total", port=self.port, reason=reason)
