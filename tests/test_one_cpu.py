"""A test network fits on one CPU. test_admission.py shows that no other network does."""

import os
import signal

import pytest
from harness.lab import adding_tor_options, setting
from harness.processes import is_running
from harness.tools import OUR_TOR, free_port, wait_for

NETWORK = "--authorities 1 --relays 3 --cpus one"
FOUNDERS = ["auth1", "relay1", "relay2", "relay3"]
UNSEEN = "cpu-limit: it has not lately shown its CPU"


def test_relays_on_one_cpu_are_no_family_and_share_circuits(net):
    relays = [net[f"relay{number}"] for number in (1, 2, 3)]
    cpus = {net.verify("--evidence", relay.dir / "output/evidence")["cpu"] for relay in relays}
    assert len(cpus) == 1
    net.assert_fetches(net["client1"])


def test_only_a_test_network_can_ask_for_that(net):
    lines = ["DisableNetwork 1", "SocksPort 0", "TestingSGXOneCPU 1"]
    assert "Ignoring TestingSGXOneCPU" in net.outside("ordinary").start(OUR_TOR, lines).log
    assert "Ignoring TestingSGXOneCPU" not in net["client1"].log


def wait_refusal(net, relay, cause):
    def is_refused():
        assert "SGX" not in net.flags(relay)
        return f"Refused relay {relay.name} ${relay.fingerprint}: {cause}" in net["auth1"].log

    wait_for(is_refused, f"{cause} for {relay.name}")


@pytest.fixture(scope="module")
def limited(net):
    """The CPU has one free place, and only the limit makes the authority dial or ask a relay."""

    def edit(draft):
        draft = adding_tor_options("AuthDirTestReachability 0")(draft)
        return setting("max_relays_per_cpu", len(FOUNDERS) + 1)(draft).replace(
            "LinkSGXOnly 1", "LinkSGXOnly 0"
        )

    net.sign(edit)
    net["auth1"].wait_log("Now under policy version 2")


@pytest.fixture(scope="module")
def newcomers(net, limited):
    """Two more relays. The one that comes first for a place publishes a port that is closed."""
    made = [net.node(f"new{number}", cpu=net["relay1"].dir / "cpu.json") for number in (1, 2)]
    hiding, honest = sorted(made, key=lambda relay: relay.fingerprint)
    lines = [line + " NoAdvertise" * line.startswith("ORPort") for line in hiding.relay_lines()]
    hiding.write_torrc([*lines, f"ORPort 127.0.0.1:{free_port()} NoListen"])
    return hiding.start(), honest


def test_a_relay_that_takes_no_link_gets_no_flag_yet_takes_a_place(net, newcomers):
    hiding, honest = newcomers
    wait_refusal(net, hiding, UNSEEN)
    wait_refusal(net, honest.start(), "cpu-limit: its CPU runs as many relays")
    net.sign(setting("max_relays_per_cpu", len(FOUNDERS) + 2))
    net.wait_flag(honest)


def test_a_restarted_authority_gives_relays_time_to_show_their_cpu_and_no_more(net, newcomers):
    authority, vanishing = net["auth1"], net["relay3"]
    os.kill(authority.pid, signal.SIGTERM)
    wait_for(lambda: not is_running(authority.pid), "the authority to stop")
    os.kill(vanishing.pid, signal.SIGKILL)
    since = len(authority.log)
    net.started.append(authority)
    authority.start().wait_log("Published ns consensus", since)
    listed = net.document().routers
    assert all("SGX" in listed[net[name].fingerprint].flags for name in FOUNDERS)

    net.wait_flag(vanishing, present=False)
    assert f"${vanishing.fingerprint}: {UNSEEN}" in authority.log
    for name in FOUNDERS[:-1]:
        assert f"Refused relay {name} " not in authority.log
