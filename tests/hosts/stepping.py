"""Usage: stepping.py FILE COMMAND...

Runs a command on a kernel whose gettimeofday is off by the seconds in FILE. It takes the one
seccomp listener that a process can have above it, as a container manager may.
"""

import ctypes
import fcntl
import os
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

GETTIMEOFDAY, SECCOMP, SET_MODE_FILTER, NEW_LISTENER, SET_NO_NEW_PRIVS = 96, 317, 1, 8, 38
RECEIVE, SEND = 0xC0502100, 0xC0182101
# Load the call's number; if it is gettimeofday, notify; else allow.
FILTER = [(0x20, 0, 0, 0), (0x15, 0, 1, GETTIMEOFDAY), (6, 0, 0, 0x7FC00000), (6, 0, 0, 0x7FFF0000)]


def listen():
    libc = ctypes.CDLL(None)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in FILTER))
    program = struct.pack("HP", len(FILTER), ctypes.addressof(code))
    assert libc.prctl(SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    return libc.syscall(SECCOMP, SET_MODE_FILTER, NEW_LISTENER, program)


def serve(listener, offset):
    while True:
        call = bytearray(80)
        try:
            fcntl.ioctl(listener, RECEIVE, call)
            number, thread, address = struct.unpack_from("QI20xQ", call)
            now = time.time_ns() // 1000 + int(float(offset.read_text()) * 1e6)
            with open(f"/proc/{thread}/mem", "wb") as memory:
                os.pwrite(memory.fileno(), struct.pack("qq", *divmod(now, 10**6)), address)
            fcntl.ioctl(listener, SEND, struct.pack("Q16x", number))
        except (FileNotFoundError, ProcessLookupError):
            pass  # The caller has ended.


threading.Thread(target=serve, args=[listen(), Path(sys.argv[1])], daemon=True).start()
# The command dies with us.
sys.exit(subprocess.call(["setpriv", "--pdeathsig", "KILL", *sys.argv[2:]]))
