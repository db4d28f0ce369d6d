"""`make check-upstream`, against a small signed archive that is laid out as Debian's."""

import hashlib
import platform
import shutil
import socket
import subprocess

import pytest
from harness.tools import ROOT

OWN = platform.freedesktop_os_release()["VERSION_CODENAME"]
# Codenames that the check can only have learnt from the archive.
ROLES = {"oldstable": OWN, "stable": "woody", "testing": "sarge"}
SUITES = [
    *(codename + suffix for codename in (OWN, "woody") for suffix in ("", "-updates", "-security")),
    *("woody-backports", "sarge", "unstable", "experimental"),
]


class Debian:
    def __init__(self, folder, keys):
        self.folder, self.keys = folder, keys

    def create(self):
        shutil.copytree(ROOT / "scripts", self.folder / "scripts")
        self.write("upstream.lock", "tor version 0.4.9.9\n")
        self.write("manifests/release.pin", "shipped/libssl3 3.0.9-1\npackage/binutils 1\n")
        for suite in SUITES:
            self.publish(suite, tor="0.4.9.9-1", libssl3="3.0.9-1")
        for role, codename in ROLES.items():
            (self.dists(role).parent / role).symlink_to(codename)

    def write(self, path, text):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def dists(self, suite):
        return self.folder / ("security" if "-security" in suite else "debian") / "dists" / suite

    def publish(self, suite, origin="Debian", valid_until="Fri, 01 Jan 2100", **versions):
        index = "".join(
            f"Package: {name}\nVersion: {version}\nArchitecture: amd64\n\n"
            for name, version in versions.items()
        )
        release = (
            f"Origin: {origin}\nCodename: {suite}\nDate: Sat, 01 Jan 2000 00:00:00 UTC\n"
            f"Valid-Until: {valid_until} 00:00:00 UTC\nArchitectures: amd64\nComponents: main\n"
            "SHA256:\n"
        )
        for path in ("main/source/Sources", "main/binary-amd64/Packages"):
            self.write(self.dists(suite) / path, index)
            release += f" {hashlib.sha256(index.encode()).hexdigest()} {len(index)} {path}\n"
        signed = gpg(self.keys, "--clearsign", input=release.encode())
        self.write(self.dists(suite) / "InRelease", signed.decode())

    def check(self, status, source="", setting=""):
        self.write(
            "sources.list",
            f"deb file:{self.folder}/debian {OWN} main\n"
            f"deb file:{self.folder}/security {OWN}-security main\n{source}\n",
        )
        self.write(
            "apt.conf",
            f'Dir::Etc::sourcelist "{self.folder}/sources.list";\nDir::Etc::sourceparts "-";\n'
            f'Dir::Etc::parts "-";\nDir::Etc::trusted "{self.keys}/archive.gpg";\n'
            f'APT::Sandbox::User "root";\nAcquire::Retries::Delay "false";\n{setting}\n',
        )
        done = subprocess.run(
            [self.folder / "scripts/check_upstream.py"],
            env={"PATH": "/usr/bin", "APT_CONFIG": f"{self.folder}/apt.conf"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        assert "Traceback" not in done.stdout
        assert ("nothing newer" in done.stdout) == (status == 0)
        return done.stdout


def gpg(home, *arguments, **options):
    command = ["gpg", "--homedir", home, "--batch", "--quiet", *arguments]
    return subprocess.check_output(command, **options)


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys")
    gpg(keys, "--passphrase", "", "--quick-generate-key", "archive", "ed25519", "sign", "never")
    (keys / "archive.gpg").write_bytes(gpg(keys, "--export"))
    made = Debian(tmp_path_factory.mktemp("current"), keys)
    made.create()
    yield made
    subprocess.run(["gpgconf", "--homedir", keys, "--kill", "gpg-agent"], check=True)


@pytest.fixture
def debian(current, tmp_path):
    shutil.copytree(current.folder, tmp_path, symlinks=True, dirs_exist_ok=True)
    return Debian(tmp_path, current.keys)


def outdated(output):
    return {line.split(". ")[0][10:] for line in output.splitlines() if "OUTDATED: " in line}


def test_what_is_not_a_newer_release_of_ours_passes(debian):
    debian.publish("unstable", tor="1:0.4.9.9-7", libssl3="4")
    debian.publish("experimental", tor="0.4.10.12-alpha-1", torsocks="0.4.9.99")
    debian.publish(f"{OWN}-backports", tor="0.4.8.20-1", libssl3="4")
    debian.publish(f"{OWN}-updates", libssl3="3.0.9-1~deb1", binutils="2")
    assert "0.4.10.12-alpha-1" in debian.check(0)


def test_a_newer_tor_is_found_in_every_kind_of_suite(debian):
    suites = ["woody-security", "woody-backports", "woody-proposed-updates", "sarge-security"]
    suites += [f"{OWN}-backports-sloppy", "sarge", "unstable", "experimental"]
    for suite in suites:
        debian.publish(suite, tor="0.4.9.10-1~bpo1")
    assert outdated(debian.check(1)) == {f"{suite} has tor 0.4.9.10-1~bpo1" for suite in suites}


def test_a_newer_library_of_an_image_is_outdated_though_a_suite_is_missing(debian):
    debian.publish(f"{OWN}-security", libssl3="3.0.10-1~deb1")
    shutil.rmtree(debian.dists("unstable"))
    output = debian.check(1)
    assert outdated(output) == {f"{OWN}-security has libssl3 3.0.10-1~deb1"}
    assert "no mirror of this host serves unstable" in output


def test_a_partial_mirror_is_no_pass(debian):
    for suite in ("woody-backports", "woody-security"):
        shutil.rmtree(debian.dists(suite))
    assert "serves woody-backports, woody-security" in debian.check(2)


def test_a_mirror_that_does_not_answer_is_no_pass_though_others_do(debian):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        assert f"{url}/dists/{OWN}/InRelease" in debian.check(2, source=f"deb {url} {OWN} main")


def test_a_list_that_is_not_served_is_no_pass(debian):
    (debian.dists("woody-backports") / "main/source/Sources").unlink()
    assert "woody-backports/main/source/Sources" in debian.check(2)


def test_a_forged_list_is_no_pass(debian):
    file = debian.dists("unstable") / "InRelease"
    file.write_text(file.read_text().replace("2100", "2200"))
    assert "BADSIG" in debian.check(2)


def test_an_expired_list_is_no_pass_unless_the_host_allows_those(debian):
    debian.publish("unstable", valid_until="Sat, 08 Jan 2000", tor="0.4.9.9-1")
    assert "is expired" in debian.check(2)
    allowed = debian.check(0, setting='Acquire::Check-Valid-Until "false";')
    assert "expired lists of unstable" in allowed


def test_a_vendors_source_is_not_taken_for_debian(debian):
    vendor = Debian(debian.folder / "vendor", debian.keys)
    vendor.publish(OWN, origin="Vendor", tor="0.4.9.99-1")
    assert "0.4.9.99" not in debian.check(0, source=f"deb file:{vendor.folder}/debian {OWN} main")


@pytest.mark.parametrize(
    ("pin", "cause"), [("", "run `make pin`"), ("shipped/libgone1 1\n", "no suite lists libgone1")]
)
def test_packages_that_cannot_be_compared_are_no_pass(debian, pin, cause):
    debian.write("manifests/release.pin", pin)
    assert cause in debian.check(2)
