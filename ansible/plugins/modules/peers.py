"""Lists nodes at a gateway or strikes them off. The gateway verifies each before it is a peer."""

from pathlib import Path

from ..module_utils import bundle, gateway
from ..module_utils.system import FleetError, Json, read, replace, serve
from ..module_utils.text import toml

OPTIONS = {
    # For each name, its `offer`, `addresses`, `program` and `unproven_key`, or None to drop it.
    "nodes": {"type": "dict", "required": True},
    "collateral": {"type": "str"},
}

Files = dict[Path, str | None]


def require_held(keys: dict[str, str]) -> None:
    """A key that is not shown to be its node's may stay that node's peer, but not become it."""
    held = gateway.sync() if keys else {}
    for name, key in keys.items():
        if held.get(name, {}).get("key") != key:
            raise FleetError(
                f"{name} has a new tunnel key, and no evidence ties it to its onion addresses; "
                "its release writes none, or its host withholds it. Run tunic.fleet.upgrade"
            )


def wanted_files(nodes: Json) -> Files:
    settings = gateway.settings()
    listed = settings.get("nodes", {})
    files: Files = {}
    for name, node in nodes.items():
        offer = gateway.OFFERS / name
        files[offer] = node and node.pop("offer")
        listed[name] = node and {"evidence": str(offer), **node}
    return files | {gateway.SETTINGS: toml(settings | {"nodes": dict(sorted(listed.items()))})}


def write(files: Files) -> None:
    gateway.OFFERS.mkdir(mode=0o700, exist_ok=True)
    for path, text in files.items():
        if text is None:
            path.unlink(missing_ok=True)
        else:
            replace(path, text, 0o600)


def admit(arguments: Json, check_mode: bool) -> Json:
    nodes = arguments["nodes"]
    if not gateway.SETTINGS.exists():
        if any(nodes.values()) and not check_mode:
            raise FleetError("the gateway is not set up; deploy with it in the play")
        return {"changed": any(nodes.values()), "verdicts": {}}
    unproven = {name: k for name, node in nodes.items() if node and (k := node.pop("unproven_key"))}
    with gateway.locked():
        files = wanted_files(nodes)
        earlier = {path: read(path) for path, text in files.items() if read(path) != text}
        if check_mode:
            return {"changed": bool(earlier), "verdicts": {}}
        # The gateway may be outside --limit, and not know the node's CPU model yet.
        bundle.install(arguments["collateral"], check_mode)
        require_held(unproven)
        write({path: files[path] for path in earlier})
        try:
            verdicts = gateway.sync()
        except FleetError:
            # A list that cannot be used would stop the checks of all other nodes.
            write(earlier)
            raise
    return {"changed": bool(earlier), "verdicts": {name: verdicts.get(name) for name in nodes}}


if __name__ == "__main__":
    serve(OPTIONS, admit, check_mode=True)
