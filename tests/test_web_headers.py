"""No client can tell a back end that it is someone else."""

import http.client
import http.server
import itertools
import queue

import pytest
from harness import background
from harness.web import WebLab

FORGED = "192.0.2.66"
TRUTH = {"X-Forwarded-For": "127.0.0.1", "X-Forwarded-Proto": "https", "Connection": "close"}
HOST = dict.fromkeys(["Host", "X-Host", "X-Forwarded-Host"], "web.test")
CLAIMS = [
    *("X-Forwarded-For", "Forwarded", "X-Real-IP", "X-Forwarded-Proto"),
    *("X-Forwarded-Host", "X-Forwarded-Port", "X-Forwarded-Ssl", "X-Forwarded-Prefix"),
    *("X-Forwarded", "Forwarded-For", "X-Original-Forwarded-For", "X-Host"),
    *("Client-IP", "X-Client-IP", "True-Client-IP", "X-Cluster-Client-IP"),
    *("CF-Connecting-IP", "X-Remote-Addr", "X-Url-Scheme", "Front-End-Https"),
    *("X-Original-URL", "X-Rewrite-URL"),
]


class BackEnd(http.server.BaseHTTPRequestHandler):
    """Keeps connections open unless told `close` and no more, and reads no body but a PUT's."""

    protocol_version = "HTTP/1.1"
    # For each connection, the headers of each request that it carried.
    connections = queue.Queue()

    def handle(self):
        self.seen = []
        try:
            super().handle()
        finally:
            # The probes of `tunic run` carry none.
            if self.seen:
                self.connections.put(self.seen)

    def do_GET(self):
        self.seen.append(self.headers.items())
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    def do_PUT(self):
        """lighttpd gives a length in place of chunks if it has them all by the time it connects."""
        if length := self.headers["Content-Length"]:
            self.headers["Body"] = repr(self.rfile.read(int(length)))
        else:
            self.headers["Body"] = repr(list(itertools.takewhile(bytes.strip, self.rfile)))
        self.do_GET()

    do_POST = do_GET


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Sends a request, and returns the headers of the one request that the back end gets."""

    def ask(*lines, start="GET / HTTP/1.1\r\nHost: web.test", body=""):
        with proxy.connect() as connection:
            connection.sendall("\r\n".join([start, *lines, "", body]).encode())
            response = http.client.HTTPResponse(connection)
            response.begin()
        (headers,) = BackEnd.connections.get(timeout=60)
        assert response.status == 204 and len(dict(headers)) == len(headers)
        return dict(headers)

    lab = WebLab.create(tmp_path_factory.mktemp("web") / "lab")
    with background.serving(http.server.ThreadingHTTPServer(("127.0.0.1", 0), BackEnd)) as server:
        proxy = lab.server("proxy", http=f"127.0.0.1:{server.server_port}").start()
        yield ask
    lab.close()


@pytest.mark.parametrize("case", [str, str.lower, str.upper])
def test_no_spelling_of_a_proxys_header_passes(ask, case):
    for marks in ["-", "_", ".", "-_", "_-", "~+"]:
        spelt = [case(name.replace("-", marks[0], 1).replace("-", marks[-1])) for name in CLAIMS]
        seen = ask(*(f"{name}: {FORGED}" for name in spelt * 2))
        truth = TRUTH | HOST
        assert {k.lower(): v for k, v in seen.items()} == {k.lower(): v for k, v in truth.items()}


def test_a_request_without_a_host_names_none(ask):
    assert ask(f"X-Forwarded-Host: {FORGED}", f"X-Host: {FORGED}", start="GET / HTTP/1.0") == TRUTH


def test_the_proxys_own_headers_cannot_be_struck_out(ask):
    assert ask("Connection: X-Forwarded-For, X-Forwarded-Proto") == TRUTH | HOST


def test_other_headers_pass(ask):
    own = {"api_key": "a", "X-Forward": "b", "Cookie": "X-Real-IP=c", "X-Tenant.Id": "d"}
    assert ask(*(f"{name}: {value}" for name, value in own.items())) == TRUTH | HOST | own


def test_no_trailer_passes(ask):
    body = f"4\r\nbody\r\n0\r\nX-Forwarded-For: {FORGED}\r\n\r\n"
    seen = ask("Transfer-Encoding: chunked", start="PUT / HTTP/1.1\r\nHost: web.test", body=body)
    assert "body" in seen["Body"] and FORGED not in repr(seen)


@pytest.mark.parametrize("header", ["TE: trailers", "Upgrade: websocket"])
def test_a_body_that_is_left_unread_is_no_second_request(ask, header):
    body = f"GET /admin HTTP/1.1\r\nX-Forwarded-For: {FORGED}\r\nConnection: close\r\n\r\n"
    lines = [header, "Connection: te, upgrade", f"Content-Length: {len(body)}"]
    seen = ask(*lines, start="POST / HTTP/1.1\r\nHost: web.test", body=body)
    assert seen == TRUTH | HOST | {"Content-Length": str(len(body))}


def test_no_second_length_passes(ask):
    assert ask("Content_Length: 5", "Transfer_Encoding: chunked") == TRUTH | HOST


@pytest.mark.parametrize("protocol", ["h2c", "h2", "websocket, h2c", "TLS/1.0", "WebSocket"])
def test_a_client_can_upgrade_to_nothing_that_carries_requests(ask, protocol):
    seen = ask("Connection: upgrade", f"Upgrade: {protocol}")
    assert seen.get("Upgrade") == (protocol if protocol == "WebSocket" else None)
