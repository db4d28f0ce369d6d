"""A bad link before the gateway, and captures. Not every kernel has netem."""

import contextlib
import random
import select
import socket

from harness.background import repeating

ETH_P_ALL = 3
BUFFER_BYTES = 8 << 20
SO_RCVBUFFORCE = 33


def enlarge(receiver):
    """Only root may exceed the system's limit."""
    try:
        receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
    except PermissionError:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
    return receiver


@contextlib.contextmanager
def capture(namespace, interface):
    """A list that fills with all that crosses `interface`, in both directions."""

    def step(patience=0.02):
        is_ready = bool(select.select([tap], [], [], patience)[0])
        if is_ready:
            frames.append(tap.recv(1 << 16))
        return is_ready

    frames = []
    with enlarge(namespace.socket(socket.AF_PACKET, socket.SOCK_RAW)) as tap:
        tap.bind((interface, ETH_P_ALL))
        with repeating(step):
            yield frames
        while step(0):
            pass


class Link:
    """Relays UDP between nodes, which send to `front`, and the gateway at `back`.

    In each direction it drops the share `loss`, and lets a few others overtake the share
    `reordering`.
    """

    def __init__(self, namespace, front, back):
        self.namespace, self.back = namespace, back
        self.loss = self.reordering = 0
        # Each lost message with its destination, and how many were overtaken.
        self.lost, self.reordered = [], 0
        self.random = random.Random(9)
        self.sockets = namespace.stack.enter_context(contextlib.ExitStack())
        self.front = self.open(front)
        # The gateway sees each node at a socket of its own.
        self.stand_ins, self.nodes = {}, {}
        self.held = []
        namespace.stack.enter_context(repeating(self.step))

    def open(self, address):
        made = self.sockets.enter_context(self.namespace.socket(kind=socket.SOCK_DGRAM))
        made.bind(address)
        return enlarge(made)

    def stand_in(self, node):
        if node not in self.stand_ins:
            self.stand_ins[node] = self.open((self.back[0], 0))
            self.nodes[self.stand_ins[node]] = node
        return self.stand_ins[node]

    def inject(self, message, node):
        """Sends a node what the forwarder takes for the gateway's."""
        self.front.sendto(message, node)

    def step(self):
        ready = select.select([self.front, *self.nodes], [], [], 0.002 if self.held else 0.05)[0]
        for receiver in ready:
            message, source = receiver.recvfrom(2048)
            if receiver is not self.front:
                self.carry(self.front, message, self.nodes[receiver])
            else:
                self.carry(self.stand_in(source), message, self.back)
        if self.held and (not ready or self.random.random() < 1 / 4):
            sender, message, destination = self.held.pop(0)
            sender.sendto(message, destination)

    def carry(self, sender, message, destination):
        if self.random.random() < self.loss:
            self.lost.append((message, destination))
        elif self.random.random() < self.reordering:
            self.reordered += 1
            self.held.append((sender, message, destination))
        else:
            sender.sendto(message, destination)
