"""The link handshake in a network that requires it, against peers that misbehave."""

import contextlib
import itertools
import os
import random
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import cells
from harness.cells import ATTEST, Circuit, Closed, Link
from harness.impostor import Impostor
from harness.lookups import trust_lines
from harness.tools import DEBIAN_TOR, THIEF, curl, wait_for

NETWORK = "--relays 4 --with tampered"


def cells_until_closed(link):
    """The command and the body of each."""
    seen = []
    with pytest.raises(Closed):
        while True:
            seen.append(link.receive()[1:])
    return seen


def test_a_stranger_can_check_a_live_relay(net):
    relay, address = net["relay1"], f"127.0.0.1:{net['relay1'].or_port}"
    assert net.verify("--relay", address, "--fingerprint", relay.fingerprint)["ok"]
    assert not net.verify("--relay", address, "--fingerprint", net["relay2"].fingerprint)["ok"]
    tampered = net.verify("--relay", f"127.0.0.1:{net['tampered1'].or_port}")
    assert tampered["check"] == "measurement"


def test_an_authority_keeps_no_descriptor_of_a_relay_that_it_refuses(net):
    tampered = net["tampered1"]
    net["auth1"].wait_log(f"Refused relay tampered1 ${tampered.fingerprint}: measurement")
    wait_for(lambda: not net.directory(f"server/fp/{tampered.fingerprint}"), "its removal")
    assert net.directory(f"server/fp/{net['relay1'].fingerprint}")


def test_attested_relays_extend_to_one_another(net):
    circuit = Circuit(Link.open(net["relay1"].or_port)).extend(net["relay2"])
    assert b"router relay2" in circuit.get_directory("/tor/server/authority")


@pytest.mark.parametrize("answer", ["relayed", "garbage", "silence"])
def test_no_circuit_cell_goes_to_a_peer_that_is_not_attested(net, tmp_path, answer):
    relay, impostor = net["relay1"], Impostor(tmp_path)
    circuit = Circuit(Link.open(relay.or_port))
    circuit.ask_to_extend(impostor.or_port, impostor.identity)

    link = impostor.accept()
    assert link.expect(ATTEST) == cells.ASK
    link.expect(cells.NETINFO)
    if answer == "relayed":
        genuine = Link.dial(net["relay2"].or_port)
        genuine.send(ATTEST, cells.ASK)
        link.send(ATTEST, genuine.expect(ATTEST))
    elif answer == "garbage":
        link.send(ATTEST, cells.RELAY_EVIDENCE + os.urandom(5000))

    assert cells.CREATE2 not in dict(cells_until_closed(link))
    check = {"relayed": "keys", "garbage": "format", "silence": "no-evidence"}[answer]
    relay.wait_log(f"Refused the link with ${impostor.fingerprint}: {check}")
    with pytest.raises(Closed):
        circuit.receive()


def test_a_man_in_the_middle_cannot_pass_on_the_certificates_too(net, tmp_path):
    impostor, genuine = Impostor(tmp_path), Link.dial(net["relay2"].or_port)
    genuine.send(ATTEST, cells.ASK)
    evidence = genuine.expect(ATTEST)
    with ThreadPoolExecutor() as pool:
        verdict = pool.submit(net.verify, "--relay", f"127.0.0.1:{impostor.or_port}")
        with contextlib.suppress(Closed):
            link = impostor.accept(certs_cell=genuine.certs_cell)
            link.expect(ATTEST)
            link.send(ATTEST, evidence)
        assert verdict.result()["check"] == "signature"


@pytest.mark.parametrize("evidence", ["stolen", "none"])
def test_a_relay_that_is_not_attested_cannot_bring_circuits_in(net, evidence):
    caller, relay = net.outside(evidence), net["relay3"]
    program, lines = DEBIAN_TOR, []
    if evidence == "stolen":
        (caller.dir / "data").mkdir(0o700, parents=True)
        (caller.dir / "data/stolen-evidence").symlink_to(net["relay2"].dir / "output/evidence")
        program, lines = THIEF, [*trust_lines(net), "LinkSGXOnly 1"]
    caller.start(program, [*net.tor_options, *caller.relay_lines(), *lines])

    with pytest.raises(Closed):
        Circuit(Link.open(caller.or_port)).extend(relay)
    check = "keys" if evidence == "stolen" else "no-evidence"
    relay.wait_log(f"Refused the link with ${caller.fingerprint}: {check}")


def test_a_client_cannot_answer_as_a_relay(net):
    link = Link.dial(net["relay4"].or_port)
    link.send(ATTEST, cells.ASK)
    link.send(ATTEST, cells.RELAY_EVIDENCE + net["relay2"].evidence)
    net["relay4"].wait_log("Refused a client's evidence: role")


def test_a_clients_evidence_needs_tls_1_3(net):
    link = Link.dial(net["relay4"].or_port, ssl.TLSVersion.TLSv1_2)
    link.send(ATTEST, cells.ASK)
    link.send(ATTEST, cells.CLIENT_EVIDENCE + bytes(64) + net["onion1"].evidence)
    net["relay4"].wait_log("Refused a client's evidence: signature")


@pytest.mark.parametrize("again", [cells.ASK, cells.CLIENT_EVIDENCE], ids=["request", "answer"])
def test_a_second_request_or_answer_closes_the_link(net, again):
    link = Link.dial(net["relay4"].or_port)
    link.send(ATTEST, cells.ASK)
    link.expect(ATTEST)
    link.send(ATTEST, cells.CLIENT_EVIDENCE)
    link.send_netinfo()
    circuit = Circuit(link)
    link.send(ATTEST, again)
    with pytest.raises(Closed):
        circuit.get_directory("/tor/server/authority")


def test_only_an_authority_may_read_the_byte_counter(net, tmp_path):
    net.sign(lambda draft: draft + "\n[bandwidth]\nfloor_kb = 1000\n")
    net["relay1"].wait_log("Now under policy version 2")
    link = Link.dial(net["relay1"].or_port)
    link.send(ATTEST, cells.ASK)
    link.expect(ATTEST)
    link.send_netinfo()
    link.stir().send(ATTEST, cells.ASK_TRAFFIC)
    link.send(cells.CREATE_FAST, os.urandom(20), 1 << 31)
    assert link.receive()[1] == cells.CREATED_FAST

    # The link to a relay stays open for as long as its evidence is awaited.
    impostor = Impostor(tmp_path)
    circuit = Circuit(Link.open(net["relay1"].or_port))
    circuit.ask_to_extend(impostor.or_port, impostor.identity)
    dialled = impostor.accept()
    dialled.send(ATTEST, cells.ASK_TRAFFIC)
    messages = [body[:1] for command, body in cells_until_closed(dialled) if command == ATTEST]
    assert messages == [cells.ASK, cells.RELAY_EVIDENCE]


def test_a_flood_of_bad_evidence_closes_its_links_and_leaves_other_circuits_running(net):
    relay, stop, closed = net["relay1"], threading.Event(), itertools.count()
    evidence, seeded = relay.evidence, random.Random(4)

    def flood():
        while not stop.is_set():
            link = Link.dial(relay.or_port)
            link.send(ATTEST, cells.ASK)
            link.send_netinfo()
            # Each differs, and parses, so that it costs a check of its signatures.
            with pytest.raises(Closed):
                while True:
                    forged = bytearray(evidence)
                    at = evidence.index(b"-----BEGIN") - 100
                    forged[at : at + 8] = seeded.randbytes(8)
                    link.send(ATTEST, cells.CLIENT_EVIDENCE + bytes(64) + forged)
            next(closed)

    bystander = Circuit(Link.open(relay.or_port)).extend(net["relay2"])
    with ThreadPoolExecutor() as pool:
        flooders = [pool.submit(flood) for _ in range(3)]
        try:
            for _ in range(30):
                response = bystander.request(cells.BEGIN, b"127.0.0.1:%d\0" % net.web_port, "/")
                assert response.endswith(net.file)
            relay.wait_log("Refused a client's evidence: quote")
        finally:
            stop.set()
        for flooder in flooders:
            flooder.result()
    assert next(closed) >= 3


def test_random_attest_cells_harm_nothing(net):
    relay, seeded = net["relay2"], random.Random(5)
    for _ in range(150):
        link = Link.dial(relay.or_port)
        with contextlib.suppress(Closed):
            for _ in range(6):
                if seeded.random() < 0.2:
                    link.send_netinfo()
                kind = bytes([seeded.choice([0, 1, 1, 1, 2, 3, 3, 4, 5, 6, 255])])
                length = seeded.choice([0, 15, 16, 63, 64, 65, 5000, 65534])
                body = seeded.choice(
                    [seeded.randbytes(length), bytes(64) + relay.evidence[:length]]
                )
                link.send(ATTEST, (kind + body)[: seeded.choice([0, 1, 65535, 65535])])
        link.tls.close()
    assert wait_for(lambda: curl(net.url, net["client1"].socks_port), "a fetch") == net.file
    Circuit(Link.open(relay.or_port)).extend(net["relay1"])
    assert "Bug" not in relay.log
    assert "ssertion" not in relay.log
