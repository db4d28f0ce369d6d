"""Just enough of tor's link and circuit protocols to misbehave in them."""

import hashlib
import hmac
import os
import random
import socket
import ssl
import struct

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

RELAY, DESTROY, CREATE_FAST, CREATED_FAST = 3, 4, 5, 6
VERSIONS, NETINFO, RELAY_EARLY, CREATE2, CREATED2 = 7, 8, 9, 10, 11
CERTS, AUTH_CHALLENGE, ATTEST = 129, 130, 200
ASK, RELAY_EVIDENCE, CLIENT_EVIDENCE, ASK_TRAFFIC = b"\x01", b"\x02", b"\x03", b"\x05"
BEGIN, DATA, END, CONNECTED, SENDME, BEGIN_DIR = 1, 2, 3, 4, 5, 13
EXTEND2, EXTENDED2 = 14, 15
BODY_LEN = 509
DESTROY_REASONS = (
    *("NONE", "PROTOCOL", "INTERNAL", "REQUESTED", "HIBERNATING", "RESOURCELIMIT", "CONNECTFAILED"),
    *("OR_IDENTITY", "CHANNEL_CLOSED", "FINISHED", "TIMEOUT", "DESTROYED", "NOSUCHSERVICE"),
)
NTOR = b"ntor-curve25519-sha256-1"


class Closed(Exception):
    """The peer closed the link or destroyed the circuit."""


class Link:
    """Cells over TLS, in link protocol 5."""

    def __init__(self, tls):
        self.tls, self.is_idle = tls, True
        self.tls.settimeout(60)
        self.tls.sendall(struct.pack(">HBHH", 0, VERSIONS, 2, 5))
        self.read(struct.unpack(">HBH", self.read(5))[2])

    @classmethod
    def dial(cls, port, newest_tls=ssl.TLSVersion.MAXIMUM_SUPPORTED, address="127.0.0.1"):
        """A link on which we have not yet sent NETINFO."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.maximum_version = newest_tls
        link = cls(context.wrap_socket(socket.create_connection((address, port))))
        link.certs_cell = link.expect(CERTS)
        link.expect(NETINFO)
        return link

    @classmethod
    def open(cls, port, address="127.0.0.1"):
        link = cls.dial(port, address=address)
        link.send_netinfo()
        return link

    def read(self, count):
        data = b""
        while len(data) < count:
            try:
                more = self.tls.recv(count - len(data))
            except (ConnectionError, ssl.SSLError) as error:
                raise Closed from error
            if not more:
                raise Closed("the link has ended")
            data += more
        return data

    def send(self, command, body=b"", circuit=0):
        body = (
            struct.pack(">H", len(body)) + body if command >= 128 else body.ljust(BODY_LEN, b"\0")
        )
        try:
            self.tls.sendall(struct.pack(">IB", circuit, command) + body)
        except (ConnectionError, ssl.SSLError) as error:
            raise Closed from error

    def send_netinfo(self):
        self.send(NETINFO, struct.pack(">IBB4sB", 0, 4, 4, socket.inet_aton("127.0.0.1"), 0))

    def receive(self):
        circuit, command = struct.unpack(">IB", self.read(5))
        length = struct.unpack(">H", self.read(2))[0] if command >= 128 else BODY_LEN
        return circuit, command, self.read(length)

    def expect(self, wanted, circuit=0):
        while True:
            on_circuit, command, body = self.receive()
            if on_circuit != circuit:
                continue
            if command == wanted:
                return body
            if command == DESTROY:
                reason = dict(enumerate(DESTROY_REASONS)).get(body[0], body[0])
                raise Closed(f"the circuit was destroyed: {reason}")

    def stir(self):
        """Keeps tor from taking the link's first circuit for an idle one.

        Every 11 seconds it ends each client's circuit whose link has sent no cell for a minute, and
        the link's handshake does not count. A refusal does, and leaves nothing behind.
        """
        if self.is_idle:
            in_tors_own_range = 1
            self.send(CREATE_FAST, bytes(20), in_tors_own_range)
            self.expect(DESTROY, in_tors_own_range)
            self.is_idle = False
        return self


class Hop:
    def __init__(self, keys):
        self.digest, self.backward_digest = hashlib.sha1(keys[:20]), hashlib.sha1(keys[20:40])
        self.forward, self.backward = (
            Cipher(algorithms.AES(keys[at : at + 16]), modes.CTR(bytes(16))).encryptor()
            for at in (40, 56)
        )


def ntor_request(fingerprint, ntor_key, secret):
    skin = fingerprint + ntor_key + secret.public_key().public_bytes_raw()
    return struct.pack(">HH", 2, len(skin)) + skin


def ntor_keys(identity, ntor_key, secret, reply):
    """The keys of a handshake, or None if the peer lacks the key: tor then answers with junk."""
    theirs, ours = reply[2:34], secret.public_key().public_bytes_raw()
    shared = b"".join(
        secret.exchange(X25519PublicKey.from_public_bytes(k)) for k in (theirs, ntor_key)
    )
    shared += identity + ntor_key + ours + theirs + NTOR
    verify = hmac.digest(NTOR + b":verify", shared, "sha256")
    proof = verify + identity + ntor_key + theirs + ours + NTOR + b"Server"
    if reply[34:66] != hmac.digest(NTOR + b":mac", proof, "sha256"):
        return None
    return HKDF(hashes.SHA256(), 72, NTOR + b":key_extract", NTOR + b":key_expand").derive(shared)


class Circuit:
    """Starts with CREATE_FAST, and talks to its last hop."""

    def __init__(self, link):
        self.link, self.id = link.stir(), random.getrandbits(31) | 1 << 31
        ours = os.urandom(20)
        link.send(CREATE_FAST, ours, self.id)
        seed = ours + link.expect(CREATED_FAST, self.id)[:20]
        keys = b"".join(hashlib.sha1(seed + bytes([n])).digest() for n in range(5))
        self.hops = [Hop(keys[20:])]

    def send(self, command, data=b"", stream=0, cell=RELAY):
        body = struct.pack(">BHHIH", command, 0, stream, 0, len(data)) + data
        body = body.ljust(BODY_LEN, b"\0")
        self.hops[-1].digest.update(body)
        body = body[:5] + self.hops[-1].digest.digest()[:4] + body[9:]
        for hop in reversed(self.hops):
            body = hop.forward.update(body)
        self.link.send(cell, body, self.id)

    def receive(self):
        command, _, data = self.unwrap(self.link.expect(RELAY, self.id))
        return command, data

    def unwrap(self, body):
        """The command, the stream and the data of a relay cell from the last hop."""
        for hop in self.hops:
            body = hop.backward.update(body)
        self.hops[-1].backward_digest.update(body[:5] + bytes(4) + body[9:])
        command, _, stream, _, length = struct.unpack_from(">BHHIH", body)
        return command, stream, body[11 : 11 + length]

    def acknowledge(self):
        """The SENDME that is due after every 100th DATA cell."""
        self.send(SENDME, b"\1\0\x14" + self.hops[-1].backward_digest.digest())

    def ask_to_extend(self, port, fingerprint, ntor_key=bytes(32), host="127.0.0.1"):
        secret = X25519PrivateKey.generate()
        address = socket.inet_aton(host) + struct.pack(">H", port)
        specifiers = b"\x02\x00\x06" + address + b"\x02\x14" + fingerprint
        self.send(
            EXTEND2, specifiers + ntor_request(fingerprint, ntor_key, secret), cell=RELAY_EARLY
        )
        return secret

    def extend(self, node, ntor_key=None):
        """Adds a hop, and checks that it holds the ntor key: by default, that of its evidence."""
        identity = bytes.fromhex(node.fingerprint)
        ntor_key = bytes.fromhex(ntor_key or node.claims["relay"]["ntor_key"])
        secret = self.ask_to_extend(node.or_port, identity, ntor_key)
        command, reply = self.receive()
        assert command == EXTENDED2
        keys = ntor_keys(identity, ntor_key, secret, reply)
        assert keys
        self.hops.append(Hop(keys))
        return self

    def open_stream(self, begin, target=b""):
        stream = random.randrange(1, 1 << 16)
        self.send(begin, target, stream)
        reply = self.receive()
        assert reply[0] == CONNECTED, reply
        return stream

    def get(self, stream, path):
        """The whole response to a GET."""
        self.send(DATA, f"GET {path} HTTP/1.0\r\n\r\n".encode(), stream)
        response = b""
        while (cell := self.receive())[0] != END:
            response += cell[1]
        return response

    def request(self, begin, target, path):
        return self.get(self.open_stream(begin, target), path)

    def get_directory(self, path):
        return self.request(BEGIN_DIR, b"", path)


def answers(node, key):
    """Whether the node holds the secret of this onion key."""
    link, circuit = Link.open(node.or_port).stir(), 1 << 31
    request = bytes.fromhex(node.fingerprint), bytes.fromhex(key), X25519PrivateKey.generate()
    link.send(CREATE2, ntor_request(*request), circuit)
    return bool(ntor_keys(*request, link.expect(CREATED2, circuit)))
