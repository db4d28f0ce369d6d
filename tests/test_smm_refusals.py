"""What the enclave's client makes of a lying OS. `tunic smm status` runs the same code as a node.

The module's logic, the TPM and the Roughtime server are real; the board is SIMULATED.
"""

import contextlib
import hashlib
import json
import os
import socket
import struct
import time

import pytest
from harness.firmware import ERROR, HELLO, REQUEST, public
from harness.roughtime import DRAFT, RFC, YEAR, Roughtime
from harness.tools import refusal, tunic, tunic_json
from harness.trusted_path import (
    ATTEST,
    COLLECT_TIME,
    ENDPOINT,
    FRAME,
    flipped,
    framed,
    next_message,
)

FORGED = "forged, altered, replayed or out of order"


def status(lab):
    return tunic_json("smm", "status", *lab.trust)


def refused(lab):
    return refusal("smm", "status", *lab.trust)


def is_frame(call, kind):
    return call[:2] == bytes([FRAME, kind])


def changing(machine, is_target, change):
    """Has the OS pass the answers to some calls through change()."""
    machine.os.meddle = lambda call, forward: (
        change(forward(call)) if is_target(call) else forward(call)
    )


def extend(machine, digest):
    """Extends PCR 2, as any OS can."""
    password = struct.pack(">IIHBH", 9, 0x40000009, 0, 0, 0)
    body = struct.pack(">II", 0x182, 2) + password + struct.pack(">IH", 1, 0x0B) + digest
    with socket.socket(socket.AF_UNIX) as tpm:
        tpm.connect(str(machine.board.tpm))
        tpm.sendall(struct.pack(">HI", 0x8002, 6 + len(body)) + body)
        assert tpm.recv(4096)[6:10] == bytes(4)


@pytest.mark.parametrize("version", [RFC, DRAFT])
def test_the_time_is_the_servers_and_the_rtc_is_reported(lab, machine, version):
    with Roughtime(versions=[version]) as server:
        server.offset = YEAR
        # Ours is the sixth leaf of a tree.
        server.answer = lambda it: server.sign(it, [flipped(it, 900 + n) for n in range(5)])
        lab.sign(machine.terms(servers=[server]))
        before, report = time.time(), status(lab)
    error = report["uncertainty_seconds"]
    assert error <= 10 and before - error - 1 <= report["time"] - YEAR <= time.time() + error
    assert (report["source"], report["simulated"]) == ("roughtime", True)
    assert [source for source, count in report["tampering"].items() if count] == ["rtc"]


def test_enrolment_prints_lines_that_a_draft_takes(lab, machine):
    lab.sign(lambda draft: draft + tunic("smm", "enrol-host").stdout)
    report = status(lab)
    assert report["firmware"] == machine.board.measurement and "time" not in report
    alone = tunic_json("smm", "enrol-host", "--key-only", "--tpm", machine.board.tpm)
    assert alone["tpm_key"] == report["tpm_key"]
    assert "it accepts the SIMULATED firmware" in tunic("policy", "show", lab.policy).stdout


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ('key = "', 'key = "x', "32 bytes, in base64 or hexadecimal"),
        ("max_error", "max_eror", "unknown field `max_eror`"),
        ("127.0.0.1:", "127.0.0.1 ", "must be HOST:PORT"),
    ],
)
def test_a_mistake_in_the_terms_is_named(lab, machine, right, wrong, cause):
    draft = lab.dir / "draft.toml"
    text = machine.terms(max_error=5)(tunic("policy", "show", lab.policy, "--draft").stdout)
    draft.write_text(text.replace(right, wrong))
    done = tunic("policy", "sign", lab.policy, "--draft", draft, "--key", lab.key, check=False)
    assert done.returncode == 2 and cause in done.stderr


def test_unlisted_firmware_and_tpms_are_refused(lab, machine):
    lab.sign(machine.terms(firmware="ab" * 32))
    assert f"the firmware is {machine.board.measurement}, which the policy does not" in refused(lab)
    lab.sign(machine.terms(tpm_key="ab" * 32))
    assert f"the TPM's key is {machine.tpm_key}, which the policy does not list" in refused(lab)


def test_an_os_cannot_pass_its_own_key_for_the_modules(lab, machine):
    lab.sign(machine.terms())
    ours, theirs = public(os.urandom(32)), machine.board.mailbox()[16:48]
    digest = hashlib.sha256(b"tunic-smm-key-v1" + ours).digest()
    event = digest + bytes(32)

    def refusal_of(change):
        changing(machine, lambda call: call[0] == ATTEST, change)
        return refused(lab)

    assert "does not end with the module's key" in refusal_of(lambda it: it.replace(theirs, ours))
    assert "does not add up" in refusal_of(lambda it: it.replace(theirs, ours)[:-64] + event)
    extend(machine, digest)
    assert "something else has extended it" in refusal_of(lambda it: it)
    assert "the policy does not list" in refusal_of(lambda it: it.replace(theirs, ours) + event)


def test_an_old_or_altered_quote_is_refused(lab, machine):
    lab.sign(machine.terms())
    stale = bytes([ATTEST]) + bytes(32)
    machine.os.meddle = lambda call, forward: forward(stale if call[0] == ATTEST else call)
    assert "not over our nonce" in refused(lab)
    machine.os.meddle = lambda call, forward: forward(stale).replace(bytes(32), call[1:], 1)
    assert "not signed by the TPM's key" in refused(lab)


def test_an_os_cannot_answer_for_the_module(lab, machine):
    lab.sign(machine.terms())
    welcomes = []
    changing(machine, lambda call: is_frame(call, HELLO), lambda it: welcomes.append(it) or it)
    status(lab)
    for welcome in (welcomes[0], welcomes[0][:17] + public(os.urandom(32)) + os.urandom(80)):
        changing(machine, lambda call: is_frame(call, HELLO), lambda _, it=welcome: it)
        assert FORGED in refused(lab)


@pytest.mark.parametrize("offset", [0, 2, 4, 8, 16, 24, 127])
def test_an_altered_reply_is_refused(lab, machine, offset):
    lab.sign(machine.terms())
    changing(machine, lambda call: is_frame(call, REQUEST), lambda it: flipped(it, 1 + offset))
    assert FORGED in refused(lab)


@pytest.mark.parametrize("renumbered", [False, True])
def test_a_replayed_or_reordered_reply_is_refused(lab, machine, renumbered):
    lab.sign(machine.terms(max_outage=1))
    replies = []

    def one_late(reply):
        replies.append(reply)
        earlier = replies[max(len(replies) - 2, 0)]
        return reply[:17] + earlier[17:] if renumbered else earlier

    changing(machine, lambda call: is_frame(call, REQUEST), one_late)
    assert FORGED in refused(lab)


def test_a_request_that_the_os_repeats_is_not_answered_again(lab, machine):
    lab.sign(machine.terms())
    machine.os.meddle = lambda call, forward: (
        forward(call) and forward(call) if is_frame(call, REQUEST) else forward(call)
    )
    assert "the counter was not the next" in refused(lab)
    assert bytes([0, ERROR, 3]) in machine.os.seen


def test_a_delayed_reading_is_not_used(lab, machine):
    lab.sign(machine.terms(servers=[], allow_rtc=True, max_outage=1))
    changing(machine, lambda call: is_frame(call, REQUEST), lambda it: time.sleep(1.05) or it)
    assert "delayed by over a second" in refused(lab)


def spoil_tag(answer, tag):
    """Changes the value of a tag at the top of a Roughtime response."""
    count = answer[12]
    offsets = [0, *struct.unpack_from(f"<{count - 1}I", answer, 16)]
    index = (answer.index(tag) - 12 - 4 * count) // 4
    return flipped(answer, 12 + 8 * count + offsets[index])


def for_another_nonce(server, request):
    return server.sign(flipped(request, 100))


def from_another_key(server, request):
    with Roughtime() as other:
        named, own = (hashlib.sha512(bytes.fromhex("ff" + it.key)) for it in (server, other))
        return other.sign(request.replace(named.digest()[:32], own.digest()[:32]))


def outside_its_certificate(server, request):
    server.options["validity_seconds"] = -1
    return server.sign(request)


def with_a_wide_radius(server, request):
    server.options["radius"] = 10
    return server.sign(request)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (for_another_nonce, "is not for our nonce"),
        (from_another_key, "is not certified by the key in the policy"),
        (lambda server, it: spoil_tag(server.sign(it), b"SIG\0"), "has a bad signature"),
        (lambda server, it: server.sign(it)[:-4], "is malformed"),
        (outside_its_certificate, "outside its certificate"),
        (with_a_wide_radius, "the policy's max_error is 10"),
    ],
)
def test_a_bad_roughtime_answer_is_refused(lab, machine, answer, cause):
    lab.sign(machine.terms(max_outage=1))
    machine.time_server.answer = lambda request: answer(machine.time_server, request)
    assert cause in refused(lab)


def test_the_firmware_times_a_delayed_answer(lab, machine):
    lab.sign(machine.terms(max_outage=1))

    def held_back(answer):
        if len(answer) > 1:
            machine.pass_time(20)
        return answer

    changing(machine, lambda call: call[0] == COLLECT_TIME, held_back)
    assert "it was delayed" in refused(lab)


def test_the_next_server_is_asked_and_the_rtc_serves_only_where_allowed(lab, machine):
    with Roughtime() as broken:
        broken.answer = lambda _: b"noise"
        lab.sign(machine.terms(servers=[broken, machine.time_server], allow_rtc=True))
        assert status(lab)["source"] == "roughtime"
        lab.sign(machine.terms(servers=[broken], allow_rtc=True))
        report = status(lab)
        assert (report["source"], report["uncertainty_seconds"]) == ("rtc", None)
        assert abs(report["time"] - time.time()) < 60
        lab.sign(machine.terms(servers=[broken], max_outage=1))
        assert "is malformed" in refused(lab)


def test_the_rtc_is_refused_before_the_policys_date_and_after_a_break(lab, machine):
    terms = machine.terms(servers=[], allow_rtc=True, max_outage=1)
    lab.sign(lambda draft: f"issued = {int(time.time()) + 3000}\n{terms(draft)}")
    assert "before the policy was issued" in refused(lab)
    lab.sign(terms)
    machine.board.tell("shift tsc 60000")
    assert "the TSC has been tampered with" in refused(lab)


def test_the_daemon_serves_only_who_knows_its_cookie(machine, monkeypatch):
    def answer(cookie, call):
        with socket.create_connection(("127.0.0.1", machine.endpoint["port"])) as daemon:
            daemon.sendall(cookie + framed(call))
            return next_message(daemon.makefile("rb"))

    cookie, address = (
        bytes.fromhex(machine.endpoint["cookie"]),
        f"127.0.0.1:{machine.time_server.port}",
    )
    with contextlib.ExitStack() as strangers:
        for _ in range(300):
            daemon = socket.create_connection(("127.0.0.1", machine.endpoint["port"]))
            strangers.enter_context(daemon).sendall(b"\0")
        assert answer(cookie, b"\5") == b"\0"
    assert b"the cookie is wrong" in answer(flipped(cookie, 31), b"\5")
    assert b"malformed" in answer(cookie, b"\2short")
    assert b"only Roughtime" in answer(cookie, b"\3" + framed(address.encode()) + b"anything")
    assert (machine.dir / "daemon.json").stat().st_mode & 0o777 == 0o640

    second = tunic("smm", "daemon", *machine.devices, check=False, timeout=60)
    assert second.returncode == 2 and "another `tunic smm daemon`" in second.stderr
    monkeypatch.setenv(ENDPOINT, str(machine.dir / "missing"))
    assert "start `tunic smm daemon`" in tunic("smm", "enrol-host", check=False).stderr


def test_the_benchmark_takes_every_measure(lab, machine):
    lab.sign(machine.terms())
    machine.stop_daemon()
    done = tunic("smm", "bench", *machine.devices, *lab.trust, "--rounds", 5, "--json")
    report = json.loads(done.stdout)
    assert report["simulated"] and sum(name.endswith("_ns") for name in report) == 5
    assert all(report.values())
