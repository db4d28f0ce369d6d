"""What the controller refuses about forwarders, gateways and web nodes, without hosts."""

import tomllib
from types import SimpleNamespace

import pytest
from harness.collection import HOSTILE, plugin
from harness.web import NAME, NEW_KEY, Authority, openssl

FleetError = plugin("module_utils.system").FleetError
Instance, records = plugin("plugin_utils.instances").Instance, plugin("plugin_utils.records")
tunnels, web = plugin("plugin_utils.tunnels"), plugin("plugin_utils.web")

VARIABLES = {
    "gateway_address": "198.51.100.1",
    "gateway_port": 51820,
    "gateway_networks": ["203.0.113.0/28"],
    "gateway_resolvers": None,
    "gateway_reachable": [],
    "forwarder_address": "192.0.2.2/24",
    "forwarder_router": "192.0.2.1",
    "forwarder_interface": "eth1",
    "forwarder_pci": None,
    "forwarder_drivers": [],
    "forwarder_cpu": 0,
}
SURVEY = {"addresses": ["192.0.2.9"], "interfaces": ["eth1"], "vfio_devices": [], "cpus": [0]}
RELAY = Instance("a", address="203.0.113.1", tunnel_gateway="g", tunnel_port=51821)


def problems(**changes):
    try:
        gateway = tunnels.gateway_in(VARIABLES | changes)
        forwarder = tunnels.forwarder_in(VARIABLES | changes)
    except FleetError as error:
        return [str(error)]
    of_host = tunnels.host_problems(gateway, forwarder, SURVEY)
    return [*of_host, *tunnels.instance_problems(RELAY, forwarder, gateway)]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({}, None),
        ({"gateway_address": None}, "must be a host with tunic_gateway_address"),
        ({"gateway_address": "gate.example.org"}, "not an IPv4 address"),
        ({"gateway_port": 0}, "no port"),
        ({"gateway_networks": None}, "none is given"),
        ({"gateway_networks": ["203.0.113.1/28"]}, "has host bits set"),
        ({"gateway_networks": ["fe80::%a;reboot/64"]}, "has a zone"),
        ({"gateway_networks": ["203.0.113.16/28"]}, "outside the tunic_gateway_networks"),
        ({"gateway_networks": ["203.0.113.0/28", "192.0.2.8/29"]}, "would cut it off"),
        ({"gateway_networks": ["203.0.113.0/28", "192.0.2.0/30"]}, "routed into itself"),
        ({"gateway_resolvers": ["10.0.0.53", "fd00::53"]}, None),
        ({"gateway_resolvers": ["0.0.0.0/0"]}, "one of tunic_gateway_resolvers"),
        ({"gateway_resolvers": ["fe80::1%a accept"]}, "one of tunic_gateway_resolvers"),
        ({"gateway_reachable": ["10.0.0.1/8"]}, "tunic_gateway_reachable must list prefixes"),
        ({"forwarder_address": None}, "needs tunic_forwarder_address"),
        ({"forwarder_address": "192.0.2.2"}, "its prefix length"),
        ({"forwarder_address": "192.0.2.9/24"}, "an address of its own"),
        ({"forwarder_router": None}, "set tunic_forwarder_router"),
        ({"forwarder_router": "198.51.100.9"}, "is outside 192.0.2.2/24"),
        ({"forwarder_interface": "eth1 -d x.so"}, "such as eth1"),
        ({"forwarder_interface": "eth2"}, "no interface eth2"),
        ({"forwarder_pci": "0000:03:00.0"}, "set one of"),
        ({"forwarder_pci": "0000:03:00.0", "forwarder_interface": None}, "not bound to vfio-pci"),
        ({"forwarder_drivers": ["/tmp/x.deb"]}, "librte-"),
        ({"forwarder_cpu": 9}, "no CPU 9"),
    ],
)
def test_bad_variables_are_refused_with_their_fix(changes, problem):
    assert [problem in found for found in problems(**changes)] == ([True] if problem else [])


@pytest.mark.parametrize(
    ("instance", "terms", "key", "problem"),
    [
        (Instance("a"), None, None, None),
        (Instance("a"), {"roles": ["onion"], "gateways": []}, None, None),
        (Instance("a"), {"roles": ["relay"], "gateways": []}, None, "give a a tunnel_gateway"),
        (RELAY, {"roles": ["relay"], "gateways": []}, None, None),
        (RELAY, {"roles": ["relay"], "gateways": ["k"]}, "k", None),
        (RELAY, {"roles": ["relay"], "gateways": ["k"]}, "other", "add other to tunnel.gateways"),
        (RELAY, {"roles": ["relay"], "gateways": ["k"]}, None, "has no key yet"),
    ],
)
def test_no_node_gets_a_policy_under_which_it_would_stop(instance, terms, key, problem):
    policy, gateway = {"version": 2, "tunnel": terms}, key and {"public_key": key}
    found = tunnels.policy_problems(instance, policy, gateway)
    assert [problem in text for text in found] == ([True] if problem else [])


@pytest.mark.parametrize(
    ("listed", "fields", "problem"),
    [
        ([("a", "203.0.113.1")], {}, None),
        ([("b", " 203.0.113.1")], {}, "which b has"),
        ([], {"tunnel": {"addresses": ["203.0.113.1"]}}, "which left has"),
        ([], {"tunnel": {"addresses": ["203.0.113.1"]}, "removed": True}, None),
        ([], {"ports": {"tunnel_port": 51821}}, "as left does"),
    ],
)
def test_an_address_or_a_port_has_one_node(tmp_path, listed, fields, problem):
    held = records.Records(tmp_path)
    held.put(records.Record("left", "alpha", "relay", {}, "born", **fields))
    found = tunnels.clashes("alpha", [RELAY], held, listed)
    assert [problem in text for text in found] == ([True] if problem else [])


@pytest.mark.parametrize("text", [HOSTILE, "\x7f\0\r", "🧅", '"""\n[gateway]'])
def test_any_text_is_one_toml_value(text):
    table = {"inner": {"names": [text]}, "files": text}
    assert tomllib.loads(plugin("module_utils.text").toml(table)) == table


OWN = {"ok": True, "fingerprint": "AA", "role": "relay", "claims": {"tunnel": {"key": "k"}}}
OFFER = {"ok": True, "claims": {"tunnel_offer": {"key": "k"}}}


@pytest.mark.parametrize(
    ("evidence", "offer", "problem"),
    [
        ({"fingerprint": "BB"}, {}, "not that of the running a"),
        ({"claims": {}}, {}, "not that of the running a"),
        ({}, {"claims": {"tunnel_offer": {"key": "other"}}}, "not that of the running a"),
        ({}, {"ok": False, "check": "signature", "detail": ""}, "refused .signature"),
    ],
)
def test_a_host_cannot_claim_an_address_for_another_enclave(evidence, offer, problem):
    step = object.__new__(plugin("action.offers").ActionModule)
    step.controller = SimpleNamespace(verify=lambda verdict: verdict)
    record = records.Record("a", "alpha", "relay", {"relay": {"fingerprint": "aa"}}, "born")
    step.judge_offer(record, {"problem": None, "evidence": OWN, "tunnel_offer": OFFER})
    node = {"problem": None, "evidence": OWN | evidence, "tunnel_offer": OFFER | offer}
    with pytest.raises(FleetError, match=problem):
        step.judge_offer(record, node)


def judge_onion(owner):
    step = object.__new__(plugin("action.offers").ActionModule)
    step.controller = SimpleNamespace(verify=lambda verdict: verdict)
    identity = {"relay": None, "onion_services": {"web": "ours.onion"}}
    evidence = OWN | {"fingerprint": None, "role": "onion"}
    node = {"problem": None, "evidence": evidence, "tunnel_offer": OFFER}
    node["tunnel_owner"] = owner and evidence | {"claims": owner}
    return step.judge_offer(records.Record("a", "alpha", "onion", identity, "born"), node)


def test_nor_for_another_onion_enclave():
    assert judge_onion({"onion_addresses": ["ours.onion"], "tunnel": {"key": "k"}}) is None
    for owner in [
        {"onion_addresses": ["theirs.onion"], "tunnel": {"key": "k"}},
        {"onion_addresses": ["ours.onion"], "tunnel": {"key": "other"}},
        # The evidence of `tunic init`, and that of a running node.
        {"onion_addresses": ["ours.onion"]},
        {"tunnel": {"key": "k"}},
    ]:
        with pytest.raises(FleetError, match="not that of the running a"):
            judge_onion(owner)


@pytest.mark.parametrize("held", [{}, {"a": {"key": None}}, {"a": {"key": "j"}, "b": {"key": "k"}}])
def test_an_onion_node_that_shows_no_owner_can_only_keep_its_peer(monkeypatch, held):
    peers, unproven = plugin("modules.peers"), {"a": judge_onion(None)}
    monkeypatch.setattr(peers.gateway, "sync", lambda: {"a": {"key": "k"}})
    peers.require_held(unproven)
    monkeypatch.setattr(peers.gateway, "sync", lambda: held)
    with pytest.raises(FleetError, match="a has a new tunnel key"):
        peers.require_held(unproven)


def test_another_web_nodes_evidence_or_folder_is_not_the_one_on_record():
    identity = {"relay": None, "onion_services": {}, "tls_key": "aa"}
    record = records.Record("a", "alpha", "web", identity, "born")
    for key, is_it in [("aa", True), ("bb", False)]:
        verdict = {"fingerprint": None, "role": "web", "claims": {"tls_key": key}}
        assert record.is_named_in(verdict) == is_it
        assert record.is_identity_of({"identity": identity | {"tls_key": key}}) == is_it


SITE = Instance("site", "web", address="192.0.2.9", web={"names": [NAME], "port": 443})


@pytest.mark.parametrize(
    ("fields", "absent", "is_refused"),
    [
        ({"tunnel": {"gateway": "g"}}, "g", True),
        ({"listed_at": ["g"]}, "g", True),
        ({"tunnel": {"gateway": "g"}}, "other", False),
        ({"tunnel": {"gateway": "g"}, "removed": True}, "g", False),
        ({}, "g", False),
    ],
)
def test_a_roll_does_not_start_without_its_gateways(tmp_path, fields, absent, is_refused):
    held = records.Records(tmp_path)
    held.put(records.Record("a", "alpha", "relay", {}, "born", **fields))
    assert any(tunnels.roll_problems("alpha", held, {absent})) == is_refused
    assert not any(tunnels.roll_problems("beta", held, {absent}))


@pytest.fixture
def request_file(tmp_path):
    asked = ["-subj", "/CN=x", "-addext", f"subjectAltName=DNS:{NAME}", "-keyout", tmp_path / "key"]
    openssl("req", "-new", *NEW_KEY, *asked, "-out", tmp_path / "site.csr")
    return tmp_path / "site.csr"


def key_in(request_file):
    return web.key_of(web.x509.load_pem_x509_csr(request_file.read_bytes()))


def test_only_a_request_from_the_verified_key_for_these_names_is_saved(request_file):
    text, key = request_file.read_text(), key_in(request_file)
    assert web.require_request_for(key, SITE, f"from the host\n{text}") == text
    for wrong, problem in [
        (("0" * 64, SITE, text), "not from the key"),
        ((key, Instance("site", web={"names": ["other.test"]}), text), "for other names"),
        ((key, SITE, None), "gave no certificate request"),
    ]:
        with pytest.raises(FleetError, match=problem):
            web.require_request_for(*wrong)


def test_a_chain_is_taken_as_people_save_it_but_only_for_the_nodes_key(tmp_path, request_file):
    settings, file = {"web_certificates": tmp_path}, tmp_path / "site.pem"
    assert "chain.pem" not in web.files_of(SITE, web.chain_of(SITE, settings))
    chain = Authority(tmp_path / "ca").sign(request_file)
    file.write_bytes(b"\xef\xbb\xbfsubject=x\r\n" + (chain * 2).replace(b"\n", b"\r\n").rstrip())
    web.require_chain_for(key_in(request_file), SITE, settings)
    assert web.files_of(SITE, web.chain_of(SITE, settings))["chain.pem"] == chain.decode()
    with pytest.raises(FleetError, match="does not start with a certificate for the key"):
        web.require_chain_for("0" * 64, SITE, settings)
    file.write_bytes(request_file.read_bytes())
    with pytest.raises(FleetError, match="not a chain of PEM certificates"):
        web.require_chain_for(key_in(request_file), SITE, settings)
