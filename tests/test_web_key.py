"""The TLS key: where it may go, where it may not, and that the host does not have it."""

import base64
import hashlib
import json
import re
import shutil
import subprocess

import pytest
from harness.processes import helper_and_enclave, memory
from harness.tools import IMAGE, PLATFORM, faketime, refusal, tunic, wait_for
from harness.web import WEB_IMAGE, openssl

# How a P-256 key goes on in DER: its version, its 32 bytes, and its public point.
PRIVATE_KEY = re.compile(rb"\x30\x6b\x02\x01\x01\x04\x20(.{32})\xa1\x44\x03\x42\x00(.{65})", re.S)


@pytest.fixture(scope="module")
def site(site):
    (site.dir / "www").mkdir()
    (site.dir / "www/index.html").write_text("home")
    return site


@pytest.fixture(scope="module")
def server(site, ca):
    return site.server("server", files=site.dir / "www").certify(ca).start()


def attested_key(site, server):
    assert server.get("/") == b"home"
    report = site.verify("--https", f"127.0.0.1:{server.port}")
    assert report["ok"], report
    return report["tls_key"]


def test_the_key_and_its_chain_survive_an_upgrade_a_move_and_a_standby(site, ca):
    old = site.server("old", files=site.dir / "www").certify(ca).start()
    key = attested_key(site, old)
    image, new = site.other_web_release(), site.successor("new", of=old)
    upgrade = ["handover", old.dir, new.dir, "--image", image]
    assert "successor is refused" in refusal(*upgrade)
    site.accept(image)
    for folder in (old.dir, new.dir):
        (folder / "chain.pem").unlink()
    tunic(*upgrade)
    assert old.process.wait(60) == 0
    assert "dormant" in refusal("run", old.dir)
    assert attested_key(site, new.start()) == key
    assert new.status["measurement"] != old.status["measurement"]

    # On another CPU, by the steps that cross hosts.
    standby, offer, parcel = site.successor("standby", of=new), site.dir / "o", site.dir / "p"
    options = ["--role", "web", "--web", new.dir / "web.toml"]
    options += ["--chain", new.dir / "output/chain.pem"]
    options += site.new_node_options("standby")
    tunic("handover", "offer", standby.dir, "--out", offer, *options)
    tunic("handover", "give", new.dir, "--offer", offer, "--out", parcel)
    tunic("handover", "take", standby.dir, "--parcel", parcel)
    assert "dormant" in refusal("run", standby.dir)
    new.kill()
    tunic("handover", "promote", standby.dir)
    assert attested_key(site, standby.start()) == key


def test_the_key_goes_to_no_tor(site, server):
    offer, client = site.dir / "tor.offer", site.dir / "client"
    options = ["--role", "client", *site.new_node_options("client")]
    tunic("handover", "offer", client, "--out", offer, *options)
    give = ["handover", "give", server.dir, "--offer", offer, "--out", site.dir / "none"]
    assert "successor is refused" in refusal(*give)
    assert not (server.dir / "output/parcel").exists()


@pytest.mark.parametrize(("role", "image"), [("web", IMAGE), ("client", WEB_IMAGE)])
def test_no_program_takes_the_others_role(site, role, image):
    folder = site.dir / f"wrong-{role}"
    init = ["init", folder, "--role", role, *site.new_node_options(folder.name)]
    assert "this needs the" in tunic(*init, "--image", image, check=False).stderr
    shutil.copytree(image, folder / "image")
    # In a blank folder, `tunic` would replace the image before the enclave could object.
    (folder / "sealed/keys").mkdir(parents=True)
    assert f"the {role} role needs the" in refusal(*init)
    assert not (folder / "seal/record").exists()


def test_no_key_can_be_imported(site, tmp_path):
    (tmp_path / "onion").mkdir()
    secret = b"== ed25519v1-secret: type0 ==\0\0\0" + bytes(64)
    (tmp_path / "onion/hs_ed25519_secret_key").write_bytes(secret)
    options = ["--from", tmp_path / "onion", "--role", "web", *site.new_node_options("import")]
    assert "cannot be imported" in refusal("import", tmp_path / "node", *options)
    assert json.loads((tmp_path / "node/output/status.json").read_text())["stage"] == "unborn"


def test_a_server_makes_no_second_key(site):
    server = site.server("bereft", files=site.dir / "www")
    key = server.tls_key
    assert server.init()["identity"]["tls_key"] == key
    next((server.dir / "sealed").glob("keys-*/keys/tls_key")).unlink()
    for command in ("init", "run"):
        assert "keys/tls_key is missing" in refusal(command, server.dir)


def test_no_session_key_is_offered_to_the_kernel(site):
    def with_kernel_tls(library):
        assert library.count(b'"-KTLS"') == 1
        return library.replace(b'"-KTLS"', b'"+KTLS"')

    server, image = site.successor("ktls"), site.other_web_release("ktls-image", with_kernel_tls)
    server.configure(files=site.dir / "www")
    server.init("--role", "web", "--image", image, *site.new_node_options("ktls"))
    assert "alert internal error" in server.start().s_client()


def test_a_lighttpd_that_would_serve_the_key_cannot_open_it(site):
    def serving_the_node(library):
        root = b'server.document-root = var.CWD + "/'
        assert library.count(root) == 1
        return library.replace(root, b"server.document-root = var.CWD #".ljust(len(root)))

    server, image = site.successor("loose"), site.other_web_release("loose-image", serving_the_node)
    server.configure(files=site.dir / "www")
    server.init("--role", "web", "--image", image, *site.new_node_options("loose"))
    assert server.start().get("/input/site/index.html") == b"home"
    assert server.code("/work/keys/tls_key") == 403


def test_a_damaged_working_copy_is_never_sealed(site):
    """Only on native can the host reach it."""
    server = site.successor("torn")
    server.configure(files=site.dir / "www")
    server.init("--role", "web", "--platform", "native", "--policy", site.policy)
    sealed = server.start().state_files()
    (server.dir / "work/keys/tls_key").write_bytes(b"")
    assert "not the sealed one" in refusal("reload", server.dir)
    assert server.state_files() == sealed


def test_openssl_reads_no_configuration_and_lighttpd_never_runs_alone(site, tmp_path):
    """Only on native can the host set the environment at all."""
    broken = tmp_path / "openssl.cnf"
    broken.write_text("openssl_conf=a\n[a]\nproviders=b\n[b]\nnull=c\n[c]\nactivate=1\n")
    environment = {"OPENSSL_CONF": broken}
    control = subprocess.run([shutil.which("openssl"), "rand", "1"], env=environment)
    assert control.returncode != 0

    server = site.successor("bare")
    server.configure(files=site.dir / "www")
    server.init("--role", "web", "--platform", "native", "--policy", site.policy)
    command = ["image/bin/lighttpd", "--enclave", "native"]
    assert server.spawn(command, cwd=server.dir, env={}).process.wait(60) != 0
    assert "invalid option" in server.log
    environment["LD_PRELOAD"] = "image/lib/libtunic_web.so"
    server.spawn(command, cwd=server.dir, env=environment).wait_log("Running in the web role")
    assert server.get("/") == b"home"


def test_a_clock_at_1970_gets_no_ticket_under_an_empty_key(site, tmp_path):
    """Only on native can libfaketime play the host."""
    server, clock = site.successor("epoch"), tmp_path / "clock"
    server.configure(files=site.dir / "www")
    server.init("--role", "web", "--platform", "native", "--policy", site.policy)
    clock.write_text("+0")
    preload = f"image/lib/libtunic_web.so {faketime('')['LD_PRELOAD']}"
    environment = {"LD_PRELOAD": preload, "TZ": "UTC", "FAKETIME_NO_CACHE": "1"}
    environment["FAKETIME_TIMESTAMP_FILE"] = clock
    command = ["image/bin/lighttpd", "--enclave", "native"]
    server.spawn(command, cwd=server.dir, env=environment).wait_log("Running in the web role")

    def visit(version):
        return server.s_client(version, "-ign_eof", send=b"GET / HTTP/1.0\r\n\r\n")

    versions = ("-tls1_2", "-tls1_3")
    assert all("TLS session ticket:" in visit(version) for version in versions)
    # A clock that stands still also keeps lighttpd from making a key for the new date.
    (tmp_path / "next").write_text("1970-01-01 00:00:00")
    (tmp_path / "next").rename(clock)
    wait_for(lambda: "Date: Thu, 01 Jan 1970" in visit("-tls1_2"), "the year 1970")
    for said in map(visit, versions):
        assert "home" in said and "TLS session ticket:" not in said


def spellings(secret):
    """As bytes in either order, in hex, and in base64 at each offset."""
    shifted = [base64.b64encode(bytes(shift) + secret)[4:-4] for shift in range(3)]
    # PEM breaks its lines, but leaves one of two halves whole.
    halves = [half for text in shifted for half in (text[:18], text[-18:])]
    return [secret, secret[::-1], secret.hex().encode(), secret.hex().upper().encode(), *halves]


def holds(contents, secret):
    return any(spelling in content for content in contents for spelling in spellings(secret))


@pytest.mark.skipif(
    PLATFORM in ("native", "sgx"), reason="needs Gramine, and an enclave that can be read"
)
def test_the_host_has_neither_the_key_nor_a_sessions(site, server, tmp_path):
    standby, offer, parcel = site.dir / "spare", site.dir / "spare.offer", site.dir / "parcel"
    options = ["--role", "web", *site.new_node_options("spare")]
    tunic("handover", "offer", standby, "--out", offer, *options)
    tunic("handover", "give", server.dir, "--offer", offer, "--out", parcel)
    tunic("handover", "take", standby, "--parcel", parcel)

    helper, enclave = helper_and_enclave(server.pid)
    cookie = hashlib.sha256(b"cookie").hexdigest().encode()
    with server.connect(key_log=tmp_path / "keys") as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        assert b"200 OK" in connection.recv(4096)
        # An unfinished request stays in the server's memory.
        connection.sendall(b"GET / HTTP/1.1\r\nCookie: " + cookie)
        wait_for(lambda: any(cookie in part for part in memory(enclave)), "the cookie")
        inside = list(memory(enclave))
        places = {
            "helper": list(memory(helper)),
            "tunic run": list(memory(server.pid)),
            "shared memory": list(memory(enclave, "memfd:tunic-sockets")),
        }
    paths = [*server.dir.rglob("*"), *standby.rglob("*"), server.log_file, parcel]
    files = [path for path in paths if path.is_file() and "image" not in path.parts]
    places |= {str(path): [path.read_bytes()] for path in files}

    # The SIMULATED enclave's memory is open to us, so it gives the key to search for.
    public = openssl("req", "-pubkey", "-noout", "-in", server.csr)
    point = openssl("pkey", "-pubin", "-outform", "DER", input=public)[-65:]
    found = (match for part in inside for match in PRIVATE_KEY.finditer(part))
    key = next(match for match in found if match[2] == point)
    session = re.search(r"SERVER_TRAFFIC_SECRET_0 \w+ (\w+)", (tmp_path / "keys").read_text())[1]
    secrets = {"key": key[1], "session key": bytes.fromhex(session), "cookie": cookie}

    # The controls: the search finds each where it is, and reads what the host does have.
    assert all(holds(inside, secret) for secret in secrets.values())
    assert all(holds([base64.encodebytes(bytes(shift) + key[0])], key[1]) for shift in range(57))
    client_random = bytes.fromhex((tmp_path / "keys").read_text().split()[-2])
    assert holds(places["shared memory"], client_random) and holds(places["helper"], client_random)
    assert any("/sealed/keys-" in place for place in places)

    leaks = [(name, at) for name, it in secrets.items() for at in places if holds(places[at], it)]
    assert leaks == []
