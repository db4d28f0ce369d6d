"""A network that the last release has deployed, upgraded by its runbook. The steps are in order.

One host is upgraded by the old controller, and the other by the new one. Meanwhile the two builds
vote together and attest each other's links.
"""

import base64
import contextlib
import json
import os
import socket
import subprocess

import pytest
from harness import hosts, releases
from harness.firmware import public
from harness.fleet import GATEWAY, PATIENCE, WEB_PORT, fleet_in, in_order  # noqa: F401
from harness.lab import listing, withdrawing
from harness.node import claims_in, evidence_in
from harness.tools import DEBIAN_TOR, tunic, wait_for
from harness.web import NAME, Authority

NETWORK, INNER = "203.0.113.0/28", "203.0.113.1"
PORTS = [f"80 {GATEWAY}:{WEB_PORT}"]
PAGE = "The same page.\n"

SECRET = os.urandom(32)
# Replies of tor's SocksPort.
CONNECTED, LACKS_KEY = 0x00, 0xF4


def descriptor_key(key):
    return f"descriptor:x25519:{base64.b32encode(key).decode().rstrip('=')}"


def onion(name, clients=None, **more):
    service = {"name": "web", "ports": PORTS, "clients": clients}
    return {"name": name, "role": "onion", "services": [service], **more}


INSTANCES = {
    "alpha": [
        {"name": "auth-a", "role": "authority"},
        {"name": "exit-a", "exit": True},
        {"name": "relay"},
        {"name": "site", "role": "web", "web": {"names": [NAME], "files": "/srv/site"}},
    ],
    "beta": [
        {"name": "auth-b", "role": "authority"},
        {"name": "exit-b", "exit": True},
        onion("private", {"alice": descriptor_key(public(SECRET))}),
        onion("tunnelled", tunnel_gateway="gate", address=INNER),
    ],
}
HOMES = {entry["name"]: host for host, entries in INSTANCES.items() for entry in entries}
RELAYS = ["auth-a", "exit-a", "relay", "auth-b", "exit-b"]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder, previous = tmp_path_factory.mktemp("fleet"), releases.previous()
    with contextlib.ExitStack() as stack:
        with releases.as_command(previous):
            fleet = stack.enter_context(fleet_in(folder, previous))
        fleet.previous = previous
        fleet.next = releases.renamed(folder, f"{releases.VERSION}+next")
        # Relays of one family share no circuit.
        fleet.variables |= {"tunic_family": "", "tunic_options": {"NumCPUs": 1}}
        for name, instances in INSTANCES.items():
            fleet.add(name, {"tunic_instances": instances})
        fleet.hosts["alpha"].write("/srv/site/index.html", PAGE)
        fleet.of("beta")["tunic_forwarder_interface"] = "eth0"
        fleet.of("beta")["tunic_forwarder_address"] = "10.77.0.200/24"
        gate = fleet.add("gate", {"tunic_gateway_networks": [NETWORK]})
        gate.allow_routing()
        fleet.of("gate")["tunic_gateway_address"] = gate.address
        for run in (hosts.call, *(fleet.hosts[name].run for name in INSTANCES)):
            run("ip", "route", "add", NETWORK, "via", gate.address)
        fleet.directory_address = f"{fleet.hosts['beta'].address}:9030"
        fleet.authority = Authority(folder / "ca")
        yield fleet


def output_of(fleet, name, host=None):
    return fleet.hosts[host or HOMES[name]].path(f"/var/lib/tunic/{name}/current/output")


def stored(fleet):
    """What an upgrade must keep."""
    records = {name: fleet.record(name) for name in HOMES}
    offer = claims_in(evidence_in(fleet.hosts["gate"].path("/etc/tunic/offers/tunnelled")))
    kept = ("identity", "origin", "host", "standby_host", "ports", "tunnel", "listed_at")
    return offer["tunnel_offer"], {name: [r[key] for key in kept] for name, r in records.items()}


def assert_runs(fleet, host, release):
    """This build's verifier accepts the host's nodes, as that release and as they were born."""
    for name in (entry["name"] for entry in INSTANCES[host]):
        record, address = fleet.record(name), fleet.hosts[host].address
        if name in RELAYS:
            where = f"{address}:{record['ports']['or_port']}"
            subject = ["--relay", where, "--fingerprint", fleet.fingerprint(name)]
        elif name == "site":
            subject = ["--https", f"{address}:443"]
        else:
            subject = ["--evidence", output_of(fleet, name) / "evidence"]
        verdict = fleet.verify(*subject)
        image = "image-web" if name == "site" else "image"
        assert verdict["ok"], (name, verdict)
        assert verdict["measurement"] == release.measurement(image=image), name
        assert verdict["origin"] == "born", name
        status = json.loads((output_of(fleet, name) / "status.json").read_text())
        assert (status["identity"], record["release"]) == (record["identity"], release.version)
    assert stored(fleet) == fleet.stored


def reply_without_key(fleet, address):
    """A new client's verdict on the service, if it reaches one."""
    client = fleet.outside(f"client{next(fleet.clients)}")
    client.start(DEBIAN_TOR, [*fleet.tor_options, f"SocksPort {client.socks_port} ExtendedErrors"])
    try:
        with socket.create_connection(("127.0.0.1", client.socks_port), 25) as socks:
            socks.sendall(b"\5\1\0")
            socks.recv(2)
            socks.sendall(b"\5\1\0\3" + bytes([len(address)]) + address.encode() + b"\0\x50")
            return [code for code in socks.recv(10)[1:2] if code in (CONNECTED, LACKS_KEY)]
    except TimeoutError:
        return None
    finally:
        client.kill()


def assert_private(fleet, identity):
    """The fetch with the key comes first, and shows that the running node has published."""
    address, keys = identity["onion_services"]["web"], fleet.dir / "client-keys"
    keys.mkdir(mode=0o700, exist_ok=True)
    stem = address.removesuffix(".onion")
    (keys / f"{stem}.auth_private").write_text(f"{stem}:{descriptor_key(SECRET)}\n")
    fleet.assert_carries(f"ClientOnionAuthDir {keys}", url=f"http://{address}/")
    assert wait_for(lambda: reply_without_key(fleet, address), "a reply", PATIENCE) == [LACKS_KEY]


def assert_serves(fleet):
    way = ["--noproxy", "*", "--resolve", f"{NAME}:443:{fleet.hosts['alpha'].address}"]
    command = ["curl", "-sSf", "--cacert", fleet.authority.root, *way, f"https://{NAME}/"]
    assert subprocess.check_output(command, text=True, timeout=60) == PAGE
    for name in RELAYS:
        fleet.wait_listed(fleet.fingerprint(name), "SGX")
    fleet.assert_carries()
    assert_private(fleet, fleet.record("private")["identity"])
    tunnelled = fleet.record("tunnelled")["identity"]["onion_services"]["web"]
    fleet.assert_carries(url=f"http://{tunnelled}/")


def test_the_last_release_deploys_it(fleet):
    with releases.as_command(fleet.previous):
        fleet.issue_collateral()
        fleet.found_network()
        fleet.accept_web(fleet.previous)
        fleet.play("deploy")

        clients = fleet.dir / "by-hand/web/authorized_clients"
        clients.mkdir(parents=True)
        (clients / "alice.auth").write_text(descriptor_key(public(SECRET)))
        lines = ["SocksPort 0", "HiddenServiceDir web", f"HiddenServicePort {PORTS[0]}"]
        fleet.by_hand = fleet.node("by-hand", "onion", lines).start()

    request = fleet.dir / "records/certificates/site.csr"
    request.with_suffix(".pem").write_bytes(fleet.authority.sign(request))
    fleet.stored = stored(fleet)


def test_the_old_controller_hands_out_a_policy_with_both_builds(fleet):
    with releases.as_command(fleet.previous):
        fleet.sign(listing(fleet.next.measurement()))
        fleet.accept_web(fleet.next)
    fleet.play("deploy")
    for host in INSTANCES:
        assert_runs(fleet, host, fleet.previous)
    assert_serves(fleet)


def test_the_old_controller_upgrades_one_host(fleet):
    fleet.use(fleet.next)
    fleet.play("upgrade", "--limit", "alpha,gate")
    assert_runs(fleet, "alpha", fleet.next)
    assert_runs(fleet, "beta", fleet.previous)


def test_the_new_controller_takes_over_the_records_and_both_builds(fleet):
    fleet.control_with(fleet.next)
    # This Tor network has private addresses.
    fleet.of("gate")["tunic_gateway_reachable"] = ["10.77.0.0/24"]
    assert fleet.play("deploy").output.count("SIMULATED") == len(HOMES)
    assert_runs(fleet, "beta", fleet.previous)


def test_it_upgrades_the_other_host_and_the_standbys(fleet):
    """These machines need a term that the last release cannot read, so it keeps its policy."""
    fleet.sign(lambda draft: f'{draft}\n[machines]\nadvisories = ["INTEL-SA-00334"]\n')
    fleet.issue_collateral("--advisories", "INTEL-SA-00334")
    fleet.play("upgrade")
    for host in INSTANCES:
        assert_runs(fleet, host, fleet.next)
    for name in HOMES:
        record = fleet.record(name)
        standby = output_of(fleet, name, record["standby_host"])
        assert standby.parent.readlink().name == fleet.next.version
        assert json.loads((standby / "status.json").read_text())["identity"] == record["identity"]
    assert_serves(fleet)


def test_a_private_service_outside_the_fleet_is_handed_over_and_stays_private(fleet):
    old, new = fleet.by_hand, fleet.folder("by-hand-next")
    identity = old.status["identity"]
    tunic("handover", old.dir, new.dir)
    assert new.start().status["identity"] == identity
    assert_private(fleet, identity)


def test_the_last_release_is_removed_and_withdrawn(fleet):
    fleet.play("remove", tunic_remove_release="others")
    fleet.sign(withdrawing(fleet.previous.measurement()))
    fleet.play("deploy")
    for host in INSTANCES:
        assert not fleet.hosts[host].path(f"/usr/lib/tunic/{fleet.previous.version}").exists()
        assert_runs(fleet, host, fleet.next)
    assert_private(fleet, fleet.record("private")["identity"])
