"""secureTCP's requests per CPU second, in and outside Gramine, turn by turn.

A server's CPU time is that of its program, its helper, its stack's enclave and the forwarder.
See docs/performance.md.
"""

import argparse
import operator
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median, quantiles

from bench.servers import BASELINE, LOAD, ON_LINUX, OURS, WAYS, Server, Servers
from bench.turns import Figures, in_turn, ratios, save
from harness import lighttpd, processes
from harness.namespace import Unavailable
from harness.tools import HAS_GRAMINE
from harness.tunnel import Tunnel, tunnel

PORT = 7000
FEW_CONNECTIONS, MANY_CONNECTIONS = 100, 10_000
# As in the paper, a request is one byte. These are the reply's size as a power of two, and the
# requests that are outstanding.
REPLIES = {"1b": (0, 100), "1k": (10, 100), "64k": (16, 16)}
# The paper's throughput and latency imply 6 clients. Each request has a connection of its own.
PAGE_BYTES, WEB_CLIENTS = 1 << 20, 6
# The pages that a turn asks for, for each second that it should last.
PAGES_A_SECOND = 80
# Linux delays acknowledgements by 40 ms. What they cost belongs to the turn that caused them.
TAIL_SECONDS = 0.05
WORKLOADS = [*REPLIES, "lighttpd_1m", "growth"]


@dataclass
class Player:
    """A server under a load, and its figures turn by turn."""

    name: str
    server: Server
    # Takes one turn, and returns its requests.
    load: Callable[[], int]
    per_second: list[float] = field(default_factory=list)
    per_cpu_second: list[float] = field(default_factory=list)
    without_forwarder: list[float] = field(default_factory=list)

    def play(self, forwarder: int) -> None:
        groups = self.server.pids, [forwarder]
        before, start = list(map(processes.cpu_seconds, groups)), time.monotonic()
        requests = self.load()
        seconds = time.monotonic() - start
        time.sleep(TAIL_SECONDS)
        own, forwarding = map(operator.sub, map(processes.cpu_seconds, groups), before)
        if self.server.way in ON_LINUX:
            forwarding = 0
        self.per_second.append(requests / seconds)
        self.per_cpu_second.append(requests / (own + forwarding))
        self.without_forwarder.append(requests / own)


class Client:
    """Holds connections to a new request server."""

    def __init__(self, servers: Servers, way: str, connections: int) -> None:
        self.server = servers.start(way, [LOAD / "server", "0.0.0.0", PORT], [LOAD])
        program = self.server.process
        assert program.stdout.readline() == "ready\n", program.stderr.read()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        command = [LOAD / "client", self.server.address, PORT, connections]
        self.process = servers.tunnel.outside.spawn(command, **pipes)
        assert self.process.stdout.readline() == "ready\n", f"cannot connect to {way}"

    def player(self, name: str, reply: str, seconds: float) -> Player:
        def load() -> int:
            print(*REPLIES[reply], seconds, file=self.process.stdin)
            return int(self.process.stdout.readline())

        return Player(name, self.server, load)


def web_player(servers: Servers, way: str, seconds: float) -> Player:
    def load() -> int:
        report = lighttpd.ab(servers.tunnel, f"http://{server.address}/page", pages, WEB_CLIENTS)
        assert report["HTML transferred"] == pages * PAGE_BYTES
        return pages

    pages = max(WEB_CLIENTS, round(seconds * PAGES_A_SECOND))
    folder = servers.tunnel.folder / way
    command = lighttpd.command(folder, {"page": os.urandom(PAGE_BYTES)})
    server = servers.start(way, command, [folder, lighttpd.PACKAGE])
    lighttpd.wait_until_up(servers.tunnel, server.address, server.process)
    return Player(way, server, load)


def compare(path: Tunnel, workload: str, players: list[Player], rounds: int) -> dict[str, float]:
    """Prints the medians, and returns each player's ratio to the first."""
    for player in players:
        player.load()
    for player in in_turn(players, rounds, lambda player: player.server.way in (BASELINE, OURS)):
        player.play(path.forwarder.pid)
    first, medians = players[0], {}
    for player in players:
        compared = ratios(player.per_cpu_second, first.per_cpu_second)
        alone = ratios(player.without_forwarder, first.without_forwarder)
        low, medians[player.name], high = quantiles(compared)
        rates = player.per_second, player.per_cpu_second, player.without_forwarder
        speed, whole, own = map(median, rates)
        print(
            f"{workload:12}{player.name:8}{speed:11.0f}{whole:11.0f}{medians[player.name]:7.2f}"
            f"  {low:.2f} to {high:.2f}{own:13.0f}{median(alone):7.2f}",
            flush=True,
        )
    return medians


def measure(path: Tunnel, options: argparse.Namespace) -> Figures:
    servers, seconds, figures = Servers(path), options.seconds, {}
    print(f"{'':62}{'without the forwarder':>21}")
    print("workload    server   requests/s  per CPU s  ratio   middle half    per CPU s  ratio")
    clients = {way: Client(servers, way, FEW_CONNECTIONS) for way in options.servers}
    for workload in (name for name in options.workloads if name != "growth"):
        if workload in REPLIES:
            players = [client.player(way, workload, seconds) for way, client in clients.items()]
        else:
            players = [web_player(servers, way, seconds) for way in options.servers]
        medians = compare(path, workload, players, options.rounds)
        if OURS in medians:
            figures[f"throughput_ratio_{workload}"] = medians[OURS]
    if "growth" in options.workloads:
        way = OURS if OURS in clients else BASELINE
        few = clients[way].player(str(FEW_CONNECTIONS), "1b", seconds)
        many = Client(servers, way, MANY_CONNECTIONS).player(str(MANY_CONNECTIONS), "1b", seconds)
        medians = compare(path, f"1b, {way}", [few, many], options.rounds)
        figures[f"cost_growth_{MANY_CONNECTIONS}"] = 1 / medians[many.name]
    return {key: round(value, 3) for key, value in figures.items()}


def parse_options() -> argparse.Namespace:
    missing = {} if HAS_GRAMINE else {OURS: "Gramine is not installed"}
    if not os.environ.get("MTCP_DIR"):
        missing["mtcp"] = "MTCP_DIR is not set"
    others = [way for way in WAYS if way not in missing and way != BASELINE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=35, help="at least 2")
    parser.add_argument("--seconds", type=float, default=0.4, help="the length of a turn")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument(
        "--servers", nargs="*", choices=others, default=others, help=f"beside {BASELINE}"
    )
    options = parser.parse_args()
    if options.rounds < 2 or options.seconds <= 0:
        parser.error("a comparison needs at least 2 rounds, of more than 0 seconds")
    options.servers = list(dict.fromkeys([BASELINE, *options.servers]))
    options.workloads = list(dict.fromkeys(options.workloads))
    for way, reason in missing.items():
        print(f"{way} is left out: {reason}.", file=sys.stderr)
    return options


def main() -> None:
    options = parse_options()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    if "growth" in options.workloads and most_files < MANY_CONNECTIONS + 100:
        sys.exit(f"{MANY_CONNECTIONS} connections need as many open files: raise `ulimit -Hn`")
    for way in options.servers:
        print(f"{way + ':':9}{WAYS[way]}")
    try:
        with tempfile.TemporaryDirectory() as scratch, tunnel(Path(scratch)) as path:
            figures = measure(path, options)
    except Unavailable as reason:
        sys.exit(str(reason))
    for key, value in figures.items():
        print(f"{key:32}{value:8.2f}")
    save("tcp", figures)


if __name__ == "__main__":
    main()
