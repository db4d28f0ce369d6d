"""Usage: joined.py NAME [ARGUMENT...]

Scenes for a program that joins its tunnel when it chooses to, by a node's own code.
"""

import ctypes
import errno
import os
import select
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

from common import kernel_socket, layer_socket, listening, pair
from scenes import fails_with, read_all

# The two key pairs of RFC 7748, section 6.1.
SECRETS = (
    "77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a",
    "5dab087e624a8a4b79e17f8b83800ee66f3bb1292618b6fd1c2f8b27ff88e0eb",
)
PUBLIC_KEYS = (
    "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a",
    "de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f",
)
ADDRESSES = ("192.0.2.1", "192.0.2.2")
PORT = 8000
MESSAGE = b"confidential " * 20_000


def join(side=0, gateway_key=None):
    """Ends the program if it cannot."""
    settings = {"IPV4": ADDRESSES[side], "MTU": "1420", "STACK": "smoltcp"}
    settings |= {"SECRET": SECRETS[side], "GATEWAY_KEY": gateway_key or PUBLIC_KEYS[1 - side]}
    os.environ |= {f"TUNIC_TEST_{name}": value for name, value in settings.items()}
    ctypes.CDLL(None).tunic_test_join()


def join_with_a_weak_key():
    join(gateway_key="00" * 32)


def join_late():
    with layer_socket():
        join()


def join_without(variable):
    os.environ[variable] = "/nowhere"
    join()


def nothing_leads_around():
    with kernel_socket(kind=socket.SOCK_DGRAM) as host:
        host.bind(("127.0.0.1", 0))
        assert socket.getnameinfo(("127.0.0.1", 1), 0)[0] != "127.0.0.1"
        join()
        resolver = layer_socket(kind=socket.SOCK_DGRAM)
        assert fails_with(errno.EADDRNOTAVAIL, resolver.bind, ("127.0.0.1", 0))
        assert fails_with(errno.ENETUNREACH, resolver.connect, host.getsockname())
    assert socket.getnameinfo(("127.0.0.1", 1), 0)[0] == "127.0.0.1"
    assert socket.getaddrinfo("localhost", 1)[0][4] == ("127.0.0.1", 1)
    assert socket.getaddrinfo("2001:db8::1", 1)[0][4][0] == "2001:db8::1"
    # A resolver that had tried would say that it could not reach its server.
    assert fails_with(socket.EAI_NONAME, socket.getaddrinfo, "name.invalid", 1)
    multipath_tcp = 262
    for kind, protocol in ((socket.SOCK_RAW, 1), (socket.SOCK_STREAM, multipath_tcp)):
        assert fails_with(errno.EPROTONOSUPPORT, socket.socket, socket.AF_INET, kind, protocol)


def loopback_stays_with_the_host():
    join()
    ours, peer = pair()
    with listening(layer_socket) as listener, kernel_socket() as caller:
        caller.connect(listener.getsockname())
        for left, right in ((ours, peer), (listener.accept()[0], caller)):
            left.sendall(b"out")
            right.sendall(right.recv(3))
            assert left.recv(3) == b"out"
    with socket.create_server(("", PORT)), kernel_socket() as caller:
        assert fails_with(errno.ECONNREFUSED, caller.connect, ("127.0.0.1", PORT))


def serve(count):
    """Prints how much of MESSAGE each caller has sent, and echoes it."""
    # An instance that is older than the tunnel must hear of packets too.
    epoll = select.epoll()
    join(0)
    listener = socket.create_server(("", PORT))
    epoll.register(listener)
    print("listening")
    for _ in range(int(count)):
        epoll.poll()
        with listener.accept()[0] as connection:
            received = read_all(connection)
            print(len(received), MESSAGE.startswith(received))
            connection.sendall(received)


def call_from_threads(count):
    def call(_):
        with socket.create_connection((ADDRESSES[0], PORT)) as connection:
            assert connection.getsockname()[0] == ADDRESSES[1]
            connection.sendall(MESSAGE)
            connection.shutdown(socket.SHUT_WR)
            return read_all(connection)

    join(1)
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(call, range(int(count)))) == {MESSAGE}


def call_and_exit():
    join(1)
    connection = socket.create_connection((ADDRESSES[0], PORT))
    connection.sendall(MESSAGE)
    connection.detach()


def hang():
    """Leaves the layer alone until there is a line of input, and then waits as below."""
    join()
    print("joined")
    sys.stdin.readline()
    wait()


def wait_for_nobody():
    join()
    wait()


def wait():
    """Goes on waiting until its input ends."""
    listener = socket.create_server(("", PORT))
    while not select.select([listener, sys.stdin], [], [], 0.01)[0]:
        pass


globals()[sys.argv[1]](*sys.argv[2:])
