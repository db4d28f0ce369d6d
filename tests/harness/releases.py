"""The packages that `make deb` builds, the last release, and other releases made from them."""

import contextlib
import functools
import shutil
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.tools import IMAGE, PLATFORM, ROOT, TUNIC, tunic


def version_in(source):
    return tomllib.loads((source / "Cargo.toml").read_text())["workspace"]["package"]["version"]


VERSION = version_in(ROOT)

CANNOT_RUN = """#!/bin/sh
if [ "$1" = run ]; then
  echo "tunic: this release is broken on purpose" >&2
  exit 2
fi
exec "$(readlink -f "$0").real" "$@"
"""


@dataclass(frozen=True)
class Release:
    version: str
    # Holds its packages.
    folder: Path
    # Holds the bin/tunic and image/ that they were made from.
    tree: Path
    # The checkout that it was built from.
    source: Path = ROOT

    @property
    def package(self):
        return self.folder / f"tunic-{self.version}_{self.version}_amd64.deb"

    @property
    def front(self):
        return self.folder / f"tunic_{self.version}_amd64.deb"

    @property
    def debs(self):
        return [self.package, self.front]

    @property
    def tunic(self):
        return self.tree / "bin/tunic"

    @property
    def image(self):
        return self.tree / "image"

    @property
    def forwarder(self):
        return self.folder / f"tunic-forwarder_{self.version}_amd64.deb"

    @property
    def client(self):
        return self.folder / f"tunic-client_{self.version}_amd64.deb"

    def measurement(self, platform=PLATFORM, image="image"):
        return tunic("measure", "--platform", platform, "--image", self.tree / image).stdout.strip()

    def build(self, **options):
        command = [ROOT / "packaging/build-debs", self.tree, self.folder, self.version]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return self


@functools.cache
def current():
    """The build under test. Its packages are made again only if they are stale."""
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("the packages need dpkg-dev: run `make deb`")
    return Release(VERSION, ROOT / "build/deb", ROOT / "build").build()


def previous():
    """The last release, as `make previous-release` builds it from history."""
    source = ROOT / "build/previous-release"
    if not (source / "built").exists():
        pytest.skip("the last release is not built: run `make previous-release`")
    return Release(version_in(source), source / "build/deb", source / "build", source)


def renamed(folder, version):
    """The build under test, in packages of another version."""
    return Release(version, Path(folder) / f"release-{version}", ROOT / "build").build()


@contextlib.contextmanager
def as_command(release):
    """Meanwhile the harness runs that release's `tunic`, and so makes nodes of its images."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.tools.TUNIC", release.tunic)
        patch.setattr("harness.node.TUNIC", release.tunic)
        patch.setattr("harness.lab.IMAGE", release.image)
        yield


def altered(image, copy, program, version):
    shutil.copytree(image, copy, ignore=shutil.ignore_patterns("*.sig", "*.sgx"))
    with (copy / "bin" / program).open("ab") as file:
        file.write(version.encode())
    if any(copy.glob("*.manifest")):
        subprocess.run([copy / "render"], check=True, capture_output=True)


def variant(folder, version, broken=False, complete=False, with_tls=False):
    """A release with measurements of its own. A broken one can do all but run a node.

    Only a complete one has the web image and the forwarder.
    """
    tree = Path(folder) / f"release-{version}"
    release = Release(version, tree / "deb", tree)
    release.tunic.parent.mkdir(parents=True)
    shutil.copy(TUNIC, release.tunic)
    if broken:
        release.tunic.rename(release.tunic.with_suffix(".real"))
        release.tunic.write_text(CANNOT_RUN)
        release.tunic.chmod(0o755)

    altered(IMAGE, release.image, "tor", version)
    if complete:
        altered(IMAGE.with_name("image-web"), tree / "image-web", "lighttpd", version)
        shutil.copy(TUNIC.with_name("tunic-forwarder"), release.tunic.parent)
    if with_tls:
        altered(IMAGE.with_name("image-tls"), tree / "image-tls", "tunic-tls", version)
        shutil.copy(TUNIC.with_name("tunic-libssl.so"), release.tunic.parent)
    return release.build()
