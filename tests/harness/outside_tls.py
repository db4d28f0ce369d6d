"""A TLS server on loopback whose key is in no enclave."""

import contextlib
import select
import socket
import socketserver
import ssl

from harness import background
from harness.web import NEW_KEY, openssl

EVIDENCE_NAME = "evidence.tunic.invalid"


def self_signed(file, extensions=()):
    """Writes a new key with its certificate, which has these pairs of OID and value."""
    added = [word for oid, der in extensions for word in ("-addext", f"{oid}=DER:{der.hex()}")]
    key = [*NEW_KEY, "-keyout", "-"]
    file.write_bytes(openssl("req", "-x509", "-subj", "/CN=outside", *key, *added))
    return file


def splice(one, other):
    while readable := select.select([one, other], [], [], 60)[0]:
        if not (data := readable[0].recv(1 << 16)):
            return
        (other if readable[0] is one else one).sendall(data)


@contextlib.contextmanager
def serving(key_and_certificate, evidence_port=None):
    """Yields its address. It passes whoever asks for the evidence on to `evidence_port`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(key_and_certificate)

    def answer(client, *_):
        with contextlib.suppress(OSError):
            if evidence_port and EVIDENCE_NAME.encode() in client.recv(4096, socket.MSG_PEEK):
                with socket.create_connection(("127.0.0.1", evidence_port)) as enclave:
                    splice(client, enclave)
            else:
                context.wrap_socket(client, server_side=True).close()

    with background.serving(socketserver.TCPServer(("127.0.0.1", 0), answer)) as server:
        yield f"127.0.0.1:{server.server_address[1]}"
