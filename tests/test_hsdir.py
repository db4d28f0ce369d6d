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
from harness.lab import DESERTED, Lab
from harness.processes import family
from harness.tools import DEBIAN_TOR

MAX_QUEUED, MAX_QUEUED_PER_CIRCUIT = 128, 4
# tor's smallest, both sides of the store's record boundaries, and the largest that tor accepts.
SIZES = [14_200, 16_384, 16_385, 27_700, 33_400, 41_300, 49_999]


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


def publish(ask, size=14_200, **options):
    service = Service()
    descriptor = service.descriptor(size)
    assert len(descriptor) == size
    assert ask(upload(descriptor), **options).status == 200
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


def test_lookups_leave_no_trace_and_save_no_descriptor_from_eviction(lab, ask):
    small = lab.node("small")
    lab.sign(
        lambda draft: draft.replace("tor_options = [", 'tor_options = ["MaxHSDirCacheBytes 2 MB",'),
        out=lab.dir / "small.json",
    ).rename(small.dir / "policy.json")
    small.start()

    (popular, _), (ignored, kept) = (publish(ask, hsdir=small) for _ in range(2))
    logged = len(small.log)
    for lookup in [private_lookup, plain_lookup] * 17:
        assert ask(lookup(popular), small).status == 200
    # A first circuit from another relay is news of its own.
    assert not [line for line in small.log[logged:].splitlines() if "Self-testing" not in line]

    uploads = 2
    while ask(plain_lookup(popular), small).status == 200:
        publish(ask, hsdir=small)
        uploads += 1
        assert uploads < 200
    assert ask(plain_lookup(ignored), small).body == kept

    metrics = metrics_of(small)
    assert metrics.pop("store_bytes") in (1 << 20, 2 << 20)
    assert metrics == {
        'lookups_total{format="private"}': 16,
        'lookups_total{format="plain"}': (17 + uploads) // 16 * 16,
        "refused_total": 0,
        "queue_length": 0,
        "descriptors": (uploads - 1) // 16 * 16,
        "store_limit_bytes": 2 << 20,
        "evictions_total": 0,
    }

    files = [path for path in small.dir.rglob("*") if path.is_file() and "image" not in path.parts]
    held = b"".join([small.metrics().encode(), *map(Path.read_bytes, [small.log_file, *files])])
    for spelling in (popular, base64.b64encode(popular)[:40], popular.hex().encode()):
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
            if ptrace(seize, thread, 0, 0):
                pytest.skip("this host lets no test stop its child's threads")
            stopped.callback(ptrace, detach, thread, 0, 0)
            ptrace(interrupt, thread, 0, 0)
            os.waitpid(thread, any_thread)
        yield


def test_overload_is_refused_while_relaying_goes_on(lab, debian, ask):
    busy = lab.node("busy").start()
    wanted = [publish(ask, hsdir=busy) for _ in range(MAX_QUEUED // MAX_QUEUED_PER_CIRCUIT)]
    circuits = [DirectoryCircuit(debian, busy) for _ in wanted]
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
        # A client that gives up must cost no other its reply.
        circuits[0].link.tls.close()

    for circuit, (_, descriptor) in list(zip(circuits, wanted, strict=True))[1:]:
        for _ in range(MAX_QUEUED_PER_CIRCUIT):
            assert circuit.next_response().body == padded(descriptor)
    assert latecomer.ask(private_lookup(wanted[0][0])).body == padded(wanted[0][1])
