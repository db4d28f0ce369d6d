"""The web server as its visitors and its operator meet it."""

import hashlib
import http.client
import http.server
import os
import re
import socket
import socketserver
import tempfile

import pytest
from harness import background
from harness.tools import faketime, free_port, is_listening, refusal, tunic, tunic_json, wait_for
from harness.web import NAME, NEW_KEY, WebLab, openssl

BIG = os.urandom(3 << 20)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    # Nothing may take the folder's path for a list, or for configuration.
    made = WebLab.create(tmp_path_factory.mktemp("web") / 'a lab: "x')
    yield made
    made.close()


@pytest.fixture(scope="module")
def www(site):
    folder = site.dir / "www"
    (folder / "sub").mkdir(parents=True)
    (folder / "index.html").write_text("home")
    (folder / "sub/big.bin").write_bytes(BIG)
    return folder


@pytest.fixture(scope="module")
def files(site, ca, www):
    server = site.successor("files")
    listen = [f"[::1]:{server.port}", *server.settings["listen"]]
    server.configure(files=www, listen=listen)
    server.init("--role", "web", *site.new_node_options("files"))
    return site.follow(server).certify(ca).start()


class BackEnd(http.server.BaseHTTPRequestHandler):
    """Answers with the request, and its target in a header. /answer?HEADER=VALUE adds another."""

    def do_GET(self):
        if self.path == "/mute":
            self.rfile.read()
            return
        if self.headers["Upgrade"] == "websocket":
            self.wfile.write(
                b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
            )
            Echo.handle(self)
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or bytes(self.headers)
        self.send_response(200)
        self.send_header("Target", self.path)
        if self.path.startswith("/answer?"):
            self.send_header(*self.path.split("?")[1].split("="))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(1 << 16):
            self.request.sendall(data)


def serving(handler):
    with background.serving(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)) as server:
        yield f"127.0.0.1:{server.server_port}"


@pytest.fixture(scope="module")
def echo():
    yield from serving(Echo)


@pytest.fixture(scope="module")
def back_end():
    yield from serving(BackEnd)


@pytest.fixture(scope="module")
def proxy(site, back_end):
    return site.server("proxy", http=back_end).start()


def shown(server, *args):
    """The certificate that a new connection gets."""
    return re.search(r"-----BEGIN.*?-----END CERTIFICATE-----\n", server.s_client(*args), re.S)[0]


def key_digest(kind, pem):
    key = openssl(kind, "-pubkey", "-noout", input=pem)
    return hashlib.sha256(openssl("pkey", "-pubin", "-outform", "DER", input=key)).hexdigest()


def echoes(connection, data=b"still here"):
    connection.sendall(data)
    return connection.recv(len(data)) == data


@pytest.mark.parametrize("how", [["--http2"], ["--http1.1", "--tls-max", "1.2"]])
def test_curl_gets_files_under_an_ordinary_ca(files, how):
    assert files.get("/", "-w", " %{content_type}", *how) == b"home text/html"
    assert files.get("/sub/big.bin", *how) == BIG
    assert files.get("/sub/big.bin", "--range", "70000-70009", *how) == BIG[70000:70010]
    assert (files.code("/none", *how), files.code("/sub/", *how)) == (404, 403)


def test_every_listener_speaks_tls(files):
    assert files.get("/", "--connect-to", f"::[::1]:{files.port}") == b"home"


def test_s_client_verifies_resumes_and_gets_nothing_old(files, tmp_path):
    request, session = b"GET / HTTP/1.0\r\n\r\n", tmp_path / "session"
    said = files.s_client("-verify_hostname", NAME, "-sess_out", session, "-ign_eof", send=request)
    assert "Verification: OK" in said and "New, TLSv1.3" in said and "home" in said
    assert "Reused, TLSv1.3" in files.s_client("-sess_in", session)
    assert "alert protocol version" in files.s_client("-tls1_1", "-cipher", "ALL:@SECLEVEL=0")
    assert "alert handshake failure" in files.s_client("-tls1_2", "-cipher", "ECDHE+AES+SHA1")
    assert "alert handshake failure" in files.s_client("-tls1_3", "-groups", "ffdhe2048")


def test_a_client_that_is_asked_for_another_group_gets_each_certificate_once(files):
    said = files.s_client("-groups", "ffdhe2048:X25519", "-showcerts", "-msg")
    assert (said.count("ClientHello"), said.count("BEGIN CERTIFICATE")) == (2, 2)


def test_a_client_that_has_shut_its_side_gets_its_answer(files):
    with files.connect() as connection:
        connection.sendall(b"GET /sub/big.bin HTTP/1.0\r\n\r\n")
        socket.socket.shutdown(connection, socket.SHUT_WR)
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert response.read() == BIG


def test_files_that_change_are_served_as_they_are_now(files, www):
    versions = {"grown": (b"a", b"b" * 70001), "cut": (b"c" * 5000, b"dd"), "same": (b"e", b"f")}
    versions |= {"filled": (b"", b"g"), "emptied": (b"h", b""), "gone": (b"i", None)}
    tags = {}
    for name, (old, _) in versions.items():
        (www / name).write_bytes(old)
        assert files.get(f"/{name}") == old
        tags[name] = files.get(f"/{name}", "-o", "/dev/null", "-w", "%header{etag}").decode()
    for name, (_, new) in versions.items():
        (www / "next").write_bytes(new or b"")
        (www / "next").rename(www / name)
    (www / "gone").unlink()

    for name, (_, new) in versions.items():

        def is_current(name=name, new=new):
            done = files.curl(f"/{name}", "--fail", "-H", f"If-None-Match: {tags[name]}")
            return (
                b"404" in done.stderr if new is None else (done.returncode, done.stdout) == (0, new)
            )

        wait_for(is_current, name, timeout=30)


def test_a_server_for_few_connections_serves_many_files_in_a_row(site, tmp_path):
    """lighttpd keeps each open for some seconds."""
    for number in range(400):
        (tmp_path / str(number)).write_text(f"{number}\n")
    server = site.server("modest", files=tmp_path, max_connections=2).start()
    assert list(map(int, server.get("/[0-399]").split())) == list(range(400))


def test_no_path_or_link_leads_to_the_key(files, www):
    for up in ("..", "%2e%2e", "%252e%252e", "sub/..%2f..", "..%5c.."):
        for target in ("work/keys/tls_key", "work/lighttpd.pem", "../dev/attestation/keys/state"):
            assert files.code(f"/{up}/{up}/{target}", "--path-as-is") in (400, 403, 404)
    links = {"key": files.dir / "work/keys/tls_key", "inside": "/node/work/keys/tls_key"}
    links |= {"state": "/dev/attestation/keys/state", "control": www / "index.html"}
    for name, target in links.items():
        (www / name).symlink_to(target)
        assert files.code(f"/{name}") in ([200] if name == "control" else [403, 404])


def test_an_http_server_learns_the_client_and_gets_whole_bodies(proxy, tmp_path):
    assert b"X-Forwarded-For: 127.0.0.1" in proxy.get("/")
    assert b"X-Forwarded-Proto: https" in proxy.get("/")
    (tmp_path / "body").write_bytes(BIG)
    # HTTP/2 would let a client fill the enclave's memory.
    upload = ["--http2", "--data-binary", f"@{tmp_path}/body", "-w", "%{http_version}"]
    assert proxy.get("/", *upload) == BIG + b"1.1"


@pytest.mark.parametrize(
    "target", ["/group%2Fproject", "/copy/https://web.test/a/../b", "/?lines=a%0D%0Ab&latin=%FC"]
)
def test_an_http_server_is_asked_for_what_the_client_asked_for(proxy, target):
    asked = proxy.get(target, "--path-as-is", "-o", "/dev/null", "-w", "%header{target}")
    assert asked.decode() == target


def test_a_target_brings_no_line_end_to_the_back_end(proxy):
    with proxy.connect() as connection:
        connection.sendall(b"GET /a\rForged:\0b HTTP/1.0\r\n\r\n")
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert response.headers["Target"] == "/a%0DForged:%00b"


def test_a_get_with_a_body_is_refused(proxy):
    """A back end that leaves it unread would take it for a request, with any X-Forwarded-For."""
    assert proxy.code("/", "-X", "GET", "-d", "GET /admin HTTP/1.1") == 400


def test_long_headers_are_refused(proxy):
    """Many short ones take 40 times their size of the enclave's memory."""
    assert proxy.code("/", "-H", f"Cookie: a={'x' * (20 << 10)}") == 431


def test_16_kb_of_headers_pass(proxy, files):
    cookie, target = "a=" + "x" * (16 << 10), "/?" + "y" * 2000
    assert cookie.encode() in proxy.get(target, "-H", f"Cookie: {cookie}")
    assert files.get(target, "--http2", "-H", f"Cookie: {cookie}") == b"home"


def test_a_post_needs_no_body(proxy):
    answer = proxy.get("/jobs/a%2Fb/../7?x=%0A", "--path-as-is", "-X", "POST", "--include")
    assert b"Target: /jobs/a%2Fb/../7?x=%0A\r\n" in answer and b"Content-Length: 0\n" in answer


def test_files_have_the_usual_media_types(files, www):
    kinds = {"feed.rss": "application/rss+xml", "page.xhtml": "application/xhtml+xml"}
    kinds |= {"site.webmanifest": "application/manifest+json", "IMG.JPG": "image/jpeg"}
    kinds |= {"a.tar.xz": "application/x-xz", "a.unheard-of": "application/octet-stream"}
    for name, kind in kinds.items():
        (www / name).write_bytes(b"")
        assert files.get(f"/{name}", "-w", "%{content_type}").decode() == kind


def test_a_back_end_may_be_on_localhost(site, back_end):
    server = site.server("local", http=back_end.replace("127.0.0.1", "localhost")).start()
    assert server.code("/") == 200


@pytest.mark.parametrize("kind", ["http", "tcp"])
def test_a_back_end_may_be_at_a_unix_socket(site, kind):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/an app's $ocket#"
        server = site.server(f"unix-{kind}", **{kind: f"unix:{path}"}).start()
        server.wait_log(f"the back end unix:{path} takes no connection")
        with background.serving(socketserver.ThreadingUnixStreamServer(path, BackEnd)):
            (server.dir / "body").write_bytes(BIG)
            assert server.get("/", "--data-binary", f"@{server.dir}/body") == BIG
            if kind == "http":
                server.wait_log("the site is served again")


def test_a_mute_back_end_times_out_but_no_quiet_websocket(site, back_end):
    proxy = site.server("impatient", http=back_end, idle_seconds=3).start()
    with proxy.connect() as connection:
        upgrade = b"Connection: upgrade\r\nUpgrade: websocket\r\n"
        connection.sendall(b"GET / HTTP/1.1\r\nHost: web.test\r\n" + upgrade + b"\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 101")
        assert proxy.code("/mute") == 504
        assert echoes(connection)


@pytest.mark.parametrize("header", ["X-Sendfile", "X-LIGHTTPD-send-file", "X-Sendfile2"])
def test_a_back_end_cannot_name_a_file_to_send(proxy, header):
    assert b"X-Forwarded-For" in proxy.get(f"/answer?{header}=/node/work/keys/tls_key")


def test_the_log_says_that_the_back_end_is_down_and_quotes_no_request(site):
    server = site.server("orphan", http=f"127.0.0.1:{free_port()}").start()
    assert server.code("/private-path?private-query") == 503
    server.wait_log("The back end is down (gw_backend.c.")
    assert "Cannot connect to the back end" in server.log
    # `tunic run` probes the back end too, and names the address that the operator has set.
    from_enclave = [line for line in server.log.splitlines() if not line.startswith("tunic: ")]
    assert "private" not in server.log and "127.0.0.1" not in "".join(from_enclave)


def test_the_request_is_for_the_attested_key_and_the_names(proxy):
    assert "self-signed certificate" in proxy.s_client()
    assert proxy.claims["program"] == "web"
    assert proxy.claims["tls_key"] == proxy.tls_key == key_digest("x509", shown(proxy).encode())

    proxy.configure(names=["192.0.2.1", "*.Web.test", NAME])
    tunic("reload", proxy.dir)
    text = openssl("req", "-verify", "-noout", "-text", "-in", proxy.csr).decode()
    assert "IP Address:192.0.2.1, DNS:*.web.test, DNS:web.test" in text
    assert "CN = *.web.test" in text and "P-256" in text
    assert key_digest("req", proxy.csr.read_bytes()) == proxy.tls_key


def test_a_new_policy_renews_the_evidence_that_verifiers_see(site, files):
    def attested_version():
        return site.verify("--https", f"127.0.0.1:{files.port}")["claims"]["policy_version"]

    before = attested_version()
    site.sign()
    wait_for(lambda: attested_version() == before + 1, "new evidence")
    evidence = shown(files, "-servername", "evidence.tunic.invalid")
    wait_for(lambda: (files.dir / "output/evidence.pem").read_text() == evidence, "its file")


def test_a_new_chain_ends_no_connection_and_a_stop_drains(site, ca, echo):
    server = site.server("tcp", tcp=echo, drain_seconds=600).start()
    with server.connect() as connection:
        assert echoes(connection)
        server.certify(ca)
        assert "Verification: OK" in server.s_client()
        renewed = ca.sign(server.csr)
        server.offer_chain(renewed)
        wait_for(lambda: renewed.decode().startswith(shown(server)), "the chain, without a reload")
        assert echoes(connection)
        assert "running in" in refusal("run", server.dir)

        server.process.terminate()
        wait_for(lambda: not is_listening(server.port), "the port to close")
        assert echoes(connection)
    assert server.process.wait(60) == 0, server.log


def test_a_stream_is_promised_no_http2_and_holds_up_no_stop_for_ever(site, echo):
    server = site.server("hasty", tcp=echo, drain_seconds=1).start()
    assert "ALPN protocol: h2" not in server.s_client("-alpn", "h2,http/1.1")
    assert "New, TLSv1.3" in server.s_client("-alpn", "imap")
    with server.connect() as connection:
        assert echoes(connection)
        server.stop()


def test_a_stream_agrees_to_the_protocols_of_its_back_end(site, echo):
    server = site.server("alpn", tcp=echo, alpn=["h2", "imap"]).start()
    for offered, agreed in [("imap,h2", "h2"), ("http/1.1,imap", "imap")]:
        for version in ("-tls1_2", "-tls1_3"):
            assert f"ALPN protocol: {agreed}\n" in server.s_client("-alpn", offered, version)
    said = server.s_client("-alpn", "http/1.1")
    assert "No ALPN negotiated" in said and "New, TLSv1.3" in said
    with server.connect(alpn=["h2"]) as connection:
        assert connection.selected_alpn_protocol() == "h2"
        assert echoes(connection, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    assert site.verify("--https", f"127.0.0.1:{server.port}")["ok"]


def test_a_bad_chain_is_refused_and_the_good_one_outlasts_it_and_a_kill(site, ca, www, tmp_path):
    server = site.server("chains", files=www).certify(ca).start()
    good, issuer = (server.dir / "chain.pem").read_bytes(), ca.issuer.read_bytes()
    leaf = good.removesuffix(issuer)
    foreign = tmp_path / "foreign.csr"
    openssl("req", *NEW_KEY, "-subj", "/CN=x", "-keyout", tmp_path / "key", "-out", foreign)
    header = b"-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC," + b"0" * 32 + b"\n\n"
    for said, pem in {
        "for another key": (tmp_path / "key").read_bytes() + ca.sign(foreign),
        "must come first": issuer + leaf,
        "not signed by the next": leaf + ca.root.read_bytes(),
        "cut short": good[:-100],
        "no PEM certificate": server.csr.read_bytes(),
        "something encrypted": good.replace(b"-----\n", header, 1),
        "would not show it": ca.sign(server.csr, "-sha1"),
        "more than 8": good + b"".join(ca.sign(server.csr) for _ in range(7)),
        "larger than": good + b"\n" * 70000,
        "it expired at": ca.sign(server.csr, days=-1),
        "valid only from": ca.sign(server.csr, env=faketime("+1d")),
    }.items():
        server.offer_chain(pem)
        assert said in refusal("reload", server.dir)
    assert shown(server).encode() == leaf

    server.kill()
    server.start()
    assert "chain.pem is refused" in server.log and shown(server).encode() == leaf
    assert server.get("/") == b"home"

    (server.dir / "chain.pem").unlink()
    tunic("reload", server.dir)
    assert shown(server).encode() == leaf

    renewed = ca.sign(server.csr)
    server.offer_chain(b"\xef\xbb\xbf" + renewed.replace(b"\n", b"\r\n").rstrip())
    tunic("reload", server.dir)
    assert (server.dir / "output/chain.pem").read_bytes() == renewed

    renewed = ca.sign(server.csr)
    server.offer_chain(renewed.removesuffix(issuer) + renewed + issuer + renewed)
    tunic("reload", server.dir)
    assert (server.dir / "output/chain.pem").read_bytes() == renewed


@pytest.mark.parametrize(
    ("said", "change"),
    [
        ("restart it", {"idle_seconds": 5}),
        ("unknown field `include`", {"include": "/node/input/more.conf"}),
        ("not a domain name", {"names": ['a"\nserver.document-root = "/']}),
    ],
)
def test_the_host_and_the_enclave_both_refuse_bad_settings(files, said, change):
    own, staged = files.dir / "web.toml", files.dir / "input/web.toml"
    settings, good = files.settings, own.read_text()
    files.configure(**change)
    assert said in refusal("reload", files.dir)
    assert staged.read_text() == good

    since = len(files.log)
    staged.write_text(own.read_text())
    (files.dir / "input/new").write_text(f'{{"id": "{said}", "order": "reload"}}')
    (files.dir / "input/new").rename(files.dir / "input/request.json")
    files.wait_log(said, since)
    assert files.get("/") == b"home"
    files.settings = settings
    files.configure()
    staged.write_text(good)


def test_the_site_can_move_but_not_onto_the_nodes_state(files, www, tmp_path):
    for folder in (".", "/"):
        files.configure(files=folder)
        assert "own state" in refusal("reload", files.dir)
    (tmp_path / "index.html").write_text("a new home")
    for folder, page in [(tmp_path, b"a new home"), (www, b"home")]:
        files.configure(files=folder)
        tunic("reload", files.dir)
        wait_for(lambda page=page: files.curl("/").stdout == page, "the other site", timeout=30)


def test_check_judges_without_a_node(files, tmp_path):
    assert tunic_json("web", "check", files.dir / "web.toml")["settings"]["names"] == [NAME]
    (tmp_path / "web.toml").write_text('names = ["a"]\nhttp = "localhost"')
    assert "not an IP address and a port" in refusal("web", "check", tmp_path / "web.toml")
    (tmp_path / "web.toml").write_text('names = ["a"]\n' + "x" * 60_000 + " = 1")
    said = refusal("web", "check", tmp_path / "web.toml")
    assert "line 2" in said and len(said) < 1000


def test_status_shows_the_key_and_the_certificate(files, tmp_path):
    (row,) = tunic_json("status", files.dir, check=False)["nodes"]
    assert (row["state"], row["role"], row["attestation"]) == ("up", "web", "attested")
    assert row["identity"] == files.tls_key.upper()
    tunic("status", files.dir, "--textfile", "--state", tmp_path)
    metrics = (tmp_path / "tunic.prom").read_text()
    assert 'tunic_web_certificate_self_signed{node="files"} 0' in metrics
    assert 'tunic_web_certificate_expiry_timestamp_seconds{node="files"} ' in metrics
    assert f'tunic_node_name_certified{{node="files",web_name="{NAME}"}} 1' in metrics
