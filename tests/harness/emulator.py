"""The SIMULATED SGX machine of host/emulator."""

import functools
import os
import subprocess

import pytest

from harness.tools import IMAGE, TUNIC

EMULATOR = TUNIC.with_name("tunic-emulator")

# Gives a command a /dev that has the driver's file, and a /run with room for aesmd's socket.
SGX_HOST = """
mount -t tmpfs tmpfs /run
mkdir /run/aesmd /run/dev
for name in null zero random urandom; do
  touch /run/dev/$name && mount --bind /dev/$name /run/dev/$name
done
touch /run/dev/sgx_enclave && ln -s /proc/self/fd /run/dev/fd
mount --rbind /run/dev /dev
exec "$@"
"""


@functools.cache
def lack():
    """What keeps the emulator from running here, or None."""
    if not (IMAGE / "gramine/sgx/loader").exists():
        return "Gramine with SGX support is not installed"
    if not EMULATOR.exists() or not (IMAGE / "emulated/tor.sig").exists():
        return "the emulator is not built: run `make emulator`"
    done = subprocess.run([EMULATOR, "true"], capture_output=True, text=True)
    return done.stderr.strip() if done.returncode else None


def skip_unless_possible():
    if lack():
        pytest.skip(lack())


def on_sgx_host(cpu):
    """What goes before a command, so that it finds SGX and aesmd where a real host has them."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    emulator = [EMULATOR, "--cpu", cpu, "--aesmd", "/run/aesmd/aesm.socket"]
    return ["unshare", "--mount", *as_root, "sh", "-ec", SGX_HOST, "sh", *emulator]
