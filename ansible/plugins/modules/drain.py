"""Stops nodes before a microcode update, and opens and starts them after it."""

import contextlib
import shutil
from pathlib import Path

from ..module_utils.node import Node
from ..module_utils.system import FleetError, Json, serve, systemctl

OPTIONS = {
    "names": {"type": "list", "elements": "str", "required": True},
    "state": {"choices": ["stopped", "opened", "started"], "required": True},
}

# Intel's quote provider caches PCK certificates in aesmd's home. New microcode needs new ones.
CERTIFICATE_CACHE = Path("/var/opt/aesmd/.dcap-qcnl")


def is_lost(node: Node) -> bool:
    """Waits for an enclave's word, as the unit may still be starting. The gate has the rest."""
    with contextlib.suppress(FleetError):
        node.offer()
    return bool(node.status().get("lost"))


def drain(arguments: Json, _check_mode: bool) -> Json:
    if arguments["state"] == "opened":
        return {"lost": [name for name in arguments["names"] if is_lost(Node(name))]}
    units = [Node(name).unit for name in arguments["names"]]
    if arguments["state"] == "stopped":
        systemctl("stop", units)
        shutil.rmtree(CERTIFICATE_CACHE, ignore_errors=True)
    else:
        systemctl("start", units)
    return {"changed": True}


if __name__ == "__main__":
    serve(OPTIONS, drain)
