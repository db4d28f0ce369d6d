"""What users do to the network all along. Each load is one step, repeated in a thread."""

import random
import socket
import struct
import threading
import time
import traceback

from harness.cells import Circuit, Closed, Link
from harness.lookups import Client, trust_lines
from harness.tools import curl, wait_for
from stem import Signal

CHUNK = 64 << 10
STREAM_CHUNKS_A_SECOND = 4
IDLE_CONNECTIONS = 50


class Load(threading.Thread):
    """A step that returns false is tried again. One that raises ends the load, and the soak."""

    # Seconds between steps, and the most that may pass between two that work.
    pause = 1
    longest_allowed_gap = 60

    def __init__(self, net):
        super().__init__(name=type(self).__name__.lower(), daemon=True)
        self.net, self.is_over = net, threading.Event()
        self.worked = self.missed = self.longest_gap = 0
        self.error = None

    def run(self):
        last = time.monotonic()
        try:
            while not self.is_over.wait(self.pause):
                has_worked, now = self.step(), time.monotonic()
                self.longest_gap = max(self.longest_gap, now - last)
                if has_worked:
                    self.worked, last = self.worked + 1, now
                else:
                    self.missed += 1
        except Exception:
            self.error = traceback.format_exc()

    def fetches(self, url, socks_port):
        body = curl(url, socks_port, timeout=15)
        assert body in (None, self.net.file), "a download arrived damaged"
        return body is not None


class Stream(Load):
    """One connection to an echo server, over relays that are never killed. It must never break."""

    pause = 1 / STREAM_CHUNKS_A_SECOND
    longest_allowed_gap = 15

    def __init__(self, net, path):
        super().__init__(net)
        listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=echo, args=[listener], daemon=True).start()
        hops = zip(("EntryNodes", "MiddleNodes", "ExitNodes"), path, strict=True)
        client = net.client("streamer", lines=[f"{hop} {net[n].fingerprint}" for hop, n in hops])
        client.wait_log("Bootstrapped 100%")
        self.stream = wait_for(
            lambda: through(client.socks_port, listener.getsockname()[1]), "the long stream"
        )
        self.replies = self.stream.makefile("rb")

    def step(self):
        chunk = random.randbytes(CHUNK)
        self.stream.sendall(chunk)
        assert self.replies.read(CHUNK) == chunk, "the long stream lost or changed bytes"
        return True


def echo(listener):
    while True:
        with listener.accept()[0] as connection:
            while data := connection.recv(CHUNK):
                connection.sendall(data)


def through(socks_port, port):
    stream = socket.create_connection(("127.0.0.1", socks_port), timeout=150)
    stream.sendall(struct.pack(">BBH4sx", 4, 1, port, socket.inet_aton("127.0.0.1")))
    return stream if stream.recv(8)[1:2] == b"\x5a" else None


class Downloads(Load):
    """Through any exit."""

    def step(self):
        return self.fetches(self.net.url, self.net["client1"].socks_port)


class Lookups(Load):
    """A visit to the onion service by a client that has forgotten its descriptor."""

    pause = 5
    # The service is killed too, and then has to find introduction points and publish them.
    longest_allowed_gap = 120

    def __init__(self, net):
        super().__init__(net)
        self.client = Client(net, "visitor", "PathSGXOnly 1", "PrivateLookups 1", *trust_lines(net))

    def step(self):
        answered = len(self.client.reply_sizes())
        self.client.controller.signal(Signal.NEWNYM)
        has_fetched = self.fetches(self.net.onion_url, self.client.socks_port)
        return has_fetched and len(self.client.reply_sizes()) > answered


class Churn(Load):
    """Connections that come and go, at relays that are never killed and so must take each."""

    longest_allowed_gap = 15

    def __init__(self, net, relays):
        super().__init__(net)
        self.relays = [net[name] for name in relays]

    def step(self):
        port = random.choice(self.relays).or_port
        idle = [socket.create_connection(("127.0.0.1", port)) for _ in range(IDLE_CONNECTIONS)]
        link = Link.open(port)
        try:
            Circuit(link)
        except Closed:
            # tor's sweep for idle circuits takes one that it has not answered yet.
            return False
        for connection in [link.tls, *idle]:
            if random.getrandbits(1):
                reset = struct.pack("ii", 1, 0)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset)
            connection.close()
        return True


class Consensus(Load):
    """The authorities agree again and again."""

    pause = 2
    newest = None

    def step(self):
        earlier, self.newest = self.newest, self.net.document().valid_after
        return earlier != self.newest
