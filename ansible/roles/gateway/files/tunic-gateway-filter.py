#!/usr/bin/python3
"""Forwards for a gateway's nodes, and keeps them from the gateway and its private networks.

Whoever runs a node, or uses it as an exit, chooses where it connects. The rules are in force before
forwarding begins, and until it has ended. Their table belongs to this process, so a firewall's
`flush ruleset` leaves it alone. It only ever refuses, and so opens nothing that other tables close.
"""

import argparse
import contextlib
import ctypes
import json
import os
import signal
import socket
import sys
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path

INTERFACE = "tunic0"
TABLE = "inet tunic-gateway"
# The switches as they were, for as long as they are changed.
FOUND = Path("/run/tunic-gateway-filter/found.json")

NOT_PUBLIC = [
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
    *("172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3"),
    # Azure's platform services.
    "168.63.129.16",
    # All but global unicast; and Teredo and 6to4, which stand for any IPv4 address.
    *("::/3", "4000::/2", "8000::/1", "2001::/32", "2002::/16"),
]

Network = IPv4Network | IPv6Network
# For "ipv4" or "ipv6": whether "all", "default" and each interface forward.
Switches = dict[str, dict[str, bool]]


def switch_of(family: str, name: str) -> Path:
    return Path(f"/proc/sys/net/{family}/conf/{name}/forwarding")


def read(family: str) -> dict[str, bool]:
    """An interface may vanish at any time, as a container's does."""
    found = {}
    for name in os.listdir(f"/proc/sys/net/{family}/conf"):
        with contextlib.suppress(FileNotFoundError):
            found[name] = switch_of(family, name).read_text() != "0\n"
    return found


def switch(family: str, name: str, is_on: bool) -> None:
    file, text = switch_of(family, name), f"{is_on:d}\n"
    with contextlib.suppress(FileNotFoundError):
        if file.read_text() != text:
            file.write_text(text)


def switch_on(found: Switches) -> None:
    """IPv4's `all` would also reset other settings. It stays free to show that others forward."""
    if "ipv4" in found:
        switch("ipv4", "default", True)
        for name in read("ipv4").keys() - {"all"}:
            switch("ipv4", name, True)
    if "ipv6" in found:
        switch("ipv6", "all", True)


def restore() -> None:
    if not FOUND.exists():
        return
    found: Switches = json.loads(FOUND.read_text())
    for family, was in found.items():
        if family == "ipv6":
            switch(family, "all", False)
        elif read(family)["all"]:
            continue
        switch(family, "default", was["default"])
        for name in read(family).keys() - {"all"}:
            switch(family, name, was.get(name, was["default"]))
    FOUND.unlink()


def towards(networks: Iterable[Network], rest: str) -> str:
    return "\n".join(f"{'ip6' if it.version == 6 else 'ip'} daddr {it} {rest}" for it in networks)


def others(family: str, was: dict[str, bool]) -> str:
    """Drops what the host did not forward before. With IPv6, that is everything."""
    kept = [name for name, is_on in was.items() if is_on and family == "ipv4"]
    but = "".join(f" iifname != {json.dumps(name)}" for name in kept)
    return f"meta nfproto {family}{but} drop"


def rules(found: Switches, resolvers: list[Network], reachable: list[Network]) -> str:
    """They track no connection: an exit would fill the kernel's table, which the host shares."""
    not_ours = "\n".join(others(family, was) for family, was in found.items())
    return f"""
        table {TABLE} {{
          flags owner
          chain inward {{
            {towards(resolvers, "meta l4proto { tcp, udp } th dport 53 accept")}
            {towards(reachable, "accept")}
            # These open no connection, but a node needs them to answer one.
            tcp flags & (ack | rst) != 0 accept
            meta l4proto tcp reject with tcp reset
            drop
          }}
          chain outward {{
            {towards(map(ip_network, NOT_PUBLIC), "goto inward")}
            accept
          }}
          chain input {{
            type filter hook input priority filter
            iifname "{INTERFACE}" goto inward
          }}
          chain forward {{
            type filter hook forward priority filter
            oifname "{INTERFACE}" accept
            iifname "{INTERFACE}" goto outward
            {not_ours}
          }}
        }}
    """


def load(text: str) -> None:
    """The table would end with an `nft` command. The library prints why it fails."""
    library = ctypes.CDLL("libnftables.so.1")
    library.nft_ctx_new.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.nft_ctx_new(0))
    if library.nft_run_cmd_from_buffer(context, text.encode()) != 0:
        raise OSError("the filter does not load, so nothing is forwarded")


def run(options: argparse.Namespace) -> None:
    stops = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    # A host that forwards already has its own rules for that, and is left to them.
    found = {family: was for family in options.forward if not (was := read(family))["all"]}
    if FOUND.exists():
        raise OSError("another filter runs, or was killed; stop it, or run this with --restore")
    load(rules(found, options.resolver, options.reachable))
    FOUND.parent.mkdir(exist_ok=True)
    FOUND.write_text(json.dumps(found))
    try:
        switch_on(found)
        if address := os.environ.get("NOTIFY_SOCKET"):
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
                systemd.sendto(b"READY=1", address)
        print(f"Forwarding for {INTERFACE}.", flush=True)
        signal.sigwait(stops)
    finally:
        restore()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forward", action="append", default=[], choices=["ipv4", "ipv6"])
    for option, meaning in {
        "--resolver": "an address that nodes may ask on port 53, private or the gateway's own",
        "--reachable": "a prefix that nodes may reach, private or the gateway's own",
    }.items():
        parser.add_argument(option, action="append", default=[], type=ip_network, help=meaning)
    parser.add_argument("--restore", action="store_true", help="undo what a killed run has left")
    options = parser.parse_args()
    try:
        if options.restore:
            restore()
        else:
            run(options)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
