"""The renewal of an instance's certificate, on its host."""

import shutil
from pathlib import Path

from .node import Node
from .system import Json, run, systemctl

SETTINGS, REQUEST, CHAIN = "acme.json", "request.csr", "chain.pem"
STATE = Path("/var/lib/tunic-acme/instances")


def unit_of(node: Node, kind: str) -> str:
    return f"tunic-acme@{node.name}.{kind}"


def in_force(node: Node) -> str | None:
    return node.read(f"{node.release}/output/{CHAIN}")


def describe(node: Node) -> Json:
    return {
        "is_on": (node.configuration / SETTINGS).exists(),
        "has_chain": (node.configuration / CHAIN).exists(),
        "in_force": in_force(node),
    }


def turn_off(node: Node) -> bool:
    """Returns whether it was on. The chain stays, and so does the host's account."""
    if not (node.configuration / SETTINGS).exists():
        return False
    systemctl("disable", [unit_of(node, "timer")], "--now")
    systemctl("stop", [unit_of(node, "service")])
    run("systemctl", "reset-failed", unit_of(node, "service"), check=False)
    shutil.rmtree(STATE / node.name, ignore_errors=True)
    for name in (REQUEST, SETTINGS):
        (node.configuration / name).unlink(missing_ok=True)
    return True
