"""The Ansible collection: its plugins as Python, and an Ansible to install it into."""

import importlib
import os
import re
import shutil
import subprocess
import sys
import types
from dataclasses import dataclass
from pathlib import Path

import yaml

from harness.tools import ROOT, TUNIC

COLLECTION = ROOT / "ansible"
BIN = Path(sys.executable).parent

# Quotes, a line that would open a ControlPort, and the syntax of Jinja, systemd and the shell.
HOSTILE = "Zoë \"x\" \\ 'y'\nControlPort 9051\n{{ 7 * 7 }} {% raw %} %i $(id) <b># end"


def plugin(name):
    """A module of the collection, such as "plugin_utils.torrc"."""
    package = sys.modules.setdefault("fleet_plugins", types.ModuleType("fleet_plugins"))
    package.__path__ = [str(COLLECTION / "plugins")]
    return importlib.import_module(f"fleet_plugins.{name}")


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

    def __init__(self, folder, tunic=TUNIC):
        self.dir = folder
        self.environment = {
            "PATH": f"{BIN}:{tunic.parent}:/usr/bin:/bin",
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
            timeout=1800,
        )
        with (self.dir / "ansible.log").open("a") as log:
            log.write(f"$ {program} {' '.join(map(str, args))}\n{done.stdout}\n")
        assert not check or done.returncode == 0, done.stdout
        return Run(done.returncode, done.stdout)

    def install_tarball(self, source=COLLECTION):
        """Replaces any that is installed."""
        shutil.rmtree(self.dir / "dist", ignore_errors=True)
        self.run("ansible-galaxy", "collection", "build", "--output-path", "dist", source)
        [tarball] = self.dir.glob("dist/*.tar.gz")
        self.run("ansible-galaxy", "collection", "install", "--force", tarball)
