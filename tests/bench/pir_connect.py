"""What a private lookup costs in tor: the time to connect, the HSDir's CPU, and bytes on the wire.

Three ways take turns in one network: a plain lookup at Debian's tor, a plain one at an enclave, and
a private one at that enclave. Both HSDirs hold the paper's number and mix of descriptors.
"""

import contextlib
import json
import random
import socket
import statistics
import struct
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.cells import Closed
from harness.hsdir import CELL_LEN, DirectoryCircuit, Service, plain_lookup, private_lookup, upload
from harness.lookups import Client
from harness.network import Network, network
from harness.node import Process
from harness.processes import cpu_seconds, family
from harness.tools import DEBIAN_TOR, PLATFORM, ROOT, wait_for

# At most eight HSDirs, so that each holds every service's descriptor.
PLAN = "--require none --authorities 1 --relays 4 --with plain,plain"
DESCRIPTORS, UPLOADS_AT_ONCE = 1702, 8
SIZES, SHARES = [14_200, 27_700, 41_300], [81, 7, 12]
SERVICES = 11
CPU_ROUNDS, LOOKUPS_PER_ROUND = 5, 36

# For each way: the HSDir, and whether the lookup is private.
WAYS = {"debian": ("plain1", False), "plain": ("relay1", False), "private": ("relay1", True)}


def circuit_to(net: Network, name: str) -> DirectoryCircuit:
    def build() -> DirectoryCircuit | None:
        # A busy relay refuses handshakes.
        with contextlib.suppress(Closed):
            return DirectoryCircuit(net["plain2"], net[name])
        return None

    return wait_for(build, f"a circuit to {name}")


def fill(net: Network) -> list[bytes]:
    """Uploads the same descriptors to both HSDirs. Returns the keys of the smallest."""
    sizes = random.Random(0).choices(SIZES, SHARES, k=DESCRIPTORS)
    services = [(Service(), size) for size in sizes]

    def publish(descriptor: bytes) -> None:
        for name in ("plain1", "relay1"):
            assert circuit_to(net, name).ask(upload(descriptor)).status == 200

    with ThreadPoolExecutor(UPLOADS_AT_ONCE) as pool:
        list(pool.map(publish, (service.descriptor(size) for service, size in services)))
    return [service.key for service, size in services if size == SIZES[0]]


def cost(net: Network, way: str, keys: list[bytes]) -> tuple[float, int]:
    """The HSDir's CPU milliseconds for a lookup, and the bytes of its stream's cells."""
    name, is_private = WAYS[way]
    circuits = [circuit_to(net, name) for _ in range(LOOKUPS_PER_ROUND)]
    processes, cells = family(net[name].pid), []
    before = cpu_seconds(processes)
    for circuit in circuits:
        sent = circuit.request(
            (private_lookup if is_private else plain_lookup)(random.choice(keys))
        )
        response = circuit.next_response()
        assert response.status == 200 and b"hs-descriptor 3" in response.body
        cells.append(sent + response.cells)
    return (cpu_seconds(processes) - before) * 1000 / len(cells), max(cells) * CELL_LEN


def start_services(net: Network) -> list[str]:
    host = net.outside("services")
    folders = [host.dir / f"service{number}" for number in range(SERVICES)]
    lines = [*net.tor_options, "SocksPort 0"]
    for folder in folders:
        lines += [f"HiddenServiceDir {folder}", f"HiddenServicePort 80 {net.web_port}"]
    host.start(DEBIAN_TOR, lines)
    return [(folder / "hostname").read_text().strip() for folder in folders]


def connect(client: Client, hsdir: Process, address: str) -> float | None:
    """Milliseconds from ordering the lookup to an open stream; None if that HSDir did not serve."""
    name = address.removesuffix(".onion")
    with socket.create_connection(("127.0.0.1", client.socks_port), timeout=60) as socks:
        started = time.perf_counter()
        # The stream waits for this lookup, and makes none of its own.
        client.controller.msg(f"HSFETCH {name} SERVER={hsdir.fingerprint}")
        socks.sendall(struct.pack(">BBHIx", 4, 1, 80, 1) + address.encode() + b"\0")
        is_open = socks.recv(8)[1:2] == bytes([90])
        elapsed = (time.perf_counter() - started) * 1000
    return elapsed if is_open and client.asked(address) == [hsdir.fingerprint] else None


def connect_times(net: Network, addresses: list[str]) -> dict[str, list[float]]:
    """Each way's client meets each service once, so it never has the descriptor or a circuit."""
    with contextlib.ExitStack() as stack:
        guard = f"EntryNodes {net['plain2'].fingerprint}"
        clients = {
            way: stack.enter_context(Client(net, way, f"PrivateLookups {is_private:d}", guard))
            for way, (_, is_private) in WAYS.items()
        }
        scout = stack.enter_context(Client(net, "scout"))
        for client in (scout, *clients.values()):
            client.wait_to_know(net["plain1"], net["relay1"])
        for address in addresses:
            wait_for(lambda a=address: scout.ask(net["relay1"], a) == "RECEIVED", "the services")

        times: dict[str, list[float]] = {way: [] for way in WAYS}
        for address in addresses:
            for way in random.sample(list(WAYS), len(WAYS)):
                if elapsed := connect(clients[way], net[WAYS[way][0]], address):
                    times[way].append(elapsed)
        for way, (_, is_private) in WAYS.items():
            assert len(times[way]) > SERVICES // 2, f"most {way} lookups failed"
            assert bool(clients[way].reply_sizes()) == is_private
        return times


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        network(Path(scratch) / "net", *PLAN.split()) as net,
    ):
        keys = fill(net)
        rounds = [{way: cost(net, way, keys) for way in WAYS} for _ in range(CPU_ROUNDS)]
        times = connect_times(net, start_services(net))

    results = {}
    for way in WAYS:
        results[f"connect_ms_{way}"] = statistics.median(times[way])
        results[f"hsdir_cpu_ms_{way}"] = statistics.median(r[way][0] for r in rounds)
        results[f"wire_bytes_{way}"] = statistics.median(r[way][1] for r in rounds)
        low, _, high = statistics.quantiles(times[way])
        print(f"{way}: {len(times[way])} connections, quartiles {low:.0f} to {high:.0f} ms")
    print(f"The enclave runs on {PLATFORM}{'' if PLATFORM == 'sgx' else ' (SIMULATED)'}.")
    for key, value in results.items():
        print(f"{key:<26}{value:>10.5g}")
    (ROOT / "build/bench").mkdir(exist_ok=True)
    (ROOT / "build/bench/pir_connect.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
