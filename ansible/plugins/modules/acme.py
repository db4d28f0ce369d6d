"""Turns the renewal of each instance's certificate on or off, and runs it once."""

import json
import time
from pathlib import Path

from ..module_utils import acme
from ..module_utils.node import Node
from ..module_utils.system import Json, is_running, read, replace, run, serve, start, unit_state

OPTIONS = {
    # For each instance its `request` and certbot's `options`, or None.
    "nodes": {"type": "dict", "required": True},
    "files": {"type": "dict", "required": True},
}

# Where each of the role's files goes. They do not come with the package, which a deploy keeps.
FILES = {
    "tunic-acme.py": (Path("/usr/local/sbin/tunic-acme"), 0o755),
    "tunic-acme@.service": (Path("/etc/systemd/system/tunic-acme@.service"), 0o644),
    "tunic-acme@.timer": (Path("/etc/systemd/system/tunic-acme@.timer"), 0o644),
}
TAKE_TIMEOUT = 60
POLL_INTERVAL = 0.2


def update(path: Path, mode: int, text: str) -> bool:
    if is_new := read(path) != text:
        replace(path, text, mode)
    return is_new


def install(files: Json) -> bool:
    changes = [update(*place, files[name]) for name, place in FILES.items()]
    if any(changes):
        run("systemctl", "daemon-reload")
    return any(changes)


def is_taken(node: Node) -> bool:
    """The node notices a new chain by itself, and encodes it anew."""
    deadline = time.monotonic() + TAKE_TIMEOUT
    offered = (read(node.configuration / acme.CHAIN) or "").split()
    while "".join((acme.in_force(node) or "").split()) != "".join(offered):
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL_INTERVAL)
    return True


def renew(node: Node) -> str | None:
    """Returns what went wrong."""
    service = acme.unit_of(node, "service")
    if run("systemctl", "start", service, check=False).returncode == 0:
        return None if is_taken(node) else f"it has refused it; see `journalctl -u {node.unit}`"
    run("journalctl", "--sync", check=False)
    this_run = f"_SYSTEMD_INVOCATION_ID={unit_state(service)['InvocationID']}"
    said = run("journalctl", this_run, "--lines", "30", "--output", "cat").stdout.strip()
    return said or f"see `journalctl -u {service}`"


def turn_on(node: Node, wanted: Json) -> Json:
    folder, timer = node.configuration, acme.unit_of(node, "timer")
    chain, state = read(folder / acme.CHAIN), unit_state(timer)
    changes = [
        update(folder / acme.REQUEST, 0o644, wanted["request"]),
        update(folder / acme.SETTINGS, 0o600, json.dumps({"options": wanted["options"]}) + "\n"),
    ]
    if is_off := not is_running(state) or state["UnitFileState"] != "enabled":
        start(timer)
    problem = renew(node)
    is_changed = any(changes) or is_off or read(folder / acme.CHAIN) != chain
    return {"changed": is_changed, "problem": problem}


def configure(arguments: Json, _check_mode: bool) -> Json:
    is_new = any(arguments["nodes"].values()) and install(arguments["files"])
    nodes = {}
    for name, wanted in arguments["nodes"].items():
        node = Node(name)
        result = turn_on(node, wanted) if wanted else {"changed": acme.turn_off(node)}
        nodes[name] = result | {"in_force": acme.in_force(node)}
    return {"changed": is_new or any(it["changed"] for it in nodes.values()), "nodes": nodes}


if __name__ == "__main__":
    serve(OPTIONS, configure)
