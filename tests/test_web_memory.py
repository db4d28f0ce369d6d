"""What crowds of clients take of a web node's memory. `pytest -s` shows the figures."""

import contextlib
import http.client
import itertools
import resource
import socket
import ssl
import string
import struct

import pytest
from harness import lighttpd, processes
from harness.namespace import Namespace
from harness.tools import PLATFORM, wait_for
from harness.web import WebLab

pytestmark = pytest.mark.skipif(PLATFORM == "native", reason="there is no enclave to fill")

ENCLAVE = 4 << 30
# What a connection may take, beside the headers of the request that it is at.
SHARE = 500 << 10
# So many take the windows that all sockets share, and which are nobody's share.
STALLED = 400
GET = b"GET /video HTTP/1.1\r\nHost: x\r\n"
LETTERS = string.ascii_lowercase + string.digits + "!#$%&'*+-.^_`|~"
SHORT_NAMES = [f"{a}{b}".encode() for a, b in itertools.product(LETTERS, repeat=2) if a + b != "te"]


@pytest.fixture
def site(tmp_path):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        network = Namespace(stack)
        stack.enter_context(network.entered())
        lab = stack.enter_context(contextlib.closing(WebLab.create(tmp_path / "lab")))
        files = {"video": bytes(32 << 20), "page": b"page"}
        lab.lighttpd, lab.www = lighttpd.command(lab.dir / "back", files), lab.dir / "back/site"
        lab.network = network
        yield lab


def narrow_socket():
    made = socket.socket()
    made.settimeout(120)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return made


class Crowd(contextlib.ExitStack):
    def __init__(self, server, protocol="http/1.1"):
        super().__init__()
        self.server, self.context = server, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.context.check_hostname, self.context.verify_mode = False, ssl.CERT_NONE
        self.context.set_alpn_protocols([protocol])
        self.enclave = processes.helper_and_enclave(server.pid)[1]
        self.before = self.peak

    def join(self, request=b""):
        plain = self.enter_context(narrow_socket())
        plain.connect(("127.0.0.1", self.server.port))
        client = self.enter_context(self.context.wrap_socket(plain))
        client.sendall(request)
        return client

    @property
    def peak(self):
        return 1024 * processes.status_field([self.enclave], "VmHWM")

    def settle(self):
        """Counts from where the server has stopped growing."""

        def is_still():
            earlier, self.before = self.before, self.peak
            return earlier == self.before

        wait_for(is_still, "the server to stop growing")

    def share(self, count):
        each = (self.peak - self.before) // count
        print(f"{each >> 10} KB for each of {count} connections")
        return each


# The emulator's enclave is resident from the start, so only `direct` shows what is in use.
measured = pytest.mark.skipif(PLATFORM != "direct", reason="only direct shows its memory")


@measured
def test_a_slow_reader_takes_no_more_than_its_share(site):
    # The kernel buffers little, so that the rest waits in the server.
    site.network.run("sysctl", *(f"net.ipv4.tcp_{it}mem=4096 65536 262144" for it in "rw"))
    site.successor("back").spawn(site.lighttpd).wait_log("server started")
    server = site.server("reading", http="127.0.0.1:80").start()
    with Crowd(server) as crowd:
        for _ in range(STALLED):
            crowd.join(GET + b"\r\n")
        crowd.settle()
        clients = [crowd.join(GET + b"\r\n") for _ in range(100)]
        for client in clients * 120:
            assert client.recv(1 << 16)
        assert crowd.share(len(clients)) < SHARE


@measured
def test_an_upload_to_a_slow_back_end_takes_no_more_than_its_share(site):
    upload, piece = b"PUT / HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999\r\n\r\n", bytes(1 << 14)

    def push(client):
        with contextlib.suppress(ssl.SSLWantWriteError):
            while client.send(piece):
                pass

    def accept():
        """Passes over the probes of `tunic run`, which send nothing."""
        while not (taker := crowd.enter_context(back_end.accept()[0])).recv(1):
            pass
        return taker

    def begin(count):
        pairs = [(crowd.join(upload), accept()) for _ in range(count)]
        for client, _ in pairs:
            client.setblocking(False)
            push(client)
        return pairs

    with narrow_socket() as back_end:
        # This keeps the server's kernel from buffering megabytes, and leaves the clients' free to.
        back_end.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        back_end.bind(("127.0.0.1", 0))
        back_end.listen()
        server = site.server("uploading", http=f"127.0.0.1:{back_end.getsockname()[1]}").start()
        with Crowd(server) as crowd:
            begin(STALLED)
            crowd.settle()
            pairs = begin(100)
            for client, taker in pairs * 120:
                push(client)
                assert taker.recv(len(piece))
            assert crowd.share(len(pairs)) < SHARE


@measured
def test_the_headers_of_earlier_requests_take_nothing(site):
    """Each request has its long header in another place."""
    server = site.server("patient", files=site.www).start()
    with Crowd(server) as crowd:
        clients = [crowd.join() for _ in range(20)]
        for count, client in itertools.product(range(300), clients):
            short = b"".join(name + b":a\r\n" for name in SHORT_NAMES[:count])
            client.sendall(
                b"GET /page HTTP/1.1\r\nHost: x\r\n%slong:%s\r\n\r\n" % (short, b"a" * 2200)
            )
            response = http.client.HTTPResponse(client)
            response.begin()
            assert response.read() == b"page"
        assert crowd.share(len(clients)) < SHARE


def frame(kind, flags, stream, payload):
    return struct.pack("!I", len(payload))[1:] + struct.pack("!BBI", kind, flags, stream) + payload


def heaviest_http2():
    """Eight requests with 20 KB of headers, a window of 0 for their answers, and a PING."""
    settings, headers, ping, continuation = 4, 1, 6, 9
    end_stream, end_headers, initial_window = 1, 4, 4
    fields = b"\x82\x87\x04\x06/video\x01\x01x"
    fields += b"".join(b"\0\2" + name + b"\1a" for name in SHORT_NAMES)
    fields += b"".join(b"\0\3x" + name + b"\1a" for name in SHORT_NAMES[:270])
    frames = [frame(settings, 0, 0, struct.pack("!HI", initial_window, 0))]
    for stream in range(1, 17, 2):
        frames += [frame(headers, end_stream, stream, fields[:16384])]
        frames += [frame(continuation, end_headers, stream, fields[16384:])]
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"".join(frames) + frame(ping, 0, 0, b"all read")


def test_a_crowd_that_would_fill_the_enclave_is_cut_and_the_server_lives(site):
    server = site.server("crowded", files=site.www, max_connections=20_000).start()
    request, held = heaviest_http2(), 0
    with Crowd(server, "h2") as crowd:
        for tried in range(2300):
            if tried - held == 20:
                break
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                client, answer = crowd.join(request), b""
                while b"all read" not in answer and (more := client.recv(4096)):
                    answer += more
                held += b"all read" in answer
        if PLATFORM == "direct":
            crowd.share(held)
            assert crowd.peak < ENCLAVE * 3 // 4
        assert 400 < held < tried
        assert "Memory is short" in server.log
    wait_for(lambda: server.curl("/page").stdout == b"page", "the server to serve again")
    server.stop()
