"""A node's tunnel key, and its admission to a stock WireGuard interface. No traffic flows here."""

import contextlib
import json
import shutil

import pytest
from harness.gateway import Gateway
from harness.lab import withdrawing
from harness.namespace import Namespace, Unavailable
from harness.node import claims_in, evidence_in
from harness.tools import IMAGE, PLATFORM, is_listening, refusal, tunic
from harness.tunnel import GATEWAY, INNER, INNER6, WireGuard

ADMITTED = ("admitted", None)


@pytest.fixture
def gateway(lab, tmp_path):
    with contextlib.ExitStack() as stack:
        try:
            outside = Namespace(stack, own_run=True)
            wireguard = WireGuard(outside, tmp_path / "wg.log", "192.0.2.1:51820", f"{GATEWAY}/24")
        except Unavailable as cause:
            pytest.skip(str(cause))
        yield Gateway(lab, wireguard, tmp_path / "gateway")


def test_the_interface_follows_the_list_and_keeps_other_peers(lab, gateway):
    stranger = gateway.wireguard.new_keys()[1]
    gateway.wireguard.add_peer(stranger, "203.0.113.0/24")
    others = gateway.peers()
    node = lab.node("relay")
    key = gateway.assign(node, INNER, INNER6)

    assert f"Would add the peer {key}" in gateway.sync("--dry-run")
    assert gateway.peers() == others
    assert "SIMULATED" in gateway.sync()
    assert gateway.peers() == others | {key: {f"{INNER}/32", f"{INNER6}/128"}}
    assert not json.loads(gateway.sync("--json"))["changed"]

    gateway.wireguard.add_peer(key, "198.51.100.0/24")
    gateway.assign(node, "198.51.100.9")
    gateway.sync("--metrics", gateway.dir / "metrics")
    assert gateway.peers() == others | {key: {"198.51.100.9/32"}}
    metrics = (gateway.dir / "metrics").read_text().splitlines()
    assert 'tunic_gateway_peer{interface="wg0",node="relay"} 1' in metrics
    assert 'tunic_gateway_handshake_timestamp_seconds{interface="wg0",node="relay"} 0' in metrics

    gateway.nodes.clear()
    gateway.sync()
    assert gateway.peers() == others


def test_a_peer_goes_when_it_is_refused_and_stays_when_it_cannot_be_checked(lab, gateway):
    revoked = lab.node("revoked")
    keys = [gateway.assign(lab.node("relay"), INNER), gateway.assign(revoked, INNER6)]
    gateway.sync()
    for file, check in [(lab.policy, "policy"), (lab.collateral, "collateral")]:
        hidden = file.rename(file.with_suffix(".hidden"))
        assert set(gateway.verdicts(status=2).values()) == {("unchecked", check)}
        assert set(gateway.peers()) == set(keys)
        hidden.rename(file)

    # A host gains nothing by withholding its evidence.
    (gateway.dir / "revoked").write_text("")
    assert gateway.verdicts(status=2)["revoked"] == ("unchecked", "no-evidence")
    lab.simulate("revoke", "--cpu", revoked.dir / "cpu.json")
    lab.issue_collateral()
    assert gateway.verdicts(status=1) == {"relay": ADMITTED, "revoked": ("refused", "revoked")}
    assert set(gateway.peers()) == {keys[0]}

    lab.sign(withdrawing(lab.measure(IMAGE)))
    assert gateway.verdicts(status=2)["relay"] == ("refused", "measurement")
    assert not gateway.peers()


def test_an_offer_is_for_one_gateway_and_names_no_identity(lab, gateway):
    node = lab.node("onion", "onion", ["HiddenServiceDir web", "HiddenServicePort 80"])
    key = gateway.assign(node, INNER)
    offer = gateway.dir / "onion"
    assert node.claims["onion_addresses"]
    assert not {"onion_addresses", "relay", "tunnel"} & set(claims_in(evidence_in(offer)))
    shown = tunic("verify", *lab.trust, "--evidence", offer).stdout
    assert f"offers tunnel      {key}" in shown and gateway.wireguard.public_key in shown
    assert f"inner address      {INNER}" in shown

    gateway.wireguard.set_key(gateway.wireguard.new_keys()[0])
    assert gateway.verdicts(status=1) == {"onion": ("refused", "keys")}
    assert not gateway.peers()


def write_inner_torrc(node, *more):
    node.write_torrc([f"ORPort {INNER}:9001", "SocksPort 0", *more])


def test_the_key_outlasts_a_handover_but_not_what_could_have_leaked_it(lab, gateway):
    old, new = lab.node("old"), lab.folder("relay")
    write_inner_torrc(old)
    first = gateway.assign(old, INNER)
    tunic("handover", old.dir, new.dir)
    gateway.nodes = {"relay": [INNER]}
    assert gateway.collect_offer(lab.follow(new)) == first
    gateway.sync()

    lab.simulate("set-tcb", "--cpu", new.dir / "cpu.json", "--tcb-level", 6)
    second = gateway.collect_offer(new)
    shutil.copy(gateway.dir / "relay", gateway.dir / "copier")
    gateway.nodes["copier"] = ["198.51.100.9"]
    assert gateway.verdicts(status=1) == {"relay": ADMITTED, "copier": ("refused", "keys")}
    assert second != first and gateway.peers() == {second: {f"{INNER}/32"}}
    del gateway.nodes["copier"]

    version = new.status["policy_version"] + 1
    lab.sign(lambda draft: draft.replace("policy_version = 0", f"policy_version = {version}"))
    assert gateway.verdicts(status=1) == {"relay": ("refused", "origin")}
    third = gateway.collect_offer(new)
    gateway.sync()
    assert third not in (first, second) and set(gateway.peers()) == {third}


def test_a_node_outside_the_tunnel_claims_none_until_it_is_restarted(lab, gateway):
    node = lab.node("relay").start()
    gateway.assign(node, INNER)
    assert gateway.verdicts() == {"relay": ADMITTED}
    assert "needs a restart" in refusal("reload", node.dir)
    assert not {"tunnel", "tunnel_offer"} & set(node.claims) and not node.status["tunnel"]

    shutil.copy(node.dir / "output/evidence", gateway.dir / "relay")
    assert gateway.verdicts(status=1) == {"relay": ("refused", "keys")}


def test_a_node_that_cannot_join_does_not_run(lab, gateway):
    node = lab.node("relay")
    write_inner_torrc(node)
    gateway.assign(node, INNER)

    def failure(*options):
        done = tunic("run", node.dir, *options, check=False, timeout=120)
        assert done.returncode != 0
        return done.stderr

    assert "start `tunic-forwarder`" in failure()
    resolver = node.dir / "resolv.conf"
    write_inner_torrc(node, "ExitRelay 1", f"ServerDNSResolvConfFile {resolver}")
    for server in ["127.0.0.53", f"{GATEWAY}:53"]:
        resolver.write_text(f"nameserver {server}\n")
        assert ("will resolve no name" in failure()) == server.startswith("127.")
    write_inner_torrc(node, "ExitRelay auto", "ReducedExitPolicy 0")
    assert "will resolve no name" not in failure()
    assert "needs the socket helper" in failure("--no-socket-helper")

    # The enclave goes by the staged settings, with or without `tunic run`.
    # Gramine's manifest loads the socket layer, which then refuses.
    missing = "socket layer is not loaded" if PLATFORM == "native" else "socket helper is missing"
    assert node.launch_bare().process.wait(120) != 0
    assert missing in node.log and "Opening" not in node.log
    assert not is_listening(node.or_port)

    (node.dir / "tunnel.toml").write_text("addresses = []")
    assert "tunnel.toml is refused" in refusal("run", node.dir)
    (node.dir / "tunnel.toml").unlink()
    (node.dir / "tunnel.toml").symlink_to("lost")
    assert "cannot read the tunnel's settings" in failure()
