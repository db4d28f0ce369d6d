"""Signed apt repositories of made-up packages, and a web server for them."""

import contextlib
import functools
import hashlib
import re
import shlex
from email.utils import formatdate
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import background
from harness.hosts import call
from harness.tools import ROOT, wait_for


class Signer:
    """An OpenPGP key with a subkey."""

    def __init__(self, home, expired=False):
        self.home = home
        home.mkdir(mode=0o700)
        then = ["--faked-system-time", "20200101T000000"] * expired
        self.gpg(
            *then, "--quick-generate-key", home.name, "ed25519", "sign", "1y" if expired else "0"
        )
        self.gpg(*then, "--quick-add-key", self.fingerprints[0], "cv25519", "encrypt", "never")
        self.fingerprint, self.subkey = self.fingerprints
        self.public = self.gpg("--export", "--armor")

    def gpg(self, *args, **options):
        command = ["gpg", "--homedir", self.home, "--batch", "--passphrase", "", *args]
        with self.agent():
            return call(*command, **options).stdout

    def add_to(self, folder, *debs, check=True):
        """What `make apt-repo` does once it has built the packages."""
        command = [ROOT / "packaging/apt-repo", folder, self.fingerprint, *debs]
        with self.agent():
            return call("env", f"GNUPGHOME={self.home}", *command, check=check)

    @contextlib.contextmanager
    def agent(self):
        """Ends the gpg-agent that is started meanwhile."""
        try:
            yield
        finally:
            gpgconf = ["gpgconf", "--homedir", self.home]
            call(*gpgconf, "--kill", "gpg-agent")
            # Or the next call could reach an agent that is about to end.
            socket = Path(call(*gpgconf, "--list-dirs", "agent-socket").stdout.strip())
            wait_for(lambda: not socket.exists(), "gpg-agent to end")

    @property
    def fingerprints(self):
        lines = self.gpg("--list-keys", "--with-colons").splitlines()
        return [line.split(":")[9] for line in lines if line.startswith("fpr:")]


def runbook():
    """The commands of a security release, as the manual has them."""
    page = (ROOT / "docs/runbooks.md").read_text()
    block = re.search(r"(?s)## A security release.*?```sh\n(.*?)```", page)[1]
    return [shlex.split(line, comments=True) for line in block.splitlines()]


def publish(folder, packages, signer, codename="bookworm"):
    """Makes a repository. `packages` gives each one's files, by path."""
    (folder / "pool").mkdir(parents=True)
    for name, files in packages.items():
        control = (
            f"Package: {name}\nVersion: 1\nArchitecture: amd64\nMaintainer: x\nDescription: x\n"
        )
        tree = folder.parent / "trees" / name
        for path, text in (files | {"/DEBIAN/control": control}).items():
            file = tree / path.lstrip("/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        call("dpkg-deb", "--root-owner-group", "--build", tree, folder / "pool")

    index, suite = "main/binary-amd64/Packages", folder / "dists" / codename
    listing = call("dpkg-scanpackages", "pool", cwd=folder).stdout.encode()
    (suite / index).parent.mkdir(parents=True)
    (suite / index).write_bytes(listing)
    release = (
        f"Codename: {codename}\nComponents: main\nDate: {formatdate(usegmt=True)}\n"
        f"SHA256:\n {hashlib.sha256(listing).hexdigest()} {len(listing)} {index}\n"
    )
    (suite / "InRelease").write_text(signer.gpg("--clearsign", input=release))


@contextlib.contextmanager
def serving(folder, address):
    """Yields the folder's URL."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with background.serving(ThreadingHTTPServer((address, 0), handler)) as server:
        yield f"http://{address}:{server.server_port}"
