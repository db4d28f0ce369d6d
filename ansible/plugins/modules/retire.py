"""Takes instances out of service. Only a purge deletes keys."""

import shutil

from ..module_utils import acme
from ..module_utils.node import CURRENT, REMOVED, Node
from ..module_utils.system import FleetError, Json, run, serve, systemctl

OPTIONS = {
    "names": {"type": "list", "elements": "str", "required": True},
    "purge": {"type": "bool", "default": False},
    "release": {"type": "str"},
}


def put_to_sleep(node: Node) -> list[str]:
    release = str(node.release)
    node.write("family-id", None)
    node.link(REMOVED, release)
    node.write(CURRENT, None)
    try:
        if node.status()["stage"] == "active":
            node.order("retire")
    except FleetError as error:
        return [f"{node.name} is stopped and disabled, but not dormant: {error}"]
    return []


def retire(arguments: Json, _check_mode: bool) -> Json:
    nodes = [Node(name) for name in arguments["names"]]
    if arguments["release"]:
        for node in nodes:
            node.discard(arguments["release"])
        return {"changed": True}

    units = [node.unit for node in nodes if node.configuration.exists()]
    units += [node.transport_unit for node in nodes if (node.configuration / "obfs4.env").exists()]
    systemctl("disable", units, "--now")
    notes = []
    for node in nodes:
        acme.turn_off(node)
        run("systemctl", "reset-failed", node.unit, check=False)
        folders = [node.configuration, node.drop_in.parent]
        if arguments["purge"]:
            folders += [node.home, node.transport_state]
            run("userdel", node.user, check=False)
        elif node.release:
            notes += put_to_sleep(node)
        for folder in (folder for folder in folders if folder.exists()):
            shutil.rmtree(folder)
    return {"changed": True, "notes": notes}


if __name__ == "__main__":
    serve(OPTIONS, retire)
