"""Stands in for Intel's aesmd, with its quote provider library, on a test host.

Like those, it needs the PCK certificate for the CPU's TCB level, which is in /etc/tcb-level. It
caches that in memory and in a file, and deletes an entry that has expired before it asks the PCCS.
A code in /etc/aesmd-answer takes the place of all that.
"""

import contextlib
import hashlib
import json
import os
import re
import socket
import struct
import time
import urllib.error
import urllib.request
from pathlib import Path

SOCKET = "/run/aesmd/aesm.socket"
ANSWER = Path("/etc/aesmd-answer")
LEVEL = Path("/etc/tcb-level")
SETTINGS = Path("/etc/sgx_default_qcnl.conf")
CACHE = Path("/var/opt/aesmd/.dcap-qcnl")
MAX_CACHE_HOURS = 2160
UNEXPECTED_ERROR, PARAMETER_ERROR, NO_PLATFORM_CERT_DATA = 1, 3, 44

expiries = {}


def certify():
    """aesmd's result for the request with which each quote begins."""
    settings = json.loads(re.sub(r"(?m)^\s*//.*", "", SETTINGS.read_text()))
    level = int(LEVEL.read_text()) if LEVEL.exists() else 5
    url = f"{settings['pccs_url']}pckcert?qeid={socket.gethostname()}&cpusvn={level}"
    file = CACHE / hashlib.sha256(url.encode()).hexdigest()
    if url not in expiries and file.exists():
        expiries[url] = struct.unpack_from("<HIq", file.read_bytes())[2]
    if expiries.get(url, 0) > time.time():
        return 0
    file.unlink(missing_ok=True)
    try:
        body = urllib.request.urlopen(url, timeout=10).read()
    except urllib.error.HTTPError as error:
        return NO_PLATFORM_CERT_DATA if error.code == 404 else UNEXPECTED_ERROR
    if hours := min(settings.get("pck_cache_expire_hours", 0), MAX_CACHE_HOURS):
        expiries[url] = int(time.time()) + hours * 3600
        headers = b"HTTP/1.1 200 OK\r\n\r\n"
        counted = b"".join(struct.pack("<I", len(part)) + part for part in (headers, body))
        CACHE.mkdir(parents=True, exist_ok=True)
        file.write_bytes(struct.pack("<HIq", 1, 1, expiries[url]) + counted)
    return 0


def result():
    try:
        return ANSWER.read_text() if ANSWER.exists() else str(certify())
    except OSError:
        return str(UNEXPECTED_ERROR)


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
    answer = result()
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
