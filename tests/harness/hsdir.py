"""Onion descriptors of any size, and a hand-made client that takes them to an HSDir."""

import base64
import os
import random
import socket
import struct
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness import cells
from harness.cells import Circuit, Link
from harness.impostor import ed25519_certificate
from harness.node import Outside

REPLY_LEN = 50_004
CELL_LEN, DATA_LEN = 514, 498
# A directory request that is not for the HSDir.
NO_SUCH_PAGE = b"GET /tor/nothing HTTP/1.0\r\n\r\n"


def unpadded(data):
    return base64.b64encode(data).rstrip(b"=")


def armoured(label, data):
    text = base64.b64encode(data)
    lines = b"".join(text[at : at + 64] + b"\n" for at in range(0, len(text), 64))
    return b"-----BEGIN %s-----\n%s-----END %s-----\n" % (label, lines, label)


class Service:
    """A blinded key. Its descriptors hold noise, which no HSDir can tell from ciphertext."""

    def __init__(self):
        self.blinded = Ed25519PrivateKey.generate()
        self.key = self.blinded.public_key().public_bytes_raw()

    def descriptor(self, size=14_200, revision=1, minutes=180):
        signing = Ed25519PrivateKey.generate()
        certificate = ed25519_certificate(8, signing.public_key().public_bytes_raw(), self.blinded)
        text = b"hs-descriptor 3\ndescriptor-lifetime %d\n" % minutes
        text += b"descriptor-signing-key-cert\n" + armoured(b"ED25519 CERT", certificate)
        text += b"revision-counter %d\nsuperencrypted\n" % revision
        text += armoured(b"MESSAGE", os.urandom((size - 600) // 65 * 48))
        text += b"filler ".ljust(size - len(text) - 98, b"x") + b"\n"
        signature = signing.sign(b"Tor onion service descriptor sig v3" + text)
        return text + b"signature " + unpadded(signature) + b"\n"


def post(path, body):
    return b"POST %s HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (path, len(body), body)


def upload(descriptor):
    return post(b"/tor/hs/3/publish", descriptor)


def private_lookup(key):
    return post(b"/tor/hs/3/lookup", key)


def plain_lookup(key):
    return b"GET /tor/hs/3/%s HTTP/1.0\r\n\r\n" % unpadded(key)


def padded(descriptor=b""):
    """The body that answers a private lookup."""
    return (struct.pack(">I", len(descriptor)) + descriptor).ljust(REPLY_LEN, b"\0")


@dataclass
class Response:
    text: bytes = b""
    cells: int = 0

    @property
    def status(self):
        return int(self.text.split()[1])

    @property
    def head(self):
        """The status line and the headers, but for the date."""
        lines = self.text.partition(b"\r\n\r\n")[0].decode().split("\r\n")
        return [line for line in lines if not line.startswith("Date: ")]

    @property
    def body(self):
        return self.text.partition(b"\r\n\r\n")[2]


class DirectoryCircuit(Circuit):
    """Directory streams, of which our tor lets one be for its HSDir. It sends no SENDME."""

    def __init__(self, first, last=None):
        super().__init__(Link.open(first.or_port))
        self.link.tls.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.pending = {}
        self.streams = iter(random.sample(range(1, 1 << 16), 4096))
        if isinstance(last, Outside):
            self.extend(
                last, (last.dir / "data/keys/secret_onion_key_ntor").read_bytes()[64:].hex()
            )
        elif last:
            self.extend(last)

    def request(self, request):
        """Sends the request right behind BEGIN_DIR, as tor does. Returns the number of cells."""
        stream = next(self.streams)
        self.pending[stream] = Response()
        self.send(cells.BEGIN_DIR, b"", stream)
        pieces = [request[at : at + DATA_LEN] for at in range(0, len(request), DATA_LEN)]
        for piece in pieces:
            self.send(cells.DATA, piece, stream)
        return 1 + len(pieces)

    def next_response(self):
        """The next response that is complete."""
        while True:
            body = self.link.expect(cells.RELAY, self.id)
            for hop in self.hops:
                body = hop.backward.update(body)
            command, _, stream, _, length = struct.unpack(">BHHIH", body[:11])
            if response := self.pending.get(stream):
                response.cells += 1
                if command == cells.DATA:
                    response.text += body[11 : 11 + length]
                elif command == cells.END:
                    return self.pending.pop(stream)

    def give_up(self):
        """Ends every stream that has no response yet."""
        while self.pending:
            self.send(cells.END, b"\x01", self.pending.popitem()[0])

    def ask(self, request):
        self.request(request)
        return self.next_response()
