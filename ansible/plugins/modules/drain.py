"""Stops nodes before a microcode update, or starts them after it."""

import shutil
from pathlib import Path

from ..module_utils.node import Node
from ..module_utils.system import Json, serve, systemctl

OPTIONS = {
    "names": {"type": "list", "elements": "str", "required": True},
    "state": {"choices": ["stopped", "started"], "required": True},
}

# Intel's quote provider caches PCK certificates in aesmd's home. New microcode needs new ones.
CERTIFICATE_CACHE = Path("/var/opt/aesmd/.dcap-qcnl")


def drain(arguments: Json, _check_mode: bool) -> Json:
    units = [Node(name).unit for name in arguments["names"]]
    if arguments["state"] == "stopped":
        systemctl("stop", units)
        shutil.rmtree(CERTIFICATE_CACHE, ignore_errors=True)
    else:
        systemctl("start", units)
    return {"changed": True}


if __name__ == "__main__":
    serve(OPTIONS, drain)
