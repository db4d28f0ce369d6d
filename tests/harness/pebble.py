"""Pebble, the test CA of Let's Encrypt, with a name server that knows one address."""

import contextlib
import json
import subprocess

import pytest

from harness.tools import ROOT, wait_for
from harness.web import NEW_KEY, openssl

PROGRAMS = ROOT / "build/debian-pebble/usr/bin"
DNS, CONTROL = "127.0.0.1:8053", "127.0.0.1:15000"
LIFE = 90 * 86400
FORBIDDEN = "forbidden.test"


def ask(url, *args):
    """The answer, or None."""
    done = subprocess.run(["curl", "-sfk", "--noproxy", "*", url, *args], capture_output=True)
    return done.stdout if done.returncode == 0 else None


class Pebble(contextlib.ExitStack):
    """It checks each challenge for real, at port 80."""

    def __init__(self, folder, address):
        super().__init__()
        self.dir, self.address = folder, address
        self.url, self.dns_control = f"https://{address}:14000/dir", f"{address}:8055"
        # The certificate of its own server, and the root of those that it issues.
        self.certificate, self.root = folder / "server.pem", folder / "root.pem"

    def spawn(self, program, *args, **environment):
        log = self.enter_context((self.dir / f"{program}.log").open("w"))
        output = {"stdout": log, "stderr": log, "env": environment}
        self.callback(
            self.enter_context(subprocess.Popen([PROGRAMS / program, *args], **output)).kill
        )

    def start(self):
        if not PROGRAMS.exists():
            pytest.skip("Pebble is not unpacked: run `make pebble`")
        self.dir.mkdir()
        key, config = self.dir / "server.key", self.dir / "config.json"
        name = ["-subj", "/CN=Pebble", "-addext", f"subjectAltName=IP:{self.address}"]
        openssl(
            "req", "-x509", *NEW_KEY, "-days", 365, *name, "-keyout", key, "-out", self.certificate
        )
        settings = {
            "listenAddress": f"{self.address}:14000",
            "managementListenAddress": CONTROL,
            "certificate": str(self.certificate),
            "privateKey": str(key),
            "httpPort": 80,
            "domainBlocklist": [FORBIDDEN],
            "certificateValidityPeriod": LIFE,
        }
        config.write_text(json.dumps({"pebble": settings}))
        unused = [f"-{it}=" for it in ("http01", "https01", "tlsalpn01", "defaultIPv6")]
        self.spawn(
            "pebble-challtestsrv", f"-dns01={DNS}", f"-management={self.dns_control}", *unused
        )
        always = {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_AUTHZREUSE": "0", "PEBBLE_WFE_NONCEREJECT": "0"}
        self.spawn("pebble", f"-config={config}", f"-dnsserver={DNS}", **always)
        self.root.write_bytes(wait_for(lambda: ask(f"https://{CONTROL}/roots/0"), "Pebble"))

    def point_names_at(self, address):
        order = [f"http://{self.dns_control}/set-default-ipv4", "-d", json.dumps({"ip": address})]
        wait_for(lambda: ask(*order) is not None, "Pebble's name server")

    @property
    def issued(self):
        return (self.dir / "pebble.log").read_text().count("Issued certificate serial")
