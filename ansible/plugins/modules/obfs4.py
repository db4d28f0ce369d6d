"""Reads or installs the state of each bridge's obfs4proxy."""

from ..module_utils import obfs4
from ..module_utils.node import Node
from ..module_utils.system import Json, serve

OPTIONS = {
    "step": {"choices": ["read", "install"], "required": True},
    "nodes": {"type": "dict", "required": True},
}


def act(arguments: Json, _check_mode: bool) -> Json:
    if arguments["step"] == "read":
        return {"nodes": {name: obfs4.state_of(Node(name)) for name in arguments["nodes"]}}
    for name, state in arguments["nodes"].items():
        obfs4.install(Node(name), state)
    return {"changed": True}


if __name__ == "__main__":
    serve(OPTIONS, act)
