"""Reports what a host has: addresses, listeners, releases, nodes and plain tors."""

import ipaddress
import json
import os
import pwd
import re
from pathlib import Path

from ..module_utils import acme, gateway
from ..module_utils.node import FORWARDER_SETTINGS, HOMES, NAME, RELEASES, SGX_DEVICE, Node
from ..module_utils.plain import PlainTor
from ..module_utils.system import Json, read, run, serve
from ..module_utils.text import is_ours

LISTEN = "0A"


def addresses() -> list[str]:
    """Lasting addresses, those on the default route's interface first."""
    routes = json.loads(run("ip", "-json", "route", "show", "default").stdout or "[]")
    links = json.loads(run("ip", "-json", "address", "show", "up").stdout)
    links.sort(key=lambda link: link.get("ifname") not in [route.get("dev") for route in routes])
    return [
        address["local"]
        for link in links
        for address in link.get("addr_info", [])
        if address.get("scope") == "global"
        and not {"temporary", "deprecated", "dadfailed"} & set(address)
    ]


def listeners() -> list[Json]:
    users = {account.pw_uid: account.pw_name for account in pwd.getpwall()}
    found = []
    for table in ("tcp", "tcp6"):
        rows = [line.split() for line in (read(Path("/proc/net") / table) or "").splitlines()[1:]]
        for row in (row for row in rows if row[3] == LISTEN):
            address, port = row[1].split(":")
            # The kernel prints each 32 bits in the host's byte order.
            words = [bytes.fromhex(address[at : at + 8]) for at in range(0, len(address), 8)]
            ip = ipaddress.ip_address(b"".join(word[::-1] for word in words))
            user = users.get(int(row[7]), row[7])
            found.append({"address": str(ip), "port": int(port, 16), "user": user})
    return found


def interfaces() -> list[str]:
    links = json.loads(run("ip", "-json", "link", "show", "up").stdout)
    return [link["ifname"] for link in links if "ifname" in link]


def version_of(package: str) -> str | None:
    form = "${db:Status-Status} ${Version}"
    words = run("dpkg-query", "--show", "--showformat", form, package, check=False).stdout.split()
    return words[1] if words[:1] == ["installed"] else None


def survey(arguments: Json, _check_mode: bool) -> Json:
    homes = [home for home in HOMES.glob("*/") if re.fullmatch(NAME, home.name)]
    return {
        "addresses": addresses(),
        "listeners": listeners(),
        "has_sgx": SGX_DEVICE.exists(),
        "has_obfs4": Path("/usr/bin/obfs4proxy").exists(),
        "releases": [file.parents[1].name for file in RELEASES.glob("*/bin/tunic")],
        # The package that holds the units.
        "front": version_of("tunic"),
        "forwarder": version_of("tunic-forwarder"),
        "runs_forwarder": is_ours(read(FORWARDER_SETTINGS)),
        "runs_gateway": is_ours(read(gateway.SETTINGS)),
        "interfaces": interfaces(),
        "vfio_devices": [it.name for it in Path("/sys/bus/pci/drivers/vfio-pci").glob("*:*")],
        "cpus": sorted(os.sched_getaffinity(0)),
        "nodes": {home.name: Node(home.name).describe() for home in homes},
        "renewals": {home.name: acme.describe(Node(home.name)) for home in homes},
        "plain": {name: PlainTor(name).describe() for name in arguments["plain"]},
    }


if __name__ == "__main__":
    serve({"plain": {"type": "list", "elements": "str", "default": []}}, survey, check_mode=True)
