"""Usage: echo.py PORT

Echoes over TCP and UDP, on IPv4 and IPv6. The datagram "call HOST PORT" makes it connect there and
echo on that connection too.
"""

import contextlib
import selectors
import socket
import sys
from selectors import EVENT_READ, EVENT_WRITE

selector = selectors.DefaultSelector()


def echo_stream(connection):
    def step(_):
        with contextlib.suppress(BlockingIOError):
            if not owed:
                owed.extend(connection.recv(1 << 16))
                if not owed:
                    raise ConnectionError
            del owed[: connection.send(owed)]
        selector.modify(connection, EVENT_WRITE if owed else EVENT_READ, step)

    owed = bytearray()
    connection.setblocking(False)
    selector.register(connection, EVENT_READ, step)


def echo_datagram(receiver):
    payload, sender = receiver.recvfrom(1 << 16)
    if payload.startswith(b"call "):
        _, host, port = payload.decode().split()
        connection = socket.socket(receiver.family)
        connection.connect((host, int(port)))
        echo_stream(connection)
    receiver.sendto(payload, sender)


def bound(family, kind):
    made = socket.socket(family, kind)
    if family == socket.AF_INET6:
        made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    made.bind(("", int(sys.argv[1])))
    return made


for family in (socket.AF_INET, socket.AF_INET6):
    listener = bound(family, socket.SOCK_STREAM)
    listener.listen(128)
    selector.register(listener, EVENT_READ, lambda listener: echo_stream(listener.accept()[0]))
    selector.register(bound(family, socket.SOCK_DGRAM), EVENT_READ, echo_datagram)
print("ready", flush=True)
while True:
    for key, _ in selector.select():
        try:
            key.data(key.fileobj)
        except ConnectionError:
            selector.unregister(key.fileobj)
            key.fileobj.close()
