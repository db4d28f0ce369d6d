"""A relay of our own making: it passes tor's handshake, then sends any cell."""

import datetime
import hashlib
import os
import socket
import ssl
import struct
import time

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from harness.cells import AUTH_CHALLENGE, CERTS, Link


def self_signed(key):
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "www.impostor.test")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    return builder.sign(key, hashes.SHA256())


def expiry():
    return struct.pack(">I", int(time.time()) // 3600 + 24)


def ed25519_certificate(kind, subject, signer):
    signed_by = struct.pack(">HBB", 32, 4, 0) + signer.public_key().public_bytes_raw()
    body = bytes([1, kind]) + expiry() + b"\x01" + subject + b"\x01" + signed_by
    return body + signer.sign(body)


def cross_certificate(ed25519_key, rsa_key):
    body = ed25519_key + expiry()
    digest = hashlib.sha256(b"Tor TLS RSA/Ed25519 cross-certificate" + body).digest()
    padded = int.from_bytes(b"\0\x01" + (b"\0" + digest).rjust(126, b"\xff"), "big")
    numbers = rsa_key.private_numbers()
    return body + b"\x80" + pow(padded, numbers.d, numbers.public_numbers.n).to_bytes(128, "big")


class Impostor:
    def __init__(self, folder, address="127.0.0.1"):
        identity, tls_key = (rsa.generate_private_key(65537, bits) for bits in (1024, 2048))
        master, signing = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
        tls_certificate = self_signed(tls_key)
        public = identity.public_key().public_bytes(Encoding.DER, PublicFormat.PKCS1)
        self.identity = hashlib.sha1(public).digest()
        self.fingerprint = self.identity.hex().upper()

        certificates = {
            2: self_signed(identity).public_bytes(Encoding.DER),
            4: ed25519_certificate(4, signing.public_key().public_bytes_raw(), master),
            5: ed25519_certificate(5, tls_certificate.fingerprint(hashes.SHA256()), signing),
            7: cross_certificate(master.public_key().public_bytes_raw(), identity),
        }
        listed = [struct.pack(">BH", kind, len(c)) + c for kind, c in certificates.items()]
        self.certs_cell = bytes([len(listed)]) + b"".join(listed)

        pem = folder / f"{self.fingerprint}.pem"
        private = tls_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        pem.write_bytes(private + tls_certificate.public_bytes(Encoding.PEM))
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(pem)
        self.listener = socket.create_server((address, 0))
        self.listener.settimeout(60)
        self.or_port = self.listener.getsockname()[1]

    def accept(self, certs_cell=None):
        """The next link, after our side of tor's handshake."""
        link = Link(self.context.wrap_socket(self.listener.accept()[0], server_side=True))
        link.send(CERTS, certs_cell or self.certs_cell)
        link.send(AUTH_CHALLENGE, os.urandom(32) + struct.pack(">HH", 1, 3))
        link.send_netinfo()
        return link
