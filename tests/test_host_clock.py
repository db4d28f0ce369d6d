"""The host's clock under Gramine's SGX loader, on a SIMULATED CPU: its steps, and its cost.

No test changes this machine's clock. libfaketime shifts the one that `tunic` sees.
"""

import os
import re
import signal
import struct
import sys
import time
from types import SimpleNamespace

import pytest
from bench.counted import Counted
from harness import emulator, processes
from harness.cells import BEGIN, END, NETINFO, Circuit, Link
from harness.lab import Lab
from harness.tools import ROOT, TUNIC, faketime, wait_for

DROP = 10
GRAMINE_SAYS = "OCALL_GETTIME returned time value smaller than in the previous call"


@pytest.fixture
def lab(tmp_path):
    emulator.skip_unless_possible()
    made = Lab.create(tmp_path / "lab", "emulated")
    yield made
    made.close()


class HostClock:
    def __init__(self, folder):
        self.file = folder / "offset"
        self.set(0)
        variables = faketime("") | {
            "FAKETIME_TIMESTAMP_FILE": self.file,
            "FAKETIME_NO_CACHE": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
        }
        self.prefix = ["env", *(f"{name}={value}" for name, value in variables.items() if value)]

    def set(self, offset):
        self.file.with_suffix(".new").write_text(f"{offset:+}\n")
        self.file.with_suffix(".new").rename(self.file)

    def run(self, node, *outer):
        since = len(node.log)
        node.spawn([*outer, *self.prefix, TUNIC, "run", node.dir])
        return node.wait_log("Tunic: Running in the", since)


@pytest.fixture
def clock(tmp_path):
    return HostClock(tmp_path)


def time_of(relay):
    """The second that it names in a link's handshake."""
    return struct.unpack_from(">I", TimedLink.dial(relay.or_port).netinfo)[0]


def assert_logs_step(relay, seconds):
    """The time that `tunic` takes to read the clock is missing from the step that it sees."""
    relay.wait_log("the host's clock stepped back by")
    step = re.search(r"stepped back by ([\d.]+) s", relay.log)[1]
    assert seconds / 2 < float(step) <= seconds


class TimedLink(Link):
    def expect(self, wanted, circuit=0):
        body = super().expect(wanted, circuit)
        if wanted == NETINFO:
            self.netinfo = body
        return body


@pytest.mark.parametrize("tsc", ["usable", "faults"])
def test_a_relay_outlives_a_step_back_and_meets_the_hosts_clock_again(lab, clock, monkeypatch, tsc):
    monkeypatch.setenv("TUNIC_EMULATOR_TSC", tsc)
    relay = clock.run(lab.node("relay"))
    # The step forward shows that the enclave has the clock of `tunic`.
    clock.set(100)
    seen = [wait_for(lambda: (now := time_of(relay)) > time.time() + 98 and now, "the step")]
    clock.set(99)
    assert_logs_step(relay, 1)

    def has_met():
        """It names whole seconds, so this shows a lead of under 0.3 of the one that it had."""
        before = time.time() + 99
        seen.append(time_of(relay))
        return seen[-1] + 1 < before + 0.3

    wait_for(has_met, "the clocks to meet")
    assert seen == sorted(seen)
    Circuit(Link.open(relay.or_port))
    relay.stop()


def test_a_long_step_back_stops_the_node_with_the_cause_and_it_starts_again(lab, clock):
    relay = clock.run(lab.node("relay"))
    clock.set(-120)
    assert relay.process.wait(120) == 2
    assert "has stopped because the host's clock stepped back by 120 s" in relay.log
    assert GRAMINE_SAYS not in relay.log
    assert time_of(clock.run(relay)) < time.time() - 110


def test_without_a_listener_a_node_runs_and_a_step_back_ends_it_with_the_cause(lab, clock):
    relay = clock.run(
        lab.node("relay"), sys.executable, ROOT / "tests/hosts/stepping.py", clock.file
    )
    assert "will end this enclave: seccomp refuses a listener" in relay.log
    Circuit(Link.open(relay.or_port))
    clock.set(-5)
    assert relay.process.wait(120) == 2
    assert GRAMINE_SAYS in relay.log
    assert_logs_step(relay, 5)


def test_a_signal_does_not_spoil_a_reading(lab):
    """Gramine would take what was on its stack for the time."""
    relay = Counted(lab.node("relay"), "unlisted").node
    enclave = processes.helper_and_enclave(relay.pid)[1]

    def waits_for_the_time():
        with open(f"/proc/{enclave}/syscall") as call:
            return call.read().startswith("96 ")

    for _ in range(3):
        os.kill(relay.pid, signal.SIGSTOP)
        wait_for(waits_for_the_time, "a call of gettimeofday")
        sleeps = processes.status_field([enclave], "voluntary_ctxt_switches")
        os.kill(enclave, signal.SIGCONT)
        wait_for(
            lambda n=sleeps: processes.status_field([enclave], "voluntary_ctxt_switches") > n + 1,
            "the signal",
        )
        os.kill(relay.pid, signal.SIGCONT)
        assert abs(time_of(relay) - time.time()) < 30
    relay.stop()


def send_burst(circuit):
    """Sends 30 cells in one write, and waits for the last hop's answer to the last."""
    cells, tls = [], circuit.link.tls
    circuit.link.tls = SimpleNamespace(sendall=cells.append)
    for _ in range(29):
        circuit.send(DROP)
    circuit.send(BEGIN, b"127.0.0.1:1\0", stream=1)
    circuit.link.tls = tls
    tls.sendall(b"".join(cells))
    assert circuit.receive()[0] == END


def test_without_a_tsc_a_relay_makes_at_most_three_times_the_exits(lab):
    neighbour, exits = lab.node("neighbour").start(), {}
    for tsc in ("usable", "faults"):
        relay = Counted(lab.node(tsc), tsc)
        circuit = Circuit(Link.open(relay.node.or_port)).extend(neighbour)
        before = relay.all_exits()
        for _ in range(30):
            send_burst(circuit)
        exits[tsc] = relay.all_exits() - before
        relay.node.kill()
    assert exits["faults"] <= 3 * exits["usable"], exits
