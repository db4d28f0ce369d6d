"""One step of passing state or keys to enclaves. What it carries is no secret."""

from collections.abc import Callable
from typing import Any

from ..module_utils.node import CURRENT, Node, continues, give
from ..module_utils.system import FleetError, Json, serve


def offer(node: Node, wanted: Json | None) -> str:
    """An offer from the folder in use, or from the one that `wanted` describes."""
    if wanted is None:
        return node.offer()
    if node.status()["stage"] == "active":
        raise FleetError(f"{node.name} is active on this host too; run tunic.fleet.remove here")
    return node.offer(wanted["release"], *node.lay_out(wanted))


def take(node: Node, delivery: Json) -> Json:
    """Takes an identity, which replaces every earlier copy of it."""
    release = delivery["release"]
    is_new = node.status(release)["stage"] == "unborn"
    node.take(delivery["parcel"], release)
    if "identity" in delivery and not continues(
        node.status(release)["identity"], delivery["identity"]
    ):
        if is_new:
            node.discard(release)
        raise FleetError(f"the parcel for {node.name} held another identity than the one on record")
    node.write("family-id", None)
    node.use(release)
    node.discard_copies()
    note_opened(node)
    return node.describe()


def note_opened(node: Node) -> None:
    node.opened.parent.mkdir(exist_ok=True)
    node.opened.touch()


def prove(node: Node, _: None) -> Json:
    """Opens a standby, which shows that this machine still has the keys that sealed it."""
    node.opened.unlink(missing_ok=True)
    if node.status()["stage"] != "dormant" or not (node.home / CURRENT).is_symlink():
        return {**node.describe(), "problem": "it has none"}
    try:
        offered = node.offer()
    except FleetError as error:
        return {**node.describe(), "problem": str(error)}
    note_opened(node)
    return {**node.describe(), "offer": offered, "problem": None}


def opens(node: Node, _: None) -> bool:
    """Whether the folder in use has its identity, and this machine the keys to it."""
    if node.status()["stage"] == "unborn":
        return False
    try:
        return bool(node.offer())
    except FleetError:
        return False


def take_family_key(node: Node, delivery: Json) -> None:
    node.take(delivery["parcel"])
    node.write("family-id", delivery["family_id"])


def parcels_for(offers: Json) -> Json:
    nodes = {Node(name): offer for name, offer in offers.items()}
    failures = give(nodes)
    parcels = {node.name: node.parcel() for node in nodes if node not in failures}
    if failures:
        raise FleetError("\n".join(map(str, failures.values())))
    return parcels


STEPS: dict[str, Callable[[Node, Any], object]] = {
    "offer": offer,
    "open": opens,
    "prove": prove,
    "take": take,
    "take_family_key": take_family_key,
}
OPTIONS = {
    "step": {"choices": [*STEPS, "give"], "required": True},
    "nodes": {"type": "dict", "required": True},
}


def carry(arguments: Json, _check_mode: bool) -> Json:
    if arguments["step"] == "give":
        return {"changed": True, "nodes": parcels_for(arguments["nodes"])}
    step = STEPS[arguments["step"]]
    results = {name: step(Node(name), item) for name, item in arguments["nodes"].items()}
    return {"changed": True, "nodes": results}


if __name__ == "__main__":
    serve(OPTIONS, carry)
