"""Reports the resolvers that an exit would ask: the host's own, or those that a file names."""

import os
import socket
import struct
from pathlib import Path

from ..module_utils.system import Json, read, serve

OPTIONS = {
    "local": {"type": "dict"},
    "files": {"type": "dict", "default": {}},
}

TRIES = 3
TIMEOUT = 2

# In the flags of a DNS message.
IS_RESPONSE = 0x8000
RECURSION_DESIRED = 0x0100
RECURSION_AVAILABLE = 0x0080
CODE = 0x000F
REFUSED = 5

# The address of localhost, which a resolver knows without asking anyone.
QUESTION = b"\x09localhost\x00" + struct.pack("!HH", 1, 1)


def recurses(address: str, port: int) -> bool | None:
    """Whether the server there offers to resolve any name. None if there is no server."""
    query = os.urandom(2) + struct.pack("!5H", RECURSION_DESIRED, 1, 0, 0, 0) + QUESTION
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.settimeout(TIMEOUT)
        server.connect((address, port))
        for _ in range(TRIES):
            try:
                server.send(query)
                answer = server.recv(512)
            except ConnectionRefusedError:
                return None
            except TimeoutError:
                continue
            flags, wanted = int.from_bytes(answer[2:4], "big"), IS_RESPONSE | RECURSION_AVAILABLE
            return answer[:2] == query[:2] and flags & wanted == wanted and flags & CODE != REFUSED
    return False


def named_in(file: str) -> list[str]:
    lines = [line.split() for line in (read(Path(file)) or "").splitlines()]
    return [words[1] for words in lines if words[:1] == ["nameserver"] and words[1:]]


def report(arguments: Json, _check_mode: bool) -> Json:
    return {
        "recurses": recurses(**arguments["local"]) if arguments["local"] else None,
        "named": {name: named_in(file) for name, file in arguments["files"].items()},
    }


if __name__ == "__main__":
    serve(OPTIONS, report, check_mode=True)
