"""A machine with SIMULATED firmware, its daemon, and an OS that can meddle with every call."""

import contextlib
import json
import re
import socket
import socketserver
import subprocess

import pytest

from harness import background
from harness.firmware import MELODY, SIMULATOR, Simulator, stopping
from harness.roughtime import Roughtime
from harness.tools import PLATFORM, TUNIC, tunic, tunic_json

ATTEST, FRAME, ASK_TIME, COLLECT_TIME = 1, 2, 3, 4
ENDPOINT = "TUNIC_SMM_ENDPOINT"


def framed(message):
    return len(message).to_bytes(2, "big") + message


def next_message(stream):
    return stream.read(int.from_bytes(stream.read(2), "big"))


def flipped(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


class Meddler(socketserver.ThreadingTCPServer):
    """Stands before the daemon. meddle(call, forward) gives the answer to each call."""

    daemon_threads, block_on_close = True, False

    def __init__(self, daemon_port):
        super().__init__(("127.0.0.1", 0), None)
        self.daemon_port, self.seen = daemon_port, bytearray()
        self.behave()

    def behave(self):
        self.meddle = lambda call, forward: forward(call)

    def finish_request(self, client, _):
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.daemon_port)) as daemon,
            client.makefile("rb") as calls,
            daemon.makefile("rb") as answers,
        ):

            def forward(call):
                daemon.sendall(framed(call))
                if not (answer := next_message(answers)):
                    raise ConnectionResetError
                self.seen += call + answer
                return answer

            daemon.sendall(calls.read(32))
            while call := next_message(calls):
                client.sendall(framed(self.meddle(call, forward)))


class Machine(contextlib.ExitStack):
    """Commands reach it through the meddler for as long as it is open."""

    def __init__(self, folder, monkeypatch, *board_options):
        if PLATFORM == "sgx":
            pytest.skip("a hardware enclave refuses the simulated firmware")
        if not SIMULATOR.exists():
            pytest.skip("run: make firmware-simulator")
        super().__init__()
        folder.mkdir(exist_ok=True)
        self.dir, self.owner_key = folder, folder / "owner.key"
        with contextlib.ExitStack() as stack:
            self.board = stack.enter_context(Simulator(folder, *board_options))
            self.time_server = stack.enter_context(Roughtime())
            stack.callback(self.stop_daemon)
            self.start_daemon()
            self.endpoint = json.loads((folder / "daemon.json").read_text())
            self.os = stack.enter_context(background.serving(Meddler(self.endpoint["port"])))
            meddled = self.endpoint | {"port": self.os.server_address[1]}
            (folder / "endpoint.json").write_text(json.dumps(meddled))
            monkeypatch.setenv(ENDPOINT, str(folder / "endpoint.json"))
            self.tpm_key = tunic_json("smm", "enrol-host")["tpm_key"]
            self.push(stack.pop_all())

    @property
    def devices(self):
        return ["--tpm", self.board.tpm, "--simulated-mailbox", self.board.mailbox_file]

    def start_daemon(self):
        self.daemon = contextlib.ExitStack()
        command, env = [TUNIC, "smm", "daemon", *self.devices], {ENDPOINT: self.dir / "daemon.json"}
        process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
        self.daemon.enter_context(stopping(process))
        assert any(line.startswith("Listening") for line in process.stdout)

    def stop_daemon(self):
        self.daemon.close()

    def pass_time(self, seconds):
        """For the firmware and the time server, while the host's clock stays behind."""
        self.time_server.offset += seconds
        self.board.tell(f"shift all {1000 * seconds}")

    def terms(self, firmware=None, tpm_key=None, owner=None, servers=None, clock=True, **settings):
        """An edit that gives a draft this machine's [trusted_path]."""
        lines = [
            "[trusted_path]",
            f'firmware = ["{firmware or self.board.measurement}"]',
            f'tpm_keys = ["{tpm_key or self.tpm_key}"]',
        ]
        if owner:
            lines += [f'owners = ["{owner}"]']
        if clock:
            lines += ["[trusted_path.clock]"]
            lines += [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
            for server in [self.time_server] if servers is None else servers:
                lines += ["[[trusted_path.clock.roughtime]]"]
                lines += [f'address = "127.0.0.1:{server.port}"', f'key = "{server.key}"']
        return lambda draft: without_terms(draft) + "\n".join(lines) + "\n"

    def as_owner(self, lab, command, *args):
        """The arguments of one of the owner's commands."""
        return ["smm", command, *lab.trust, "--key", self.owner_key, *args]

    def enrol(self, lab):
        tunic(*self.as_owner(lab, "enrol"), input=" ".join(map(str, MELODY)))

    def allow(self, lab, node, *options):
        """Returns the node's console key."""
        request = node.dir.with_suffix(".request")
        key = tunic_json("smm", "request", node.dir, "--out", request, *options)["console_key"]
        assert key in tunic_json(*self.as_owner(lab, "allow", "--evidence", request))["allowed"]
        return key

    def type(self, *lines):
        for line in lines:
            self.board.tell(f"type {line}")

    def printed(self):
        self.board.tell("cpus present")
        return "\n".join(self.board.printed)


def without_terms(draft):
    return re.sub(r"(?ms)^\[trusted_path\].*?(?=^\[\[programs|\Z)", "", draft)
