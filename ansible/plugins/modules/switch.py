"""Moves nodes to another release. The old folder stays active until the new has proved itself."""

from ..module_utils.node import POLICY, Node, give
from ..module_utils.system import FleetError, Json, serve, systemctl

OPTIONS = {
    "step": {"choices": ["hand_over", "start", "revert", "commit"], "required": True},
    "moves": {"type": "dict", "required": True},
}

Moves = dict[Node, Json]


def check_settings(node: Node, release: str, role: str) -> None:
    if role in ("web", "tls"):
        kind = ["--tls"] if role == "tls" else []
        node.tunic(release, "web", "check", node.configuration / "web.toml", *kind)
    else:
        torrc = node.configuration / "torrc"
        node.tunic(release, "torrc", "check", torrc, "--role", role, "--policy", POLICY)


def hand_over(moves: Moves) -> list[str]:
    """Stops nothing. The old enclave verifies the new one's quote before it gives."""
    offers = {}
    for node, move in moves.items():
        release = move["release"]
        if node.release == release:
            continue
        options = node.lay_out(move)
        check_settings(node, release, move["role"])
        if node.status(release)["stage"] == "active":
            # An earlier run was cut short before it changed the link.
            node.order("retire", release)
        offers[node] = node.offer(release, *options)

    notes, failures = [], give(offers)
    for node in offers:
        move = moves[node]
        release = move["release"]
        try:
            if node in failures:
                raise failures[node]
            node.take(node.parcel(), release)
        except FleetError as error:
            kept = node.status(release)
            if not move["is_rollback"] or kept.get("identity") != node.status()["identity"]:
                raise
            node.write("family-id", None)
            notes.append(f"{node.name} goes back to its state from before the upgrade: {error}")
    return notes


def restart_on(releases: dict[Node, str]) -> None:
    """Wakes every folder before any node stops."""
    waiting = {node: release for node, release in releases.items() if node.release != release}
    for node, release in waiting.items():
        if node.status(release)["stage"] != "active":
            node.order("promote", release)
        # It shares its configuration with the folder in use.
        node.confirm_services(release)
    systemctl("stop", [node.unit for node in waiting])
    for node, release in waiting.items():
        node.use(release)
    systemctl("start", [node.unit for node in releases])


def retire(releases: dict[Node, str]) -> list[str]:
    notes = []
    for node, release in releases.items():
        try:
            if node.status(release)["stage"] == "active":
                node.order("retire", release)
        except FleetError as error:
            notes.append(f"{node.name}'s folder of {release} is unused, but not dormant: {error}")
    return notes


def switch(arguments: Json, _check_mode: bool) -> Json:
    moves = {Node(name): move for name, move in arguments["moves"].items()}
    old = {node: move["from"] for node, move in moves.items()}
    new = {node: move["release"] for node, move in moves.items()}
    notes = []
    match arguments["step"]:
        case "hand_over":
            notes = hand_over(moves)
        case "start":
            restart_on(new)
        case "revert":
            restart_on(old)
            notes = retire(new)
        case "commit":
            notes = retire(old)
            for node in moves:
                node.discard_copies(keep=old[node])
    return {"changed": True, "notes": notes}


if __name__ == "__main__":
    serve(OPTIONS, switch)
