"""Debian's four servers on the drop-in libssl, each against itself on Debian's libssl."""

import contextlib
import os
import re
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
from harness.libssl import (
    PRIVATE_KEY,
    SERVERS,
    Apache,
    Haproxy,
    Nginx,
    Origin,
    Squid,
    TlsLab,
    ordinary_site,
)
from harness.processes import family, memory
from harness.tools import tunic, wait_for
from harness.web import NEW_KEY, Authority, openssl

PAGE, LARGE = b"page\n", os.urandom(3_000_000)
# Two nodes, a site that shares the first and asks for certificates, and one with an ordinary key.
FIRST, SECOND, STRICT, ORDINARY = NAMES = ["a.test", "b.test", "c.test", "d.test"]
VERSIONS = ["-tls1_2", "-tls1_3"]


def with_staple(site, ca, origin, name):
    serial = openssl("x509", "-in", site.chain, "-noout", "-serial").decode().strip()[7:]
    index = origin.dir / "index"
    index.write_text(f"V\t991231235959Z\t\t{serial}\tunknown\t/CN={site.name}\n")
    signer = ["-CA", ca.issuer, "-rsigner", ca.issuer, "-rkey", ca.key, "-index", index]
    staple = origin.publish(name, b"")
    about = ["-issuer", ca.issuer, "-cert", site.chain, "-no_nonce", "-ndays", 1]
    openssl("ocsp", *signer, *about, "-noverify", "-respout", staple)
    return replace(site, staple=staple)


def client_certificate(folder, name, ca, new_key=NEW_KEY):
    """Of version 1, as `openssl x509 -req` makes them. Returns the options of s_client."""
    key, request, chain = (folder / f"{name}.{it}" for it in ("key", "csr", "pem"))
    openssl("req", "-new", *new_key, "-subj", f"/CN={name}", "-keyout", key, "-out", request)
    chain.write_bytes(ca.sign(request))
    return ["-cert", chain, "-key", key]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    lab = TlsLab.create(tmp_path_factory.mktemp("libssl") / "lab")
    ca, pages = Authority(lab.dir / "ca"), {"page": PAGE, "facts": PAGE, "large": LARGE}
    with contextlib.closing(lab), Origin(lab.dir / "origin", ca, pages) as origin:
        first = lab.tls_node("first", FIRST, STRICT).certify(ca).start()
        second = lab.tls_node("second", SECOND).certify(ca).start()
        stock = [ordinary_site(lab.dir, ca, it, asks_clients=it == STRICT) for it in NAMES]
        ours = [first.site(FIRST), second.site(SECOND), first.site(STRICT, asks_clients=True)]
        ours.append(stock[3])
        for name, sites in [("stock", stock), ("ours", ours)]:
            sites[0] = with_staple(sites[0], ca, origin, f"{name}.ocsp")
        ann = client_certificate(lab.dir, "ann", ca)
        bob = client_certificate(lab.dir, "bob", ca, ["-newkey", "rsa:2048", "-noenc"])
        eve = ["-cert", lab.dir / "eve.pem", "-key", lab.dir / "eve.key"]
        openssl("req", "-x509", *NEW_KEY, "-subj", "/CN=eve", "-out", eve[1], "-keyout", eve[3])
        yield SimpleNamespace(**locals())


@contextlib.contextmanager
def both(world, kind, folder, **options):
    with (
        kind(folder / "stock", world.origin, world.stock, world.ca, False, **options) as stock,
        kind(folder / "ours", world.origin, world.ours, world.ca, **options) as ours,
    ):
        yield stock, ours


@pytest.fixture(scope="module", params=SERVERS)
def pair(request, world, tmp_path_factory):
    with both(world, SERVERS[request.param], tmp_path_factory.mktemp(request.param)) as started:
        yield started
        assert not re.search(r"Tunic: \w+ is not supported|signal 11|Segm", started[1].log)


def seen(server, name, *args):
    """What a client and the server each make of one connection."""
    said = server.s_client(name, *args, path="/facts")
    patterns = [
        r"(?:New|Reused), TLS\S+ Cipher is \S+",
        r"Server Temp Key: .*",
        r"ALPN protocol: \S+",
        r"Acceptable client certificate CA names\n.*\n.*",
        r"Cert Status: \w+",
        r"alert number \d+",
        r"HTTP/1.1 \d+",
        r"(?i)X-Tls: [^\r]*",
        r"Verification: \w+",
        r"(?m)^closed$",
    ]
    return " | ".join(found[0] for it in patterns if (found := re.search(it, said)))


def same(pair, name, *args):
    stock, ours = (seen(server, name, *args) for server in pair)
    assert ours == stock, pair[1].log
    return ours


@pytest.mark.parametrize("version", VERSIONS)
def test_each_name_has_its_own_key_and_certificate(pair, version):
    for name in (FIRST, SECOND, ORDINARY):
        said = same(pair, name, version, "-verify_hostname", name, "-verify_return_error")
        assert f"New, TLSv1.{version[-1]}" in said and "HTTP/1.1 200" in said


def test_ciphers_groups_and_protocols_are_agreed_alike(pair):
    assert "CHACHA20" in same(pair, FIRST, "-ciphersuites", "TLS_CHACHA20_POLY1305_SHA256")
    assert "AES128" in same(pair, FIRST, "-tls1_2", "-cipher", "ECDHE-ECDSA-AES128-GCM-SHA256")
    assert "secp384r1" in same(pair, FIRST, "-groups", "P-384")
    assert "alert number 40" in same(pair, FIRST, "-tls1_2", "-cipher", "AES128-GCM-SHA256")
    assert "alert number 70" in seen(pair[1], FIRST, "-tls1_1", "-cipher", "ALL:@SECLEVEL=0")
    same(pair, FIRST, "-tls1_2", "-groups", "P-384:X25519:P-256")
    # Apache names a protocol that the client has not offered, which the enclave leaves out.
    if not isinstance(pair[1], Apache):
        same(pair, FIRST, "-alpn", "unknown")
    # The first share is of a group that the enclave lacks, so it asks for another.
    assert "X25519" in seen(pair[1], FIRST, "-groups", "X448:X25519")
    stock, ours = (it.get(FIRST, "/page", "--http2", "-w", "%{http_version}") for it in pair)
    assert ours == stock == PAGE + (b"1.1" if isinstance(pair[1], Squid) else b"2")


@pytest.mark.parametrize("options", [["-tls1_3"], ["-tls1_2"], ["-tls1_2", "-no_ticket"]])
def test_sessions_resume(pair, options, tmp_path):
    def again(server):
        seen(server, FIRST, *options, "-sess_out", tmp_path / "session")
        return seen(server, FIRST, *options, "-sess_in", tmp_path / "session")

    stock, ours = map(again, pair)
    # A resumed session's group is known to one library in TLS 1.2, and to the other in TLS 1.3.
    assert ours.replace("X25519 r", " r") == stock.replace("X25519 r", " r")
    # nginx caches no session unless it is told to.
    assert ("Reused" in ours) != (isinstance(pair[1], Nginx) and "-no_ticket" in options)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_server_judges_client_certificates(world, pair, version, tmp_path):
    assert re.search("200.*CN=ann", same(pair, STRICT, version, *world.ann))
    assert re.search("200.*CN=bob", same(pair, STRICT, version, *world.bob))
    assert "HTTP/1.1 200" not in same(pair, STRICT, version, *world.eve)
    assert "HTTP/1.1 200" not in seen(pair[1], STRICT, version)

    ours, session = pair[1], tmp_path / "session"
    seen(ours, STRICT, version, *world.ann, "-sess_out", session)
    assert re.search("Reused.*200.*CN=ann", seen(ours, STRICT, version, "-sess_in", session))
    seen(ours, FIRST, version, "-sess_out", session)
    assert not re.search("Reused|HTTP/1.1 200", seen(ours, STRICT, version, "-sess_in", session))


@pytest.mark.parametrize("version", VERSIONS)
def test_ocsp_responses_are_stapled(pair, version):
    has_stapling = not isinstance(pair[1], Squid)
    assert ("Cert Status: good" in same(pair, FIRST, version, "-status")) == has_stapling
    assert "Cert Status" not in same(pair, SECOND, version, "-status")


def test_large_bodies_pass_both_ways_and_outgoing_tls_works(world, pair):
    ours = pair[1]
    for options in (["--http1.1"], ["--http2"], ["--tls-max", "1.2"]):
        assert ours.get(FIRST, "/large", *options) == LARGE
    upload = f"upload-{ours.port}"
    ours.get(SECOND, f"/tls/{upload}", "-T", world.origin.pages / "large")
    assert (world.origin.pages / upload).read_bytes() == LARGE
    assert ours.get(ORDINARY, "/tls/large") == LARGE


def ask(connection, path="/page", page=PAGE):
    name = connection.server_hostname
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: {name}\r\n\r\n".encode())
    return lambda: body(connection.makefile("rb"), len(page))


def body(reply, size):
    while reply.readline().strip():
        pass
    return reply.read(size)


def test_a_reply_goes_on_after_the_socket_has_been_full(world, pair):
    page = LARGE * 3
    world.origin.publish("huge", page)
    with pair[1].connect(FIRST) as connection:
        finish, sizes = ask(connection, "/huge", page), []

        def has_stalled():
            command = ["ss", "-Htn", f"dport {connection.getsockname()[1]}"]
            sizes.append(int(subprocess.check_output(command).split()[2]))
            return sizes[-1] and sizes[-3:] == [sizes[-1]] * 3

        wait_for(has_stalled, "the server's socket to fill")
        connection.settimeout(10)
        assert finish() == page


def test_many_clients_are_served_at_once(pair):
    def visit(name):
        with pair[1].connect(name) as connection:
            return [ask(connection)() for _ in range(3)]

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(visit, [FIRST, SECOND, ORDINARY] * 12)) == [[PAGE] * 3] * 36


def test_strangers_get_the_same_answers(pair):
    def answer(server, sent):
        with socket.create_connection(("127.0.0.1", server.port_of(FIRST)), 60) as plain:
            plain.sendall(sent)
            # Squid hangs up at once.
            with contextlib.suppress(OSError):
                plain.shutdown(socket.SHUT_WR)
                return plain.recv(100)[:12].replace(b"\x15\x03\x01", b"\x15\x03\x03") or None

    for sent in (b"GET / HTTP/1.0\r\n\r\n", b"\x16\x03\x01\0\x05\x01\0\0\x01\0", b""):
        assert answer(pair[1], sent) == answer(pair[0], sent)


def test_a_verifier_finds_each_key_in_its_own_node(world, pair):
    def verify(name):
        address = f"127.0.0.1:{pair[1].port_of(name)}"
        return world.lab.verify("--https", address, "--server-name", name)

    for name, node in [(FIRST, world.first), (SECOND, world.second)]:
        report = verify(name)
        assert (report["ok"], report["role"], report["origin"]) == (True, "tls", "born"), report
        assert report["tls_key"] == node.tls_key
    assert verify(ORDINARY)["check"] == "no-evidence"
    # That handshake skips the server's checks, so it must lead to no page.
    if not isinstance(pair[1], Squid):
        named = ["-alpn", f"tunic-key:{world.first.tls_key}"]
        assert "HTTP/1.1" not in pair[1].s_client("evidence.tunic.invalid", *named)


def found_in(pids, secrets):
    dump = b"".join(part for pid in pids for part in memory(pid))
    # OpenSSL keeps a number with its lowest byte first.
    return {name for name, it in secrets.items() if it in dump or it[::-1] in dump}


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_dump_of_the_workers_has_the_keys_only_on_debians_libssl(world, pair, version, tmp_path):
    def key_in(der):
        return PRIVATE_KEY.search(der)[1]

    def dump(server, key):
        log = tmp_path / f"{server.name}.keys"
        with server.connect(FIRST, version, log) as connection:
            assert ask(connection)() == PAGE
            lines = [it.split() for it in log.read_text().splitlines() if it[0] != "#"]
            secrets = {name: bytes.fromhex(value) for name, _, value in lines} | {"key": key}
            return found_in(family(server.pid), secrets)

    stock_key = key_in(
        openssl("pkcs8", "-topk8", "-nocrypt", "-outform", "DER", "-in", world.stock[0].key)
    )
    session = "CLIENT_RANDOM" if version == ssl.TLSVersion.TLSv1_2 else "SERVER_TRAFFIC_SECRET_0"
    assert dump(pair[0], stock_key) >= {"key", session}
    assert dump(pair[1], world.first.private_key) == set()


def test_a_reload_cuts_no_download(world, pair):
    ours = pair[1]
    with ours.connect(FIRST) as connection:
        finish = ask(connection, "/large", LARGE)
        # The reply has begun, and waits for us.
        socket.socket.recv(connection, 1, socket.MSG_PEEK)
        workers, since = set(family(ours.pid)), len(ours.log)
        ours.reload()
        wait_for(lambda: set(family(ours.pid)) - workers or "Accepting" in ours.log[since:], "it")
        assert finish() == LARGE
    wait_for(lambda: ours.curl(SECOND, "/page").stdout == PAGE, lambda: ours.log)


def test_the_server_recovers_when_the_enclave_restarts(world, pair):
    ours = pair[1]
    with ours.connect(SECOND) as connection:
        assert ask(connection)() == PAGE
        world.second.kill()
        assert ours.curl(SECOND, "/page").returncode == 35
        assert ours.get(FIRST) == PAGE
        world.second.start()
        with contextlib.suppress(OSError):
            assert ask(connection)() == b""
    assert [ours.get(SECOND) for _ in range(4)] == [PAGE] * 4
    assert "does not answer" in ours.log


def test_apache_works_with_a_process_for_each_client(world, tmp_path):
    class Prefork(Apache):
        mpm = "prefork"

    with both(world, Prefork, tmp_path) as pair:
        assert "HTTP/1.1 200" in same(pair, FIRST)
        test_many_clients_are_served_at_once(pair)


def test_squids_workers_share_their_sessions(world, tmp_path):
    with Squid(tmp_path / "squid", world.origin, world.ours, world.ca, workers=2) as ours:
        seen(ours, FIRST, "-sess_out", tmp_path / "session")
        for _ in range(8):
            assert re.search("Reused.*200", seen(ours, FIRST, "-sess_in", tmp_path / "session"))


def test_nginx_can_load_a_key_during_the_handshake(world, tmp_path):
    both_in_one = (world.second.dir / "output/server.pem").read_bytes()
    file = world.origin.publish(f"{SECOND}.pem", both_in_one).with_name("${ssl_server_name}.pem")
    site = replace(world.ours[1], chain=file, key=file)
    with Nginx(tmp_path / "nginx", world.origin, [site], world.ca) as ours:
        assert ours.get(SECOND) == PAGE


def test_a_servers_own_limits_hold(world, tmp_path):
    extra = [
        "ssl_ciphers ECDHE-ECDSA-CHACHA20-POLY1305:ECDHE-ECDSA-AES128-GCM-SHA256;",
        "ssl_prefer_server_ciphers on; ssl_ecdh_curve secp384r1:prime256v1; ssl_early_data on;",
        "ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;",
        "ssl_session_tickets off; ssl_session_cache shared:sessions:1m;",
    ]
    with both(world, Nginx, tmp_path, extra=extra) as pair:
        ours, session = pair[1], tmp_path / "session"
        assert "CHACHA20" in same(pair, FIRST, "-tls1_2", "-groups", "P-384:P-256")
        assert "TLS_AES_128" in same(pair, FIRST, "-groups", "P-384")
        assert "alert number 40" in same(pair, FIRST, "-groups", "X25519")
        for version in VERSIONS:
            seen(ours, FIRST, version, "-sess_out", session)
            assert "Reused" in seen(ours, FIRST, version, "-sess_in", session)
        assert "SSL_CTX_set_max_early_data has no effect" in ours.log
    system = tmp_path / "openssl.cnf"
    system.write_text(
        "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\nGroups = P-256\n"
    )
    ours = Nginx(tmp_path / "system", world.origin, world.ours, world.ca)
    ours.environment["OPENSSL_CONF"] = str(system)
    with ours:
        assert "Temp Key: ECDH, prime256v1" in seen(ours, FIRST)
    extra = ["ssl-default-bind-options ssl-min-ver TLSv1.3"]
    (tmp_path / "haproxy").mkdir()
    with both(world, Haproxy, tmp_path / "haproxy", extra=extra) as pair:
        assert "alert number 70" in same(pair, FIRST, "-tls1_2")


def test_the_default_server_sets_the_versions_also_for_an_ordinary_key(world, tmp_path):
    class Strict(Nginx):
        def servers(self):
            lines = list(super().servers())
            return [lines[0], "ssl_protocols TLSv1.3;", *lines[1:]]

    with both(world, Strict, tmp_path) as pair:
        for name in (SECOND, ORDINARY):
            assert "alert number 70" in same(pair, name, "-tls1_2")


def test_a_server_without_the_drop_in_is_told_apart(world, tmp_path):
    with Nginx(tmp_path / "nginx", world.origin, world.ours[:1], world.ca, False) as bare:
        about = [*world.lab.trust, "--https", f"127.0.0.1:{bare.port}"]
        assert "it needs the drop-in libssl" in tunic("verify", *about, check=False).stderr


def test_a_scanner_that_names_no_key_is_shown_none(world, tmp_path):
    sites = [world.ours[3], world.ours[0]]
    with Nginx(tmp_path / "nginx", world.origin, sites, world.ca) as ours:
        assert f"subject=CN = {ORDINARY}" in ours.s_client("evidence.tunic.invalid")


def test_what_would_take_a_secret_out_fails_by_name(world, tmp_path):
    def server(kind, name, *extra):
        return kind(tmp_path / name, world.origin, world.ours[:1], world.ca, extra=extra)

    keys = tmp_path / "keys"
    keys.write_bytes(bytes(80))
    said = server(Nginx, "tickets", f"ssl_session_ticket_key {keys};")
    with said:
        assert said.curl(FIRST, "/page").returncode == 35
    assert "SSL_CTX_set_tlsext_ticket_key_cb is not supported" in said.log

    apache = server(Apache, "apache")
    apache.environment["SSLKEYLOGFILE"] = str(tmp_path / "logged")
    assert "SSL_CTX_set_keylog_callback is not supported" in apache.refusal()

    with server(Haproxy, "haproxy", "tune.ssl.keylog on") as haproxy:
        assert haproxy.curl(FIRST, "/page").returncode == 35
    assert "SSL_CTX_set_keylog_callback is not supported" in haproxy.log

    late = ["<Location /page>", "SSLVerifyClient require", "</Location>"]
    with server(Apache, "late", *late) as apache:
        for options, call in [
            ([], "verify_client_post_handshake"),
            (["--tls-max", "1.2"], "reneg"),
        ]:
            # Forbidden, or no reply.
            assert apache.curl(FIRST, "/page", "--http1.1", "-f", *options).returncode in (22, 52)
            assert f"Tunic: SSL_{call}" in apache.log


def test_a_node_that_hangs_holds_up_the_other_sites_only_once(world, tmp_path):
    with Nginx(tmp_path / "nginx", world.origin, world.ours, world.ca, workers=1) as ours:
        assert ours.get(SECOND) == PAGE
        os.kill(world.second.enclave, signal.SIGSTOP)
        try:
            assert ours.curl(SECOND, "/page").returncode == 35
            assert ours.curl(SECOND, "/page", "--max-time", "3").returncode == 35
            assert ours.get(FIRST) == PAGE
        finally:
            os.kill(world.second.enclave, signal.SIGCONT)
        wait_for(lambda: ours.curl(SECOND, "/page").stdout == PAGE, lambda: ours.log)


def test_the_key_and_its_server_outlast_a_renewal_an_upgrade_and_a_standby(world, tmp_path):
    lab, name = world.lab, "moving.test"
    old = lab.tls_node("old", name).start()
    both_in_one = old.dir / "output/server.pem"
    site = replace(old.site(name), chain=both_in_one, key=both_in_one)

    def attested_key():
        assert nginx.get(name) == PAGE
        report = lab.verify("--https", f"127.0.0.1:{nginx.port}", "--server-name", name)
        assert report["ok"], report
        return report["tls_key"]

    with Nginx(tmp_path / "nginx", world.origin, [site], world.ca) as nginx:
        assert nginx.curl(name, "/page").returncode == 60
        # The server has no reload in all of this.
        old.certify(world.ca)
        key = attested_key()
        assert "tunic_web_certificate_self_signed 0" in (old.dir / "output/metrics").read_text()

        image, new = lab.other_tls_release(), lab.successor("new")
        lab.accept(image)
        tunic("handover", old.dir, new.dir, "--image", image)
        assert old.process.wait(60) == 0
        new.start()
        assert attested_key() == key and new.status["measurement"] != old.status["measurement"]

        standby = lab.successor("standby")
        tunic("handover", new.dir, standby.dir, "--standby", "--cpu", lab.new_cpu("standby"))
        new.kill()
        tunic("handover", "promote", standby.dir)
        standby.start()
        assert attested_key() == key

    def status():
        tunic("status", standby.dir, "--textfile", "--state", tmp_path, check=False)
        return (tmp_path / "tunic.prom").read_text()

    wait_for(lambda: re.search(r'tunic_tls_handshakes_total\{.*"full".*\} [1-9]', status()), status)
    for metric in ("node_up", "node_name_certified", "attested", "web_certificate_expiry\\w+"):
        assert re.search(rf"(?m)^tunic_{metric}\{{.*\}} [1-9]", status()), status()
