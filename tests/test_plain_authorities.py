"""Our relays among Debian's authorities, as on the public network."""

from harness.tools import DEBIAN_TOR, tunic, wait_for

NETWORK = "--plain-authorities --relays 4 --with plain,tampered,debug,replay"
HONEST = {"relay1", "relay2", "relay3", "relay4"}


def descriptors(net):
    names = [*HONEST, "plain1", "tampered1", "debug1", "replay1"]

    def everyone():
        text = net.directory("server/all")
        return all(f"router {name} ".encode() in text for name in names) and text

    (net.dir / "descriptors").write_bytes(wait_for(everyone, "every descriptor"))
    return net.dir / "descriptors"


def test_our_relays_carry_traffic_without_a_flag(net):
    assert "SGX" not in net.document().known_flags
    assert "Running" in net.flags(net["relay1"])
    net.assert_fetches(net["client1"], net.onion_url)


def test_published_descriptors_tell_the_enclaves_from_the_rest(net):
    relays = {r["nickname"]: r for r in net.verify("--descriptors", descriptors(net))["relays"]}
    assert {name for name, relay in relays.items() if relay["ok"]} == HONEST
    refused = {name: relays[name]["check"] for name in ("plain1", "tampered1", "debug1", "replay1")}
    assert list(refused.values()) == ["no-evidence", "measurement", "debug", "keys"]


def test_a_plain_tor_can_use_the_node_list(net):
    node_list = tunic("verify", "--policy", net.policy, "--descriptors", descriptors(net)).stdout
    client = net.client("picky", DEBIAN_TOR, node_list.splitlines())
    net.assert_fetches(client)
    with client.controller() as controller:
        used = [c for c in controller.get_circuits() if c.status == "BUILT"]
    used = [c for c in used if not {"ONEHOP_TUNNEL", "IS_INTERNAL"} & set(c.build_flags)]
    assert used
    assert {name for circuit in used for _, name in circuit.path} <= HONEST
