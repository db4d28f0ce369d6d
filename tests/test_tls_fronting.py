"""A web node in front of Debian's Apache and Squid, as curl and `openssl s_client` see it."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import backends
from harness.tools import wait_for
from harness.web import NAME

# Larger than a socket's window, the rings and what lighttpd keeps in memory.
LARGE = random.Random(1).randbytes(5 << 20)
PAGES = {"index.html": b"from Apache\n", "large": LARGE, "cached": b"kept"}


@pytest.fixture(scope="module")
def apache(site):
    with backends.apache(site.dir / "apache", PAGES) as server:
        yield server


@pytest.fixture(scope="module")
def before_apache(site, ca, apache):
    node = site.server("before-apache", http=apache.address)
    node.certify(ca)
    return node.start()


@pytest.fixture(scope="module")
def before_squid(site, ca):
    with backends.squid(site.dir / "squid") as squid:
        node = site.server("before-squid", tcp=squid.address)
        node.certify(ca)
        yield node.start()


def s_client(node, ca, request, *args):
    """The answer to `request`, over a session that OpenSSL has verified up to the CA."""
    server = ["-connect", f"127.0.0.1:{node.port}", "-servername", NAME, "-verify_hostname", NAME]
    command = ["openssl", "s_client", "-quiet", "-CAfile", ca.root, "-verify_return_error"]
    done = subprocess.run(
        [*command, *server, *args], input=request.encode(), capture_output=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def by_proxy(node, ca, url, *args):
    proxy = ["--proxy", f"https://{NAME}:{node.port}", "--proxy-cacert", ca.root, "--noproxy", ""]
    command = ["curl", "-sSf", "--resolve", f"{NAME}:{node.port}:127.0.0.1", *proxy, *args, url]
    return subprocess.check_output(command, timeout=60)


@pytest.mark.parametrize("protocol", ["--http1.0", "--http1.1"])
def test_curl_reaches_apache(before_apache, protocol):
    answer = before_apache.get("/", protocol, "--include")
    assert b"Apache/2.4" in answer and answer.endswith(PAGES["index.html"])


@pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])
def test_s_client_reaches_apache(before_apache, ca, version):
    request = f"GET / HTTP/1.1\r\nHost: {NAME}\r\nConnection: close\r\n\r\n"
    answer = s_client(before_apache, ca, request, version)
    assert answer.startswith(b"HTTP/1.1 200") and answer.endswith(PAGES["index.html"])


def test_large_bodies_pass_both_ways(before_apache, tmp_path):
    (tmp_path / "upload").write_bytes(LARGE)
    assert before_apache.get("/large") == LARGE
    assert before_apache.get("/echo", "--data-binary", f"@{tmp_path}/upload") == LARGE


def test_visitors_at_once_each_get_their_own_answer(before_apache):
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda it: before_apache.get("/echo", "-d", str(it)), range(32))
    assert [int(answer) for answer in answers] == list(range(32))


def test_apache_learns_the_visitor_and_the_scheme(before_apache, apache):
    before_apache.get("/?who", "--interface", "127.0.0.7", "-H", "X-Forwarded-Proto: gopher")
    lines = wait_for(lambda: [it for it in apache.log.splitlines() if "?who" in it], "its log")
    assert f"200 for=127.0.0.7 proto=https host={NAME}" in lines[0]


def test_curl_uses_squid_and_its_cache(before_squid, ca, apache):
    url = f"http://{apache.address}/cached"
    first, second = (by_proxy(before_squid, ca, url, "--include") for _ in range(2))
    assert b"MISS from squid.test" in first and first.endswith(b"kept")
    assert b"HIT from squid.test" in second and second.endswith(b"kept")


def test_a_tunnel_through_squid_carries_large_bodies_both_ways(before_squid, ca, apache, tmp_path):
    (tmp_path / "upload").write_bytes(LARGE)
    upload = ["--proxytunnel", "--data-binary", f"@{tmp_path}/upload"]
    assert by_proxy(before_squid, ca, f"http://{apache.address}/echo", *upload) == LARGE


@pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])
def test_s_client_reaches_squid(before_squid, ca, apache, version):
    answer = s_client(before_squid, ca, f"GET http://{apache.address}/ HTTP/1.0\r\n\r\n", version)
    assert b"Via: 1.1 squid.test" in answer and answer.endswith(PAGES["index.html"])


def test_both_fronts_prove_where_their_key_is(site, before_apache, before_squid):
    for node in (before_apache, before_squid):
        report = site.verify("--https", f"127.0.0.1:{node.port}", "--server-name", NAME)
        assert report["ok"] and report["tls_key"] == node.claims["tls_key"]
