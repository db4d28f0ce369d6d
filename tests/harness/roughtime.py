"""A Roughtime server on loopback: the package roughly, with a socket that a test can meddle at."""

import socket
import threading
import time

from roughly import server

RFC, DRAFT = 1, 0x8000000C
YEAR = 365 * 24 * 3600


class Roughtime:
    """Its time is the real one plus offset. answer() may be replaced; None is no answer."""

    def __init__(self, versions=(RFC,)):
        self.offset, self.answered = 0, 0
        self.answer = self.sign
        self.secret = server.generate_key().private_bytes_raw()
        self.key = server.public_key_bytes(server.load_key(self.secret)).hex()
        self.options = {"versions": versions}
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.port = self.socket.getsockname()[1]
        self.thread = threading.Thread(target=self._serve, daemon=True)

    def sign(self, request, among=()):
        """The answer to request, signed in one batch after the requests among."""
        now = int(time.time() + self.offset)

        class Shifted(server.Server):
            get_time = staticmethod(lambda: now)

        return server.handle_batch(Shifted.create(self.secret, **self.options), [*among, request])[
            -1
        ]

    def _serve(self):
        while True:
            request, client = self.socket.recvfrom(2048)
            if not request:
                return
            if answer := self.answer(request):
                self.socket.sendto(answer, client)
                self.answered += 1

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.socket.sendto(b"", self.socket.getsockname())
        self.thread.join()
        self.socket.close()
