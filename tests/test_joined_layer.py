"""The socket layer and the image's stack, with the test as their host and forwarder."""

import contextlib
import mmap
import os
import random
import signal
import socket
import subprocess
import time

import pytest
from harness import background
from harness.layer import Layer, packet_memory
from harness.tools import IMAGE, wait_for

# Places in the packet memory, in words.
BELL_PORT, ASLEEP, IN_WRITTEN, IN_READ, OUT_WRITTEN, OUT_READ = 1, 8, 16, 24, 32, 40
SLOTS, SLOT = 2048, 192
IN_SLOTS = 512
OUT_SLOTS = IN_SLOTS + SLOTS * SLOT

SENT = "260000 True\n"

# A program's own clock, as tor has one. An hour passes at each reading.
HURRIED_CLOCK = """
#include <time.h>
int clock_gettime(clockid_t clock, struct timespec *to) {
  static time_t now;
  *to = (struct timespec){.tv_sec = now += 3600};
  return 0;
}
"""


class End:
    """A helper and packet memory for one program."""

    def __init__(self, stack):
        self.layer, self.fd = Layer(stack), packet_memory()
        stack.callback(os.close, self.fd)
        self.memory = stack.enter_context(mmap.mmap(self.fd, 0))
        self.words = stack.enter_context(memoryview(self.memory).cast("Q"))
        self.bell = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))

    def start(self, *args, **options):
        return self.layer.start("joined.py", *args, packets=self.fd, **options)

    def run(self, *args):
        return self.layer.run("joined.py", *args, packets=self.fd)

    def pass_on(self, other):
        ours, theirs = self.words, other.words
        while ours[OUT_READ] < ours[OUT_WRITTEN] and theirs[IN_WRITTEN] - theirs[IN_READ] < SLOTS:
            source = OUT_SLOTS + ours[OUT_READ] % SLOTS * SLOT
            target = IN_SLOTS + theirs[IN_WRITTEN] % SLOTS * SLOT
            theirs[target : target + SLOT] = ours[source : source + SLOT]
            theirs[IN_WRITTEN] += 1
            ours[OUT_READ] += 1
        if theirs[ASLEEP] and theirs[IN_WRITTEN] != theirs[IN_READ]:
            other.ring()

    def ring(self):
        self.words[ASLEEP] = 0
        self.bell.sendto(b"\0", ("127.0.0.1", self.words[BELL_PORT]))


@pytest.fixture
def end():
    with contextlib.ExitStack() as stack:
        yield End(stack)


@pytest.fixture
def ends():
    """Two ends, each the other's gateway."""

    def forward():
        time.sleep(0.001)
        left.pass_on(right)
        right.pass_on(left)

    with contextlib.ExitStack() as stack:
        left, right = End(stack), End(stack)
        with background.repeating(forward):
            yield left, right


def serve(end, count):
    server = end.start("serve", count)
    assert server.stdout.readline() == "listening\n", server.stderr.read()
    return server


@pytest.mark.parametrize("scene", ["nothing_leads_around", "loopback_stays_with_the_host"])
def test_scene(end, scene):
    assert end.run(scene) == ""


@pytest.mark.parametrize(
    ("scene", "cause"),
    [
        (["join_with_a_weak_key"], "its TCP/IP stack has ended"),
        (["join_late"], "before it opens a socket"),
        (["join_without", "TUNIC_STACK"], "its TCP/IP stack is missing"),
        (["join_without", "TUNIC_TEST_PIN"], "pins no TCP/IP stack"),
    ],
)
def test_a_program_that_cannot_join_goes_no_further(end, scene, cause):
    program = end.start(*scene)
    assert program.wait(60) != 0 and cause in program.stderr.read()


def test_no_image_can_leave_the_tunnel_out_and_only_the_stack_speaks_tcp():
    files = ["bin/tor", "lib/libtunic_sockets.so", "stack/tunic-stack"]
    contents = [(IMAGE / file).read_bytes() for file in files]
    assert not any(b"TUNIC_TEST" in it for it in contents)
    for source in (b"smoltcp/src/", b"boringtun"):
        assert [source in it for it in contents] == [False, False, True]


def test_threads_talk_through_the_tunnel_and_the_host_sees_none_of_it(ends):
    server = serve(ends[0], 4)
    ends[1].run("call_from_threads", 4)
    assert server.communicate(timeout=60) == (4 * SENT, "")
    for end in ends:
        assert end.words[OUT_WRITTEN] > 4 * 260_000 / 1420
        for memory in (end.memory, end.layer.memory, end.layer.link_memory):
            assert b"confidential" not in memory[:]
        both = socket.inet_aton("192.0.2.1") + socket.inet_aton("192.0.2.2")
        assert both not in end.memory[:]
        # The helper's ring holds one frame of three words: the goodbye.
        assert int.from_bytes(end.layer.memory[64:72], "little") == 3


def test_what_a_program_sends_before_it_exits_arrives(ends):
    server = serve(ends[0], 1)
    ends[1].run("call_and_exit")
    assert server.stdout.readline() == SENT


def test_timers_follow_the_programs_own_clock(end, tmp_path):
    clock = tmp_path / "clock.so"
    compile_it = ["gcc", "-shared", "-fPIC", "-xc", "-o", clock, "-"]
    subprocess.run(compile_it, input=HURRIED_CLOCK, text=True, check=True)
    end.start("wait_for_nobody", preload_first=clock)
    # By the host's clock, one handshake is tried every five seconds.
    wait_for(lambda: end.words[OUT_WRITTEN] > 50, "handshakes", timeout=60)


def test_the_stack_takes_no_packets_while_its_program_hangs(end):
    def send_junk():
        end.words[IN_WRITTEN] += 1
        end.ring()

    def is_behind():
        send_junk()
        return end.words[IN_WRITTEN] - end.words[IN_READ] > 20

    program = end.start("hang")
    assert program.stdout.readline() == "joined\n"
    send_junk()
    wait_for(lambda: end.words[IN_READ] == 1, "the stack to take a packet")
    wait_for(is_behind, "the stack to stop")
    print(file=program.stdin, flush=True)
    wait_for(lambda: end.words[IN_READ] == end.words[IN_WRITTEN], "the stack to go on")


def test_a_changed_batch_stops_both_enclaves(end):
    program, written = end.start("hang"), slice(64, 72)
    memory = end.layer.link_memory
    assert program.stdout.readline() == "joined\n"
    print(file=program.stdin, flush=True)
    os.kill(end.layer.tcp_stack.pid, signal.SIGSTOP)
    # Of two more batches, the second is written while the stack stands still.
    for _ in range(2):
        before = memory[written]
        wait_for(lambda before=before: memory[written] != before, "a batch")
    ring_start, words = 192, int.from_bytes(memory[written], "little")
    memory[ring_start + 8 * words - 100] ^= 1
    os.kill(end.layer.tcp_stack.pid, signal.SIGCONT)
    assert program.wait(60) == 1
    assert "a sealed batch does not open" in end.layer.tcp_stack.stderr.read()


def test_scribbling_on_the_packet_memory_does_not_stop_a_program(end):
    program, rng = end.start("wait_for_nobody"), random.Random(1)
    port = wait_for(lambda: end.words[BELL_PORT], "the join")
    noise = memoryview(rng.randbytes(8 * SLOTS * SLOT)).cast("Q")
    end.words[IN_SLOTS:OUT_SLOTS] = noise
    for slot in range(IN_SLOTS, OUT_SLOTS, SLOT):
        end.words[slot] = rng.choice([32, 64, 92, 148, rng.randrange(1600), noise[0]])
        end.words[slot + 1] = rng.getrandbits(32) << 32 | rng.randrange(6)
    for _ in range(20):
        end.words[rng.choice([ASLEEP, IN_READ, OUT_WRITTEN, OUT_READ])] = rng.getrandbits(64)
        step = rng.choice([rng.randrange(1, SLOTS), rng.getrandbits(64)])
        end.words[IN_WRITTEN] = (end.words[IN_WRITTEN] + step) % 2**64
        end.bell.sendto(b"\0", ("127.0.0.1", port))
        wait_for(lambda: end.words[IN_READ] == end.words[IN_WRITTEN], "the ring to be read")
    assert program.communicate(timeout=60) == ("", "")
    assert program.returncode == 0
