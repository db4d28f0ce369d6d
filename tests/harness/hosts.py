"""Debian hosts with real systemd and sshd, on a bridge in the test's own network namespace.

Each host is a systemd-nspawn container on an overlay of the root that `make test-hosts` makes. Its
mounts, network and processes live in namespaces that one `cat` keeps open, so they all go when
that one's input closes, however the test ends.
"""

import contextlib
import itertools
import os
import shlex
import shutil
import signal
import socket
import subprocess
import uuid
from pathlib import Path

import pytest

from harness.emulator import EMULATOR
from harness.processes import family
from harness.tools import ROOT, wait_for

BASE = ROOT / "build/test-hosts/root"
DEBIAN_13 = ROOT / "build/test-hosts-debian-13/root"
ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
}
# What asks systemd to power off.
POWER_OFF = signal.SIGRTMIN + 4

# In a container, systemd can enforce a unit's device policy only with cgroup v2 and BPF.
UNIFIED = {"SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"}

# nspawn leaves a reboot to its caller, with status 133.
BOOT = """
for cgroup; do echo $$ >"$cgroup/cgroup.procs"; done
while
  systemd-nspawn --quiet --boot --register=no --keep-unit --console=pipe --link-journal=no \
    --resolv-conf=off --timezone=off --capability=CAP_NET_ADMIN --system-call-filter=bpf \
    --directory=/run/host/root --machine="$NAME" --uuid="$UUID" $BINDS
  [ $? = 133 ]
do :; done
"""


def call(*command, check=True, **options):
    options = {"text": True, "timeout": 300, "env": ENVIRONMENT} | options
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert not check or done.returncode == 0, f"{done.args}:\n{done.stdout}{done.stderr}"
    return done


def ip_batch(lines, *prefix):
    call(*prefix, "ip", "-batch", "-", input="".join(f"{line}\n" for line in lines))


def own_cgroups():
    """This process's folder in each hierarchy in which systemd tracks services."""
    mounts = {"": ["", "unified"], "name=systemd": ["systemd"]}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for mount in mounts.get(controllers, []):
            folder = Path("/sys/fs/cgroup", mount, path.lstrip("/"))
            if (folder / "cgroup.procs").exists():
                yield folder


def skip_unless_possible():
    if os.geteuid() != 0:
        pytest.skip("the test hosts need root")
    if not BASE.exists() or not shutil.which("systemd-nspawn"):
        pytest.skip("the test hosts are not built: run `make test-hosts`")
    cgroups = list(own_cgroups())
    has_v2 = any((folder / "cgroup.controllers").exists() for folder in cgroups)
    if not has_v2 or not all(os.access(folder, os.W_OK) for folder in cgroups):
        pytest.skip("the test hosts need a writable cgroup v2 under /sys/fs/cgroup")


class Site:
    """The hosts of one test, and the ssh configuration that reaches them."""

    bridge, gateway, gateway6 = "site", "10.77.0.1", "fd77::1"

    def __init__(self, folder):
        self.dir = Path(folder) / "site"
        self.key, self.ssh_config = self.dir / "key", self.dir / "ssh_config"
        self.hosts = []
        self.numbers = itertools.count(2)

    def __enter__(self):
        skip_unless_possible()
        self.dir.mkdir(parents=True)
        for key in (self.key, self.dir / "host_key"):
            call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        (self.dir / "known_hosts").write_text(f"* {(self.dir / 'host_key.pub').read_text()}")
        self.ssh_config.write_text(
            f'User root\nIdentityFile "{self.key}"\nIdentitiesOnly yes\nBatchMode yes\n'
            f'UserKnownHostsFile "{self.dir}/known_hosts"\nKexAlgorithms curve25519-sha256\n'
        )
        ip_batch(
            [
                # Without an address of its own, a bridge's changes as ports come and go.
                f"link add {self.bridge} address 02:77:00:00:00:01 type bridge",
                f"address add {self.gateway}/24 dev {self.bridge}",
                f"address add {self.gateway6}/64 dev {self.bridge} nodad",
                f"link set {self.bridge} up",
            ]
        )
        return self

    def __exit__(self, *error):
        with contextlib.ExitStack() as steps:
            steps.callback(call, "ip", "link", "delete", self.bridge)
            for host in self.hosts:
                steps.callback(host.destroy)

    def add(self, name, extra_addresses=0, gramine=False, sgx_cpu=None, base=BASE):
        """A new host, booted. With `sgx_cpu` it boots under the emulator, on that CPU."""
        host = Host(self, name, list(itertools.islice(self.numbers, 1 + extra_addresses)))
        self.hosts.append(host)
        host.create(base)
        if sgx_cpu:
            host.emulate(sgx_cpu)
        with self.ssh_config.open("a") as config:
            config.write(f"Host {name}\n  HostName {host.address}\n")
        host.start()
        if gramine:
            host.copy_gramine()
        return host


class Host:
    def __init__(self, site, name, numbers):
        self.site, self.name, self.id = site, name, uuid.uuid4().hex
        self.addresses = [f"10.77.0.{number}" for number in numbers]
        self.addresses6 = [f"fd77::{number}" for number in numbers]
        self.address, self.address6 = self.addresses[0], self.addresses6[0]
        self.port = f"port{numbers[0]}"
        self.console = site.dir / f"{name}.console"
        self.cgroups = [folder / f"tunic-test-{self.id}" for folder in own_cgroups()]
        self.keeper = self.nspawn = None
        self.emulator, self.binds = [], ""

    @property
    def ansible_vars(self):
        return {
            "ansible_host": self.address,
            "ansible_user": "root",
            "ansible_ssh_common_args": f"-F {shlex.quote(str(self.site.ssh_config))}",
            "ansible_python_interpreter": "/usr/bin/python3",
        }

    def create(self, base):
        namespaces = ["--net", "--mount", "--pid", "--fork", "--mount-proc"]
        self.keeper = subprocess.Popen(
            ["unshare", *namespaces, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        # The echo shows that the namespaces are complete.
        os.write(self.keeper.stdin.fileno(), b"\n")
        assert self.keeper.stdout.read(1), "cannot make a host's namespaces"
        cat = family(self.keeper.pid)[1]
        self.outside = ["nsenter", f"--target={cat}", "--net", "--mount", "--pid"]
        self.disk = Path(f"/proc/{cat}/root/run/host/root")

        layers = "lowerdir=base,upperdir=upper,workdir=work"
        script = f"""
            mount -t tmpfs -o mode=755 tmpfs /run
            mkdir /run/host && cd /run/host && mkdir base upper work root
            mount --bind -o ro "$0" base
            mount -t overlay -o {layers} overlay root
        """
        call(*self.outside, "sh", "-ec", script, base)
        (self.disk / "etc/hostname").write_text(f"{self.name}\n")
        (self.disk / "etc/hosts").write_text(f"127.0.0.1 localhost\n{self.address} {self.name}\n")
        (self.disk / "root/.ssh").mkdir(exist_ok=True)
        shutil.copy(self.site.dir / "key.pub", self.disk / "root/.ssh/authorized_keys")
        shutil.copy(self.site.dir / "host_key", self.disk / "etc/ssh/ssh_host_ed25519_key")

        ip_batch(
            [f"link add {self.port} master {self.site.bridge} type veth peer eth0 netns {cat}"]
        )
        inside = [
            *(f"address add {address}/24 dev eth0" for address in self.addresses),
            *(f"address add {address}/64 dev eth0 nodad" for address in self.addresses6),
            "link set lo up",
            "link set eth0 up",
        ]
        ip_batch(inside, *self.outside)
        # A container may not apply the package's own settings.
        reserve = 'sed -n "s/^net.*= //p" "$0" >/proc/sys/net/ipv4/ip_local_reserved_ports'
        call(*self.outside, "sh", "-ec", reserve, ROOT / "packaging/sysctl.conf")
        for cgroup in self.cgroups:
            cgroup.mkdir()

    def emulate(self, cpu):
        call(*self.outside, "mkdir", "/run/aesmd")
        self.emulator = [EMULATOR, "--cpu", cpu, "--aesmd", "/run/aesmd/aesm.socket"]
        self.binds = "--bind=/run/aesmd"

    def start(self):
        call("ip", "link", "set", self.port, "up")
        with self.console.open("ab") as console:
            self.nspawn = subprocess.Popen(
                [*self.outside, *self.emulator, "sh", "-c", BOOT, "sh", *self.cgroups],
                env=ENVIRONMENT
                | UNIFIED
                | {"NAME": self.name, "UUID": self.id, "BINDS": self.binds},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        self.wait_for_ssh()

    def wait_for_ssh(self):
        def answers():
            assert self.nspawn.poll() is None, f"{self.name} ended:\n{self.console.read_text()}"
            with contextlib.suppress(OSError), socket.create_connection((self.address, 22), 2) as s:
                return s.recv(4) == b"SSH-"

        wait_for(answers, lambda: f"sshd on {self.name}:\n{self.console.read_text()}")
        self.run("systemctl", "is-system-running", "--wait", check=False)

    @property
    def init(self):
        """The process id of its systemd, or None."""
        with contextlib.suppress(OSError):
            for pid in family(self.nspawn.pid, depth=3 + bool(self.emulator)):
                if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                    return pid
        return None

    def stop(self):
        """Shuts it down. Nothing answers at its address afterwards."""
        os.kill(self.init, POWER_OFF)
        self.nspawn.wait(180)
        call("ip", "link", "set", self.port, "down")

    def reboot(self):
        before = self.init
        self.run("systemctl", "reboot", check=False)
        wait_for(lambda: self.init not in (None, before), f"{self.name} to reboot", 180)
        self.wait_for_ssh()

    def destroy(self):
        """Kills it and drops its disk. Its journal stays in the site's folder."""
        if not self.keeper or self.keeper.stdin.closed:
            return
        if self.nspawn and self.init:
            journal = self.run("journalctl", "--no-pager", check=False, errors="replace").stdout
            self.console.with_suffix(".journal").write_text(journal)
        call("ip", "link", "delete", self.port, check=False)
        self.keeper.communicate(timeout=120)
        if self.nspawn:
            self.nspawn.wait(120)
        for cgroup in self.cgroups:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)

    def run(self, *command, user=None, **options):
        init = wait_for(lambda: self.init, f"{self.name} to be up", 30)
        as_user = ["runuser", "-u", user, "--"] if user else []
        return call("nsenter", f"--target={init}", "--all", *as_user, *command, **options)

    def sh(self, script, **options):
        return self.run("sh", "-ec", script, **options)

    def path(self, path):
        """Its file as we see it. An absolute link on the way leads out of the host."""
        return (Path(f"/proc/{self.init}/root") if self.init else self.disk) / path.lstrip("/")

    def read(self, path):
        return self.run("cat", path).stdout

    def write(self, path, text, mode="644"):
        self.run("install", "-D", "-m", mode, "/dev/stdin", path, input=text)

    def put(self, local, path):
        mode = f"{Path(local).stat().st_mode & 0o777:o}"
        with open(local, "rb") as file:
            self.run("install", "-D", "-m", mode, "/dev/stdin", path, stdin=file)

    def install(self, *debs):
        copies = [f"/var/cache/debs/{deb.name}" for deb in debs]
        for deb, copy in zip(debs, copies, strict=True):
            self.put(deb, copy)
        return self.run("apt-get", "install", "--yes", "--allow-downgrades", *copies)

    def journal(self, unit):
        return self.run("journalctl", "--no-pager", "--output=cat", "--unit", unit).stdout

    def allow_routing(self):
        """Lets it set the sysctls of its own network namespace, until it reboots."""
        self.sh("mount --bind /proc/sys/net /proc/sys/net; mount -o remount,bind,rw /proc/sys/net")

    def copy_gramine(self):
        """Gives it this machine's Gramine, at the same paths, and sets `gramine` to its folder."""
        launcher = shutil.which("gramine-direct")
        if not launcher:
            pytest.skip("Gramine is not installed")
        found = call("bash", "-c", '. "$0" && gramine_folder', ROOT / "scripts/lib.sh", env=None)
        self.gramine = found.stdout.strip()
        tools = Path(launcher).parent.glob("gramine-*")
        libraries = Path(self.gramine).parent.glob("lib*_gramine.so*")
        paths = [Path(path).relative_to("/") for path in (self.gramine, *tools, *libraries)]
        call("cp", "--archive", "--parents", *paths, self.disk, cwd="/")
        self.run("ldconfig")
