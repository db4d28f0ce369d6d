"""The DPDK forwarder, between Linux on a veth and stand-ins for enclaves."""

import contextlib
import fcntl
import os
import random
import select
import signal
import socket
import subprocess

import pytest
from harness import background, link, packets, processes, rings
from harness.forwarder import (
    FORWARDER,
    NIC_MAC,
    OUTER,
    OUTER_GATEWAY,
    WIRE,
    connect,
    eal_options,
)
from harness.rig import GATEWAY, PORT, Node, Rig
from harness.tools import wait_for

pytestmark = pytest.mark.skipif(not FORWARDER.exists(), reason="run make forwarder")

ATTACH = f"attach 1 {PORT} {OUTER_GATEWAY}:51820\n"


@pytest.fixture
def stack():
    with contextlib.ExitStack() as made:
        yield made


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Rig(stack, tmp_path_factory.mktemp("forwarder"))


@pytest.fixture
def rig(shared):
    """The shared forwarder, without nodes."""
    with contextlib.ExitStack() as shared.stack:
        yield shared
    wait_for(lambda: shared.forwarder.metric("nodes") == 0, "the nodes to be detached")


def second_node(rig):
    return Node(rig, PORT + 1, (OUTER_GATEWAY, 51830))


def test_payloads_of_any_size_pass_both_ways_and_are_counted(rig):
    node, sizes = Node(rig), [1, 7, 18, 148, 1471, 1472]
    for size in sizes:
        node.check_both_ways(os.urandom(size))
    for direction in ("in", "out"):
        labels = {"port": PORT, "direction": direction}
        assert rig.forwarder.metric("packets_total", **labels) == len(sizes)
        assert rig.forwarder.metric("bytes_total", **labels) == sum(sizes)
    assert rig.forwarder.metric("link_up") == 1


def test_batches_arrive_whole_as_the_rings_wrap(rig):
    node = Node(rig)
    for first in range(0, rings.SLOTS + 200, 100):
        batch = [str(number).encode() for number in range(first, first + 100)]
        for payload in batch:
            node.send(payload)
            node.gateway.sendto(payload, (OUTER, PORT))
        # Linux may deliver on two cores at once.
        assert sorted(node.gateway.recv(2048) for _ in batch) == sorted(batch)
        assert sorted(node.receive() for _ in batch) == sorted(batch)


def test_only_a_sleeping_enclave_is_woken(rig):
    node, bell = Node(rig), rig.udp(rig.host, ("127.0.0.1", 0))
    node[rings.BELL_PORT] = bell.getsockname()[1]
    node.check_both_ways()
    assert rig.forwarder.metric("wakeups_total", port=PORT) == 0
    node[rings.ASLEEP] = 1
    node.check_both_ways()
    assert len(bell.recv(16)) == 1
    assert node[rings.ASLEEP] == 0


def test_an_idle_forwarder_sleeps_between_its_looks(rig):
    Node(rig).check_both_ways()
    pids = [rig.forwarder.pid]

    def sleeps():
        return processes.status_field(pids, "voluntary_ctxt_switches")

    before, cpu = sleeps(), processes.cpu_seconds(pids)
    wait_for(lambda: sleeps() > before + 100, "it to sleep", 60)
    assert (processes.cpu_seconds(pids) - cpu) / (sleeps() - before) < 0.001


def test_each_node_hears_only_its_own_gateway(rig):
    first, second = Node(rig), second_node(rig)
    second.gateway.sendto(b"from another port", (OUTER, PORT))
    rig.inject(packets.udp(("192.0.2.9", GATEWAY[1]), (OUTER, PORT), b"from another host"))
    rig.wait_metric(2, "dropped_total", port=PORT, reason="stranger")
    first.check_both_ways(b"first")
    second.check_both_ways(b"second")


def datagram(payload=b"bad", to=(OUTER, PORT), **options):
    return packets.udp(GATEWAY, to, payload, **options)


BAD_PACKETS = {
    "a short header": ("malformed", datagram()[:19]),
    "another version": ("malformed", b"\x65" + datagram()[1:]),
    "a wrong checksum": ("malformed", datagram()[:8] + b"\x01" + datagram()[9:]),
    "a header below the least": ("malformed", datagram(words=4)),
    "a header beyond the packet": ("malformed", datagram(words=15)),
    "a packet beyond the frame": ("malformed", datagram(length=1400, claimed=1380)),
    "a datagram beyond the packet": ("malformed", datagram(claimed=1400)),
    "a cut datagram": ("malformed", datagram(length=24)),
    "no payload": ("malformed", datagram(b"")),
    "another host's": ("foreign", datagram(to=("192.0.2.9", PORT))),
    "plain TCP": ("foreign", packets.syn(GATEWAY, (OUTER, PORT))),
    "a port without a node": ("no_node", datagram(to=(OUTER, 9))),
}


@pytest.mark.parametrize(("reason", "packet"), BAD_PACKETS.values(), ids=BAD_PACKETS)
def test_a_bad_packet_is_dropped_and_counted(rig, reason, packet):
    node = Node(rig)
    before = rig.forwarder.metric("wire_dropped_total", reason=reason)
    rig.inject(packet)
    rig.wait_metric(before + 1, "wire_dropped_total", reason=reason)
    rig.inject(datagram(b"good", options=b"\x01" * 8) + b"padding")
    assert node.receive() == b"good"


def test_another_driver_works_and_fragments_are_dropped(stack, tmp_path):
    # With af_packet, Linux keeps fragments to itself.
    rig = Rig(stack, tmp_path, driver="net_pcap0,iface=nic,phy_mac=1")
    node = Node(rig)
    for fragment in (0x2000, 1):
        rig.inject(datagram(fragment=fragment))
    rig.wait_metric(2, "wire_dropped_total", reason="fragment")
    node.check_both_ways()


def test_a_jumbo_frame_does_not_overrun_a_slot(stack, tmp_path):
    rig = Rig(stack, tmp_path)
    rig.host.ip("link set nic mtu 9000")
    rig.outside.ip(f"link set {WIRE} mtu 9000")
    node = Node(rig)
    for size in (1473, 1800, 8000):
        rig.inject(datagram(bytes(size)))
    rig.wait_metric(3, "wire_dropped_total", reason="malformed")
    node.check_both_ways()


def test_mutated_frames_do_no_harm(rig):
    node, other, chance = (
        Node(rig),
        second_node(rig),
        random.Random(9),
    )
    question = packets.arp(1, "02:00:00:00:00:09", "192.0.2.200", OUTER)
    for number in range(1, 3001):
        kind, body = chance.choice([(packets.IPV4, datagram(bytes(40))), (packets.ARP, question)])
        body = bytearray(body[: chance.choice([None, chance.randrange(len(body))])] or b"\0")
        body[chance.randrange(len(body))] ^= 1 << chance.randrange(8)
        rig.inject(bytes(body), kind)
        if number % 300 == 0:
            other.check_both_ways()
    assert node.receive()


def test_packets_wait_for_arp_and_follow_a_changed_address(rig):
    def frames_to(address):
        return [frame for frame in frames if frame.startswith(packets.mac(address))]

    node, asked = rings.Rings(rig.stack), socket.inet_aton("192.0.2.7")
    with link.capture(rig.outside, WIRE) as frames:
        assert rig.ask(f"attach 1 {PORT} 192.0.2.7:1\n", node.fd).startswith("attached")
        node.send(b"early")
        wait_for(lambda: any(f[38:42] == asked for f in frames_to(packets.EVERYONE)), "a question")
        malformed = rig.forwarder.metric("wire_dropped_total", reason="malformed")
        rig.inject(packets.arp(2, "02:00:00:00:00:08", "192.0.2.8", OUTER), packets.ARP)
        rig.inject(packets.arp(2, packets.EVERYONE, "192.0.2.7", OUTER), packets.ARP)
        rig.wait_metric(malformed + 1, "wire_dropped_total", reason="malformed")
        assert rig.forwarder.metric("next_hop_known", port=PORT) == 0

        rig.inject(packets.arp(2, "02:00:00:00:00:07", "192.0.2.7", OUTER), packets.ARP)
        assert b"early" in wait_for(lambda: frames_to("02:00:00:00:00:07"), "the packet")[0]
        rig.inject(packets.arp(1, "02:00:00:00:00:17", "192.0.2.7", OUTER), packets.ARP)
        answer = wait_for(lambda: frames_to("02:00:00:00:00:17"), "the answer")[0]
        assert answer[14:32] == packets.arp(2, NIC_MAC, OUTER, "192.0.2.7")[:18]
        node.send(b"late")
        wait_for(lambda: b"late" in frames_to("02:00:00:00:00:17")[-1], "the later packet")


def test_a_distant_gateway_is_reached_through_the_router(stack, tmp_path):
    rig = Rig(stack, tmp_path, "--router", OUTER_GATEWAY)
    # Linux would otherwise answer for the distant address itself.
    rig.outside.run("tee", "/proc/sys/net/ipv4/conf/all/arp_ignore", input="1")
    rig.outside.ip("address add 203.0.113.1/32 dev lo")
    Node(rig, gateway=("203.0.113.1", 51820)).check_both_ways()


@pytest.mark.parametrize("length", [0, 1473, 1528, 2**32 + 1, 2**64 - 1])
def test_an_impossible_length_costs_one_packet(rig, length):
    node = Node(rig)
    node.send(b"bad", length)
    node.check_both_ways()
    assert node.dropped("bad_length") == 1


@pytest.mark.parametrize("counter", [rings.SLOTS + 1, 2**63, 2**64 - 1])
def test_an_impossible_counter_is_skipped(rig, counter):
    node = Node(rig)
    node[rings.OUT_WRITTEN] = counter
    rig.wait_metric(1, "dropped_total", port=PORT, reason="bad_counter")
    node.check_both_ways()


def test_a_node_that_reads_nothing_loses_only_its_own_packets(rig):
    deaf, other = Node(rig), second_node(rig)
    for _ in range(9):
        for _ in range(rings.SLOTS // 8):
            rig.inject(datagram(b"unread"))
        other.check_both_ways()
    rig.wait_metric(rings.SLOTS // 8, "dropped_total", port=PORT, reason="ring_full")
    assert deaf[rings.IN_WRITTEN] == rings.SLOTS


def test_a_node_that_floods_and_scribbles_stalls_no_other(rig):
    def other_gets_through():
        # Linux may drop some in the flood.
        other.send(b"out")
        for node in (wild, other):
            node.gateway.sendto(b"in", (OUTER, node.port))
        return other[rings.IN_WRITTEN] >= 5 and select.select([other.gateway], [], [], 0)[0]

    def scribble():
        wild[rings.OUT_WRITTEN] = wild[rings.OUT_READ] + rings.SLOTS
        slot = rings.OUT_SLOTS + chance.randrange(rings.SLOTS) * rings.SLOT_SIZE
        wild[slot] = chance.getrandbits(chance.choice([10, 11, 64]))
        wild[chance.choice([rings.IN_WRITTEN, rings.IN_READ])] = chance.getrandbits(64)

    wild, other, chance = (
        Node(rig),
        second_node(rig),
        random.Random(9),
    )
    with background.repeating(scribble):
        rig.wait_metric(rings.SLOTS, "packets_total", port=PORT, direction="out")
        wait_for(other_gets_through, "the other node's packets", 60)
    with pytest.raises(PermissionError):
        os.ftruncate(wild.fd, 0)


@pytest.mark.parametrize(
    ("reason", "line"),
    [
        ("request", "hello\n"),
        ("request", ATTACH[:-1]),
        ("request", ATTACH[:-1] + " more\n"),
        ("request", ATTACH[:-1] + "\0\n"),
        ("request", "attach 1 " + "9" * 200 + "\n"),
        ("request", "attach 1 0 192.0.2.1:1\n"),
        ("request", "attach 1 65537 192.0.2.1:1\n"),
        ("request", "attach 1 1 192.0.2.1\n"),
        ("request", "attach 1 1 [2001:db8::1]:1\n"),
        ("request", "attach 1 1 127.0.0.1:1\n"),
        ("request", "attach 1 1 224.0.0.1:1\n"),
        ("version", "attach 2 1 192.0.2.1:1\n"),
        ("route", "attach 1 1 203.0.113.1:1\n"),
        ("route", "attach 1 1 192.0.2.255:1\n"),
        ("route", f"attach 1 1 {OUTER}:1\n"),
    ],
)
def test_a_bad_request_is_refused_and_counted(rig, reason, line):
    before = rig.forwarder.metric("attach_refusals_total", reason=reason)
    assert rig.ask(line, rings.memfd(rig.stack)).startswith(f"refused {reason}: ")
    assert rig.forwarder.metric("attach_refusals_total", reason=reason) == before + 1


def test_memory_that_could_fault_is_refused_and_no_descriptor_is_kept(rig, tmp_path):
    stack, pids = rig.stack, [rig.forwarder.pid]
    before = processes.descriptors(pids)
    file = stack.enter_context((tmp_path / "file").open("w+b"))
    file.truncate(rings.SIZE)
    for advice, descriptors in [
        ("sealed", []),
        ("sealed", [file.fileno()]),
        ("sealed", [rings.memfd(stack, seals=fcntl.F_SEAL_GROW)]),
        ("one memfd", [rings.memfd(stack)] * 2),
        ("one memfd", [rings.memfd(stack)] * 50),
        ("size", [rings.memfd(stack, size=4096)]),
        ("writing", [rings.memfd(stack, seals=fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE)]),
    ]:
        answer = rig.ask(ATTACH, *descriptors)
        assert answer.startswith("refused memory: ") and advice in answer
    wait_for(lambda: processes.descriptors(pids) <= before, "the descriptors to be closed", 60)


def test_huge_pages_are_refused(rig):
    try:
        memory = rings.memfd(rig.stack, size=0, flags=os.MFD_HUGETLB)
    except OSError:
        pytest.skip("this kernel has no huge pages")
    assert "ordinary pages" in rig.ask(ATTACH, memory)


def test_a_port_belongs_to_its_node_until_that_leaves(rig):
    node = Node(rig)
    assert rig.ask(ATTACH, rings.memfd(rig.stack)).startswith("refused port-taken: ")
    node.check_both_ways()
    node.connection.close()
    assert rig.ask(ATTACH, rings.memfd(rig.stack)).startswith("attached")


def test_a_kept_port_is_only_for_its_user(stack, tmp_path):
    # In the forwarder's namespace the test is user 0.
    rig = Rig(stack, tmp_path, "--port", f"{PORT}=root", "--port", "7=12345")
    for port in (7, 8):
        answer = rig.ask(f"attach 1 {port} {OUTER_GATEWAY}:1\n", rings.memfd(stack))
        assert answer.startswith("refused forbidden: ")
    Node(rig).check_both_ways()


def test_neither_silent_callers_nor_many_nodes_exhaust_it(rig):
    for _ in range(200):
        rig.stack.enter_context(connect(rig.forwarder.socket))
    node, memory = Node(rig), rings.memfd(rig.stack)
    answers = [rig.ask(f"attach 1 {port} {OUTER_GATEWAY}:1\n", memory) for port in range(1, 65)]
    assert [answer.split()[0] for answer in answers] == ["attached"] * 63 + ["refused"]
    assert answers[-1].startswith("refused full: ")
    assert 'tunic_forwarder_next_hop_known{port="63"}' in rig.forwarder.metrics()
    node.check_both_ways()


def test_nodes_outlast_a_stop_and_a_kill(stack, tmp_path):
    rig = Rig(stack, tmp_path)
    node, forwarder = Node(rig), rig.forwarder
    systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(str(tmp_path / "notify"))
    for how, status in ((signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)):
        node.check_both_ways()
        assert forwarder.stop(how) == status
        assert forwarder.socket.exists() == (how == signal.SIGKILL)
        assert node.connection.recv(1) == b""
        node.send(b"meanwhile")
        forwarder.start(NOTIFY_SOCKET=systemd.getsockname())
        assert systemd.recv(64) == b"READY=1"
        node.attach()
        assert node.gateway.recv(2048) == b"meanwhile"
    node.check_both_ways()
    assert forwarder.socket.stat().st_mode & 0o777 == 0o660


def failure(rig, *options):
    command = rig.host.command([FORWARDER, *options])
    environment = os.environ | {"RUNTIME_DIRECTORY": str(rig.forwarder.folder)}
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment)
    assert done.returncode == 2, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("", "--address is missing"),
        ("--address 192.0.2.2", "prefix length"),
        ("--address 192.0.2.0/24", "a host's IPv4 address"),
        ("--address 2001:db8::2/64", "IPv4"),
        ("--address 192.0.2.2/24", "name the network card"),
        ("--address 192.0.2.2/24 --router 192.0.2.2", "another host"),
        ("--port 1", "a port and a user"),
        ("--port 1=no-such-user", "does not exist"),
        ("--port 1=0 --port 1=1", "twice"),
        ("--max-pause -1", "microseconds"),
        ("--no-pci", "go after --"),
    ],
)
def test_bad_options_are_explained(rig, options, advice):
    assert advice in failure(rig, *options.split())


def test_it_starts_only_with_a_card_and_a_socket_of_its_own(rig, tmp_path):
    def start(path, eal):
        return failure(rig, "--address", f"{OUTER}/24", "--socket", path, "--", *eal)

    (tmp_path / "file").write_text("precious")
    assert "is not a socket" in start(tmp_path / "file", eal_options())
    assert (tmp_path / "file").read_text() == "precious"
    assert "another forwarder" in start(rig.forwarder.socket, eal_options())
    assert "found 0 network cards" in start(tmp_path / "socket", eal_options()[:-1])
    assert not (tmp_path / "socket").exists()
    Node(rig).check_both_ways()
