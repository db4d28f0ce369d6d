"""ClientSGXOnly: who gets directory documents, and what an attested client builds."""

import select
import socket

import pytest
from harness import background, cells
from harness.cells import ATTEST, Circuit, Link
from harness.lab import adding_tor_options
from harness.link import enlarge
from harness.tools import DEBIAN_TOR, PLATFORM, curl, refusal, wait_for

NETWORK = "--require clients,authorities --relays 4" + " --cpus each" * (PLATFORM != "sgx")
DOCUMENTS = [
    "/tor/status-vote/current/consensus",
    "/tor/status-vote/current/consensus-microdesc",
    "/tor/status-vote/current/authority",
    "/tor/server/all",
    "/tor/keys/all",
]


def attested_client(net, name, lines=(), **options):
    port = net.folder(f"{name}ports").socks_port
    client = net.node(
        name, "client", [f"SocksPort {port}", "PublishSGXEvidence 1", *lines], **options
    )
    client.socks_port = port
    return client


def test_attested_clients_and_services_work(net):
    net.assert_fetches(net["client1"])
    net.assert_fetches(net["client1"], net.onion_url)


@pytest.mark.parametrize("path", DOCUMENTS)
def test_no_dirport_serves_a_document(net, path):
    assert curl(f"http://127.0.0.1:{net['auth1'].dir_port}{path}") is None


def test_a_wiretap_sees_no_document_or_vote(net):
    try:
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(0x0800))
    except PermissionError:
        pytest.skip("a wiretap needs CAP_NET_RAW")
    authority, wire = net["auth1"], bytearray()
    since = len(authority.log)

    def listen():
        if select.select([tap], [], [], 0.02)[0]:
            wire.extend(tap.recv(1 << 17))

    # A tap drops what its buffer cannot hold, and each vote brings a burst.
    with enlarge(tap), background.repeating(listen):
        net.node("newcomer").start()
        wait_for(lambda: authority.log[since:].count("Published ns consensus") >= 2, "two votes")
        curl(f"http://127.0.0.1:{authority.dir_port}/tor/visible")
        wait_for(lambda: b"/tor/visible" in wire, "the tap to see plain text")
    before = wire.partition(b"/tor/visible")[0]
    assert b"/tor/" not in before
    assert b"network-status-version" not in before


@pytest.mark.parametrize("server", ["auth1", "relay1"])
def test_a_stranger_gets_nothing_over_tls(net, server):
    circuit = Circuit(Link.open(net[server].or_port))
    for path in DOCUMENTS:
        assert circuit.get_directory(path).startswith(b"HTTP/1.0 403")


@pytest.mark.parametrize("server", ["auth1", "relay2"])
def test_a_stranger_cannot_borrow_an_attested_relays_link(net, server):
    circuit = Circuit(Link.open(net["relay1"].or_port)).extend(net[server])
    assert circuit.get_directory(DOCUMENTS[0]).startswith(b"HTTP/1.0 403")


def test_a_stranger_cannot_borrow_an_attested_clients_evidence(net):
    link = Link.dial(net["auth1"].or_port)
    link.send(ATTEST, cells.ASK)
    link.send(ATTEST, cells.CLIENT_EVIDENCE + bytes(64) + net["client1"].evidence)
    link.send_netinfo()
    assert Circuit(link).get_directory(DOCUMENTS[0]).startswith(b"HTTP/1.0 403")
    net["auth1"].wait_log("Refused a client's evidence: keys")


def test_a_modified_client_gets_nothing(net):
    image, _ = net.other_release()
    client = attested_client(net, "modified", options=["--image", image]).start()
    client.wait_log("while fetching consensus directory")
    assert any("a client's evidence: measurement" in net[f"auth{n}"].log for n in (1, 2, 3))
    assert not list(client.dir.glob("sealed/*/cached-*consensus"))


def test_debians_client_gets_nothing(net):
    client = net.client("debian", DEBIAN_TOR)
    client.wait_log('Received http status code 403 ("Only for attested peers")')


def test_a_client_must_agree_to_show_its_cpu(net):
    client = net.node("unaware", "client", ["SocksPort 0"])
    assert "identifies this CPU" in refusal("run", client.dir)


@pytest.mark.skipif(PLATFORM == "native", reason="native seals nothing")
def test_documents_rest_only_in_sealed_files(net):
    assert list(net["client1"].dir.glob("sealed/*/cached-microdesc-consensus"))
    for path in net.dir.rglob("*"):
        if path.is_file() and not {"image", "release2"} & set(path.parts):
            try:
                assert b"network-status-version" not in path.read_bytes(), path
            except FileNotFoundError:
                continue


@pytest.mark.skipif(PLATFORM == "sgx", reason="needs simulated CPUs")
def test_an_attested_client_passes_no_cpu_twice(net):
    """Full descriptors name no CPU as a family, so upstream tor would build both paths."""
    lines = ["ExitRelay 1", "ExitPolicy accept *:*"]
    twin = net.node("twin", lines=lines, cpu=net["relay1"].dir / "cpu.json").start()
    # With full descriptors, tor leaves by any exit at the target's own address, despite ExitNodes.
    others = ",".join(net[f"relay{number}"].fingerprint for number in (1, 2, 3, 4))

    def client_behind(guard):
        ends = [f"EntryNodes {net[guard].fingerprint}", f"ExitNodes {twin.fingerprint}"]
        edit = adding_tor_options(*ends, f"ExcludeExitNodes {others}", "UseMicrodescriptors 0")
        client = attested_client(net, f"via{guard}")
        (client.dir / "policy.json").unlink()
        (client.dir / "policy.json").symlink_to(net.sign(edit, out=net.dir / f"{guard}.policy"))
        return client.start()

    net.assert_fetches(client_behind("relay2"))
    looping = client_behind("relay1").wait_log("Bootstrapped 75%")
    assert curl(net.url, looping.socks_port, timeout=15) is None


def test_an_attested_service_builds_no_short_circuit(net):
    service = net.node("hasty", "onion", ["HiddenServiceDir web", "HiddenServicePort 80"])
    single_hop = "HiddenServiceSingleHopMode 1\nHiddenServiceNonAnonymousMode 1\n"
    (service.dir / "input/torrc").write_text((service.dir / "torrc").read_text() + single_hop)
    assert service.launch_bare().process.wait(60) == 1
    assert "HiddenServiceSingleHopMode is refused" in service.log
