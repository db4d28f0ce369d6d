"""Commands, files and units, and the frame of every module."""

import contextlib
import grp
import os
import pwd
import socket
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

Json = dict[str, Any]

COMMAND_TIMEOUT = 600
PROBE_TIMEOUT = 10
MAX_FILE = 64 << 20


class FleetError(Exception):
    """A failure whose text gives the operator the cause and the fix."""


def run(
    *args: str | Path | int, user: str | None = None, check: bool = True
) -> subprocess.CompletedProcess[str]:
    """Runs a program, never through a shell."""
    command = [str(arg) for arg in args]
    as_user: Json = {}
    if user:
        account = pwd.getpwnam(user)
        as_user = {
            "user": account.pw_uid,
            "group": account.pw_gid,
            "extra_groups": os.getgrouplist(user, account.pw_gid),
            "env": {"PATH": os.defpath},
            "cwd": "/",
        }
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=COMMAND_TIMEOUT,
            **as_user,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FleetError(f"cannot run {command[0]}: {error}") from error
    if check and done.returncode != 0:
        raise FleetError(f"`{' '.join(command)}` failed: {(done.stderr + done.stdout).strip()}")
    return done


@contextlib.contextmanager
def as_owner_of(folder: Path) -> Iterator[None]:
    """Drops root inside a user's folder, so that no link planted there leads root astray."""
    owner, groups, group = folder.lstat(), os.getgroups(), os.getegid()
    os.setgroups([])
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
        os.setgroups(groups)


def read_bytes(path: Path) -> bytes | None:
    """A regular file of a sane size. A pipe in its place does not hold us up."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    with open(descriptor, "rb") as file:
        content = file.read(MAX_FILE + 1) if stat.S_ISREG(os.fstat(descriptor).st_mode) else None
    if content is None or len(content) > MAX_FILE:
        raise FleetError(f"{path} is not a regular file of at most {MAX_FILE} bytes")
    return content


def read(path: Path) -> str | None:
    content = read_bytes(path)
    return None if content is None else content.decode(errors="replace")


def read_as_owner(path: Path) -> str:
    """A file in another user's folder. One that is missing is empty."""
    if not path.parent.exists():
        return ""
    with as_owner_of(path.parent):
        return read(path) or ""


def replace(path: Path, text: str, mode: int = 0o644, group: str = "") -> None:
    """Writes a file so that a reader, or a crash, sees the old content or the new."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(text.encode())
        file.flush()
        os.fchmod(file.fileno(), mode)
        if group:
            os.fchown(file.fileno(), -1, grp.getgrnam(group).gr_gid)
        os.fsync(file.fileno())
    os.replace(file.name, path)


def is_listening(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), PROBE_TIMEOUT).close()
    except OSError:
        return False
    return True


def unit_state(unit: str) -> dict[str, str]:
    names = "ActiveState,SubState,UnitFileState,InvocationID"
    lines = run("systemctl", "show", "--property", names, unit).stdout.splitlines()
    return dict(line.split("=", 1) for line in lines)


def is_running(state: dict[str, str]) -> bool:
    return state["ActiveState"] not in ("inactive", "failed")


def systemctl(verb: str, units: list[str], *options: str) -> None:
    """One call for all units, so that they drain side by side. A failure quotes their logs."""
    if not units:
        return
    try:
        run("systemctl", verb, *options, "--", *units)
    except FleetError as error:
        logs = [log_of(unit) for unit in units if f"Job for {unit}" in str(error)]
        raise FleetError("\n".join([str(error), *logs])) from error


def start(unit: str, *needed: str) -> None:
    """Enables and starts a unit. A failure quotes its log, and those of the units `needed`."""
    if run("systemctl", "enable", "--now", "--", unit, check=False).returncode != 0:
        raise FleetError(f"{unit} does not start:\n{''.join(map(log_of, [*needed, unit]))}")


def log_of(unit: str) -> str:
    # A unit's last words may still be on their way to the journal.
    run("journalctl", "--sync", check=False)
    return run("journalctl", "--unit", unit, "--lines", "12", "--output", "cat").stdout


class Unlogged(AnsibleModule):  # type: ignore[misc]
    """Ansible replaces a module's own `no_log` with the task's, and would log the arguments."""

    def log(self, msg: str, log_args: Json | None = None) -> None:
        pass


def serve(options: Json, work: Callable[[Json, bool], Json], check_mode: bool = False) -> None:
    """Runs `work(arguments, is_check_mode)` as a module. Arguments stay out of the host's log."""
    module = Unlogged(options, supports_check_mode=check_mode)
    os.umask(0o022)
    try:
        result = work(module.params, module.check_mode)
    except (FleetError, OSError) as error:
        module.fail_json(msg=str(error))
    else:
        module.exit_json(**result)
