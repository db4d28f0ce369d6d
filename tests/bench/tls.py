"""HTTPS requests per CPU second: a web node against Debian's lighttpd. See docs/performance.md.

Each request has a connection and a full handshake of its own. The baseline gets the configuration
that the node generates, and a key and a chain of the same kind.
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from bench.turns import Figures, in_turn, print_row, ratios, save
from harness import processes
from harness.tools import HAS_GRAMINE, ROOT, tunic
from harness.web import NAME, NEW_KEY, Authority, WebLab, openssl

AB = ROOT / "build/debian-ab/usr/bin/ab"
LIGHTTPD = ROOT / "build/debian-lighttpd/usr"
PAGES_KB = [0, 1, 10, 64]
HEADLINE_KB = 1
# A node reads no OpenSSL configuration, so neither do the baseline and the client. One that asked
# for a dearer curve than X25519 would hide the cost of the sockets.
ENVIRONMENT = {"OPENSSL_CONF": os.devnull}


@dataclass
class Server:
    name: str
    port: int
    pid: int

    def cpu_seconds(self) -> float:
        """lighttpd, and where it has them, `tunic run` and the helper."""
        return float(processes.cpu_seconds(processes.family(self.pid)))


def start_baseline(lab: Any, ca: Any, pages: Path) -> Server:
    """Debian's lighttpd on the kernel's sockets, set up as a node would set it up."""
    debian = lab.successor("debian")
    debian.configure(files=pages)
    for folder in ("work/uploads", "input"):
        (debian.dir / folder).mkdir(parents=True)
    (debian.dir / "input/site").symlink_to(pages)
    conf = tunic("web", "check", debian.dir / "web.toml", "--lighttpd-conf").stdout
    (debian.dir / "conf").write_text(conf)

    key, request = debian.dir / "work/lighttpd.pem", debian.dir / "request.csr"
    names = ["-subj", f"/CN={NAME}", "-addext", f"subjectAltName=DNS:{NAME}"]
    openssl("req", "-new", *NEW_KEY, "-keyout", key, *names, "-out", request)
    key.write_bytes(key.read_bytes() + ca.sign(request))

    modules = ["-m", LIGHTTPD / "lib/lighttpd"]
    command = [LIGHTTPD / "sbin/lighttpd", "-D", "-f", "conf", *modules]
    debian.spawn(command, cwd=debian.dir, env=ENVIRONMENT)
    return Server("debian", debian.port, debian.wait_log("server started").pid)


def start_servers(stack: contextlib.ExitStack, folder: Path, wanted: list[str]) -> list[Server]:
    pages, ca = folder / "pages", Authority(folder / "ca")
    pages.mkdir()
    for size in PAGES_KB:
        (pages / f"{size}k").write_bytes(os.urandom(size << 10))
    servers = []
    for name in wanted:
        lab = WebLab.create(folder / name, "direct" if name == "gramine" else name)
        stack.callback(lab.close)
        node = lab.server("node", files=pages)
        node.certify(ca)
        servers.append(Server(name, node.port, node.start().pid))
    return [start_baseline(lab, ca, pages), *servers]


def turn(server: Server, size: int, clients: int, requests: int) -> tuple[float, float]:
    """Requests per CPU second, and per second. ab never resumes a session."""
    load = ["-q", "-c", str(clients), "-n", str(requests), "-H", f"Host: {NAME}"]
    url = f"https://127.0.0.1:{server.port}/{size}k"
    before, start = server.cpu_seconds(), time.monotonic()
    said = subprocess.check_output([AB, *load, url], text=True, env=ENVIRONMENT)
    seconds = time.monotonic() - start
    # The last connections are closed after ab has gone.
    time.sleep(0.01)
    cpu = server.cpu_seconds() - before

    counts = {name: int(count) for name, count in re.findall(r"(?m)^(\S.*?): +(\d+)\b", said)}
    whole = {"Complete requests": requests, "Failed requests": 0, "Document Length": size << 10}
    assert whole.items() <= counts.items() and "Non-2xx responses" not in counts, said
    assert "TLSv1.3" in said and "X25519" in said, said
    return requests / cpu, requests / seconds


def compare(
    servers: list[Server], label: str, size: int, clients: int, requests: int, rounds: int
) -> Figures:
    """Medians over the rounds."""
    turns: dict[str, list[tuple[float, float]]] = {server.name: [] for server in servers}
    for server in in_turn(servers, rounds):
        turns[server.name].append(turn(server, size, clients, requests))
    figures: Figures = {}
    for name, results in turns.items():
        per_cpu, per_second = map(list, zip(*results, strict=True))
        compared = ratios(per_cpu, [base for base, _ in turns["debian"]])
        row = {
            "requests_per_cpu_s": median(per_cpu),
            "throughput_ratio": median(compared),
            "requests_per_s": median(per_second),
        }
        print_row(label, name, row, compared)
        figures |= {f"{name}_{key}_{label}": value for key, value in row.items()}
    return figures


def measure(servers: list[Server], options: argparse.Namespace) -> Figures:
    requests, figures = options.requests, {}
    for server in servers:
        turn(server, max(PAGES_KB), options.clients, requests)
    print(f"{'page':>6} {'server':8}   per CPU s       ratio  per second    middle half")
    for size in options.pages:
        rounds = options.rounds if size == HEADLINE_KB else max(2, options.rounds // 3)
        figures |= compare(servers, f"{size}k", size, options.clients, requests, rounds)
    # With one client at a time nothing comes in batches, and every step wakes both processes.
    few = max(2, options.rounds // 3)
    return figures | compare(servers, "single", HEADLINE_KB, 1, requests // 4, few)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="at 1 KB; others get a third")
    parser.add_argument("--requests", type=int, default=500, help="in a turn")
    parser.add_argument("--clients", type=int, default=64, help="at once")
    parser.add_argument("--pages", type=int, nargs="+", choices=PAGES_KB, default=PAGES_KB)
    ours = ["native", "gramine"] if HAS_GRAMINE else ["native"]
    parser.add_argument("--servers", nargs="+", choices=ours, default=ours)
    options = parser.parse_args()
    if not HAS_GRAMINE:
        print("Gramine is not installed, so its figures are left out.", file=sys.stderr)

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        figures = measure(start_servers(stack, Path(scratch), options.servers), options)
    headlines = {
        key.removeprefix("gramine_"): value
        for key, value in figures.items()
        if key.startswith("gramine_throughput_ratio")
    }
    save("tls", {key: round(value, 3) for key, value in (headlines | figures).items()})


if __name__ == "__main__":
    main()
