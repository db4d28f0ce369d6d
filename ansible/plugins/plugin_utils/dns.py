"""Where an exit sends its users' lookups.

A host's resolv.conf often leads to a large provider, directly or through a stub that hides where
it forwards. So an exit asks a recursive resolver on its own host, unless the inventory says where.
"""

import ipaddress
import runpy
from collections.abc import Iterator

from ..module_utils.node import Node
from ..module_utils.system import Json
from .instances import Instance
from .settings import ROLE
from .tunnels import Gateway

OPTION = "ServerDNSResolvConfFile"
FILE = "local-resolver.conf"
LOCAL_ADDRESS, PORT = "127.0.0.1", 53
FILTER = ROLE.with_name("gateway") / "files/tunic-gateway-filter.py"

# Google, Cloudflare, Quad9 and OpenDNS.
LARGE_PROVIDERS = (
    *("8.8.8.", "8.8.4.", "2001:4860:4860:"),
    *("1.1.1.", "1.0.0.", "2606:4700:4700:"),
    *("9.9.9.", "149.112.112.", "2620:fe:"),
    *("208.67.222.", "208.67.220.", "2620:119:"),
)


def chosen_file(instance: Instance) -> object:
    return next(
        (it for name, it in instance.options.items() if name.lower() == OPTION.lower()), None
    )


def is_left_to_us(instance: Instance) -> bool:
    return instance.exit and chosen_file(instance) is None


def asks_locally(instance: Instance) -> bool:
    """A tunnel reaches nothing on loopback."""
    return is_left_to_us(instance) and not instance.tunnel_gateway


def file_of(instance: Instance) -> str:
    """On the host, for an exit in a tunnel. Of several values, tor takes the last."""
    chosen = chosen_file(instance) or "/etc/resolv.conf"
    last = chosen[-1] if isinstance(chosen, list) else chosen
    return str(Node(instance.name).configuration / str(last))


def local_problems(recurses: bool | None, listeners: list[Json]) -> Iterator[str]:
    """What keeps an exit from asking its own host. `recurses` is None if nothing has UDP's port."""
    taken = {listener["address"] for listener in listeners if listener["port"] == PORT}
    if not recurses and (recurses is not None or taken & {LOCAL_ADDRESS, "0.0.0.0", "::"}):
        yield (
            f"the server at {LOCAL_ADDRESS}:{PORT} resolves no names for an exit, and leaves "
            f"unbound no port; move it to another address, or set the option {OPTION}"
        )


def is_filtered(resolver: str, gateway: Gateway) -> bool:
    """Whether the gateway's filter keeps its nodes from asking there."""

    def is_in(prefixes: list[str]) -> bool:
        return any(address in ipaddress.ip_network(prefix) for prefix in prefixes)

    try:
        address = ipaddress.ip_address(resolver)
    except ValueError:
        # tor takes other forms too, such as one with a port.
        return False
    closed = [gateway.address, *runpy.run_path(str(FILTER))["NOT_PUBLIC"]]
    return is_in(closed) and not is_in([*gateway.resolvers, *gateway.reachable, *gateway.networks])


def tunnel_problems(instance: Instance, resolvers: list[str], gateway: Gateway) -> Iterator[str]:
    """What keeps an exit in a tunnel from the `resolvers` that its file names."""
    name = instance.name
    fix = f"set the option {OPTION} to a file on the host that names one beyond the gateway"
    # With none listed, tor asks 127.0.0.1.
    if not resolvers or any(it.startswith("127.") or it == "::1" for it in resolvers):
        yield (
            f"by {file_of(instance)}, {name} would ask this host's resolver, outside its tunnel; "
            f"{fix}"
        )
    elif is_left_to_us(instance) and (
        large := [it for it in resolvers if it.lower().startswith(LARGE_PROVIDERS)]
    ):
        yield f"{name} would show its lookups to the public resolver {large[0]}; {fix}"
    elif filtered := [it for it in resolvers if is_filtered(it, gateway)]:
        yield (
            f"{instance.tunnel_gateway} keeps {name} from the resolver {filtered[0]}; add that to "
            f"its tunic_gateway_resolvers, or {fix}"
        )
