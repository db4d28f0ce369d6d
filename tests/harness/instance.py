"""An instance on a test host, set up by hand as docs/installing.md describes."""

import json

from harness.tools import PLATFORM, wait_for

# The test hosts have no SGX device, and the packages no emulator.
HOST_PLATFORM = "native" if PLATFORM == "native" else "direct"


class Instance:
    def __init__(self, host, name):
        self.host, self.name = host, name
        self.user, self.unit = f"_tunic-{name}", f"tunic@{name}"
        self.home, self.torrc = f"/var/lib/tunic/{name}", f"/etc/tunic/instances/{name}/torrc"

    def create(self, lab, version, port, platform=None):
        self.host.sh(f"""
            useradd --system --user-group --groups sgx --home-dir {self.home} {self.user}
            install -d -m 700 -o {self.user} -g {self.user} {self.home}
        """)
        lines = [f"Nickname {self.name}", f"Address {self.host.address}", f"ORPort {port}"]
        lines += ["SocksPort 0", "ExitRelay 0", "ShutdownWaitLength 1"]
        self.host.write(self.torrc, "".join(f"{line}\n" for line in lines))
        self.host.write(f"{self.home}/cpu.json", lab.new_cpu(self.name).read_text())
        new = ["--role", "relay", "--platform", platform or lab.platform]
        new += ["--cpu", f"{self.home}/cpu.json"] * (platform != "sgx")
        folder = f"{self.home}/{version}"
        self.tunic(version, "init", folder, *new, "--policy", "/etc/tunic/policy.json")
        self.switch(version)
        self.fingerprint = self.status["identity"]["relay"]["fingerprint"].upper()
        return self

    def tunic(self, version, *args):
        """As a child of the host's systemd, since an emulated host has SGX for no other process."""
        as_user = ["systemd-run", "--quiet", "--wait", "--pipe", f"--uid={self.user}"]
        return self.host.run(*as_user, f"/usr/lib/tunic/{version}/bin/tunic", *args)

    def switch(self, version):
        self.host.run("ln", "-sfT", version, f"{self.home}/current")

    def systemctl(self, *args, **options):
        return self.host.run("systemctl", *args, self.unit, **options)

    def show(self, name):
        return self.systemctl("show", "--value", f"--property={name}").stdout.strip()

    @property
    def status(self):
        return json.loads(self.host.read(f"{self.home}/current/output/status.json"))

    @property
    def log(self):
        """What the process that runs now has logged."""
        match = f"_SYSTEMD_INVOCATION_ID={self.show('InvocationID')}"
        return self.host.run("journalctl", "--output=cat", match).stdout

    def wait(self, condition, what):
        return wait_for(condition, lambda: f"{what}:\n{self.host.journal(self.unit)}")

    def wait_running(self):
        """Waits until tor runs under the identity that the instance was made with."""
        self.wait(lambda: f"in the relay role as {self.fingerprint}" in self.log, "the relay")

    def restart(self):
        self.systemctl("restart")
        self.wait_running()
