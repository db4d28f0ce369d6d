"""A gateway's units under systemd, from the first deploy to the last. The steps are in order."""

import pytest
from harness.fleet import fleet_in, in_order  # noqa: F401
from harness.tools import wait_for

FILTER, INTERFACE = "tunic-gateway-filter", "wg-quick@tunic0"
SWITCHES = "sysctl --all --pattern 'forward|redirects'"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with fleet_in(tmp_path_factory.mktemp("fleet")) as fleet:
        networks = ["203.0.113.0/28", "2001:db8:7::/64"]
        gate = fleet.add("gate", {"tunic_gateway_networks": networks})
        fleet.of("gate")["tunic_gateway_address"] = gate.address
        gate.allow_routing()
        fleet.found = gate.sh(SWITCHES).stdout
        yield fleet


@pytest.fixture
def gate(fleet):
    return fleet.hosts["gate"]


def is_as_found(fleet, gate):
    has_interface = gate.run("ip", "link", "show", "tunic0", check=False).returncode == 0
    rules = gate.run("nft", "list", "ruleset").stdout
    return not has_interface and not rules and gate.sh(SWITCHES).stdout == fleet.found


def serves(gate):
    return gate.sh(f"systemctl is-active {INTERFACE}; wg show tunic0", check=False).returncode == 0


def test_a_deploy_filters_and_then_forwards(fleet, gate):
    fleet.play("deploy")
    assert serves(gate)
    assert f"ip daddr {gate.address} meta l4proto" in gate.run("nft", "list", "ruleset").stdout
    switches = ["net.ipv4.conf.tunic0.forwarding", "net.ipv6.conf.all.forwarding"]
    assert gate.run("sysctl", "--values", *switches).stdout.split() == ["1", "1"]


def test_the_interface_ends_with_its_filter_and_comes_back_with_it(fleet, gate):
    gate.run("systemctl", "kill", "--signal=KILL", FILTER)
    wait_for(lambda: "Stopped wg-quick" in gate.journal(INTERFACE), "the interface to stop")
    wait_for(lambda: serves(gate), "the interface to come back")


def test_a_stop_leaves_the_host_as_it_was(fleet, gate):
    gate.run("systemctl", "stop", INTERFACE)
    wait_for(lambda: is_as_found(fleet, gate), "the filter to stop")


def test_there_is_no_interface_without_the_filter(fleet, gate):
    assert gate.run("wg-quick", "up", "tunic0", check=False).returncode != 0
    gate.run(
        "nft", "table inet tunic-gateway { chain input { type filter hook output priority 0; }; }"
    )
    assert "the filter does not load" in fleet.refusal("deploy")
    assert not serves(gate) and gate.sh(SWITCHES).stdout == fleet.found
    gate.run("nft", "flush", "ruleset")
    wait_for(lambda: serves(gate), "the next try")


def test_a_former_gateway_is_as_it_was(fleet, gate):
    del fleet.of("gate")["tunic_gateway_address"], fleet.of("gate")["tunic_gateway_networks"]
    fleet.of("gate")["tunic_instances"] = []
    fleet.play("deploy")
    assert is_as_found(fleet, gate)
    assert (
        gate.run(
            "find",
            "/etc",
            "/usr/local",
            "-name",
            "*filter*",
            "-newer",
            "/etc/recipe",
            "!",
            "-type",
            "d",
        ).stdout
        == ""
    )
