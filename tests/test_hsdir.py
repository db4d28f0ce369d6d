"""An enclave as an HSDir, cell by cell, beside Debian's tor. There is no network around them."""

import base64
import contextlib
import ctypes
import itertools
import os
import re
from pathlib import Path

import pytest
from harness import cells
from harness.cells import Closed
from harness.hsdir import (
    NO_SUCH_PAGE,
    DirectoryCircuit,
    Service,
    padded,
    plain_lookup,
    private_lookup,
    upload,
)
from harness.lab import DESERTED, Lab, adding_tor_options
from harness.processes import family
from harness.tools import DEBIAN_TOR, wait_for

MAX_QUEUED = 128
FIT_IN_2_MB = 24
# tor's smallest, both sides of the store's block boundaries, and the largest that tor accepts.
SIZES = [14_200, 16_892, 16_893, 33_788, 33_789, 49_999]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    made = Lab.create(tmp_path_factory.mktemp("hsdir") / "lab")
    yield made
    made.close()


@pytest.fixture(scope="module")
def debian(lab):
    relay = lab.outside("debian")
    return relay.start(DEBIAN_TOR, [*DESERTED, *relay.relay_lines()])


@pytest.fixture(scope="module")
def ours(lab):
    return lab.node("ours").start()


@pytest.fixture
def ask(debian, ours):
    return lambda request, hsdir=ours: DirectoryCircuit(debian, hsdir).ask(request)


def publish(ask, size=14_200):
    service = Service()
    descriptor = service.descriptor(size)
    assert len(descriptor) == size
    assert ask(upload(descriptor)).status == 200
    return service.key, descriptor


def metrics_of(node):
    lines = re.findall(r"(?m)^tunic_hsdir_(\S+) (\d+)$", node.metrics())
    return {series: int(value) for series, value in lines}


def test_every_private_reply_has_one_size(ask):
    held = dict(publish(ask, size) for size in SIZES) | {Service().key: b""}
    responses = {key: ask(private_lookup(key)) for key in held}
    for key, response in responses.items():
        assert response.body == padded(held[key])
    assert len({(*r.head, len(r.text), r.cells) for r in responses.values()}) == 1


def test_no_request_gets_a_private_reply_compressed(ask):
    offer = b"\r\nAccept-Encoding: deflate, gzip, x-zstd, x-tor-lzma\r\n"
    assert ask(private_lookup(Service().key).replace(b"\r\n", offer, 1)).body == padded()


def test_a_plain_client_cannot_tell_us_from_debians_tor(ask, debian, ours):
    service, other = Service(), Service()
    first, second = service.descriptor(49_999, revision=5), service.descriptor(revision=6)
    lookup = plain_lookup(service.key)
    script = [
        (lookup, 404),
        (upload(first), 200),
        (lookup, 200),
        (upload(service.descriptor(revision=5)), 400),
        (upload(service.descriptor(revision=4)), 400),
        (upload(second.replace(b"filler", b"killer")), 400),
        (lookup.replace(b" HTTP", b"= HTTP"), 200),
        (upload(second), 200),
        (lookup, 200),
        (upload(other.descriptor(50_000)), 400),
        (plain_lookup(other.key), 404),
        (plain_lookup(service.key[:31]), 404),
        (plain_lookup(b""), 404),
    ]
    for request, status in script:
        got, expected = ask(request), DirectoryCircuit(ours, debian).ask(request)
        assert (got.status, got.head, got.body) == (status, expected.head, expected.body)
    assert ask(private_lookup(service.key)).body == padded(second)


def test_an_expired_descriptor_is_gone(ask):
    service = Service()
    assert ask(upload(service.descriptor(minutes=0))).status == 200
    assert ask(private_lookup(service.key)).body == padded()
    assert ask(plain_lookup(service.key)).status == 404


@pytest.mark.parametrize("length", [0, 31, 33, 5000])
def test_a_key_of_another_length_is_refused(ask, length):
    assert ask(private_lookup(bytes(length))).head == [
        "HTTP/1.0 400 The body must be a 32-byte key"
    ]


def test_a_lookup_over_one_hop_is_refused(ours):
    for lookup in (private_lookup, plain_lookup):
        assert DirectoryCircuit(ours).ask(lookup(Service().key)).status == 503


@pytest.mark.parametrize("second", ["private", "plain", "upload"])
@pytest.mark.parametrize("first", ["private", "malformed", "plain", "upload"])
def test_a_circuit_gets_one_request_of_any_kind(debian, ours, first, second):
    requests = {
        "private": private_lookup(Service().key),
        "malformed": private_lookup(b""),
        "plain": plain_lookup(Service().key),
        "upload": upload(Service().descriptor()),
    }
    circuit = DirectoryCircuit(debian, ours)
    assert circuit.ask(requests[first]).status == {"malformed": 400, "plain": 404}.get(first, 200)
    assert circuit.ask(NO_SUCH_PAGE).status == 404
    with pytest.raises(Closed):
        circuit.ask(requests[second])


def cells_until_destroyed(circuit):
    """What the relay before the HSDir sees: each cell's command, and a DESTROY's reason."""
    seen = []
    while (cell := circuit.link.receive())[1] != cells.DESTROY:
        seen += [cell[1]] * (cell[0] == circuit.id)
    return [*seen, cell[2][0]]


def test_a_circuit_ends_alike_after_a_hit_and_a_miss(ask, debian, ours):
    hit, miss = publish(ask)[0], Service().key
    ends = set()
    for first, second in itertools.product([hit, miss], repeat=2):
        circuit = DirectoryCircuit(debian, ours)
        response = circuit.ask(private_lookup(first))
        assert (response.body == padded()) == (first == miss)
        assert circuit.ask(NO_SUCH_PAGE).status == 404
        # Sent right behind BEGIN_DIR, the request would race the answer to that.
        circuit.send(cells.DATA, private_lookup(second), circuit.open_stream(cells.BEGIN_DIR))
        ends.add((response.cells, *cells_until_destroyed(circuit)))
    assert len(ends) == 1


def test_a_second_lookup_closes_the_circuit_before_the_store_is_asked(ask, debian, ours):
    key, descriptor = publish(ask)
    circuit = DirectoryCircuit(debian, ours)
    with workers_stopped(ours):
        circuit.request(private_lookup(key))
        with pytest.raises(Closed):
            circuit.ask(private_lookup(key))
    assert ask(private_lookup(key)).body == padded(descriptor)


def test_no_limit_on_directory_streams_lets_the_operator_refuse_lookups(lab, ask, debian):
    harshest = ["DoSBeginDirBurst 1", "DoSBeginDirRate 1", "DoSBeginDirDefenseType 3"]
    stingy, service = lab.node("stingy", lines=harshest).start(), Service()
    descriptor = service.descriptor()
    assert ask(upload(descriptor), stingy).status == 200
    for _ in range(10):
        assert ask(private_lookup(service.key), stingy).body == padded(descriptor)

    circuit = DirectoryCircuit(debian, stingy)
    with pytest.raises(Closed):
        for _ in range(10):
            circuit.request(NO_SUCH_PAGE)
        for _ in range(10):
            circuit.next_response()


def test_lookups_leave_no_trace_and_save_no_descriptor_from_eviction(lab, ask):
    """Two small HSDirs get the same uploads, and only one of them any lookups."""
    watched = lab.node("watched")
    nodes = [watched, lab.node("twin")]
    small_cache = adding_tor_options("MaxHSDirCacheBytes 2 MB")
    for node in nodes:
        lab.sign(small_cache, out=lab.dir / "small.json").rename(node.dir / "policy.json")
        node.start()
        assert ask(NO_SUCH_PAGE, node).status == 404
    logged = len(watched.log)

    services = [Service() for _ in range(2 * FIT_IN_2_MB)]
    for number, service in enumerate(services):
        request = upload(service.descriptor())
        assert [ask(request, node).status for node in nodes] == [200, 200]
        if number % 8 in (0, 7):
            for lookup in (private_lookup, private_lookup, plain_lookup):
                assert ask(lookup(service.key), watched).status == 200
    survivors = [[ask(plain_lookup(s.key), n).status == 200 for s in services] for n in nodes]
    assert survivors[0] == survivors[1]
    assert sum(survivors[0]) == FIT_IN_2_MB

    # A first circuit from another relay is news of its own.
    assert not [line for line in watched.log[logged:].splitlines() if "Self-testing" not in line]
    # Rounded down from 24 and 60 lookups, and from 24 descriptors held and as many evicted.
    assert metrics_of(watched) == {
        'lookups_total{format="private"}': 16,
        'lookups_total{format="plain"}': 48,
        "refused_total": 0,
        "queue_length": 0,
        "descriptors": 16,
        "store_bytes": 1 << 20,
        "store_limit_bytes": 2 << 20,
        "evictions_total": 16,
    }

    files = [p for p in watched.dir.rglob("*") if p.is_file() and "image" not in p.parts]
    held = b"".join([watched.metrics().encode(), *map(Path.read_bytes, [watched.log_file, *files])])
    key = services[0].key
    for spelling in (key, base64.b64encode(key)[:40], key.hex().encode()):
        assert spelling.lower() not in held.lower()


@contextlib.contextmanager
def workers_stopped(node):
    """Stops every thread of the node's tor but the main one: the slowest store there can be."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x4000_0000
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    commands = {pid: Path(f"/proc/{pid}/cmdline").read_bytes() for pid in family(node.pid)[1:]}
    (tor,) = (pid for pid, command in commands.items() if b"socket-helper" not in command)
    with contextlib.ExitStack() as stopped:
        for thread in {int(name) for name in os.listdir(f"/proc/{tor}/task")} - {tor}:
            # One that is still at work may hold a lock that the main thread needs.
            status = Path(f"/proc/{thread}/status")
            wait_for(lambda it=status: "(sleeping)" in it.read_text(), "a worker to rest")
            if ptrace(seize, thread, 0, 0):
                pytest.skip("this host lets no test stop its child's threads")
            stopped.callback(ptrace, detach, thread, 0, 0)
            ptrace(interrupt, thread, 0, 0)
            os.waitpid(thread, any_thread)
        yield


def test_overload_is_refused_while_relaying_goes_on(lab, ask, debian):
    busy = lab.node("busy").start()
    wanted = [publish(lambda request: ask(request, busy)) for _ in range(8)]
    # A circuit's handshake needs a worker too.
    circuits = [DirectoryCircuit(debian, busy) for _ in range(MAX_QUEUED + 20)]
    refusal, waiting = ["HTTP/1.0 503 Too many lookups; try another HSDir"], []

    def queue_one():
        circuit, (key, descriptor) = circuits.pop(), wanted[len(circuits) % len(wanted)]
        circuit.request(private_lookup(key))
        assert circuit.ask(NO_SUCH_PAGE).status == 404
        waiting.append((circuit, descriptor))

    with workers_stopped(busy):
        for _ in range(MAX_QUEUED):
            queue_one()
        for lookup in [private_lookup, plain_lookup] * 8:
            assert circuits.pop().ask(lookup(wanted[0][0])).head == refusal

        descriptor, through_it = Service().descriptor(), DirectoryCircuit(busy, debian)
        assert through_it.ask(upload(descriptor)).status == 200
        assert circuits.pop().ask(upload(descriptor)).status == 200
        metrics = metrics_of(busy)
        assert (metrics["queue_length"], metrics["refused_total"]) == (MAX_QUEUED, 16)

        # Of these two, the first has its lookup with the worker. The last makes room.
        for circuit, _ in (waiting.pop(0), waiting.pop()):
            circuit.give_up()
            assert circuit.ask(NO_SUCH_PAGE).status == 404
        queue_one()
        assert circuits.pop().ask(private_lookup(wanted[0][0])).head == refusal

    for circuit, descriptor in waiting:
        assert circuit.next_response().body == padded(descriptor)
