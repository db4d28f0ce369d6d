"""A stand-in for an enclave's end of the packet rings, which can also break their rules."""

import fcntl
import mmap
import os

from harness.tools import wait_for

SLOTS, SLOT_SIZE = 2048, 1536
SIZE = 4096 + 2 * SLOTS * SLOT_SIZE
# Offsets in bytes.
VERSION, BELL_PORT, ASLEEP, IN_WRITTEN, IN_READ, OUT_WRITTEN, OUT_READ = (
    0,
    8,
    64,
    128,
    192,
    256,
    320,
)
IN_SLOTS, OUT_SLOTS = 4096, 4096 + SLOTS * SLOT_SIZE


def memfd(stack, size=SIZE, seals=fcntl.F_SEAL_SHRINK, flags=0):
    fd = os.memfd_create("packets", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC | flags)
    stack.callback(os.close, fd)
    os.ftruncate(fd, size)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, seals)
    return fd


class Rings:
    """Index it with an offset for the word there."""

    def __init__(self, stack):
        self.fd = memfd(stack)
        self.memory = stack.enter_context(mmap.mmap(self.fd, SIZE))
        self.words = stack.enter_context(memoryview(self.memory).cast("Q"))
        self[VERSION] = int.from_bytes(b"tunicpk1", "little")

    def __getitem__(self, offset):
        return self.words[offset // 8]

    def __setitem__(self, offset, value):
        self.words[offset // 8] = value % 2**64

    def send(self, payload, length=None):
        slot = OUT_SLOTS + self[OUT_WRITTEN] % SLOTS * SLOT_SIZE
        self[slot] = len(payload) if length is None else length
        self.memory[slot + 8 : slot + 8 + len(payload)] = payload
        self[OUT_WRITTEN] += 1

    def receive(self):
        wait_for(lambda: self[IN_WRITTEN] != self[IN_READ], "a packet in the ring", 60)
        slot = IN_SLOTS + self[IN_READ] % SLOTS * SLOT_SIZE
        payload = self.memory[slot + 8 : slot + 8 + self[slot]]
        self[IN_READ] += 1
        return payload
