"""Deals with the plain tors that nodes replace. Their files are only read."""

import base64
import tempfile
from pathlib import Path

from ..module_utils import obfs4
from ..module_utils.node import POLICY, Node, command_of
from ..module_utils.plain import PlainTor
from ..module_utils.system import (
    Json,
    as_owner_of,
    read_as_owner,
    read_bytes,
    run,
    serve,
    systemctl,
)

OPTIONS = {
    "step": {"choices": ["seal", "onion_key", "disable", "enable"], "required": True},
    "nodes": {"type": "dict", "required": True},
}


def seal(job: Json) -> str:
    """Encrypts keys that are on this host to the enclave behind the offer."""
    with tempfile.TemporaryDirectory() as scratch:
        offer, parcel = Path(scratch, "offer"), Path(scratch, "parcel")
        offer.write_text(job["offer"])
        collateral = Path(scratch, "collateral.json")
        collateral.write_text(job["collateral"])
        sources = [f"--from={folder}" for folder in job["folders"]]
        trust = [f"--policy={POLICY}", f"--root={job['root']}", f"--collateral={collateral}"]
        command = command_of(job["release"])
        run(command, "import", *sources, *trust, "--offer", offer, "--out", parcel)
        return base64.b64encode(parcel.read_bytes()).decode()


def onion_key(job: Json) -> str | None:
    with as_owner_of(Path(job["keys"])):
        key = read_bytes(Path(job["keys"], "secret_onion_key_ntor"))
    return base64.b64encode(key).decode() if key else None


def keep_bridge_line(node: Node, data: str) -> None:
    old = read_as_owner(Path(data, "pt_state", obfs4.STATE))
    if old and not node.transport_state.exists():
        obfs4.install(node, old)


def act(arguments: Json, _check_mode: bool) -> Json:
    step, jobs = arguments["step"], arguments["nodes"]
    if step in ("seal", "onion_key"):
        work = seal if step == "seal" else onion_key
        return {"nodes": {name: work(job) for name, job in jobs.items()}}

    # tor.service and its generator start instances that are merely disabled. A mask holds, and
    # leaves everything else as it was.
    units = [PlainTor(job["replaces"]).unit for job in jobs.values()]
    if step == "disable":
        for name, job in jobs.items():
            keep_bridge_line(Node(name), job["data"])
        systemctl("stop", units)
        systemctl("mask", units)
    else:
        systemctl("unmask", units)
        systemctl("start", units)
    return {"changed": True}


if __name__ == "__main__":
    serve(OPTIONS, act)
