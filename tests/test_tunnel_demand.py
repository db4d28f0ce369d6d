"""A policy that demands a tunnel, and nodes that have none."""

from harness.lab import demanding_tunnel
from harness.tools import refusal, tunic, tunic_json, wait_for

FIX = "tunnel.toml"


def test_a_node_stops_at_the_demand_and_loses_nothing(lab):
    node = lab.node("relay").start()
    identity, address = node.status["identity"], f"127.0.0.1:{node.or_port}"
    lab.sign(demanding_tunnel("onion"))
    tunic("reload", node.dir)
    wait_for(lambda: lab.verify("--relay", address)["ok"], "its evidence")

    demand = lab.sign(lambda draft: draft.replace('["onion"]', '["relay"]'), out=lab.dir / "next")
    trust = ["--policy", demand, "--root", lab.root]
    assert tunic_json("verify", *trust, "--relay", address, check=False)["check"] == "tunnel"
    demand.replace(lab.policy)
    assert node.process.wait(60) != 0
    assert "the node stops: tunnel:" in node.log and FIX in node.log
    assert FIX in refusal("run", node.dir)

    lab.sign(lambda draft: draft.replace('["relay"]', '["onion"]'))
    assert node.start().status["identity"] == identity


def test_a_node_that_is_born_under_the_demand_verifies_and_does_not_serve(lab):
    lab.sign(demanding_tunnel("relay"))
    node = lab.node("relay")
    assert lab.verify("--evidence", node.dir / "output/evidence")["ok"]
    assert FIX in refusal("run", node.dir)
