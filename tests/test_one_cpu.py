"""A test network fits on one CPU. test_admission.py shows that no other network does."""

import contextlib

import stem
from harness.tools import OUR_TOR, wait_for

NETWORK = "--authorities 1 --relays 3 --cpus one"

# What a client needs of TestingTorNetwork to use a network on loopback.
ON_LOOPBACK = [
    "EnforceDistinctSubnets 0",
    "ExtendAllowPrivateAddresses 1",
    "DirAllowPrivateAddresses 1",
]


def test_relays_on_one_cpu_are_no_family_and_share_circuits(net):
    relays = [net[f"relay{number}"] for number in (1, 2, 3)]
    cpus = {net.verify("--evidence", relay.dir / "output/evidence")["cpu"] for relay in relays}
    assert len(cpus) == 1
    net.assert_fetches(net["client1"])


def test_the_option_counts_for_nothing_outside_a_test_network(net):
    """Full descriptors leave the CPUs to the client's own check."""
    lines = ["UseMicrodescriptors 0", "PathSGXOnly 1", "TestingSGXOneCPU 1"]
    authorities = [line for line in net.tor_options if line.startswith("DirAuthority")]
    ordinary = net.outside("ordinary")
    ordinary.start(OUR_TOR, [*authorities, *ON_LOOPBACK, "SocksPort 0", *lines])
    testing = net.client("testing", lines=lines)

    def builds_a_path(client):
        with client.controller() as controller, contextlib.suppress(stem.ControllerError):
            return controller.new_circuit()

    ordinary.wait_log("Bootstrapped 75%")
    wait_for(lambda: builds_a_path(testing), "a circuit")
    assert not any(builds_a_path(ordinary) for _ in range(5))
