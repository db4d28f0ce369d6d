"""The SMM module's own code on a SIMULATED board, under the address and undefined-behaviour
sanitizers, with swtpm."""

import hashlib
import os
import socket
import struct
import subprocess

import pytest
from harness import firmware
from harness.firmware import HEADER, MELODY, WARBLE, Op, Session, Simulator, Status, error

pytestmark = pytest.mark.skipif(not firmware.SIMULATOR.exists(), reason="run: make firmware-tests")


@pytest.fixture
def board(tmp_path):
    with Simulator(tmp_path, "--virtual-time") as running:
        yield running


@pytest.fixture
def owner(board):
    session = Session(board)
    assert session.enrol() == Status.DONE
    return session


def flip(frame, place):
    return frame[:place] + bytes([frame[place] ^ 1]) + frame[place + 1 :]


def tpm(board, code, body, sessions=True):
    """The response code and the rest, for a command as the OS would send it."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(board.tpm))
        connection.sendall(struct.pack(">HII", 0x8001 + sessions, 10 + len(body), code) + body)
        response = connection.recv(4096)
    return int.from_bytes(response[6:10]), response[10:]


def test_the_key_is_the_last_event_in_pcr_2(board):
    page, pcr = board.mailbox(), bytes(32)
    for _, digest in firmware.events(page):
        pcr = hashlib.sha256(pcr + digest).digest()
    key_digest = hashlib.sha256(b"tunic-smm-key-v1" + page[16:48]).digest()
    assert firmware.events(page)[-1] == ("Tunic: module key", key_digest)
    assert tpm(board, 0x17E, bytes.fromhex("00000001 000b 03 040000"), False)[1][-32:] == pcr


@pytest.mark.parametrize("state", [4, 5])
def test_the_os_cannot_start_the_module_again(board, owner, state):
    before = board.mailbox()[16:52]
    board.signal(state)
    assert board.mailbox()[16:52] == before
    assert Session(board).owner == owner.key


def test_any_altered_byte_of_a_request_is_refused_and_harms_nothing(board):
    session = Session(board)
    frame = session.seal(Op.CLOCK)
    for place in range(len(frame)):
        assert board.call(flip(frame, place)) in map(error, range(1, 5)), place
    assert session.open(board.call(frame))[0] == Status.DONE


def test_any_altered_byte_of_a_hello_is_refused(board):
    _, hello = firmware.handshake(os.urandom(32), board.mailbox()[16:48])
    for place in range(len(hello)):
        assert board.call(flip(hello, place)) in map(error, range(1, 5)), place


def test_a_hello_for_another_key_or_from_a_weak_one_is_refused(board):
    _, hello = firmware.handshake(os.urandom(32), firmware.public(os.urandom(32)))
    assert board.call(hello) == error(firmware.NOT_AUTHENTIC)
    assert board.call(hello[:16] + bytes(112)) == error(firmware.NOT_AUTHENTIC)


def test_replayed_reordered_reflected_and_misdirected_frames_are_refused(board):
    session, other = Session(board), Session(board)
    first, second = session.seal(Op.CLOCK), session.seal(Op.CLOCK)
    assert board.call(second) == error(firmware.WRONG_COUNTER)
    assert board.call(first[:16] + second[16:]) == error(firmware.NOT_AUTHENTIC)
    assert board.call(other.seal(Op.CLOCK)[:16] + first[16:]) == error(firmware.NOT_AUTHENTIC)
    reply = board.call(first)
    assert board.call(first) == error(firmware.WRONG_COUNTER)
    assert board.call(second[:16] + first[16:]) == error(firmware.NOT_AUTHENTIC)
    assert board.call(second[:16] + reply[16:]) == error(firmware.NOT_AUTHENTIC)


def test_a_replayed_hello_does_not_revive_old_requests(board):
    noise, hello = firmware.handshake(os.urandom(32), board.mailbox()[16:48])
    noise.read_message(board.call(hello)[16:])
    request = noise.encrypt(bytes([Op.CLOCK]).ljust(96, b"\0"))
    again = HEADER.unpack_from(board.call(hello))[2]
    header = HEADER.pack(firmware.REQUEST, 0, again, 0)
    assert board.call(header + request) == error(firmware.NOT_AUTHENTIC)


def test_the_33rd_session_takes_a_closed_place_or_the_idlest(board):
    sessions = [Session(board) for _ in range(32)]
    assert sessions[5].status(Op.CLOSE) == Status.DONE
    sessions.append(Session(board))
    sessions[0].clock()
    sessions.append(Session(board))
    replies = [board.call(session.seal(Op.CLOCK)) for session in sessions]
    assert [i for i, reply in enumerate(replies) if reply == error(firmware.NO_SESSION)] == [1, 5]


@pytest.mark.parametrize(
    ("op", "data", "length"),
    [
        (0, b"", 0),
        (9, b"", 0),
        (Op.CLOCK, b"x", 1),
        (Op.INPUT, b"\0", 1),
        (Op.INPUT, bytes([121]), 1),
        (Op.PRINT, b"", 0),
        (Op.PRINT, b"\0" + b"x" * 91, 255),
        (Op.PRINT, b"\2x", 2),
        (Op.PRINT, b"\0\x1b[2J", 5),
        (Op.ALLOW, bytes(32), 32),
        (Op.LIST, b"\x08", 1),
        (Op.ENROL, bytes(32) + b"\xb8\x01" * 4, 40),
        (Op.ENROL, b"k" * 32 + b"\xb8\x01" * 3, 38),
        (Op.ENROL, b"k" * 32 + b"\xb8\x01" * 17, 66),
        (Op.ENROL, b"k" * 32 + b"\xb8\x01" * 5, 41),
        (Op.ENROL, b"k" * 32 + bytes(8), 40),
    ],
)
def test_bad_requests_are_refused(owner, op, data, length):
    assert owner.ask(op, data, length) == (Status.INVALID, b"")


def test_only_an_enrolled_session_reads_or_prints(board):
    client = Session(board)
    assert (client.input()[0], client.print(b"x")) == (Status.DENIED, Status.DENIED)
    owner = Session(board)
    assert owner.enrol() == Status.DONE
    assert (client.input()[0], client.print(b"x"), client.enrol()) == (Status.DENIED,) * 3
    board.tell("cpus present")
    assert board.notes == board.printed == []

    assert owner.status(Op.ALLOW, client.key) == Status.DONE
    assert client.print(b"x") == Status.DONE
    assert client.enrol() == client.status(Op.LIST, b"\0") == Status.DENIED
    for op in (Op.ALLOW, Op.REVOKE):
        assert client.status(op, b"k" * 32) == Status.DENIED
    assert owner.status(Op.REVOKE, client.key) == Status.DONE
    assert client.print(b"x") == Status.DENIED


def test_the_list_holds_eight_clients_and_a_new_owner_empties_it(board, owner):
    keys = [bytes([i]) * 32 for i in range(1, 10)]
    statuses = [owner.status(Op.ALLOW, key) for key in [keys[0], *keys]]
    assert statuses == [Status.DONE] * 9 + [Status.TOO_LONG]
    assert owner.enrol([200] * 4) == Status.DONE
    assert [owner.ask(Op.LIST, bytes([i]))[1] for i in range(8)] == keys[:8]
    heir = Session(board)
    assert owner.enrol(owner=heir.key) == Status.DONE
    assert owner.enrol() == Status.DENIED
    assert heir.ask(Op.LIST, b"\0") == (Status.DONE, b"")


@pytest.mark.parametrize(("part", "status"), [("tpm", Status.DEVICE), ("cpus", Status.CPU_MISSING)])
def test_a_change_that_was_not_stored_has_no_effect(board, owner, part, status):
    client = Session(board)
    board.tell(f"{part} missing")
    assert owner.status(Op.ALLOW, client.key) == status
    assert client.print(b"x") == Status.DENIED


def test_the_enrolment_outlives_a_reboot_but_not_a_forgetting_rom(tmp_path):
    with Simulator(tmp_path, "--virtual-time") as board:
        owner, client, key = Session(board), Session(board), board.mailbox()[16:48]
        assert owner.enrol() == owner.status(Op.ALLOW, client.key) == Status.DONE
    with Simulator(tmp_path, "--virtual-time") as board:
        assert board.mailbox()[16:48] != key
        client = Session(board, client.secret)
        assert (client.owner, client.role, client.input(1)[0]) == (owner.key, 1, Status.TIMED_OUT)
        board.tell("cpus present")
        assert board.notes == [*MELODY, *WARBLE]
    with Simulator(tmp_path, "--virtual-time", "--forget-owner") as board:
        assert Session(board).owner == bytes(32)


def test_the_os_cannot_read_write_or_delete_the_enrolment(board, owner):
    index, no_password = "01400754", "00000009 40000009 0000 00 0000"
    commands = {0x14E: "0020 0000", 0x137: f"0142 {'11' * 322} 0000", 0x122: ""}
    assert tpm(board, 0x126, bytes.fromhex(f"4000000a {no_password}"))[0] == 0, "TPM2_Clear"
    for code, rest in commands.items():
        for authority in ("4000000c", "40000001", index):
            assert tpm(board, code, bytes.fromhex(f"{authority} {index} {no_password} {rest}"))[0]
    assert tpm(board, 0x169, bytes.fromhex(index), False)[0] == 0


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ("1e 9e 2a 1e 02 aa 02 36 30 b6 39", b"aA!1B "),
        ("2a 36 aa 1e b6 1e", b"Aa"),
        ("0e 1e 30 0e 8e 2e", b"ac"),
        ("3a 3a ba 1e 02 2a 1e aa 3a ba 1e", b"A1aa"),
        ("e0 2a e0 48 e0 c8 1e e0 35 47 53", b"a/7."),
        ("e1 1d 45 e1 9d c5 9c 0f 3b 1d 7f fa 1e", b"a"),
        ("1e" * 95 + "0e" * 3, b"a" * 92),
        ("", b""),
    ],
)
def test_scancodes_become_a_line(board, owner, keys, line):
    board.tell(f"keys {keys} 1c")
    assert owner.input() == (Status.DONE, line)


def test_every_printable_character_can_be_typed(board, owner):
    for text in (bytes(range(32, 80)), bytes(range(80, 127))):
        board.tell(f"type {text.decode()}")
        assert owner.input() == (Status.DONE, text)


@pytest.mark.parametrize(
    ("command", "status", "notes"),
    [
        ("keys 1e 30", Status.TIMED_OUT, [*MELODY, *WARBLE]),
        ("keys 1e 01", Status.CANCELLED, [*MELODY, *WARBLE]),
        ("type " + "a" * 93, Status.TOO_LONG, [*MELODY, *WARBLE]),
        ("cpus missing", Status.CPU_MISSING, []),
        ("keyboard missing", Status.DEVICE, []),
    ],
)
def test_a_failed_input_gives_no_text(board, owner, command, status, notes):
    board.tell(command)
    assert owner.input(2) == (status, b"")
    board.tell("cpus present")
    assert board.notes == notes


def test_sessions_print_whole_texts_in_silence(board, owner):
    other = Session(board, owner.secret)
    assert owner.status(Op.PRINT, b"\1first ") == Status.DONE
    assert other.print(b"y" * 513) == Status.TOO_LONG
    assert other.print(b"x" * 512) == owner.print(b"half\nsecond") == Status.DONE
    board.tell("cpus missing")
    assert owner.print(b"never") == Status.CPU_MISSING
    assert board.printed == ["x" * 512, "first half", "second"]
    assert board.notes == []


def test_fuzzing_finds_nothing(tmp_path):
    command = [firmware.FIRMWARE / "fuzzer", "-runs=20000", "-seed=1", "-len_control=0"]
    done = subprocess.run([*command, "-max_len=400"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Done 20000 runs" in done.stderr, done.stderr[-3000:]
