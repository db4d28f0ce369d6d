"""A team's controller: a policy, an inventory, the installed collection, and hosts over ssh."""

import contextlib
import http.server
import itertools
import json
import os
import re
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
import stem.descriptor
import yaml

from harness import hosts, releases
from harness.lab import Lab, listing
from harness.tools import DEBIAN_TOR, PLATFORM, ROOT, TUNIC, curl, tunic, wait_for

BIN = Path(sys.executable).parent
GATEWAY = hosts.Site.gateway
WEB_PORT = 8080
PAGE = os.urandom(300_000)
PATIENCE = 400

# Quotes, a line that would open a ControlPort, and the syntax of Jinja, systemd and the shell.
HOSTILE = "Zoë \"x\" \\ 'y'\nControlPort 9051\n{{ 7 * 7 }} {% raw %} %i $(id) <b># end"

SUDOER = """
useradd --create-home --password '*' ops
cp -r /root/.ssh /home/ops && chown -R ops: /home/ops
echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops
"""

# What makes a small network quick.
TESTING = [
    "TestingTorNetwork 1",
    "PathsNeededToBuildCircuits 0.25",
    "FetchDirInfoEarly 1",
    "FetchDirInfoExtraEarly 1",
    "TestingClientMaxIntervalWithoutRequest 1",
    "TestingV3AuthInitialVotingInterval 10",
    "TestingV3AuthInitialVoteDelay 2",
    "TestingV3AuthInitialDistDelay 2",
    "V3AuthVotingInterval 10",
    "V3AuthVoteDelay 2",
    "V3AuthDistDelay 2",
    "TestingDirAuthVoteExit *",
    "TestingDirAuthVoteGuard *",
    "TestingDirAuthVoteHSDir *",
    "AuthDirVoteStableGuaranteeMinUptime 0",
    "AuthDirVoteStableGuaranteeMTBF 0",
    "AuthDirFastGuarantee 0",
    "RefuseUnknownExits 0",
    "AssumeReachable 1",
    "ServerDNSDetectHijacking 0",
    "ShutdownWaitLength 0",
]


class Unsafe(str):
    """Text that the inventory marks `!unsafe`."""


yaml.add_representer(Unsafe, lambda dumper, text: dumper.represent_scalar("!unsafe", text, '"'))


@dataclass
class Run:
    returncode: int
    output: str

    @property
    def changed(self):
        """How many tasks changed something, on all hosts together."""
        return sum(map(int, re.findall(r" : ok=\d+ +changed=(\d+)", self.output)))


class Ansible:
    """Ansible with a home of its own, which holds nothing but what is installed into it."""

    def __init__(self, folder):
        self.dir = folder
        self.environment = {
            "PATH": f"{BIN}:{TUNIC.parent}:/usr/bin:/bin",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "PYTHONWARNINGS": "ignore",
            "ANSIBLE_PIPELINING": "1",
            "ANSIBLE_CALLBACK_RESULT_FORMAT": "yaml",
            "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "0",
            "ANSIBLE_TIMEOUT": "60",
            "ANSIBLE_SSH_ARGS": "-o ControlMaster=auto -o ControlPersist=30s",
            # A socket's path has to be short.
            "ANSIBLE_SSH_CONTROL_PATH": f"/tmp/tunic-ssh-{os.getpid()}-%%h",
        }

    def run(self, program, *args, check=True):
        done = subprocess.run(
            [BIN / program, *map(str, args)],
            env=self.environment,
            cwd=self.dir,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=4 * PATIENCE,
        )
        with (self.dir / "ansible.log").open("a") as log:
            log.write(f"$ {program} {' '.join(map(str, args))}\n{done.stdout}\n")
        assert not check or done.returncode == 0, done.stdout
        return Run(done.returncode, done.stdout)

    def install_tarball(self):
        self.run("ansible-galaxy", "collection", "build", "--output-path", "dist", ROOT / "ansible")
        self.run("ansible-galaxy", "collection", "install", *self.dir.glob("dist/*.tar.gz"))


class Fleet(Lab):
    def __init__(self, folder, site):
        super().__init__(folder, PLATFORM, folder / "signer.key")
        self.site, self.hosts = site, {}
        self.release = releases.current()
        self.tor_options = list(TESTING)
        self.directory_address = None
        self.clients = itertools.count()
        self.ansible = Ansible(folder)
        self.ansible.install_tarball()

        tunic("simulate", "vendor", self.vendor)
        made = ["--measurement", self.release.measurement(), "--simulated-vendor", self.vendor]
        tunic("policy", "init", folder, *made)
        self.variables = {
            "tunic_policy": "policy.json",
            "tunic_policy_root": self.root,
            "tunic_platform": PLATFORM,
            "tunic_simulated_vendor": "vendor",
            "tunic_health_timeout": PATIENCE,
            "tunic_health_settle": 2,
        }
        self.use(self.release)
        self.inventory = {"tunic": {"vars": self.variables, "hosts": {}}}

    def use(self, release):
        self.variables["tunic_release"] = release.version
        self.variables["tunic_package_dir"] = str(release.folder)

    def add(self, name, variables=None, **options):
        host = self.hosts[name] = self.site.add(name, **options)
        # An exit without a resolver refuses to exit.
        host.sh("rm -f /etc/resolv.conf; echo nameserver 127.0.0.1 >/etc/resolv.conf")
        host.sh(SUDOER)
        login = host.ansible_vars | {"ansible_user": "ops"}
        self.inventory["tunic"]["hosts"][name] = login | (variables or {})
        return host

    def of(self, host):
        return self.inventory["tunic"]["hosts"][host]

    def play(self, playbook, *args, check=True, **variables):
        (self.dir / "inventory.yml").write_text(yaml.dump(self.inventory, sort_keys=False))
        command = ["-i", "inventory.yml", f"tunic.fleet.{playbook}", "-e", json.dumps(variables)]
        return self.ansible.run("ansible-playbook", *command, *args, check=check)

    def refusal(self, playbook, *args, **variables):
        run = self.play(playbook, *args, check=False, **variables)
        assert run.returncode == 2, run.output
        return " ".join(run.output.split())

    def record(self, name):
        return json.loads((self.dir / f"records/nodes/{name}.json").read_text())

    def fingerprint(self, name):
        return self.record(name)["identity"]["relay"]["fingerprint"].upper()

    def set_tor_options(self, lines):
        self.sign(
            lambda draft: re.sub(
                r"tor_options = \[.*?\]", f"tor_options = {lines}", draft, flags=re.S
            )
        )

    def new_release(self, version, **options):
        """Another build, which the policy lists from now on."""
        release = releases.variant(self.dir, version, **options)
        self.sign(listing(release.measurement()))
        return release

    def starts(self):
        """What changes when a node is restarted, for each one that runs."""
        found = {}
        for host in self.hosts.values():
            show = ["systemctl", "show", "--state=active", "-p", "Id,InvocationID", "tunic@*"]
            for unit in filter(str.strip, host.run(*show).stdout.split("\n\n")):
                fields = dict(line.split("=") for line in unit.split())
                found[fields["Id"][len("tunic@") : -len(".service")]] = fields["InvocationID"]
        return found

    def directory(self, path):
        return curl(f"http://{self.directory_address}/tor/{path}") or b""

    def descriptor(self, fingerprint, having=""):
        """The published descriptor, once it has that text."""

        def published():
            text = self.directory(f"server/fp/{fingerprint}").decode()
            return having in text and text

        return wait_for(published, f"{having!r} in the descriptor of {fingerprint}", PATIENCE)

    def wait_listed(self, fingerprint, flag="Running", address=None):
        def entry():
            text = self.directory("status-vote/current/consensus")
            listed = text and stem.descriptor.networkstatus.NetworkStatusDocumentV3(text)
            found = listed and listed.routers.get(fingerprint)
            return found and flag in found.flags and address in (None, found.address) and listed

        return wait_for(entry, f"{fingerprint} with the flag {flag}", PATIENCE)

    def assert_carries(self, *lines, url=f"http://{GATEWAY}:{WEB_PORT}/"):
        """A new client of Debian's tor fetches the page. A client is slow to try again."""

        def fetch():
            client = self.outside(f"client{next(self.clients)}")
            client.start(DEBIAN_TOR, [*self.tor_options, f"SocksPort {client.socks_port}", *lines])
            try:
                return curl(url, client.socks_port, timeout=25)
            finally:
                client.kill()

        assert wait_for(fetch, f"a fetch of {url} with {lines}", PATIENCE) == PAGE


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", len(PAGE))
        self.end_headers()
        self.wfile.write(PAGE)

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def fleet_in(folder):
    if PLATFORM == "sgx":
        pytest.skip("the test hosts have no SGX")
    with hosts.Site(folder) as site:
        fleet = Fleet(folder, site)
        with http.server.ThreadingHTTPServer((GATEWAY, WEB_PORT), Page) as web:
            threading.Thread(target=web.serve_forever, daemon=True).start()
            try:
                yield fleet
            finally:
                fleet.close()
                web.shutdown()


@pytest.fixture(autouse=True)
def in_order(request):
    """A story's steps build on one another, so those after a failure cannot be judged."""
    failures = vars(request.module).setdefault("failures_before", request.session.testsfailed)
    if request.session.testsfailed > failures:
        pytest.skip("an earlier step failed")
