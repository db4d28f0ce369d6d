"""secureTCP from end to end: the enclave's stack against Linux's, through DPDK and wireguard-go."""

import contextlib
import itertools
import os
import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import background, lighttpd, link, packets
from harness.forwarder import OUTER, OUTER_GATEWAY
from harness.tools import ROOT, wait_for
from harness.tunnel import GATEWAY, GATEWAY6, tunnel

ECHO = 7777
PAGES = {"small": b"A small page.\n", "large": os.urandom(1 << 20)}
FAMILIES = pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_INET6], ids=["4", "6"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    with tunnel(tmp_path_factory.mktemp("tunnel"), lossy=True) as made:
        yield made


def start_echo(path, **options):
    programs = ROOT / "tests/sockets"
    command = ["/usr/bin/python3", "-IS", programs / "echo.py", ECHO]
    node = path.start(command, files=[programs], **options)
    assert node.process.stdout.readline() == "ready\n", node.process.stderr.read()
    return node


@pytest.fixture(scope="module")
def echo(path):
    return start_echo(path)


@pytest.fixture(scope="module")
def web(path):
    return lighttpd.serve(path, path.folder / "web", PAGES)


def address(node, family=socket.AF_INET):
    return node.address if family == socket.AF_INET else node.address6, ECHO


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def check_echo(connection, size, midway=lambda: None):
    """Sends and receives at once, to the end of the stream. `midway` runs with data in flight."""

    def send():
        connection.sendall(data[: size // 2])
        midway()
        connection.sendall(data[size // 2 :])
        connection.shutdown(socket.SHUT_WR)

    data = os.urandom(size)
    with connection, ThreadPoolExecutor() as pool:
        sending = pool.submit(send)
        echoed = read_all(connection)
        sending.result()
    assert len(echoed) == size
    is_intact = echoed == data
    assert is_intact


@contextlib.contextmanager
def impaired(path, loss=0, reordering=0):
    path.link.lost.clear()
    path.link.loss, path.link.reordering, path.link.reordered = loss, reordering, 0
    try:
        yield
    finally:
        path.link.loss = path.link.reordering = 0


@FAMILIES
def test_tcp_carries_a_stream_both_ways(path, echo, family):
    check_echo(path.outside.connect(address(echo, family)), 1 << 20)


@FAMILIES
def test_udp_carries_datagrams_up_to_the_mtu(path, echo, family):
    largest = 1420 - 8 - (20 if family == socket.AF_INET else 40)
    with path.outside.connect(address(echo, family), socket.SOCK_DGRAM) as client:
        for payload in (b"", b"x", os.urandom(largest)):
            client.send(payload)
            assert client.recv(2048) == payload


@FAMILIES
def test_a_node_calls_out_from_its_inner_address(path, echo, family):
    with (
        path.outside.socket(family) as listener,
        path.outside.connect(address(echo, family), socket.SOCK_DGRAM) as control,
    ):
        listener.bind((GATEWAY if family == socket.AF_INET else GATEWAY6, 0))
        listener.listen()
        listener.settimeout(60)
        control.send("call {} {}".format(*listener.getsockname()).encode())
        connection, caller = listener.accept()
    connection.settimeout(60)
    check_echo(connection, 100_000)
    assert caller[0] == address(echo, family)[0]


def test_a_closed_port_refuses(path, echo):
    with pytest.raises(ConnectionRefusedError):
        path.outside.connect((echo.address, ECHO + 1))


def test_the_hosts_kernel_has_none_of_the_nodes_sockets(path, echo):
    with path.outside.connect(address(echo)):
        assert f":{ECHO}" in path.outside.run("ss", "--tcp", "--udp", "--all", "--numeric")
        assert f":{ECHO}" not in path.host.run("ss", "--tcp", "--udp", "--all", "--numeric")


@pytest.mark.parametrize("options", [[], ["-k"]], ids=["new connections", "keep-alive"])
@pytest.mark.parametrize(("page", "requests"), [("small", 300), ("large", 6)])
def test_lighttpd_serves_apachebench(path, web, page, requests, options):
    report = lighttpd.ab(path, f"http://{web.address}/{page}", requests, 6, *options)
    assert report["HTML transferred"] == requests * len(PAGES[page])


def test_lighttpd_sends_a_file_unchanged(path, web):
    with path.outside.connect((web.address, 80)) as connection:
        connection.sendall(b"GET /large HTTP/1.0\r\n\r\n")
        is_intact = read_all(connection).partition(b"\r\n\r\n")[2] == PAGES["large"]
    assert is_intact


@pytest.mark.parametrize(("loss", "reordering"), [(0.03, 0), (0, 0.1), (0.02, 0.05)])
def test_a_transfer_is_intact_on_a_bad_link(path, echo, loss, reordering):
    connection = path.outside.connect(address(echo))
    with impaired(path, loss, reordering):
        check_echo(connection, 1 << 20)
    ways = {destination == (OUTER, echo.port) for _, destination in path.link.lost}
    assert ways == ({True, False} if loss else set())
    assert bool(path.link.reordered) == bool(reordering)


def test_a_transfer_is_intact_across_a_rekey_by_the_gateway(tmp_path):
    # A gateway of its own, as the rekey ends the sessions of all nodes.
    with tunnel(tmp_path) as own:
        node = start_echo(own)
        before = wait_for(lambda: node.counters()["handshakes"], "the first handshake")
        check_echo(own.outside.connect(address(node)), 2 << 20, own.gateway.rekey)
        wait_for(lambda: node.counters()["handshakes"] > before, "the handshake to be counted")


def test_transfers_are_intact_while_a_node_renews_its_keys(path):
    def has_renewed_twice():
        check_echo(path.outside.connect(address(node)), 100_000)
        return node.counters()["handshakes"] >= 3

    # WireGuard renews them every two minutes, which is every two seconds on this node's clock.
    node = start_echo(path, speed=60, inside=True)
    with path.outside.connect(address(node)) as lasting:
        wait_for(has_renewed_twice, "two more handshakes")
        check_echo(lasting, 100_000)
    node.process.kill()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])
def test_a_transfer_is_intact_across_a_restart_of_the_forwarder(path, echo, how):
    before = path.forwarder.pid
    check_echo(path.outside.connect(address(echo)), 2 << 20, lambda: path.forwarder.restart(how))
    assert path.forwarder.pid != before


def test_a_capture_at_the_forwarder_shows_nothing_from_inside(path, echo):
    payload = b"A secret of the client's."
    secrets = {payload}
    with path.capture() as outer, link.capture(path.outside, path.gateway.interface) as inner:
        for family, kind in itertools.product(
            (socket.AF_INET, socket.AF_INET6), (socket.SOCK_STREAM, socket.SOCK_DGRAM)
        ):
            with path.outside.connect(address(echo, family), kind) as client:
                client.send(payload)
                assert client.recv(100) == payload
                ends = client.getsockname(), client.getpeername()
            secrets |= {socket.inet_pton(family, end[0]) for end in ends}
            # Two bytes would turn up in any ciphertext.
            secrets |= {struct.pack(">HH", a[1], b[1]) for a, b in (ends, ends[::-1])}
    assert {secret for secret in secrets if secret in b"".join(inner)} == secrets
    assert {secret for secret in secrets if secret in b"".join(outer)} == set()

    datagrams = [frame for frame in outer if frame[12:14] != struct.pack(">H", packets.ARP)]
    assert {frame[23] for frame in datagrams} == {socket.IPPROTO_UDP}
    assert {socket.inet_ntoa(frame[26:30]) for frame in datagrams} == {OUTER, OUTER_GATEWAY}
    wireguard_types = {struct.pack("<I", kind) for kind in (1, 2, 4)}
    assert {frame[42:46] for frame in datagrams} <= wireguard_types


def test_altered_replayed_and_plain_packets_are_dropped_and_counted(path, echo):
    def check_dropped(message, reason):
        before = echo.counters()[reason]
        path.inject(echo, message)
        wait_for(lambda: echo.counters()[reason] == before + 1, lambda: echo.counters(), 60)
        client.send(b"next")
        assert client.recv(2048) == b"next"

    def intercepted():
        return [message for message, _ in path.link.lost if 0 < len(message) - len(payload) < 100]

    payload = os.urandom(1000)
    with path.outside.connect(address(echo), socket.SOCK_DGRAM) as client:
        with impaired(path, loss=1):
            client.send(payload)
            (genuine,) = wait_for(intercepted, "the datagram on the link")
        for place in (15, 100, len(genuine) - 1):
            altered = bytearray(genuine)
            altered[place] ^= 1
            check_dropped(altered, "dropped_altered")
        check_dropped(packets.udp(client.getsockname(), address(echo), b"plain"), "dropped_plain")
        path.inject(echo, genuine)
        assert client.recv(2048) == payload
        check_dropped(genuine, "dropped_replayed")


def test_clients_get_through_while_half_open_connections_pile_up(path, web):
    def flood():
        # Nobody has this address, so no answer is ever acknowledged or reset.
        for port in itertools.islice(ports, 50):
            raw.sendto(packets.syn(("198.51.100.99", port), (web.address, 80)), (web.address, 0))
        time.sleep(0.01)

    def cookies():
        return web.counters()["stack_syn_cookies"]

    ports = iter(range(1024, 1 << 16))
    raw = path.outside.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
    with raw, background.repeating(flood):
        before = wait_for(cookies, "the half-open connections to reach their bound")
        lighttpd.ab(path, f"http://{web.address}/small", 100, 4)
        lighttpd.ab(path, f"http://{web.address}/large", 2, 2)
        wait_for(lambda: cookies() > before, "the flood to have gone on")
