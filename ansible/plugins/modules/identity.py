"""Makes new identities inside their enclaves, and wakes dormant ones."""

from ..module_utils.node import Node
from ..module_utils.system import Json, run, serve

OPTIONS = {
    "births": {"type": "dict", "default": {}},
    "wake": {"type": "list", "elements": "str", "default": []},
}


def give_birth(node: Node, wanted: Json) -> None:
    release = wanted["release"]
    options = node.lay_out(wanted)
    if wanted["services"]:
        # A running node makes no keys on request.
        run("systemctl", "stop", node.unit)
        # `tunic init` makes keys for the services of the torrc. The unit replaces this one.
        lines = [f"HiddenServiceDir {name}\nHiddenServicePort 1\n" for name in wanted["services"]]
        node.write(f"{release}/torrc", "".join(lines))
    node.tunic(release, "init", node.home / release, *options)
    node.use(release)


def make(arguments: Json, _check_mode: bool) -> Json:
    for name, wanted in arguments["births"].items():
        give_birth(Node(name), wanted)
    for node in map(Node, arguments["wake"]):
        node.make_user()
        node.order("promote")
        node.use(str(node.release))
    names = [*arguments["births"], *arguments["wake"]]
    return {"changed": True, "nodes": {name: Node(name).describe() for name in names}}


if __name__ == "__main__":
    serve(OPTIONS, make)
