"""Where an exit sends its users' lookups.

A host's resolv.conf often leads to a large provider, directly or through a stub that hides where
it forwards. So an exit asks a recursive resolver on its own host, unless the inventory says where.
"""

from collections.abc import Iterator

from ..module_utils.system import Json
from .instances import Instance

OPTION = "ServerDNSResolvConfFile"
FILE = "local-resolver.conf"
LOCAL_ADDRESS, PORT = "127.0.0.1", 53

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


def needs_unbound(instances: list[Instance], listeners: list[Json]) -> bool:
    """Whether an exit would ask a local resolver, and the host runs none."""
    addresses = {listener["address"] for listener in listeners if listener["port"] == PORT}
    return any(map(asks_locally, instances)) and not addresses & {LOCAL_ADDRESS, "0.0.0.0", "::"}


def tunnel_problems(instance: Instance, resolvers: list[str]) -> Iterator[str]:
    """An exit in a tunnel goes by the host's `resolvers`, which must suit it."""
    chosen = chosen_file(instance)
    if not instance.exit or chosen not in (None, "/etc/resolv.conf"):
        return
    fix = f"set the option {OPTION} to a file on the host that names one beyond the gateway"
    # With none listed, tor asks 127.0.0.1.
    if not resolvers or any(it.startswith("127.") or it == "::1" for it in resolvers):
        yield f"{instance.name} would ask this host's resolver, outside its tunnel; {fix}"
    elif not chosen and (
        large := [it for it in resolvers if it.lower().startswith(LARGE_PROVIDERS)]
    ):
        yield f"{instance.name} would show its lookups to the public resolver {large[0]}; {fix}"
