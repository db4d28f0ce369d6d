"""What a node's processes use, from /proc."""

import contextlib
import os
from pathlib import Path


def family(pid: int, depth: int = -1) -> list[int]:
    """A process and its descendants, for so many generations."""
    lists = Path(f"/proc/{pid}/task").glob("*/children") if depth else []
    children = [int(child) for path in lists for child in path.read_text().split()]
    return [pid, *(member for child in children for member in family(child, depth - 1))]


def helper_and_enclave(pid: int) -> tuple[int, int]:
    """The two children of a `tunic run`. An emulated enclave is the emulator's child."""

    def is_enclave(child: int) -> bool:
        return b"socket-helper" not in Path(f"/proc/{child}/cmdline").read_bytes()

    helper, enclave = sorted(family(pid, depth=1)[1:], key=is_enclave)
    return helper, family(enclave)[-1]


def is_running(pid: int) -> bool:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def cpu_seconds(pids: list[int]) -> float:
    """User and system time of all threads, to the nanosecond."""
    files = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in files) / 1e9


def status_field(pids: list[int], name: str) -> int:
    """The sum of a field of /proc/PID/status."""
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def private_bytes(pids: list[int]) -> int:
    """Resident memory that no file backs."""
    return 1024 * (status_field(pids, "RssAnon") + status_field(pids, "RssShmem"))


def descriptors(pids: list[int]) -> int:
    return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
