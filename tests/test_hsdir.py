"""An enclave as an HSDir, cell by cell, beside Debian's tor. There is no network around them."""

import base64
import contextlib
import ctypes
import os
import re
from pathlib import Path

import pytest
from harness.hsdir import (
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

MAX_QUEUED, MAX_QUEUED_PER_CIRCUIT = 128, 4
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


def test_lookups_leave_no_trace_and_save_no_descriptor_from_eviction(lab, debian):
    """Two small HSDirs get the same uploads, and only one of them any lookups."""
    watched = lab.node("watched")
    nodes = [watched, lab.node("twin")]
    small_cache = adding_tor_options("MaxHSDirCacheBytes 2 MB")
    for node in nodes:
        lab.sign(small_cache, out=lab.dir / "small.json").rename(node.dir / "policy.json")
    circuits = [DirectoryCircuit(debian, node.start()) for node in nodes]
    logged = len(watched.log)

    services = [Service() for _ in range(2 * FIT_IN_2_MB)]
    for number, service in enumerate(services):
        request = upload(service.descriptor())
        assert [circuit.ask(request).status for circuit in circuits] == [200, 200]
        if number % 8 in (0, 7):
            client = DirectoryCircuit(debian, watched)
            for lookup in (private_lookup, private_lookup, plain_lookup):
                assert client.ask(lookup(service.key)).status == 200
    survivors = [[c.ask(plain_lookup(s.key)).status == 200 for s in services] for c in circuits]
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


def test_overload_is_refused_while_relaying_goes_on(lab, debian):
    busy = lab.node("busy").start()
    circuits = [DirectoryCircuit(debian, busy) for _ in range(MAX_QUEUED // MAX_QUEUED_PER_CIRCUIT)]
    wanted = [publish(circuit.ask) for circuit in circuits]
    latecomer, refusal = DirectoryCircuit(debian, busy), "503 Too many lookups; try another HSDir"

    with workers_stopped(busy):
        for circuit, (key, _) in zip(circuits, wanted, strict=True):
            for _ in range(MAX_QUEUED_PER_CIRCUIT + 1):
                circuit.request(private_lookup(key))
            assert circuit.next_response().head == [f"HTTP/1.0 {refusal}"]
        for lookup in (private_lookup, plain_lookup):
            assert latecomer.ask(lookup(wanted[0][0])).head == [f"HTTP/1.0 {refusal}"]

        descriptor, through_it = Service().descriptor(), DirectoryCircuit(busy, debian)
        assert through_it.ask(upload(descriptor)).status == 200
        assert latecomer.ask(upload(descriptor)).status == 200
        metrics = metrics_of(busy)
        assert (metrics["queue_length"], metrics["refused_total"]) == (MAX_QUEUED, 32)

        # Of these two, the first has a lookup with the worker. They make room, and harm nobody.
        for circuit in (circuits[0], circuits[-1]):
            circuit.give_up()
            assert circuit.ask(upload(Service().descriptor())).status == 200
        for _ in range(MAX_QUEUED_PER_CIRCUIT + 1):
            latecomer.request(private_lookup(wanted[0][0]))
        assert latecomer.next_response().status == 503

    served = [*list(zip(circuits, wanted, strict=True))[1:-1], (latecomer, wanted[0])]
    for circuit, (_, descriptor) in served:
        for _ in range(MAX_QUEUED_PER_CIRCUIT):
            assert circuit.next_response().body == padded(descriptor)
