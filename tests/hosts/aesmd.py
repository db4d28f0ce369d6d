"""Stands in for Intel's aesmd on a test host. It answers with the code in /etc/aesmd-answer."""

import contextlib
import os
import socket
from pathlib import Path

SOCKET = "/run/aesmd/aesm.socket"
ANSWER = Path("/etc/aesmd-answer")
PARAMETER_ERROR = 3


def fields(message):
    """The fields of a protocol buffer, by number."""
    stream = iter(message)

    def varint(first):
        return first if first < 0x80 else first & 0x7F | varint(next(stream)) << 7

    found = {}
    for first in stream:
        number, kind = divmod(varint(first), 8)
        value = varint(next(stream))
        found[number] = bytes(next(stream) for _ in range(value)) if kind == 2 else value
    return found


def respond(request):
    answer = ANSWER.read_text() if ANSWER.exists() else "0"
    if not answer.isdigit():
        return answer.encode()
    init_quote_ex = fields(fields(request)[15])
    is_sound = (len(init_quote_ex[1]), init_quote_ex[3], init_quote_ex[4]) == (256, 1, 32)
    target_info = b"\x12\x80\x04" + bytes(512)
    return b"\x7a\x85\x04\x08" + bytes([int(answer) if is_sound else PARAMETER_ERROR]) + target_info


with socket.socket(socket.AF_UNIX) as server:
    server.bind(SOCKET)
    os.chmod(SOCKET, 0o777)
    server.listen()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.sendto(b"READY=1", os.environ["NOTIFY_SOCKET"])
    while True:
        connection, _ = server.accept()
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as reader:
            if request := reader.read(int.from_bytes(reader.read(4), "little")):
                response = respond(request)
                connection.sendall(len(response).to_bytes(4, "little") + response)
