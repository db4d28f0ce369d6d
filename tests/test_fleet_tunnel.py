"""A relay and a web node on secureTCP, behind a gateway. The steps are in order.

The test is the Internet: it has a route to the nodes' addresses through the gateway, and the
nodes' host has none of them.
"""

import json
import subprocess

import pytest
from harness import hosts, releases
from harness.fleet import GATEWAY, fleet_in, in_order  # noqa: F401
from harness.monitoring import panels_of, verdicts, wait_equal
from harness.node import claims_in, evidence_in
from harness.prometheus import RULES, exporter, prometheus
from harness.tools import tunic, wait_for
from harness.web import NAME, Authority

NETWORK, RELAY, SITE = "203.0.113.0/28", "203.0.113.1", "203.0.113.2"
ONION = "203.0.113.3"
PAGE = "".join(f"line {number}\n" for number in range(30_000))
NOBODY = f"DirAuthority nobody orport=1 v3ident={'A' * 40} {GATEWAY}:2 {'B' * 40}"
FAILS_AS_NEW = "[Service]\nExecStartPre=sh -c '! dpkg-query -W tunic-forwarder | grep -F 0.2.0'\n"


def add_host(fleet, name, forwarder_address, instances):
    variables = {
        "tunic_forwarder_interface": "eth0",
        "tunic_forwarder_address": forwarder_address,
        "tunic_tunnel_gateway": "gate",
        "tunic_instances": instances,
    }
    fleet.add(name, variables).write("/srv/site/index.html", PAGE)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with fleet_in(tmp_path_factory.mktemp("fleet")) as fleet:
        if not fleet.release.forwarder.exists():
            pytest.skip("the forwarder is not built: run `make deb`")
        fleet.set_tor_options([*fleet.tor_options, NOBODY])
        fleet.accept_web(fleet.release)
        fleet.authority = Authority(fleet.dir / "ca")
        gate = fleet.add("gate", {"tunic_gateway_networks": [NETWORK]})
        gate.allow_routing()
        fleet.of("gate")["tunic_gateway_address"] = gate.address
        hosts.call("ip", "route", "add", NETWORK, "via", gate.address)
        site = {"names": [NAME], "files": "/srv/site"}
        instances = [
            {"name": "relay", "address": RELAY, "family": ""},
            {"name": "site", "address": SITE, "role": "web", "web": site},
        ]
        add_host(fleet, "alpha", "10.77.0.200/24", instances)
        yield fleet


def peers(fleet):
    return sorted(
        fleet.hosts["gate"].run("wg", "show", "tunic0", "allowed-ips").stdout.split()[1::2]
    )


def fetch(fleet):
    """The page, as a browser that trusts the CA gets it."""
    way = ["--noproxy", "*", "--resolve", f"{NAME}:443:{SITE}", "--max-time", "60"]
    command = ["curl", "-sSf", "--cacert", fleet.authority.root, *way, f"https://{NAME}/"]
    return subprocess.run(command, capture_output=True, text=True).stdout


def verify(fleet, *subject):
    trust = [*fleet.trust, "--collateral", fleet.dir / "records/collateral.json"]
    return json.loads(tunic("verify", *subject, *trust, "--json").stdout)


def status(host):
    return verdicts(json.loads(host.run("tunic", "status", "--json", check=False).stdout))


def test_check_mode_predicts_a_first_deploy(fleet):
    assert "iface=eth0" in fleet.play("deploy", "--check", "--diff").output
    assert not any(host.path("/etc/tunic").exists() for host in fleet.hosts.values())


def test_deploy_brings_both_up_behind_the_gateway(fleet):
    output = " ".join(fleet.play("deploy").output.split())
    assert output.count("verified, SIMULATED") == 2 and "site has no chain yet" in output
    assert peers(fleet) == [f"{RELAY}/32", f"{SITE}/32"]
    assert verify(fleet, "--relay", f"{RELAY}:9001")["fingerprint"] == fleet.fingerprint("relay")
    alpha, gate = fleet.hosts["alpha"], fleet.hosts["gate"]
    assert "203.0.113." not in alpha.sh("ss -antu; ip address; ip route").stdout
    alpha.run("systemd-analyze", "security", "--threshold=25", "tunic-forwarder.service")
    assert "librte" not in gate.run("dpkg", "--list").stdout


def test_a_signed_chain_is_installed_and_nothing_else_changes(fleet):
    folder, starts = fleet.dir / "records/certificates", fleet.starts()
    assert fetch(fleet) == ""
    (folder / "site.pem").write_bytes(fleet.authority.sign(folder / "site.csr", days=20))
    assert fleet.play("deploy").changed == 1
    assert fetch(fleet) == PAGE and fleet.starts() == starts


def test_a_chain_that_the_node_refuses_fails_the_deploy_and_the_old_one_stays(fleet):
    file = fleet.dir / "records/certificates/site.pem"
    good = file.read_bytes()
    file.write_bytes(fleet.authority.sign(file.with_suffix(".csr"), days=-1))
    assert "chain.pem is refused: it expired" in fleet.refusal("deploy", "--limit", "alpha")
    # A node that starts keeps its earlier chain, and no command fails.
    fleet.hosts["alpha"].run("systemctl", "stop", "tunic@site")
    assert f"site has refused {file}" in fleet.refusal("deploy", "--limit", "alpha")
    wait_for(lambda: fetch(fleet) == PAGE, "the page")
    file.write_bytes(good)
    assert fleet.play("deploy", "--limit", "alpha").changed == 1


def test_a_unit_that_does_not_start_has_its_log_quoted(fleet):
    alpha, drop_in = fleet.hosts["alpha"], "/run/systemd/system/tunic@site.service.d/fail.conf"
    alpha.write(drop_in, "[Service]\nExecStartPre=sh -c 'echo the disk is full; exit 1'\n")
    alpha.sh("systemctl daemon-reload; systemctl stop tunic@site")
    assert "the disk is full" in fleet.refusal("deploy", "--limit", "alpha")
    alpha.sh(f"rm {drop_in}; systemctl daemon-reload; systemctl restart tunic@site")
    wait_for(lambda: fetch(fleet) == PAGE, "the page")


def test_the_units_bring_back_the_forwarder_and_a_lost_peer(fleet):
    alpha, gate = fleet.hosts["alpha"], fleet.hosts["gate"]
    alpha.run("systemctl", "stop", "tunic-forwarder")
    assert ("TunicForwarderDown", "alpha") in status(alpha)
    alpha.run("systemctl", "start", "tunic-forwarder")
    assert fetch(fleet) == PAGE
    # The idle site would learn of its lost session only as it renews its keys, minutes later.
    gate.sh(f"wg set tunic0 peer $(wg show tunic0 allowed-ips | grep {RELAY}/ | cut -f1) remove")
    gate.run("systemctl", "restart", "tunic-gateway")
    assert len(peers(fleet)) == 2 and status(gate) == set()


def test_every_panel_of_the_tunnels_gets_data(fleet):
    folder = fleet.dir / "textfiles"
    folder.mkdir()
    texts = []
    for host in fleet.hosts.values():
        host.run("systemctl", "start", "tunic-status.service")
        texts += host.read("/var/lib/tunic-status/tunic.prom").splitlines(keepends=True)
    wanted = ("tunic_tunnel_", "tunic_forwarder_", "tunic_gateway_")
    (folder / "all.prom").write_text("".join(line for line in texts if line.startswith(wanted)))
    with exporter(folder) as address:
        job = {"job_name": "tunic", "static_configs": [{"targets": [address]}]}
        config = {"rule_files": [RULES], "scrape_configs": [job]}
        with prometheus(fleet.dir / "prometheus", config) as server:
            board = panels_of("tunnels") - {"tunnels: Alerts"}
            wait_equal(lambda: server.empty_panels("relay") & board, set(), "the empty panels")
            assert server.query(f'tunic_forwarder_bytes_total{{direction="out"}} > {len(PAGE)}')
            assert len(server.query("tunic_tunnel_up == 1")) == 2


def test_an_onion_node_gets_its_peer_by_evidence_that_the_gateway_never_sees(fleet):
    services = [{"name": "web", "ports": ["80"]}]
    onion = {"name": "onion", "address": ONION, "role": "onion", "services": services}
    fleet.of("alpha")["tunic_instances"].append(onion)
    fleet.play("deploy", "--limit", "alpha")
    assert f"{ONION}/32" in peers(fleet)
    output = fleet.hosts["alpha"].path("/var/lib/tunic/onion/current/output")
    offer = fleet.hosts["gate"].path("/etc/tunic/offers/onion")
    owner, running, offered = (
        claims_in(evidence_in(file))
        for file in (output / "tunnel-owner", output / "evidence", offer)
    )
    assert owner["onion_addresses"] == [fleet.record("onion")["identity"]["onion_services"]["web"]]
    assert owner["tunnel"]["key"] == offered["tunnel_offer"]["key"]
    assert "onion_addresses" not in running | offered


def test_a_removed_node_is_struck_off_at_a_gateway_outside_the_play(fleet):
    fleet.play("remove", "--limit", "alpha", tunic_remove="relay,onion")
    assert peers(fleet) == [f"{SITE}/32"] and fleet.record("relay")["listed_at"] == []
    del fleet.of("alpha")["tunic_instances"][::2]


def assert_serves(fleet, key, release):
    """Browsers get the page, and they and the gateway are shown that build."""
    wait_for(lambda: fetch(fleet) == PAGE, "the page")
    measurement = release.measurement(image="image-web")
    verdict = verify(fleet, "--https", f"{SITE}:443")
    assert (verdict["tls_key"], verdict["measurement"]) == (key, measurement)
    (fleet.dir / "offer").write_text(fleet.hosts["gate"].read("/etc/tunic/offers/site"))
    assert verify(fleet, "--evidence", fleet.dir / "offer")["measurement"] == measurement


@pytest.fixture(scope="module")
def key(fleet):
    return fleet.record("site")["identity"]["tls_key"]


def forwarder_of(host):
    return host.run("dpkg-query", "-W", "tunic-forwarder").stdout.split()[1]


def test_an_upgrade_keeps_key_and_chain_and_shows_the_gateway_the_new_build(fleet, key):
    release = releases.variant(fleet.dir, "0.2.0", complete=True)
    fleet.accept_web(release)
    fleet.use(release)
    alpha = fleet.hosts["alpha"]
    drop_in = "/run/systemd/system/tunic-forwarder.service.d/fail.conf"
    alpha.write(drop_in, FAILS_AS_NEW)
    assert "runs its earlier forwarder again" in fleet.refusal("upgrade")
    assert forwarder_of(alpha) == fleet.release.version
    assert_serves(fleet, key, release)

    alpha.sh(f"rm {drop_in}; systemctl daemon-reload")
    fleet.play("upgrade")
    assert_serves(fleet, key, release)
    assert forwarder_of(alpha) == "0.2.0"


def test_a_rollback_does_the_same_for_the_old_build(fleet, key):
    # The gate needs a forwarder, and this one has failed only since the upgrade.
    alpha = fleet.hosts["alpha"]
    alpha.write("/usr/bin/tunic-forwarder.new", "")
    alpha.sh("mv /usr/bin/tunic-forwarder.new /usr/bin/tunic-forwarder")
    alpha.run("systemctl", "restart", "tunic-forwarder", check=False)
    fleet.play("rollback")
    assert forwarder_of(alpha) == fleet.release.version
    fleet.use(fleet.release)
    assert_serves(fleet, key, fleet.release)


def test_new_microcode_brings_a_new_tunnel_key_to_the_gateway(fleet, key):
    gate = fleet.hosts["gate"]
    before = gate.run("wg", "show", "tunic0", "peers").stdout
    tasks = fleet.microcode_update("alpha", "site")
    fleet.play("maintain", tunic_maintain_tasks=tasks, tunic_maintain_without_standby=True)
    assert gate.run("wg", "show", "tunic0", "peers").stdout != before
    assert_serves(fleet, key, fleet.release)


def test_a_standby_serves_the_same_certificate_at_the_same_address(fleet, key):
    add_host(fleet, "beta", "10.77.0.201/24", [])
    fleet.play("deploy")

    fleet.hosts.pop("alpha").destroy()
    lost = fleet.inventory["tunic"]["hosts"].pop("alpha")
    fleet.of("beta")["tunic_instances"] = lost["tunic_instances"]
    fleet.play("restore")
    assert_serves(fleet, key, fleet.release)
    assert peers(fleet) == [f"{SITE}/32"]
