"""Runs the host's forwarder, and reserves each node's outer port for that node's user."""

import pwd
import shutil

from ..module_utils.node import FORWARDER_SETTINGS, FORWARDER_SOCKET, Node
from ..module_utils.system import Json, read, replace, serve, start, systemctl, unit_state
from ..module_utils.text import HEADER, diff

OPTIONS = {
    # Without `wanted`, the host is to have no forwarder.
    "wanted": {"type": "dict"},
    "ports": {"type": "dict", "default": {}},
}

UNIT = "tunic-forwarder.service"


def owner(name: str) -> str:
    """By number, so that the forwarder still starts after a purge has deleted the user."""
    try:
        return str(pwd.getpwnam(Node(name).user).pw_uid)
    except KeyError:
        return "0"


def settings(wanted: Json, ports: dict[str, int]) -> str:
    options = ["--address", wanted["address"]]
    options += ["--router", wanted["router"]] if wanted["router"] else []
    # With no port reserved, it would give any port to any node.
    for reserved in [f"{port}={owner(name)}" for name, port in sorted(ports.items())] or ["1=0"]:
        options += ["--port", reserved]
    options += ["--", "-l", str(wanted["cpu"]), "--no-telemetry"]
    if wanted["pci"]:
        options += ["-a", wanted["pci"], "--in-memory"]
    else:
        options += ["--no-pci", "--no-huge", "-m", "64", "--no-shconf"]
        # Its rings are locked memory, of which a container may get no more than 8 MiB.
        options += ["--vdev", f"net_af_packet0,iface={wanted['interface']},framecnt=1024"]
    pci = f"TUNIC_FORWARDER_PCI={wanted['pci']}\n" if wanted["pci"] else ""
    return f"{HEADER}TUNIC_FORWARDER_OPTIONS={' '.join(options)}\n{pci}"


def configure(arguments: Json, check_mode: bool) -> Json:
    before, wanted = read(FORWARDER_SETTINGS), arguments["wanted"]
    after = settings(wanted, arguments["ports"]) if wanted else None
    state = unit_state(UNIT)
    is_due = before != after or (state["ActiveState"], state["UnitFileState"]) != (
        "active",
        "enabled",
    )
    if is_due and not check_mode:
        # Stopped first, so that a run which is cut short leaves the next one work to see.
        systemctl("disable", [UNIT], "--now")
        if after:
            replace(FORWARDER_SETTINGS, after)
            start(UNIT)
        else:
            shutil.rmtree(FORWARDER_SOCKET.parent, ignore_errors=True)
            FORWARDER_SETTINGS.unlink()
    return {"changed": is_due, "diff": [diff(FORWARDER_SETTINGS, before, after)] * is_due}


if __name__ == "__main__":
    serve(OPTIONS, configure, check_mode=True)
