"""Set-up and downloads, against mirrors that the tests serve on loopback."""

import functools
import hashlib
import http.server
import os
import platform
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import background
from harness.tools import ROOT

SUITE = platform.freedesktop_os_release()["VERSION_CODENAME"]
NOBODY = 65534

TARBALL = b"the upstream release"
SUM = hashlib.sha256(TARBALL).hexdigest()
POOL_PATH = "pool/main/t/tor/tor_1.2.orig.tar.gz"
TARGET = "downloads/tor-1.2.tar.gz"


class Host:
    """A copy of the scripts with its own lock file, apt sources and web server."""

    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        shutil.copytree(ROOT / "scripts", folder / "scripts")
        (folder / "empty").mkdir()
        self.write(
            "upstream.lock",
            f"tor version 1.2\ntor sha256 {SUM}\ntor file tor-{{version}}.tar.gz\n"
            "tor debian pool/main/t/tor/tor_{version}.orig.tar.gz\n"
            f"tor url {url}/makers/tor-{{version}}.tar.gz\n",
        )
        self.write(
            "apt.conf",
            f'Dir::Etc::sourcelist "{folder}/sources.list";\n'
            f'Dir::Etc::sourceparts "{folder}/empty";\n'
            f'Dir::Etc::parts "{folder}/empty";\n'
            'Acquire::Retries "0";\nAcquire::Retries::Delay "false";\n',
        )
        self.use_sources(f"{url}/first {SUITE}-security main", f"{url}/second {SUITE} main")

    def write(self, path, content):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def use_sources(self, *sources):
        self.write("sources.list", "".join(f"deb {source}\n" for source in sources))

    def mock(self, name, script):
        self.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def run(self, script, *arguments, **options):
        return subprocess.run(
            [self.folder / "scripts" / script, *arguments],
            cwd=self.folder,
            env={
                "PATH": f"{self.folder}/bin:/usr/sbin:/usr/bin",
                "APT_CONFIG": f"{self.folder}/apt.conf",
            },
            capture_output=True,
            text=True,
            **options,
        )

    def run_unprivileged(self, script, *arguments):
        options = {"user": NOBODY, "group": NOBODY} if os.getuid() == 0 else {}
        return self.run(script, *arguments, **options)

    def download(self):
        return self.run("download", "tor", "downloads")


@pytest.fixture
def host():
    # Unlike pytest's own folders, this one can be read by an unprivileged user.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder / "www")
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        with background.serving(server):
            yield Host(folder, f"http://127.0.0.1:{server.server_port}")


@pytest.fixture
def dead_url():
    """An address of our own that refuses connections."""
    with socket.socket() as reserved:
        # apt gives up on a whole host when one port refuses, so this is not the mirrors' host.
        reserved.bind(("127.0.0.2", 0))
        yield f"http://127.0.0.2:{reserved.getsockname()[1]}"


@pytest.mark.parametrize("first", [None, b"altered"], ids=["not served", "altered"])
def test_a_bad_mirror_gives_way_to_the_next(host, first):
    if first:
        host.write(f"www/first/{POOL_PATH}", first)
    host.write(f"www/second/{POOL_PATH}", TARBALL)
    assert host.download().returncode == 0
    assert (host.folder / TARGET).read_bytes() == TARBALL


def test_the_makers_serve_what_no_mirror_does(host, dead_url):
    host.use_sources(f"{dead_url} {SUITE} main")
    host.write("www/makers/tor-1.2.tar.gz", TARBALL)
    assert host.download().returncode == 0
    assert (host.folder / TARGET).read_bytes() == TARBALL


def test_unrelated_sources_are_not_taken_for_mirrors(host):
    host.use_sources(f"{host.url}/vendor nodistro main", f"{host.url}/debian {SUITE} main contrib")
    assert host.run("debian-mirrors").stdout == f"{host.url}/debian/ {SUITE}\n"


def test_a_failed_download_names_each_place_and_leaves_nothing(host):
    host.write(f"www/second/{POOL_PATH}", b"altered")
    result = host.download()
    assert result.returncode == 1
    assert f"{host.url}/first/{POOL_PATH}: not served (404" in result.stderr
    assert f"{host.url}/second/{POOL_PATH}: altered" in result.stderr
    assert f"put it at {TARGET}" in result.stderr
    assert "upstream.lock" in result.stderr
    assert list((host.folder / "downloads").iterdir()) == []


@pytest.mark.parametrize("served", [TARBALL, b"altered"], ids=["as pinned", "altered"])
def test_a_crate_comes_through_cargo_and_must_match_too(host, served):
    host.write("Cargo.toml", 'rust-version = "1.0"\n')
    host.write("upstream.lock", f"it sha256 {SUM}\nit file it.crate\nit crate it@1.2\n")
    host.write("served", served)
    host.mock(
        "cargo",
        '[ "$1" != --version ] || exec echo cargo 9.0.0\n'
        f"install -D {host.folder}/served ~/.cargo/registry/cache/any/it-1.2.crate",
    )
    host.mock("at-home", f'HOME={host.folder} exec "$@"')
    result = host.run("../bin/at-home", "scripts/download", "it", "downloads")
    assert (host.folder / "downloads/it.crate").exists() == (served == TARBALL), result.stderr
    assert ("altered" in result.stderr) == (result.returncode == 1) == (served != TARBALL)


def test_a_file_placed_by_hand_is_accepted_untouched(host):
    file = host.write(TARGET, TARBALL)
    os.utime(file, (0, 0))
    result = host.download()
    assert (result.returncode, result.stderr, file.stat().st_mtime) == (0, "", 0)


def test_an_altered_file_placed_by_hand_is_refused_and_kept(host):
    file = host.write(TARGET, b"altered")
    result = host.download()
    assert result.returncode == 1
    for part in (SUM, hashlib.sha256(b"altered").hexdigest(), "Delete it", "upstream.lock"):
        assert part in result.stderr
    assert file.read_bytes() == b"altered"


def publish_tor(host, mirror, version):
    """List a package named tor on a mirror, and return its file."""
    control = (
        f"Package: tor\nVersion: {version}\nArchitecture: all\nMaintainer: none\n"
        "Depends: libc6 (>= 2), not-a-library\nDescription: test\n"
    )
    host.write("package/DEBIAN/control", control).parent.chmod(0o755)
    host.write("package/DEBIAN/postinst", f"#!/bin/sh\ntouch {host.folder}/started\n").chmod(0o755)
    host.write("package/usr/bin/tor", version)
    package = host.write(f"www/{mirror}/tor.deb", b"")
    subprocess.run(["dpkg-deb", "--build", host.folder / "package", package], check=True)
    data = package.read_bytes()
    listing = f"Filename: tor.deb\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
    host.write(f"www/{mirror}/Packages", control + listing)
    return package


def test_debians_tor_is_unpacked_from_the_mirror_that_serves_it(host, dead_url):
    publish_tor(host, "first", "2").unlink()
    publish_tor(host, "second", "1")
    mirrors = (f"[trusted=yes] {host.url}/{name} ./" for name in ("first", "second"))
    host.use_sources(f"{dead_url} nodistro main", *mirrors)
    result = host.run("unpack-debian", "tor", "debian-tor")
    assert result.returncode == 0, result.stderr
    assert (host.folder / "debian-tor/usr/bin/tor").read_text() == "1"
    assert not (host.folder / "started").exists()


def test_debians_tor_not_served_anywhere_is_a_clear_error(host):
    publish_tor(host, "first", "2").unlink()
    host.use_sources(f"[trusted=yes] {host.url}/first ./")
    result = host.run("unpack-debian", "tor", "debian-tor")
    assert result.returncode == 1
    assert "404" in result.stderr
    assert "dpkg-deb -R" in result.stderr
    assert list(host.folder.glob("debian-tor*")) == []


def test_nothing_is_run_when_every_package_is_there(host):
    host.mock("sudo", "echo called")
    host.mock("apt-get", "echo called >&2")
    # awk is a name that other packages provide.
    result = host.run_unprivileged("install-packages", "bash", "awk")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_without_sudo_set_up_prints_the_one_command_and_stops(host):
    host.mock("sudo", "exit 1")
    host.mock("apt-get", "echo called >&2")
    result = host.run_unprivileged("install-packages", "bash", "absent-a", "absent-b")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].endswith(" absent-a absent-b")
    assert "called" not in result.stderr


def test_sudo_installs_what_is_missing_though_a_source_fails(host):
    host.mock("sudo", 'THROUGH=sudo exec "$@"')
    host.mock("apt-get", 'case "$*" in *update) exit 100 ;; esac; echo "$THROUGH $*" >&2')
    result = host.run_unprivileged("install-packages", "bash", "absent")
    assert result.returncode == 0
    assert "Installing with apt: absent\n" in result.stderr
    command = result.stderr.splitlines()[-1].split()
    assert (command[0], command[-1]) == ("sudo", "absent")
    assert "--no-remove" in command


def test_debians_rust_is_asked_for_only_when_no_other_is_new_enough(host):
    host.write("Cargo.toml", 'rust-version = "9.85"\n')
    host.mock("cargo", "echo cargo 9.9.0")
    assert host.run("missing-rust", "cargo").stdout.split() == ["cargo-web", "rustc-web"]
    host.mock("cargo", "echo cargo 9.100.0")
    assert host.run("missing-rust", "cargo").stdout == ""


@pytest.mark.parametrize("run", [Host.run, Host.run_unprivileged])
def test_tests_get_a_network_with_only_loopback(host, run):
    result = run(host, "loopback-only", "ip", "-oneline", "link", "show", "up")
    assert [line.split()[1] for line in result.stdout.splitlines()] == ["lo:"], result.stderr
    namespace = run(host, "loopback-only", "readlink", "/proc/self/ns/net").stdout.strip()
    assert namespace != os.readlink("/proc/self/ns/net")


def test_a_build_that_differs_from_the_pin_names_what_differs(host):
    host.write("pin", "# comment\nversion/rustc rustc 1\ntool/ld aa\nmrenclave bb\n")
    result = host.run("compare-builds", "pin", "-", input="version/rustc rustc 2\ntool/ld aa\n")
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        "version/rustc differs",
        "  expected rustc 1",
        "  found    rustc 2",
        "mrenclave differs",
        "  expected bb",
        "  found    (absent)",
    ]
    assert host.run("compare-builds", "pin", "pin").returncode == 0
