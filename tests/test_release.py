"""Making, pinning and repeating a release, in a small repository with the real scripts.

The clean root and Gramine are stand-ins here; `make check-release` runs the real ones.
"""

import hashlib
import re
import shutil
import subprocess

import pytest
from harness.repository import Signer, runbook
from harness.tools import ROOT, tunic_json

GRAMINE_FILES = [
    "libsysdb.so",
    *(f"{pal}/{file}" for pal in ("direct", "sgx") for file in ("loader", "libpal.so")),
    *(f"runtime/glibc/{file}" for file in ("ld-linux-x86-64.so.2", "libc.so.6", "libm.so.6")),
]

# Makes images out of what `release` hands in. The program is the file `source` and the packages.
CLEAN_ROOT = r"""
read -r _ archive _ <<<"$1"; out=${3##* }
echo build >>"$BUILDS"
cd "$(mktemp -d "$out/../root.XXXXXX")" && tar xf "$archive"
for pair in image:tor image-web:web image-tls:tls; do
  image=$out/${pair%:*}
  mkdir -p "$image"/{bin,lib} "$out/bin"
  cat tunic/source <(grep = tunic/manifests/release.packages) >"$image/bin/${pair#*:}"
  cp gramine/runtime/glibc/libc.so.6 gramine/libsysdb.so "$image/lib"
  mv "$image/lib/libsysdb.so" "$image"
  cp tunic/manifests/{render,sign} "$image"
  echo template >"$image/${pair#*:}.manifest.template"
done
echo command >"$out/bin/tunic"
printf 'version/gcc 12.2.0\nshipped/libssl3 3.0.1-1\n' >"$out/toolchain"
"""
SIGN = r"""
cd "$(dirname "$0")"; name=$(basename ./*.template .manifest.template)
sha256sum bin/* lib/* >"$name.manifest.sgx"
{ head -c 960 /dev/zero; cat libsysdb.so "$name.manifest.sgx" | sha256sum; } >"$name.sig"
"""
MAKEFILE = "setup:\ninclude manifests/release.mk\n"


class Project:
    def __init__(self, folder):
        self.folder, self.root = folder, folder / "tunic"
        self.record = self.root / "build/release/record"
        self.pin = self.root / "manifests/release.pin"

    def create(self):
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        self.write("tunic/manifests/release.mk", (ROOT / "manifests/release.mk").read_text())
        self.write("tunic/manifests/release.packages", "# All.\ngcc=4:12.2.0-3\nlibssl3=3.0.1-1\n")
        self.write("tunic/Makefile", MAKEFILE)
        self.write("tunic/.gitignore", "/build/\n__pycache__/\n")
        self.write("tunic/source", "one\n")
        self.write("tunic/Cargo.toml", 'version = "1.0"\n')
        self.script("tunic/scripts/in-clean-root", CLEAN_ROOT)
        self.script("tunic/manifests/sign", SIGN)
        for name in ("manifests/render", "scripts/cargo", "scripts/download"):
            self.script(f"tunic/{name}", "")
        for name in GRAMINE_FILES:
            self.write(f"gramine/{name}", name)
        self.write("builds", "")
        self.git("init", "--quiet")
        self.commit()

    def write(self, path, text):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    def script(self, path, body):
        self.write(path, f"#!/bin/bash\nset -e\n{body}\n").chmod(0o755)

    def use_gramine(self, version):
        launcher = (
            f"LIBPAL_PATH={self.folder}/gramine/direct/libpal.so\necho 'Gramine {version} (tag)'"
        )
        self.script("bin/gramine-direct", launcher)

    def run(self, *command, status=0):
        done = subprocess.run(
            command,
            cwd=self.root,
            env={"PATH": f"{self.folder}/bin:/usr/bin", "BUILDS": f"{self.folder}/builds"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def git(self, *arguments):
        return self.run("git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments).strip()

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", "change")
        return self.git("rev-parse", "HEAD")

    def builds(self):
        return (self.folder / "builds").read_text().count("build")

    def entries(self, file):
        lines = [line for line in file.read_text().splitlines() if line and line[0] != "#"]
        return dict(line.split(" ", 1) for line in lines)

    def record_with(self, name, value):
        text, count = re.subn(
            rf"(?m)^{name} .*$", lambda _: f"{name} {value}", self.record.read_text()
        )
        assert count == 1
        return self.write("changed", text)

    def reproduce(self, record, status):
        return self.run("scripts/reproduce", record, status=status)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("released"))
    made.create()
    made.use_gramine("1.9")
    made.run("make", "release", "pin")
    made.commit()
    return made


@pytest.fixture
def project(released, tmp_path):
    """A project that has been built once, and whose last commit pins that release."""
    shutil.copytree(released.folder, tmp_path, dirs_exist_ok=True)
    made = Project(tmp_path)
    made.use_gramine("1.9")
    return made


def differences(output):
    return re.findall(r"(?m)^(\S+) differs$", output)


def test_the_record_names_commit_packages_gramine_and_measurements(project):
    record = project.entries(project.record)
    assert record["commit"] == project.git("rev-parse", "HEAD~")
    assert record["debian/gcc"] == "4:12.2.0-3"
    for name in GRAMINE_FILES:
        assert record[f"gramine/{name}"] == hashlib.sha256(name.encode()).hexdigest()
    for entry, signature in (
        ("mrenclave", "image/tor.sig"),
        ("mrenclave-web", "image-web/web.sig"),
        ("mrenclave-tls", "image-tls/tls.sig"),
    ):
        assert record[entry] == (project.record.parent / signature).read_bytes()[960:992].hex()
    assert record["gramine/origin"] == "hand-built"
    assert "AN OUTSIDER CANNOT OBTAIN IT" in project.record.read_text()
    assert project.builds() == 1


def test_the_pin_holds_with_another_gramine_though_the_measurements_change(project):
    pin, before = project.pin.read_text(), project.entries(project.record)
    for name in GRAMINE_FILES:
        project.write(f"gramine/{name}", f"another {name}")
    project.run("make", "check-release", "pin")
    assert project.builds() == 2
    assert project.entries(project.record)["mrenclave"] != before["mrenclave"]
    assert project.pin.read_text() == pin
    assert {"bin/tunic", "image/bin/tor", "shipped/libssl3"} < project.entries(project.pin).keys()


def test_the_repository_pins_no_gramine_and_no_measurement():
    names = re.findall(r"(?m)^[^#\s]+", (ROOT / "manifests/release.pin").read_text())
    assert "image/bin/tor" in names
    assert not [name for name in names if re.search(r"gramine|mrenclave|\.sgx|/libc\.so", name)]


def test_the_pin_is_of_the_recorded_packages():
    pin = (ROOT / "manifests/release.pin").read_text()
    pinned = {f"{n}={v}" for n, v in re.findall(r"(?m)^(?:shipped|package)/(\S+) (\S+)$", pin)}
    assert any(package.startswith("lighttpd=") for package in pinned)
    assert pinned <= set((ROOT / "manifests/release.packages").read_text().splitlines())


@pytest.mark.parametrize(
    ("listed", "changed", "origin"),
    [
        ("1.9", "", "package"),
        ("1.9.1", "", "local-package"),
        ("1.9", "libsysdb.so", "changed-package"),
    ],
)
def test_only_an_unchanged_package_from_an_apt_source_counts_as_obtainable(
    project, listed, changed, origin
):
    project.script("bin/dpkg-query", '[ "$1" = --search ] && echo "gramine: $2" || echo 1.9')
    project.script("bin/dpkg", f"echo '??5??????   {project.folder}/gramine/{changed}'")
    project.script("bin/apt-cache", f"echo '   gramine |   {listed} | file:/makers main Packages'")
    output = project.run("scripts/release")
    assert project.entries(project.record)["gramine/origin"] == f"{origin} gramine 1.9"
    for text in (output, project.record.read_text()):
        assert ("CANNOT OBTAIN" in text) == (origin != "package")
    project.reproduce(project.record, 0)


@pytest.mark.parametrize("version", ["1.8", "1.90", "1.9post~UNRELEASED"])
def test_another_version_of_gramine_is_refused_before_the_build(project, version):
    project.use_gramine(version)
    refusal = f"needs Gramine 1.9, but the one on PATH is Gramine {version}"
    assert refusal in project.run("scripts/release", status=1)
    assert refusal in project.reproduce(project.record, 2)
    assert project.builds() == 1


def test_a_gramine_without_sgx_is_refused(project):
    shutil.rmtree(project.folder / "gramine/sgx")
    assert "without SGX support" in project.run("scripts/release", status=1)


def test_a_release_that_holds_the_emulator_is_refused(project):
    project.script("tunic/manifests/sign", SIGN + "mkdir emulated")
    project.commit()
    assert "image/emulated" in project.run("scripts/release", status=1)
    assert not (project.record.parent / "image/emulated").exists()


def test_check_release_does_not_build_again_for_the_manual(project):
    project.write("tunic/docs/page.md", "words")
    project.commit()
    assert "entries match" in project.run("make", "check-release")
    assert project.builds() == 1


@pytest.mark.parametrize("file", ["source", "manifests/release.packages"])
def test_check_release_fails_until_a_change_is_pinned(project, file):
    project.write(f"tunic/{file}", "gcc=5\n")
    project.commit()
    output = project.run("make", "check-release", status=2)
    assert differences(output) == ["image/bin/tor", "image-web/bin/web", "image-tls/bin/tls"]
    project.run("make", "pin", "check-release")
    assert project.builds() == 2


def test_a_release_whose_files_have_changed_is_built_again(project):
    program = project.write("tunic/build/release/image/bin/tor", "changed")
    project.run("make", "check-release")
    assert program.read_text().startswith("one\n")


def test_a_record_is_reproduced_from_its_own_commit(project):
    project.write("tunic/source", "two\n")
    project.commit()
    assert "Reproduced:" in project.reproduce(project.record, 0)
    assert (project.root / "build/reproduced/image/bin/tor").read_text().startswith("one\n")


def test_a_record_is_reproduced_with_its_own_packages(project):
    project.write("tunic/manifests/release.packages", "gcc=4:12.2.0-3\nlibssl3=3.0.2-1\n")
    project.run("scripts/release")
    project.git("checkout", "manifests")
    assert differences(project.reproduce(project.record, 0)) == ["debian/libssl3"]


def test_a_record_from_windows_with_any_name_is_read_through_make(project):
    text = "\ufeff" + project.record.read_text().replace("\n", " \r\n")
    record = project.write("it's $(shell touch made) `touch run`", text)
    assert "Reproduced:" in project.run("make", "reproduce", f"RECORD={record}")
    assert project.git("status", "--porcelain") == ""


def test_another_gramine_is_named_before_the_build_and_told_from_ours(project):
    project.write("gramine/runtime/glibc/libc.so.6", "another")
    before, after = project.reproduce(project.record, 1).split("Collecting sources")
    assert differences(before) == ["gramine/runtime/glibc/libc.so.6"]
    assert "CANNOT OBTAIN" in before
    assert differences(after) == [
        "gramine/runtime/glibc/libc.so.6",
        *("manifest", "mrenclave", "manifest-web", "mrenclave-web"),
        *("manifest-tls", "mrenclave-tls"),
    ]
    assert "all that is ours matches, but Gramine differs" in after


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("image/bin/tor", "what is ours differs"), ("mrenclave-web", "every file matches")],
)
def test_a_false_record_is_not_reproduced(project, name, verdict):
    output = project.reproduce(project.record_with(name, "0" * 64), 1)
    assert differences(output) == [name]
    assert f"NOT REPRODUCED: {verdict}" in output


def test_a_missing_commit_is_named_before_the_build(project):
    output = project.reproduce(project.record_with("commit", "1" * 40), 2)
    assert f"lacks the record's commit, {'1' * 40}" in output
    assert project.builds() == 1


def test_a_record_cannot_run_a_commit_that_the_user_has_not_checked_out(project):
    project.script("tunic/scripts/describe", f"touch {project.folder}/ran")
    stranger = project.commit()
    project.git("checkout", "--quiet", "HEAD~")
    assert "not in the history" in project.reproduce(project.record_with("commit", stranger), 2)
    assert not (project.folder / "ran").exists()


def test_a_failed_build_is_no_verdict(project):
    project.script("tunic/scripts/in-clean-root", "exit 1")
    output = project.reproduce(project.record_with("commit", project.commit()), 2)
    assert f"the release's date is {project.entries(project.record)['date']}" in output


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("commit", "--output=made", "must be a whole commit id"),
        ("commit", "HEAD", "must be a whole commit id"),
        ("debian/gcc", "1,$(touch made)", "must be a Debian version"),
        ("debian/gcc", "1\ndebian/--hook 1", "'debian/--hook' is not an entry"),
        ("gramine/origin", "package gramine 1.9;reboot", "must be hand-built"),
        ("gramine/version", "\x1b[2JReproduced", "printable ASCII"),
        ("mrenclave", f"{'0' * 64}\nmrenclave {'1' * 64}", "mrenclave appears twice"),
        ("tunic-record", "2", "the only format"),
    ],
)
def test_a_hostile_record_is_refused_by_its_line(project, name, value, cause):
    output = project.reproduce(project.record_with(name, value), 2)
    assert re.search(rf"line \d+: .*{re.escape(cause)}", output)
    assert "\x1b" not in output
    assert project.builds() == 1


def test_a_file_that_is_no_record_is_a_clear_error(project):
    for file, cause in [
        ("", "RECORD=FILE"),
        ("--absent", "No such file"),
        (project.pin, "has no entry tunic-record, commit"),
        (project.write("wide", project.record.read_text().encode("utf-16")), "UTF-8"),
        ("/dev/zero", "over 1 MiB"),
    ]:
        assert cause in project.reproduce(file, 2)


def test_a_version_that_the_mirrors_have_dropped_is_named_with_the_ways_on(project):
    shutil.copy(ROOT / "scripts/in-clean-root", project.root / "scripts")
    project.script("bin/apt-get", "echo file:/mirror/ stable")
    project.script("bin/apt-cache", "echo 'gcc | 4:12.2.0-3 |'; echo 'libssl3 | 3.0.2-1 |'")
    output = project.run("scripts/in-clean-root", status=1)
    assert "recorded versions:\nlibssl3=3.0.1-1\n" in output
    assert "snapshot" in output and "make release-packages" in output


# What a security release needs beyond the above. These note that they ran, and in which order.
OTHER_TARGETS = """BUILD := build
include packaging/packaging.mk
refresh-patches:
\techo refresh >>$$BUILDS; scripts/locked tor version >patches/tor/0001.patch
log-audit:
\tscripts/locked tor version >enclave/tor/log-audit.txt
test:
\techo test >>$$BUILDS; test ! -e ../red
"""
PACK = r"""
name=$(DEB_VERSION=${3:-} scripts/release-name "$1") stage=$2/stage
mkdir -p "$stage/DEBIAN" && cp "$1/image/bin/tor" "$stage"
printf 'Package: tunic\nVersion: %s\nArchitecture: amd64\nMaintainer: x\nDescription: x\n' \
  "$name" >"$stage/DEBIAN/control"
SOURCE_DATE_EPOCH=1 dpkg-deb --build "$stage" "$2/tunic_${name}_amd64.deb"
"""


def test_the_runbook_leads_from_the_lock_to_a_signed_repository_and_a_policy(project):
    for name in ("packaging.mk", "apt-repo"):
        (project.root / "packaging").mkdir(exist_ok=True)
        shutil.copy(ROOT / "packaging" / name, project.root / "packaging")
    project.write("tunic/Makefile", MAKEFILE + OTHER_TARGETS)
    project.script("tunic/packaging/build-debs", PACK)
    project.script("tunic/scripts/record-packages", "sed -i s/3.0.1/3.0.2/ manifests/*.packages")
    project.write("tunic/patches/tor/0001.patch", "0.4.9.1\n")
    project.write("tunic/enclave/tor/log-audit.txt", "0.4.9.1\n")
    project.write("tunic/upstream.lock", "tor version 0.4.9.1\n")
    project.git("config", "user.name", "a")
    project.git("config", "user.email", "a@b")
    before, old = project.commit(), project.entries(project.record)["mrenclave"]
    signer = Signer(project.folder / "gpg")
    make, sign = runbook()[:2]

    def release(key=signer.fingerprint, status=0):
        command = [word.replace("GPG_KEY", key) for word in make]
        with signer.agent():
            return project.run("env", f"GNUPGHOME={signer.home}", *command, status=status)

    project.write("tunic/upstream.lock", "tor version 0.4.9.2\n")
    assert "cannot sign with the key nobody" in release("nobody", status=2)
    project.write("tunic/source", "two\n")
    assert "stay out of the release:\nsource" in release(status=2)
    project.git("checkout", "source")
    assert project.git("rev-parse", "HEAD") == before

    red = project.write("red", "")
    release(status=2)
    assert not (project.root / "www").exists()
    assert project.git("show", "HEAD:enclave/tor/log-audit.txt").strip() == "0.4.9.2"
    red.unlink()
    release()
    steps = (project.folder / "builds").read_text().split()
    assert steps == ["build", "refresh", "build", "test", "test"]
    assert not project.git("status", "--porcelain", "--untracked-files=no")
    project.run("make", "check-release")
    record = project.entries(project.record)
    assert project.git("show", f"{record['commit']}:patches/tor/0001.patch") == "0.4.9.2"
    assert (
        re.fullmatch(r"1\.0\+\d{14}", record["release"]) and record["debian/libssl3"] == "3.0.2-1"
    )
    listed = (project.root / "www/apt/dists/bookworm/main/binary-amd64/Packages").read_text()
    assert f"Version: {record['release']}\n" in listed

    # The stand-in's signatures are no SIGSTRUCTs, but its measurements have the form of any.
    tunic_json("policy", "init", "net", "--measurement", old, cwd=project.root)
    builds = tunic_json(*sign[1:], cwd=project.root)["programs"]["tor"]
    assert [(it["measurement"], bool(it["until"])) for it in builds] == [
        (old, True),
        (record["mrenclave"], False),
    ]
    assert (project.root / "www/records" / record["mrenclave"]).exists()


def test_a_repository_keeps_each_release_as_it_was_published(tmp_path):
    def package(version, text):
        control = f"Package: a\nVersion: {version}\nArchitecture: amd64\nMaintainer: x\n"
        Project(tmp_path).write("stage/DEBIAN/control", f"{control}Description: {text}\n")
        deb = tmp_path / f"a_{version}_amd64.deb"
        subprocess.run(["dpkg-deb", "-b", tmp_path / "stage", deb], check=True, capture_output=True)
        return deb

    def files():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    signer, folder = Signer(tmp_path / "gpg"), tmp_path / "my apt"
    for version in (1, 2):
        signer.add_to(folder, package(version, "first"))
    before = files()
    assert before[folder / "dists/bookworm/main/binary-amd64/Packages"].count(b"Package: a") == 2
    refused = signer.add_to(folder, package(3, "first"), package(2, "second"), check=False)
    assert refused.returncode and "a version of its own" in refused.stderr
    assert files() == before
