"""A client of the SMM module on a Noise library of its own, and the module's SIMULATED board."""

import contextlib
import enum
import mmap
import os
import queue
import struct
import subprocess
import tempfile
import threading
import time
from collections import namedtuple
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from noise.connection import Keypair, NoiseConnection

from .tools import ROOT, is_listening, wait_for

FIRMWARE = ROOT / "build/firmware"
SIMULATOR = FIRMWARE / "simulator"

HELLO, WELCOME, REQUEST, REPLY, ERROR = 1, 2, 3, 4, 255
MALFORMED, NO_SESSION, WRONG_COUNTER, NOT_AUTHENTIC = 1, 2, 3, 4
HEADER = struct.Struct("<BBxxIQ")
FRAME_SIZE = 128
MELODY = [440, 660, 880, 660]
WARBLE = [4100, 4773] * 4

Op = enum.IntEnum("Op", "CLOCK INPUT PRINT ENROL ALLOW REVOKE LIST CLOSE")
Status = enum.IntEnum(
    "Status", "DONE INVALID DENIED TIMED_OUT CPU_MISSING DEVICE TOO_LONG CANCELLED", start=0
)
Reading = namedtuple("Reading", "elapsed_ns rtc_at_start breaks hpet pm rtc")


def public(secret):
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def error(code):
    return HEADER.pack(ERROR, code, 0, 0).ljust(FRAME_SIZE, b"\0")


def events(page):
    """The names and digests in a mailbox's event log."""
    entries = [page[1024 + 64 * i :][:64] for i in range(page[48])]
    return [(entry[32:].rstrip(b"\0").decode(), entry[:32]) for entry in entries]


def handshake(secret, module_key):
    noise = NoiseConnection.from_name(b"Noise_IK_25519_AESGCM_SHA256")
    noise.set_as_initiator()
    noise.set_prologue(b"tunic-smm-v1")
    noise.set_keypair_from_private_bytes(Keypair.STATIC, secret)
    noise.set_keypair_from_public_bytes(Keypair.REMOTE_STATIC, module_key)
    noise.start_handshake()
    return noise, HEADER.pack(HELLO, 0, 0, 0) + noise.write_message(bytes(16))


class Session:
    """A session with a machine, which has call(frame) and mailbox(). It checks no quote."""

    def __init__(self, machine, secret=None):
        self.machine, self.secret, self.counter = machine, secret or os.urandom(32), 0
        self.key = public(self.secret)
        self.noise, hello = handshake(self.secret, machine.mailbox()[16:48])
        welcome = machine.call(hello)
        kind, code, self.number, _ = HEADER.unpack_from(welcome)
        assert kind == WELCOME, f"error {code}"
        payload = self.noise.read_message(welcome[16:])
        self.owner, self.role = bytes(payload[:32]), payload[32]

    def seal(self, op, data=b"", length=None):
        payload = bytes([op, 0, len(data) if length is None else length, 0]) + data
        header = HEADER.pack(REQUEST, 0, self.number, self.counter)
        self.counter += 1
        return header + self.noise.encrypt(payload.ljust(96, b"\0"))

    def open(self, reply):
        kind, code, number, _ = HEADER.unpack_from(reply)
        assert (kind, number) == (REPLY, self.number), f"error {code}"
        payload = self.noise.decrypt(reply[16:])
        assert not any(payload[4 + payload[2] :]), "the padding holds something"
        return Status(payload[1]), payload[4:][: payload[2]]

    def ask(self, op, data=b"", length=None):
        return self.open(self.machine.call(self.seal(op, data, length)))

    def status(self, op, data=b""):
        return self.ask(op, data)[0]

    def clock(self):
        return Reading(*struct.unpack("<QQIIII", self.ask(Op.CLOCK)[1]))

    def input(self, seconds=20):
        return self.ask(Op.INPUT, bytes([seconds]))

    def print(self, text):
        parts = [text[i : i + 91] for i in range(0, len(text), 91)]
        for i, part in enumerate(parts, 1):
            if status := self.status(Op.PRINT, bytes([i < len(parts)]) + part):
                break
        return status

    def enrol(self, melody=MELODY, owner=None):
        notes = struct.pack(f"<{len(melody)}H", *melody)
        return self.status(Op.ENROL, (owner or self.key) + notes)


@contextlib.contextmanager
def stopping(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def swtpm(state, channel, *options):
    """Yields the socket of a TPM whose state is in a folder. channel is --server or --ctrl."""
    state.mkdir(parents=True, exist_ok=True)
    # A socket's path is short.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "tpm"
        command = ["swtpm", "socket", "--tpm2", "--tpmstate", f"dir={state}", *options]
        with stopping(subprocess.Popen([*command, channel, f"type=unixio,path={path}"])):
            # The file is there a moment before swtpm listens at it.
            wait_for(lambda: is_listening(path), "swtpm")
            yield path


class Simulator(contextlib.ExitStack):
    """One boot of the SIMULATED board. Another in the same folder has the same TPM."""

    def __init__(self, folder, *options):
        super().__init__()
        self.mailbox_file = folder / "mailbox"
        self.notes, self.printed = [], []
        self._answers = queue.Queue()
        with contextlib.ExitStack() as stack:
            flags = ("--flags", "not-need-init,startup-clear")
            self.tpm = stack.enter_context(swtpm(folder / "tpm", "--server", *flags))
            command = [SIMULATOR, *options, self.mailbox_file, self.tpm]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen(command, stderr=subprocess.STDOUT, **pipes)
            self.process = stack.enter_context(stopping(process))
            first = self.process.stdout.readline()
            assert first.startswith("SIMULATED measurement"), f"no simulator: {first}"
            self.measurement = first.split()[-1]
            file = stack.enter_context(self.mailbox_file.open("r+b"))
            self.page = stack.enter_context(mmap.mmap(file.fileno(), 0))
            listener = threading.Thread(target=self._listen)
            listener.start()
            stack.callback(listener.join)
            stack.callback(self.process.kill)
            self.push(stack.pop_all())

    def _listen(self):
        for line in self.process.stdout:
            word, _, rest = line.rstrip("\n").partition(" ")
            if word == "note":
                self.notes.append(int(rest))
            elif word == "serial":
                self.printed.append(rest)
            else:
                self._answers.put(word)

    def tell(self, command):
        """Once this returns, notes and printed hold all that came before."""
        print(command, file=self.process.stdin, flush=True)
        assert self._answers.get(timeout=180) == "ok", command

    def mailbox(self):
        return self.page[:]

    def signal(self, state):
        self.page[12] = state
        while self.page[12] != 2:
            assert self.process.poll() is None, "the simulator died"
            time.sleep(0.0005)

    def call(self, frame):
        self.page[128:256] = frame
        self.signal(1)
        return self.page[128:256]
