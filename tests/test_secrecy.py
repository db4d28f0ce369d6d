"""Searches all that a host holds after a run with traffic: under Gramine, and under plain tor."""

import base64
import contextlib
import re
import secrets

import pytest
from harness import cells
from harness.cells import Circuit, Closed, Link
from harness.impostor import Impostor
from harness.tools import DEBIAN_TOR, GRAMINE_PLATFORM, curl, tunic, wait_for

NETWORK = "--require none --relays 4"
NETWORK_PLATFORM = GRAMINE_PLATFORM

EXIT = ["ExitRelay 1", "ExitPolicy accept *:*"]
KINDS = {"private key", "onion descriptor", "consensus", "circuit id", "payload"}


def provoke(net, relay, folder, marker):
    """Sends `relay` the marker and an inbound RELAY_EARLY cell. Returns the circuit ids."""
    circuit = Circuit(Link.open(net["relay1"].or_port))
    descriptor = wait_for(lambda: net.directory(f"server/fp/{relay.fingerprint}"), "a descriptor")
    ntor_key = base64.b64decode(re.search(rb"ntor-onion-key (\S+)", descriptor)[1] + b"==").hex()
    circuit.extend(relay, ntor_key).get_directory(f"/tor/{marker}")
    assert net.file in circuit.request(cells.BEGIN, b"127.0.0.1:%d\0" % net.web_port, f"/{marker}")
    circuit.send(cells.BEGIN, f"{marker}\x01.test:80\0".encode(), stream=1)
    assert circuit.receive()[0] == cells.END

    impostor, tagged = Impostor(folder), Circuit(Link.open(relay.or_port))
    tagged.ask_to_extend(impostor.or_port, impostor.identity)
    link = impostor.accept()
    while (cell := link.receive())[1] != cells.CREATE2:
        pass
    link.send(cells.RELAY_EARLY, marker.encode(), cell[0])
    with pytest.raises(Closed):
        tagged.receive()
    relay.wait_log("Received an inbound RELAY_EARLY cell")
    return [tagged.id, cell[0]]


def search(nodes, marker, circuit_ids, known_keys):
    """The places where each kind of secret is found, in the files, logs and metrics of `nodes`."""
    held = {f"{node.name} metrics": node.metrics().encode() for node in nodes}
    for node in nodes:
        for path in [node.log_file, *node.dir.rglob("*")]:
            # The programs hold the same words, as keywords.
            if path.is_file() and "image" not in path.relative_to(node.dir.parent).parts:
                with contextlib.suppress(FileNotFoundError):
                    held[str(path)] = path.read_bytes()

    spellings = [spell(key)[:24] for key in known_keys for spell in (bytes, base64.b64encode)]
    needles = {
        "private key": [b"PRIVATE KEY", b"== ed25519v1-secret", b"== c25519v1", *spellings],
        "onion descriptor": [b"hs-descriptor 3", b"superencrypted"],
        "consensus": [b"network-status-version", b"dir-source "],
        "circuit id": [str(number).encode() for number in circuit_ids],
        "payload": [marker.encode()],
    }
    found = {
        kind: [place for place, data in held.items() if any(needle in data for needle in wanted)]
        for kind, wanted in needles.items()
    }
    return {kind: places for kind, places in found.items() if places}


def ed25519_secret(data_folder):
    return (data_folder / "keys/ed25519_master_id_secret_key").read_bytes()[32:]


def test_the_host_of_an_enclave_holds_no_secret(net, tmp_path):
    marker = secrets.token_hex(12)
    # An imported key is one whose very bytes the test can look for.
    plain, relay = net.outside("former"), net.folder("watched")
    plain.start(DEBIAN_TOR, ["DisableNetwork 1", "ORPort 1", "SocksPort 0"]).kill()
    relay.write_torrc([*relay.relay_lines(), *EXIT])
    tunic("import", relay.dir, "--from", plain.dir / "data", *net.new_node_options("watched"))
    relay.start().wait_log("Bootstrapped 100%")

    circuit_ids = provoke(net, relay, tmp_path, marker)
    net.assert_fetches(net["client1"], net.onion_url + marker)
    enclaves = [relay, *(node for name, node in net.nodes.items() if name != "client1")]
    assert list(relay.dir.glob("sealed/*/cached-*consensus"))
    assert search(enclaves, marker, circuit_ids, [ed25519_secret(plain.dir / "data")]) == {}

    for name in ("tor_relay_circuits_total", "tor_relay_streams_total"):
        counts = re.findall(rf"(?m)^{name}\S* (\d+)$", relay.metrics())
        assert counts and all(int(count) % 16 == 0 for count in counts), name


def test_the_same_search_finds_them_all_under_plain_tor(net, tmp_path):
    """Its operator turns on what an enclave refuses: debug logs and a ControlPort."""
    marker, relay = secrets.token_hex(12), net.outside("exposed")
    prying = ["SafeLogging 0", "Log notice stdout", f"Log debug file {relay.dir}/debug.log"]
    service = [f"HiddenServiceDir {relay.dir}/web", f"HiddenServicePort 80 {net.web_port}"]
    relay.start(DEBIAN_TOR, [*net.tor_options, *relay.relay_lines(), *EXIT, *prying, *service])
    relay.wait_log("Bootstrapped 100%")

    circuit_ids = provoke(net, relay, tmp_path, marker)
    address = (relay.dir / "web/hostname").read_text().strip()
    assert wait_for(lambda: curl(f"http://{address}/", net["client1"].socks_port), "the service")
    with relay.controller() as controller:
        (relay.dir / "asked").write_text(controller.get_info(f"hs/service/desc/id/{address[:-6]}"))
    found = search([relay], marker, circuit_ids, [ed25519_secret(relay.dir / "data")])
    assert set(found) == KINDS
