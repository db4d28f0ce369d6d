"""Programs that check how long the socket layer uses a reading of the coarse clock again."""

import ctypes
import os
import select
import socket
import sys
import threading
import time

from common import eventually, pair

CLOCK_MONOTONIC_COARSE = 6


def coarse():
    return time.clock_gettime_ns(CLOCK_MONOTONIC_COARSE)


def after_a_wait():
    """A reading that the layer will use again."""
    with select.epoll() as epoll:
        epoll.poll(0.001)
    return coarse()


def lose_the_pulse():
    print("ready")
    sys.stdin.readline()


def bounded_uses():
    lose_the_pulse()
    first = after_a_wait()
    assert 0 < [coarse() for _ in range(10_000)].count(first) < 4096


def sleeps():
    lose_the_pulse()
    pipe, _ = os.pipe()
    with socket.socket(type=socket.SOCK_DGRAM) as ours, select.epoll() as epoll:
        for sleep in (
            time.sleep,
            epoll.poll,
            lambda seconds: select.select([pipe], [], [], seconds),
            lambda seconds: select.select([ours], [], [], seconds),
            lambda seconds: select.poll().poll(seconds * 1000),
        ):
            before = after_a_wait()
            sleep(0.02)
            assert coarse() - before >= 19e6, sleep


def other_threads():
    lose_the_pulse()
    readings = [after_a_wait()]
    thread = threading.Thread(target=lambda: readings.extend([coarse(), coarse()]))
    thread.start()
    thread.join()
    assert readings[0] < readings[1] < readings[2] <= coarse()


def exact_readings():
    lose_the_pulse()
    assert after_a_wait() < time.monotonic_ns() < time.monotonic_ns() <= coarse()


def quick_pulse():
    """The host says for ever that the next beat is about to come."""
    lose_the_pulse()
    first = after_a_wait()
    assert 0 < [time.monotonic_ns() for _ in range(100)].count(first) < 16


def round_trips():
    """Under load too, the exact clock differs at the two ends of one. Afterwards it is exact."""
    ours, peer = pair()
    for _ in range(300):
        sent = time.monotonic_ns()
        ours.sendall(bytes(50_000))
        assert len(peer.recv(50_000, socket.MSG_WAITALL)) == 50_000
        peer.sendall(b"!")
        assert ours.recv(1) and time.monotonic_ns() > sent
    eventually(lambda: len({time.monotonic_ns() for _ in range(16)}) == 16, lambda: "a slow pulse")


def seconds():
    """`time` turns over with the exact clock, neither before it nor long after."""
    libc, exact, seen = ctypes.CDLL(None), (ctypes.c_long * 2)(), set()
    while len(seen) < 3:
        # The layer does not see this function, which would renew its reading.
        libc.gettimeofday(exact, None)
        before = exact[0]
        after_a_wait()
        seen.add(now := libc.time(None))
        libc.gettimeofday(exact, None)
        assert before <= now <= exact[0]


def pulse():
    """It sleeps where the layer does not see it, and reads less often than a reading serves."""
    libc, first = ctypes.CDLL(None), after_a_wait()
    for _ in range(100):
        libc.usleep(100_000)
        if coarse() > first:
            return
    raise AssertionError("the clock has stood still for 10 seconds")


globals()[sys.argv[1]]()
