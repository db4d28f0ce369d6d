"""tor over the socket layer, under Gramine."""

import contextlib
import os
import signal
import socket
import ssl
import struct
import threading

import pytest
from harness import cells, processes
from harness.cells import Circuit, Link
from harness.tools import GRAMINE_PLATFORM, PLATFORM, TUNIC, curl, free_port, wait_for

NETWORK = "--require none --authorities 1 --relays 4"
NETWORK_PLATFORM = GRAMINE_PLATFORM

pytestmark = pytest.mark.skipif(PLATFORM == "native", reason="native needs no socket layer")


def serving(sock, answer):
    """Calls answer() over and over, until the socket is closed."""

    def serve():
        with contextlib.suppress(OSError):
            while True:
                answer()

    threading.Thread(target=serve, daemon=True).start()
    return sock


def test_the_helper_owns_the_connections_and_the_enclave_only_one(lab):
    node = lab.node("relay").start()
    helper, enclave = processes.helper_and_enclave(node.pid)
    before = [processes.descriptors([pid]) for pid in (helper, enclave)]
    links = [Link.open(node.or_port) for _ in range(50)]
    assert processes.descriptors([helper]) - before[0] > len(links) - 10
    assert processes.descriptors([enclave]) - before[1] < 10
    node.stop()
    assert not processes.is_running(helper)
    assert "socket helper" not in node.log
    assert not os.path.lexists(node.dir / "input/sockets")


@pytest.mark.parametrize(
    ("victim", "causes"),
    [
        ("helper", ["its helper has ended", "the socket helper ended (signal: 9"]),
        ("enclave", ["its enclave has ended abruptly", "the enclave ended (signal: 9"]),
        ("tunic", []),
    ],
)
def test_a_kill_ends_all_three_with_the_cause_and_the_node_restarts(lab, victim, causes):
    node = lab.node("relay").start()
    link = Link.open(node.or_port)
    names = ["tunic", "helper", "enclave"]
    pids = dict(zip(names, [node.pid, *processes.helper_and_enclave(node.pid)], strict=True))
    os.kill(pids[victim], signal.SIGKILL)
    assert node.process.wait(30) != 0
    wait_for(lambda: not any(map(processes.is_running, pids.values())), "all three to end")
    assert [cause for cause in causes if cause not in node.log] == []
    with pytest.raises(cells.Closed):
        link.receive()
    Circuit(Link.open(node.start().or_port))
    node.stop()


def test_a_node_runs_without_a_helper_whatever_a_kill_left(lab):
    node = lab.node("relay")
    (node.dir / "input/sockets").symlink_to("/proc/self/fd/900")
    node.spawn([TUNIC, "run", "--no-socket-helper", node.dir]).wait_log("Tunic: Running in the")
    assert len(processes.family(node.pid, depth=1)) == 2
    Circuit(Link.open(node.or_port))
    node.stop()
    assert len(processes.family(node.start().pid, depth=1)) == 3


def test_a_relay_listens_on_ipv6(lab):
    port = free_port()
    lab.node("relay", lines=[f"ORPort [::1]:{port}"]).start()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    link = Link(context.wrap_socket(socket.create_connection(("::1", port))))
    assert socket.inet_pton(socket.AF_INET6, "::1") in link.expect(cells.NETINFO)


def test_an_exit_resolves_over_udp(net, tmp_path):
    resolver = socket.socket(type=socket.SOCK_DGRAM)
    resolver.bind(("127.0.0.1", 0))
    asked = []

    def answer():
        query, asker = resolver.recvfrom(512)
        asked.append(query.lower())
        is_a = query[-4:-2] == b"\0\1"
        record = struct.pack(">HHHIH4B", 0xC00C, 1, 1, 60, 4, 127, 0, 0, 1) if is_a else b""
        header = query[:2] + struct.pack(">5H", 0x8180, 1, is_a, 0, 0)
        resolver.sendto(header + query[12:] + record, asker)

    conf = tmp_path / "resolv.conf"
    conf.write_text(f"nameserver 127.0.0.1:{resolver.getsockname()[1]}\n")
    with serving(resolver, answer):
        lines = ["ExitRelay 1", "ExitPolicy accept *:*", f"ServerDNSResolvConfFile {conf}"]
        exit_node = net.node("resolving", lines=lines).start()
        net.wait_flag(exit_node)
        client = net.client("asking", lines=[f"ExitNodes {exit_node.fingerprint}"])
        net.assert_fetches(client, f"http://web.test:{net.web_port}/")
    assert any(b"\3web\4test" in query for query in asked)


def test_an_onion_service_reaches_a_unix_socket(net, tmp_path):
    listener, body = socket.socket(socket.AF_UNIX), os.urandom(2 << 20)
    listener.bind(str(tmp_path / "web"))
    listener.listen()

    def answer():
        with listener.accept()[0] as connection, contextlib.suppress(OSError):
            connection.recv(4096)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + body)

    with serving(listener, answer):
        net["onion1"].reload(f"HiddenServicePort 81 unix:{tmp_path / 'web'}")
        url = net.onion_url.rstrip("/") + ":81/"
        fetched = wait_for(lambda: curl(url, net["client1"].socks_port, timeout=30), "the onion")
    assert fetched == body
