"""No client can tell a back end that it is someone else."""

import collections
import http.client
import http.server
import itertools
import queue
import re

import pytest
from harness import background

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
REFUSALS = {
    "/411": b"Content-Length: 0\r\n\r\n",
    "/411-broken": b"Transfer-Encoding: chunked\r\n\r\nno chunk\r\n",
}


class BackEnd(http.server.BaseHTTPRequestHandler):
    """Keeps connections open unless told `close` and no more, and reads no body but a PUT's."""

    protocol_version = "HTTP/1.1"
    # For each connection, the headers of each request that it carried.
    connections = queue.Queue()
    lines = collections.deque()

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
        self.lines.append(self.requestline)
        if self.path in REFUSALS:
            self.wfile.write(b"HTTP/1.1 411 No\r\n" + REFUSALS[self.path])
            return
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
def proxy(site):
    with background.serving(http.server.ThreadingHTTPServer(("127.0.0.1", 0), BackEnd)) as server:
        yield site.server("proxy", http=f"127.0.0.1:{server.server_port}").start()


@pytest.fixture(scope="module")
def ask(proxy):
    """Sends a request, and returns the headers of the one request that the back end gets."""

    def ask(*lines, start="GET / HTTP/1.1\r\nHost: web.test", body=""):
        with proxy.connect() as connection:
            connection.sendall("\r\n".join([start, *lines, "", body]).encode())
            response = http.client.HTTPResponse(connection)
            response.begin()
        (headers,) = BackEnd.connections.get(timeout=60)
        assert response.status == 204 and len(dict(headers)) == len(headers)
        return dict(headers)

    return ask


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


def exchange(proxy, text):
    """The status of each answer until the server closes, and the requests at the back end."""
    BackEnd.lines.clear()
    with proxy.connect() as connection:
        connection.sendall(text.encode())
        answers = connection.makefile("rb").read()
    for _ in BackEnd.lines:
        BackEnd.connections.get(timeout=60)
    return [int(it) for it in re.findall(rb"HTTP/1\.. (\d+)", answers)], list(BackEnd.lines)


POST = "POST /job HTTP/1.1\r\nHost: web.test"
HIDDEN = "GET /admin HTTP/1.1\r\nHost: web.test\r\n\r\n"


@pytest.mark.parametrize(
    "header", ["Content-Length:", "Transfer-Encoding:", "Content_Length: 39", "TE: trailers"]
)
def test_a_post_without_a_length_is_filtered_and_ends_at_its_headers(ask, proxy, header):
    seen = ask(header, f"X-Real-IP: {FORGED}", start=POST, body=HIDDEN)
    assert seen == TRUTH | HOST | {"Content-Length": "0"}
    assert exchange(proxy, f"{POST}\r\n{header}\r\n\r\n{HIDDEN}") == ([204], ["POST /job HTTP/1.1"])


def test_a_post_without_a_length_may_follow_another_request(proxy):
    lines = ["GET /admin HTTP/1.1", "POST /job HTTP/1.1"]
    assert exchange(proxy, f"{HIDDEN}{POST}\r\n\r\n") == ([204, 204], lines)


def test_a_back_ends_own_411_is_passed_on(proxy):
    assert exchange(proxy, "POST /411 HTTP/1.0\r\n\r\n") == ([411], ["POST /411 HTTP/1.0"])
    # lighttpd takes this one for an error of its own, which must not send the request again.
    assert exchange(proxy, "POST /411-broken HTTP/1.0\r\n\r\n")[1] == ["POST /411-broken HTTP/1.0"]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (f"{POST}\r\nContent-Length: 4\r\nTransfer-Encoding: chunked", 400),
        (f"{POST}\r\nContent-Length: 0\r\nContent-Length: 39", 400),
        (f"{POST}\r\nContent-Length : 39", 400),
        (f"{POST}\r\nContent-Length: +39", 400),
        (f"{POST}\r\nTransfer-Encoding: gzip, chunked", 501),
        (f"{POST}\r\nA: b\nContent-Length: 39", 400),
        (f"{POST}\r\nHost: other.test", 400),
        ("POST /job HTTP/1.1", 400),
        ("POST job HTTP/1.1\r\nHost: web.test", 400),
        ("PURGE /job HTTP/1.1\r\nHost: web.test", 501),
    ],
)
def test_every_other_refusal_stands(proxy, text, status):
    assert exchange(proxy, f"{text}\r\n\r\n{HIDDEN}") == ([status], [])


def test_no_second_length_passes(ask):
    assert ask("Content_Length: 5", "Transfer_Encoding: chunked") == TRUTH | HOST


@pytest.mark.parametrize("protocol", ["h2c", "h2", "websocket, h2c", "TLS/1.0", "WebSocket"])
def test_a_client_can_upgrade_to_nothing_that_carries_requests(ask, protocol):
    seen = ask("Connection: upgrade", f"Upgrade: {protocol}")
    assert seen.get("Upgrade") == (protocol if protocol == "WebSocket" else None)
