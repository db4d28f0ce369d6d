"""A tls node's enclave under a hostile caller, and its library among hostile peers and users."""

import base64
import contextlib
import gc
import hmac
import json
import os
import random
import re
import socket
import ssl
import struct
import subprocess
import sys
from types import SimpleNamespace

import pytest
from harness.libssl import LIBSSL, PRIVATE_KEY, Nginx, Origin, TlsLab
from harness.processes import family
from harness.tools import IMAGE, faketime, refusal, tunic, wait_for
from harness.web import Authority, openssl

NAME = "a.test"
OPEN, RECEIVE, SEND, CLOSE, FORGET = range(1, 6)
HANDSHAKING, ESTABLISHED, CLOSED, FAILED, ASKING = range(5)
BOTH_VERSIONS, TICKETS, CACHE, ASK, NEED = 3, 8, 16, 32, 64
EVERY_NUMBER = b"".join(number.to_bytes(2) for number in range(1 << 16))
V = ssl.TLSVersion


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    lab = TlsLab.create(tmp_path_factory.mktemp("hostile") / "lab")
    ca = Authority(lab.dir / "ca")
    with contextlib.closing(lab), Origin(lab.dir / "origin", ca, {"page": b"page"}) as origin:
        node = lab.tls_node("node", NAME).certify(ca).start()
        yield SimpleNamespace(lab=lab, ca=ca, origin=origin, node=node)


def der(file):
    return base64.b64decode("".join(file.read_text().split("-----")[2].split()))


def token_of(node):
    return PRIVATE_KEY.search(der(node.dir / "output/key.pem"))[1].removeprefix(b"TunicKey")


def proof(token, side, server=None):
    users = struct.pack(">II", os.geteuid() if server is None else server, os.geteuid())
    return hmac.digest(token, side + users, "sha256")


def knock(node, said):
    """The descriptors that the door gives for this proof."""
    with socket.socket(socket.AF_UNIX) as door:
        door.connect(node.door)
        door.sendall(said)
        return socket.recv_fds(door, 32, 1)[1]


def fields(*items):
    return b"".join(len(item).to_bytes(4) + item for item in items)


class Caller:
    """Speaks to the enclave in the library's place, and keeps all that it hears."""

    def __init__(self, node):
        (descriptor,) = knock(node, proof(token_of(node), b"S"))
        self.lane, self.heard = socket.socket(fileno=descriptor), b""
        self.lane.settimeout(60)
        self.replies, self.leaf = self.lane.makefile("rb"), der(node.dir / "chain.pem")

    def call(self, kind, payload=b"", number=1):
        self.lane.sendall(fields(struct.pack(">BI", kind, number) + payload))
        return self.reply()

    def reply(self):
        head = self.replies.read(21)
        state, resumed, _, version, suite, _, *lengths = struct.unpack(">BBBHHHIII", head)
        note, plaintext, records = map(self.replies.read, lengths)
        self.heard += head + note + plaintext + records
        return SimpleNamespace(**locals())

    def open(self, records, flags=BOTH_VERSIONS, lifetime=60):
        """It wishes for every cipher suite and group that has a number."""
        wishes = fields(EVERY_NUMBER, EVERY_NUMBER, fields(self.leaf), b"", b"", b"")
        return self.call(OPEN, struct.pack(">BBI", flags, 2, lifetime) + wishes + records)

    def shake(self, client, **wishes):
        """The last reply of a handshake."""
        reply = self.open(client.turn(), **wishes)
        while reply.state in (HANDSHAKING, ASKING):
            if reply.state == ASKING:
                self.lane.sendall(b"\0")
                reply = self.reply()
            else:
                reply = self.call(RECEIVE, client.turn(reply.records))
        if reply.state == ESTABLISHED:
            client.turn(reply.records)
        return reply


def context_for(version, ciphers="ALL:COMPLEMENTOFALL"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_ciphers(f"{ciphers}:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = version
    return context


class Client:
    def __init__(self, context, session=None):
        self.input, self.output = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.input, self.output, False, NAME, session)
        self.received = b""

    def turn(self, records=b""):
        self.input.write(records)
        with contextlib.suppress(ssl.SSLWantReadError):
            self.received += self.tls.read()
        return self.output.read()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("version", "ciphers"),
    [
        (V.TLSv1, "ALL"),
        (V.TLSv1_1, "ALL"),
        (V.TLSv1_2, "ALL:COMPLEMENTOFALL:!AESGCM:!CHACHA20"),
        (V.TLSv1_2, "eNULL:aNULL"),
        (V.TLSv1_2, "kRSA:kDHE"),
    ],
)
def test_no_wish_goes_below_the_least_version_and_ciphers(world, version, ciphers):
    caller = Caller(world.node)
    reply = caller.open(Client(context_for(version, ciphers)).turn(), flags=0xFF)
    # Only an alert, and so no signature.
    assert reply.state == FAILED and (reply.records[0], len(reply.records)) == (21, 7)
    assert caller.shake(Client(context_for(V.TLSv1_2))).state == ESTABLISHED


@pytest.mark.parametrize("version", [V.TLSv1_2, V.TLSv1_3])
def test_no_request_brings_a_secret_out(world, version, tmp_path):
    context, caller = context_for(version), Caller(world.node)
    context.keylog_filename = tmp_path / "keys"
    client = Client(context)
    assert caller.shake(client, flags=0xFF & ~NEED).state == ESTABLISHED
    client.turn(caller.call(SEND, b"hello").records)
    assert client.received == b"hello"
    for kind in set(range(256)) - {RECEIVE, SEND, CLOSE, FORGET}:
        reply = caller.call(kind)
        assert (reply.state, reply.records, reply.plaintext) == (FAILED, b"", b"")
    assert caller.call(CLOSE).records

    lines = [it.split() for it in (tmp_path / "keys").read_text().splitlines() if it[0] != "#"]
    secrets = [world.node.private_key, *(bytes.fromhex(value) for *_, value in lines)]
    files = [it for name in ("input", "output") for it in (world.node.dir / name).iterdir()]
    written = [der(it) if it.suffix == ".pem" else it.read_bytes() for it in files if it.is_file()]
    everything = b"".join([caller.heard, world.node.log.encode(), *written])
    assert len(secrets) > 1 and not any(it in everything for it in secrets)


def test_the_caller_chooses_nothing_that_is_signed(world):
    """A replayed hello meets a new random value and a new key share, which the signature covers."""
    hello, caller = Client(context_for(V.TLSv1_2)).turn(), Caller(world.node)
    first, second = (caller.open(hello).records for _ in range(2))
    share = re.search(rb"\x03\0(\x1d\x20|\x17\x41|\x18\x61)", first).end()
    assert first[11:35] != second[11:35] and first[share : share + 32] not in second
    # Nor is anything encrypted before the peer has finished the handshake.
    early = caller.call(SEND, b"early")
    assert (early.state, early.records) == (FAILED, b"")


def test_a_lane_reaches_only_its_own_connections_and_takes_them_with_it(world):
    ours, other = Caller(world.node), Caller(world.node)
    assert ours.shake(Client(context_for(V.TLSv1_3))).state == ESTABLISHED
    assert other.call(SEND, b"x").note == b"there is no such connection"
    other.lane.sendall(b"\xff\xff\xff\xff")
    assert other.replies.read() == b""
    assert ours.call(SEND, b"x").state == ESTABLISHED


@pytest.mark.parametrize("version", [V.TLSv1_2, V.TLSv1_3])
def test_a_session_resumes_only_under_the_same_demands_and_in_time(world, version):
    context, caller = context_for(version), Caller(world.node)
    first, flags = Client(context), BOTH_VERSIONS | TICKETS | CACHE
    caller.shake(first, flags=flags)

    def resumes(**wishes):
        return caller.open(Client(context, first.tls.session).turn(), **wishes).resumed

    assert resumes(flags=flags)
    assert not resumes(flags=flags | ASK | NEED) and not resumes(flags=BOTH_VERSIONS)
    wait_for(lambda: not resumes(flags=flags, lifetime=0), "the session to age", timeout=5)


@pytest.mark.parametrize("version", [V.TLSv1_2, V.TLSv1_3])
def test_no_resumption_prolongs_a_session(world, version):
    context, caller, sessions = context_for(version), Caller(world.node), [None]

    def is_new():
        client = Client(context, sessions[-1])
        reply = caller.shake(client, flags=BOTH_VERSIONS | TICKETS, lifetime=2)
        sessions.append(client.tls.session)
        return not reply.resumed

    assert is_new()
    wait_for(is_new, "a full handshake", timeout=20)


def test_clients_that_stall_over_their_certificates_have_a_limit_of_their_own(world):
    caller = Caller(world.node)

    def opened(number, flags):
        wishes = bytes([flags]) + bytes(5) + fields(b"\x13\x01", b"\0\x1d", *[b""] * 4)
        return caller.call(OPEN, wishes, number)

    assert {opened(number, BOTH_VERSIONS | ASK).state for number in range(4000)} == {HANDSHAKING}
    assert b"no more can" in opened(4000, BOTH_VERSIONS | ASK).note
    assert opened(4000, BOTH_VERSIONS).state == HANDSHAKING
    caller.lane.shutdown(socket.SHUT_WR)
    assert caller.replies.read() == b""


def test_silent_callers_take_few_threads_and_keep_no_worker_out(world):
    port = json.loads((world.node.dir / "input/door.json").read_text())["port"]
    with contextlib.ExitStack() as stack:
        for kind, address in [
            (socket.AF_UNIX, world.node.door),
            (socket.AF_INET, ("127.0.0.1", port)),
        ]:
            callers = [stack.enter_context(socket.socket(kind)) for _ in range(200)]
            for caller in callers:
                caller.connect(address)
            callers[50].settimeout(60)
            assert callers[50].recv(1) == b""
            assert len(os.listdir(f"/proc/{world.node.pid}/task")) < 300
        for _ in range(2):
            assert Caller(world.node).shake(Client(context_for(V.TLSv1_3))).state == ESTABLISHED


@pytest.mark.parametrize("version", [V.TLSv1_2, V.TLSv1_3])
def test_a_client_must_hold_the_key_of_its_certificate(world, version):
    site, context, caller = world.origin.site, context_for(version), Caller(world.node)
    context.load_cert_chain(site.chain, site.key)
    reply = caller.shake(Client(context), flags=BOTH_VERSIONS | ASK | NEED)
    assert reply.state == ESTABLISHED and der(site.chain) in reply.note

    # A placeholder fits its certificate, and signs with another number.
    context.load_cert_chain(world.node.dir / "chain.pem", world.node.dir / "output/key.pem")
    reply = caller.shake(Client(context), flags=BOTH_VERSIONS | ASK | NEED)
    assert reply.state == FAILED and b"BadSignature" in reply.note


@pytest.mark.slow
def test_lanes_and_connections_have_limits_that_the_enclave_outlives(world):
    node = world.lab.tls_node("crowded", NAME).certify(world.ca).start()
    wishes = bytes([BOTH_VERSIONS]) + bytes(5) + fields(b"\x13\x01", b"\0\x1d", *[b""] * 4)
    # All but the last byte of a ClientHello of 60 KB.
    parts = [b"\x01\0\xf0\0" + bytes(12_284), *[bytes(12_288)] * 4]
    hello = b"".join(b"\x16\x03\x03" + len(it).to_bytes(2) + it for it in parts)
    callers = [Caller(node) for _ in range(495)]
    for number in range(30_000):
        assert callers[number % 495].call(OPEN, wishes + hello, number).state == HANDSHAKING
    assert b"takes no more" in callers[0].call(OPEN, wishes, 30_000).note
    callers += [Caller(node) for _ in range(10)]
    assert callers[-1].replies.read() == b""
    node.wait_log("There is no lane for another worker")
    callers.clear()
    gc.collect()
    wait_for(lambda: "connections 0\n" in (node.dir / "output/metrics").read_text(), "room")
    assert Caller(node).shake(Client(context_for(V.TLSv1_3))).state == ESTABLISHED


def test_only_whoever_has_the_key_file_gets_in(world):
    node, token = world.node, token_of(world.node)
    assert knock(node, proof(bytes(len(token)), b"S")) == []
    # What a squatter has heard from a server that runs as another user.
    assert knock(node, proof(token, b"S", server=os.geteuid() + 1)) == []
    assert knock(node, proof(token, b"N")) == []
    assert (node.dir / "output/key.pem").stat().st_mode & 0o077 == 0


def test_a_server_tells_nothing_to_a_squatter_at_its_nodes_name(world, tmp_path):
    down = world.lab.tls_node("down", NAME).certify(world.ca)
    with (
        socket.socket(socket.AF_UNIX) as door,
        Nginx(tmp_path / "nginx", world.origin, [down.site(NAME)], world.ca) as nginx,
        socket.create_connection(("127.0.0.1", nginx.port), 60) as visitor,
    ):
        door.bind(down.door)
        door.listen()
        visitor.sendall(Client(context_for(V.TLSv1_3)).turn())
        worker, (ours, theirs) = door.accept()[0], socket.socketpair()
        socket.send_fds(worker, [worker.recv(32)], [theirs.fileno()])
        theirs.close()
        assert ours.recv(1) == b"" and visitor.recv(1) == b"\x15"
        said = tunic("run", down.dir, check=False, timeout=120)
        assert said.returncode == 2 and "`ss -xlp` shows what holds that name" in said.stderr


def test_damaged_hellos_end_no_worker(world, tmp_path):
    context = context_for(V.TLSv1_3)
    context.set_alpn_protocols(["h2", "http/1.1"])
    hello, dice = Client(context).turn(), random.Random(1)

    def answer(*parts):
        with socket.create_connection(("127.0.0.1", nginx.port), 60) as visitor:
            with contextlib.suppress(OSError):
                visitor.sendall(b"".join(parts))
                visitor.shutdown(socket.SHUT_WR)
                return visitor.recv(1)
            return b""

    with Nginx(tmp_path / "nginx", world.origin, [world.node.site(NAME)], world.ca) as nginx:
        # A byte to a record.
        assert answer(*(hello[:3] + b"\0\x01" + bytes([byte]) for byte in hello[5:])) == b"\x16"
        workers = wait_for(lambda: len(family(nginx.pid)) == 3 and family(nginx.pid), "workers")
        for _ in range(1500):
            damaged = bytearray(hello)
            for _ in range(dice.randint(1, 3)):
                damaged[dice.randrange(len(hello))] = dice.choice([0, 1, 255, dice.randrange(256)])
            answer(damaged)
        assert family(nginx.pid) == workers and nginx.get(NAME) == b"page"
        # No client can fill the log.
        assert nginx.log == ""


PROGRAM = """
import ctypes, socket, ssl, sys, threading

def attempt(name, action):
    try:
        print(name, action(), flush=True)
    except ssl.SSLError as error:
        print(name, "failed", flush=True)

server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
server.load_cert_chain(sys.argv[1])
client = ssl._create_unverified_context()
one, other = socket.socketpair()
threading.Thread(target=lambda: client.wrap_socket(other).recv(1), daemon=True).start()
connection = server.wrap_socket(one, server_side=True)
attempt("version", connection.version)
attempt("binding", connection.get_channel_binding)
attempt("queue", ctypes.CDLL("libcrypto.so.3").ERR_peek_error)
attempt("authentication", connection.verify_client_post_handshake)
client.load_cert_chain(sys.argv[1])
attempt("client", lambda: client.wrap_socket(socket.socketpair()[0]))
"""


def test_any_program_loads_it_and_is_told_what_it_cannot_have(world):
    def symbols(file):
        listing = subprocess.check_output(["nm", "-D", "--defined-only", file], text=True)
        return {line.split()[-1] for line in listing.splitlines()}

    assert symbols(LIBSSL / "libssl.so.3") == symbols("/usr/lib/x86_64-linux-gnu/libssl.so.3")
    command = [sys.executable, "-c", PROGRAM, world.node.dir / "output/server.pem"]
    environment = {"LD_LIBRARY_PATH": str(LIBSSL)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    results = [
        "version TLSv1.3",
        "binding None",
        "queue 0",
        "authentication failed",
        "client failed",
    ]
    assert done.stdout.splitlines() == results, done.stderr
    for call in ("get_peer_finished", "verify_client_post_handshake", "connect with a client"):
        assert f"Tunic: SSL_{call}" in done.stderr


@pytest.mark.parametrize(
    ("names", "age", "is_replaced"),
    [
        ([NAME], "-1d", True),
        (["other.test"], "-30d", False),
        ([NAME, "dropped.test"], "-1d", False),
        ([NAME, "dropped.test"], "-30d", True),
    ],
)
def test_a_renewal_costs_no_name_a_valid_certificate(world, names, age, is_replaced, tmp_path):
    """These last a week."""
    node, (request, public, chain) = world.node, (tmp_path / it for it in ("csr", "key", "pem"))
    public.write_bytes(openssl("req", "-in", node.csr, "-noout", "-pubkey"))
    about = ["-subj", "/CN=old", "-addext", "subjectAltName=DNS:" + ",DNS:".join(names)]
    openssl("req", "-new", "-key", world.origin.site.key, *about, "-out", request)
    earlier = os.environ | faketime(age)
    chain.write_bytes(world.ca.sign(request, "-force_pubkey", public, env=earlier))
    caller = Caller(node)
    caller.leaf = der(chain)
    shown = caller.open(Client(context_for(V.TLSv1_2)).turn()).records
    assert (der(node.dir / "chain.pem") in shown) == is_replaced != (caller.leaf in shown)


def test_the_key_goes_to_no_other_program_and_settings_are_only_names(world):
    lab, node, offer = world.lab, world.node, world.lab.dir / "offer"
    options = ["--role", "client", "--image", IMAGE, *lab.new_node_options("client")]
    tunic("handover", "offer", lab.dir / "client", "--out", offer, *options)
    give = ["handover", "give", node.dir, "--offer", offer, "--out", lab.dir / "none"]
    assert "successor is refused" in refusal(*give)
    assert not lab.verify("--evidence", node.dir / "output/evidence", "--program", "web")["ok"]

    node.configure(http="127.0.0.1:80")
    assert "remove http" in refusal("reload", node.dir)
    assert "remove http" in refusal("web", "check", "--tls", node.dir / "web.toml")
    node.configure(http=None, names=[NAME, "new.test"])
    tunic("reload", node.dir)
    assert b"DNS:new.test" in openssl("req", "-in", node.csr, "-noout", "-text")
