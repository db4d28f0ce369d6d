"""Debian's four servers on the drop-in libssl, against themselves on Debian's libssl. A request's
CPU time is that of all of the server's processes, and for ours also of `tunic run` and the enclave.
See docs/performance.md."""

import argparse
import contextlib
import functools
import itertools
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.turns import Figures, in_turn, ratios, save
from harness.libssl import SERVERS, Origin, TlsLab, ordinary_site
from harness.processes import family, thread_seconds
from harness.tools import PLATFORM, ROOT
from harness.web import Authority

NAME = "bench.test"
PAGES = {"1k": 1 << 10, "64k": 64 << 10, "10m": 10 << 20}


@dataclass
class Load:
    page: str
    requests: int
    connection: str = "close"
    clients: int = 32
    workers: int = 1
    has_large_buffers: bool = False


LOADS = {
    "throughput": Load("1k", 600),
    "two_workers": Load("1k", 600, workers=2),
    "one_client": Load("1k", 400, clients=1),
    "keep_alive": Load("1k", 8000, "keep-alive"),
    "64k": Load("64k", 400),
    "10m": Load("10m", 12, clients=4),
    "10m_buffers": Load("10m", 12, clients=4, has_large_buffers=True),
}
# For both libraries alike. Squid always writes 4 KB at a time.
LARGE_BUFFERS = {
    "nginx": ["ssl_buffer_size 64k; output_buffers 1 64k;"],
    "apache": ["ReadBufferSize 65536"],
    "haproxy": ["tune.bufsize 65536"],
}


def run(server, load: Load) -> str:
    command = [ROOT / "build/tcp-load/pages", server.port_of(NAME), load.clients, load.requests]
    command += [f"/{load.page}", PAGES[load.page], load.connection]
    return subprocess.check_output(
        [*map(str, command)], env={"OPENSSL_CONF": os.devnull}, text=True
    )


def turn(server, others: list[int], load: Load) -> tuple[float, float, str]:
    """Requests per CPU second and per second, and the cipher and group."""
    pids = family(server.pid) + others
    before = thread_seconds(pids)
    said = run(server, load)
    used = sum(now - before.get(thread, 0) for thread, now in thread_seconds(pids).items())
    assert family(server.pid) + others == pids, "a process has come or gone, and is not counted"
    seconds, agreed = said.split()
    return load.requests / used, load.requests / float(seconds), agreed


def compare(label: str, name: str, stock, ours, node, rounds: int) -> Figures:
    load, results = LOADS[label], {stock: [], ours: []}
    # This opens the lanes, fills the caches, and lets the workers start.
    for server in (stock, ours):
        run(server, load)
    for server in in_turn([stock, ours], rounds):
        results[server].append(turn(server, family(node.pid) if server is ours else [], load))
    (base, base_rate, theirs), (per_cpu, rate, agreed) = (
        zip(*results[it], strict=True) for it in (stock, ours)
    )
    assert set(agreed) == set(theirs), (agreed, theirs)
    compared = ratios(per_cpu, base)
    print(
        f"{label:12}{name:8}{1e6 / median(base):10.0f}{1e6 / median(per_cpu):10.0f}"
        f"{median(compared):7.2f}  {min(compared):.2f} to {max(compared):.2f}"
        f"{median(base_rate):9.0f}{median(rate):9.0f}",
        flush=True,
    )
    return {
        f"{label}_ratio_{name}": median(compared),
        f"{label}_cpu_us_{name}": 1e6 / median(per_cpu),
        f"{label}_stock_cpu_us_{name}": 1e6 / median(base),
        f"{label}_per_second_{name}": median(rate),
        f"{label}_stock_per_second_{name}": median(base_rate),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=list(SERVERS))
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--rounds", type=int, default=15, help="for throughput; others get a third")
    options = parser.parse_args()

    figures: Figures = {}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        lab = stack.enter_context(contextlib.closing(TlsLab.create(folder / "lab")))
        ca, pages = Authority(folder / "ca"), {it: b"x" * size for it, size in PAGES.items()}
        origin = stack.enter_context(Origin(folder / "origin", ca, pages))
        node = lab.tls_node("node", NAME).certify(ca).start()
        sites = [ordinary_site(folder, ca, NAME)], [node.site(NAME)]
        print(f"On {PLATFORM}. CPU µs a request, and requests a second.")
        print(f"{'':20}{'Debian':>10}{'ours':>10}{'ratio':>7}{'':14}{'Debian':>9}{'ours':>9}")
        for name, label in itertools.product(options.servers, options.loads):
            load, place = LOADS[label], f"{folder}/{name}-{label}"
            if load.has_large_buffers and name not in LARGE_BUFFERS:
                continue
            extra = LARGE_BUFFERS[name] if load.has_large_buffers else []
            new = functools.partial(SERVERS[name], ca=ca, workers=load.workers, extra=extra)
            with (
                new(Path(f"{place}-stock"), origin, sites[0], drop_in=False) as stock,
                new(Path(place), origin, sites[1]) as ours,
            ):
                rounds = options.rounds if label == "throughput" else options.rounds // 3
                figures |= compare(label, name, stock, ours, node, max(rounds, 1))
    save("libssl", figures)


if __name__ == "__main__":
    main()
