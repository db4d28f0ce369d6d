"""A test network fits on one CPU. test_admission.py shows that no other network does."""

from harness.tools import OUR_TOR

NETWORK = "--authorities 1 --relays 3 --cpus one"


def test_relays_on_one_cpu_are_no_family_and_share_circuits(net):
    relays = [net[f"relay{number}"] for number in (1, 2, 3)]
    cpus = {net.verify("--evidence", relay.dir / "output/evidence")["cpu"] for relay in relays}
    assert len(cpus) == 1
    net.assert_fetches(net["client1"])


def test_only_a_test_network_can_ask_for_that(net):
    lines = ["DisableNetwork 1", "SocksPort 0", "TestingSGXOneCPU 1"]
    assert "Ignoring TestingSGXOneCPU" in net.outside("ordinary").start(OUR_TOR, lines).log
    assert "Ignoring TestingSGXOneCPU" not in net["client1"].log
