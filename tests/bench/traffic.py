"""Downloads through a chosen middle relay. The client, guard and exit are Debian's tor."""

import contextlib
import itertools
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import stem
from harness.background import repeating
from harness.network import Network
from harness.tools import DEBIAN_TOR, wait_for
from stem.control import EventType

EXIT_LINES = ["ExitRelay 1", "ExitPolicy accept *:*", "OutboundBindAddressExit 127.0.0.1"]
BLOCK = bytes(16 << 10)
# What one cell carries. A stream of less than a block a second comes in these.
CELL = bytes(498)


@dataclass(frozen=True)
class Load:
    """Each circuit has one stream, of `rate` bytes a second, or of as many as it gets for 0."""

    circuits: int
    rate: int = 0


def serve(listener: socket.socket) -> None:
    """Sends zeros at the rate that each request names, or at any rate for 0."""

    def answer(connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError, struct.error):
            (rate,) = struct.unpack(">I", connection.recv(4))
            due = time.monotonic()
            piece = BLOCK * 16 if not rate else CELL if rate < len(BLOCK) else BLOCK
            while True:
                connection.sendall(piece)
                if rate:
                    due += len(piece) / rate
                    time.sleep(max(0, due - time.monotonic()))

    while True:
        threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()


class Traffic:
    def __init__(self, net: Network) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=serve, args=[self.listener], daemon=True).start()
        self.guard, self.exit = net.outside("guard"), net.outside("exit")
        for relay, lines in ((self.guard, ["ExitRelay 0"]), (self.exit, EXIT_LINES)):
            relay.start(DEBIAN_TOR, [*net.tor_options, *relay.relay_lines(), *lines])
        own_paths = ["__LeaveStreamsUnattached 1", "LearnCircuitBuildTimeout 0"]
        self.client = net.client("downloader", DEBIAN_TOR, own_paths)
        self.controller = self.client.controller()
        # Paths of its own choice would cross relays in one another's turns.
        self.controller.set_conf("__DisablePredictedCircuits", "1")
        self.controller.add_event_listener(self.attach, EventType.STREAM)
        self.circuits: Iterator[str] = iter([])

    def attach(self, event: Any) -> None:
        if event.status == "NEW" and event.purpose == "USER":
            self.controller.attach_stream(event.id, next(self.circuits))

    @contextlib.contextmanager
    def through(
        self, fingerprint: str, count: int = 1, as_exit: bool = False
    ) -> Iterator[list[str]]:
        """Builds circuits with this middle or exit, and uses them."""
        rest = [fingerprint, self.exit.fingerprint]
        path = [self.guard.fingerprint, *(reversed(rest) if as_exit else rest)]

        def build() -> str | None:
            with contextlib.suppress(stem.ControllerError):
                return str(self.controller.new_circuit(path, await_build=True))
            return None

        built = [wait_for(build, f"a circuit through {fingerprint}", 300) for _ in range(count)]
        self.use(built)
        yield built
        for circuit in built:
            self.controller.close_circuit(circuit)

    def use(self, circuits: list[str]) -> None:
        """Spreads new streams over these circuits."""
        self.circuits = itertools.cycle(circuits)

    def open(self, rate: int) -> socket.socket:
        """A stream whose first byte has come."""
        stream = socket.create_connection(("127.0.0.1", self.client.socks_port), timeout=120)
        port = self.listener.getsockname()[1]
        stream.sendall(struct.pack(">BBH4sx", 4, 1, port, socket.inet_aton("127.0.0.1")))
        assert stream.recv(8, socket.MSG_WAITALL)[1] == 90, "the exit refused the stream"
        stream.sendall(struct.pack(">I", rate))
        assert stream.recv(1)
        return stream

    def first_byte_ms(self) -> float:
        start = time.monotonic()
        with self.open(rate=len(BLOCK)):
            return (time.monotonic() - start) * 1000

    @contextlib.contextmanager
    def in_background(self, fingerprint: str, rate: int) -> Iterator[None]:
        """Keeps a download running, on a circuit of its own."""

        def drain() -> None:
            assert stream.recv(1 << 20), "the background stream ended early"

        with self.through(fingerprint), self.open(rate) as stream, repeating(drain):
            yield

    def download(self, seconds: float, load: Load, meter: Callable[[], float]) -> tuple[int, float]:
        """The bytes of a steady stretch of downloads, and how far `meter` moved during it."""
        buffer = bytearray(1 << 20)

        def read_for(seconds: float) -> int:
            end, total = time.monotonic() + seconds, 0
            while time.monotonic() < end:
                for stream in select.select(streams, [], [], 120)[0]:
                    count = stream.recv_into(buffer)
                    assert count, "a stream ended early"
                    total += count
            return total

        with contextlib.ExitStack() as stack, ThreadPoolExecutor(load.circuits) as pool:
            opened = pool.map(self.open, [load.rate] * load.circuits)
            streams = [stack.enter_context(stream) for stream in opened]
            read_for(seconds / 4)
            before = meter()
            return read_for(seconds), meter() - before
