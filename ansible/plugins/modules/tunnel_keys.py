"""Restarts nodes with new tunnel keys. An enclave replaces no key that it is using."""

from ..module_utils.node import CURRENT, Node
from ..module_utils.system import Json, serve, systemctl

OPTIONS = {"names": {"type": "list", "elements": "str", "required": True}}


def renew(arguments: Json, _check_mode: bool) -> Json:
    nodes = [Node(name) for name in arguments["names"]]
    units = [node.unit for node in nodes]
    systemctl("stop", units)
    try:
        for node in nodes:
            node.tunic(node.release, "tunnel", node.home / CURRENT)
            # The health check must not take it for the offer of the next run.
            node.write(f"{CURRENT}/output/tunnel-offer", None)
    finally:
        systemctl("start", units)
    return {"changed": True}


if __name__ == "__main__":
    serve(OPTIONS, renew)
