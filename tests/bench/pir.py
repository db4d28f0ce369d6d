"""What a private lookup costs: in the store, beside another ORAM, and for a client."""

import contextlib
import ctypes
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from harness.tools import ROOT

OURS = ROOT / "build/cargo/release/pir-bench"
PEER = ROOT / "build/pir-peer/release/tunic-pir-peer"
RESULTS = ROOT / "build/bench"
ROUNDS = 21
PEAK_LOOKUPS = 213 * 10

Figures = dict[str, float]


class Subject:
    """A program that does work to order, and whose CPU time is read from outside."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(self.clock)) == 0
        self.facts = self.answer()

    def answer(self) -> dict:
        line = self.process.stdout.readline()
        assert line, f"{self.process.args} failed"
        return json.loads(line)

    def order(self, verb: str, count: int) -> tuple[float, dict]:
        """The CPU milliseconds for each of `count`, and the answer."""
        before = time.clock_gettime(self.clock.value)
        print(verb, count, file=self.process.stdin, flush=True)
        answer = self.answer()
        return (time.clock_gettime(self.clock.value) - before) * 1e3 / count, answer

    def resident_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024 / 1e6


@contextlib.contextmanager
def running(*command: object) -> Iterator[Subject]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([str(word) for word in command], text=True, **pipes) as process:
        yield Subject(process)


def take_turns(turns: dict[str, tuple[Subject, str, int]]) -> list[Figures]:
    return [
        {name: subject.order(verb, count)[0] for name, (subject, verb, count) in turns.items()}
        for _ in range(ROUNDS)
    ]


def median(rounds: list[Figures], name: str) -> float:
    return statistics.median(times[name] for times in rounds)


def against_best(rounds: list[Figures], ours: str, *baselines: str) -> tuple[float, float]:
    """The time of the fastest baseline, and ours over that, round by round."""
    best = min(baselines, key=lambda name: median(rounds, name))
    return median(rounds, best), statistics.median(times[ours] / times[best] for times in rounds)


def beside_peer(records: int) -> Figures:
    with running(OURS, "store", "auto", records, "16k") as ours, running(PEER, records) as peer:
        rounds = take_turns(
            {"ours": (ours, "lookup", 200), "z2": (peer, "z2", 30), "z4": (peer, "z4", 30)}
        )
        peer_ms, ratio = against_best(rounds, "ours", "z2", "z4")
        return {
            f"lookup_ms_{records}": median(rounds, "ours"),
            f"peer_ms_{records}": peer_ms,
            f"ratio_to_peer_{records}": ratio,
            f"memory_mb_{records}": ours.resident_mb(),
        }


def scan() -> Figures:
    with running(OURS, "scan", 1702) as subject:
        kernels, batch = subject.facts["kernels"], subject.facts["batch"]
        reads = ("read-1", "read-4")
        counts = dict.fromkeys(reads, 10)
        counts |= {f"scan-{kernel}": 10 for kernel in reversed(kernels)}
        counts |= {f"batch-{kernel}": 1 for kernel in kernels}
        rounds = take_turns({verb: (subject, verb, count) for verb, count in counts.items()})
    read_ms, ratio = against_best(rounds, f"scan-{subject.facts['best']}", *reads)
    figures = {"read_ms": read_ms, "scan_ratio_to_read": ratio}
    for kernel in kernels:
        figures[f"scan_ms_{kernel}"] = median(rounds, f"scan-{kernel}")
        figures[f"scan_ratio_to_read_{kernel}"] = against_best(rounds, f"scan-{kernel}", *reads)[1]
        figures[f"batched_scan_ms_{kernel}"] = median(rounds, f"batch-{kernel}") / batch
    return figures


def crossover() -> Figures:
    """Both engines on each side of the size at which the default changes."""
    figures = {}
    for records in (200, 800):
        with (
            running(OURS, "store", "scan", records, "16k") as by_scan,
            running(OURS, "store", "oram", records, "16k") as by_oram,
        ):
            rounds = take_turns(
                {"scan": (by_scan, "lookup", 100), "oram": (by_oram, "lookup", 100)}
            )
        figures |= {f"{engine}_ms_{records}": median(rounds, engine) for engine in rounds[0]}
    return figures


def shipped() -> Figures:
    """The default mode with the paper's mix of sizes."""
    with running(OURS, "store", "auto", 1702, "mix") as ours:
        rounds = take_turns({"lookup": (ours, "lookup", 200), "upload": (ours, "upload", 100)})
        each_ms, peak = ours.order("peak", PEAK_LOOKUPS)
        assert peak["answered"] == PEAK_LOOKUPS
        return {
            "mix_lookup_ms": median(rounds, "lookup"),
            "mix_upload_ms": median(rounds, "upload"),
            "mix_memory_mb": ours.resident_mb(),
            "mix_charged_mb": ours.facts["charged_bytes"] / 1e6,
            "reply_bytes": ours.facts["reply_bytes"],
            "peak_lookups_per_s": PEAK_LOOKUPS / peak["seconds"],
            "peak_share_of_core": each_ms * PEAK_LOOKUPS / 1e3 / peak["seconds"],
            "peak_wait_p99_ms": peak["p99_ms"],
        }


def time_to_connect() -> Figures:
    subprocess.run([sys.executable, Path(__file__).with_name("pir_connect.py")], check=True)
    return json.loads((RESULTS / "pir_connect.json").read_text())


def main() -> None:
    RESULTS.mkdir(exist_ok=True)
    results = {}
    parts = (lambda: beside_peer(1702), lambda: beside_peer(17020), scan, crossover, shipped)
    for part in (*parts, time_to_connect):
        figures = part()
        for key, value in figures.items():
            print(
                f"{key:<32}{round(value, 3) if isinstance(value, float) else value!s:>10}",
                flush=True,
            )
        results |= figures
        (RESULTS / "pir.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
