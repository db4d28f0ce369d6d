"""The enclave's memory budget, under more callers than it has room for."""

import contextlib
import re
import resource
import socket
import tomllib

import pytest
from harness import processes
from harness.cells import Circuit, Link
from harness.tools import ROOT, tunic, wait_for

# With 2 GB for the queues, the connections get 832 MiB, and callers all but 64 MiB of that.
ROOM = (832 - 64) * 1024 // 64
SURPLUS = 200


def is_closed(connection):
    with contextlib.suppress(BlockingIOError):
        return connection.recv(1, socket.MSG_DONTWAIT) == b""
    return False


def test_callers_beyond_the_budget_are_refused_and_the_relay_goes_on(lab, tmp_path):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < ROOM + 1000:
        pytest.skip(f"needs a hard limit of {ROOM + 1000} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    node = lab.node("crowded", lines=["MaxMemInQueues 2 GB"]).start()
    link, pids = Link.open(node.or_port), processes.family(node.pid)
    before = processes.descriptors(pids)
    tunic("status", "--textfile", "--state", tmp_path, node.dir)
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", node.or_port)
        callers = [
            stack.enter_context(socket.create_connection(address)) for _ in range(ROOM + SURPLUS)
        ]
        wait_for(lambda: is_closed(callers[-1]), "the last caller to be refused")
        assert SURPLUS - 20 <= sum(map(is_closed, callers)) <= SURPLUS + 20
        Circuit(link)
        wait_for(lambda: "connections_refused_total 0" not in node.metrics(), "the next snapshot")
        metrics = {k: int(v) for k, v in re.findall(r"(?m)^(tunic_\w+) (\d+)$", node.metrics())}
    assert metrics["tunic_connections_refused_total"] >= SURPLUS - 40
    status = tunic("status", "--state", tmp_path, node.dir, check=False).stdout
    assert re.search(r"refused for lack of memory .*\(TunicOutOfMemory\)", status)

    manifest = tomllib.loads((ROOT / "manifests/tor.manifest.template").read_text())
    size = int(manifest["sgx"]["enclave_size"].removesuffix("G")) << 30
    assert metrics["tunic_enclave_budget_bytes"] < metrics["tunic_enclave_size_bytes"] == size

    def answers():
        with contextlib.suppress(OSError):
            return Link.open(node.or_port)
        return None

    wait_for(lambda: processes.descriptors(pids) < before + 20, "the callers to go")
    Circuit(wait_for(answers, "room for a new link"))
