"""secureTCP in the inventory: a host's forwarder, a gateway, and the instances between them."""

import ipaddress
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..module_utils.node import FORWARDER_SOCKET
from ..module_utils.system import FleetError, Json
from ..module_utils.text import toml
from .instances import Instance, parse_address
from .records import Records
from .settings import require_form

PCI_ADDRESS = r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"


@dataclass
class Gateway:
    address: str
    port: int
    networks: list[str]
    resolvers: list[str]
    reachable: list[str]

    def routes(self, address: str) -> bool:
        return any(ipaddress.ip_address(address) in ipaddress.ip_network(n) for n in self.networks)


@dataclass
class Forwarder:
    # With its prefix length.
    address: str
    router: str | None
    interface: str | None
    pci: str | None
    cpu: int

    def is_beside(self, address: str) -> bool:
        return ipaddress.ip_address(address) in ipaddress.ip_interface(self.address).network


def gateway_in(settings: Json) -> Gateway | None:
    if not settings["gateway_address"]:
        return None
    address = parse_address("tunic_gateway_address", settings["gateway_address"], 4)
    if not 0 < settings["gateway_port"] < 65536:
        raise FleetError(f"tunic_gateway_port is {settings['gateway_port']}, which is no port")
    networks = prefixes("tunic_gateway_networks", settings["gateway_networks"])
    if not networks:
        raise FleetError("tunic_gateway_networks must list prefixes, but none is given")
    given = settings["gateway_resolvers"]
    resolvers = [parse_address("one of tunic_gateway_resolvers", text) for text in given or []]
    reachable = prefixes("tunic_gateway_reachable", settings["gateway_reachable"])
    port = settings["gateway_port"]
    return Gateway(address, port, networks, [address] if given is None else resolvers, reachable)


def prefixes(variable: str, texts: list[str] | None) -> list[str]:
    try:
        if any("%" in text for text in texts or []):
            raise ValueError("one has a zone")
        return sorted({str(ipaddress.ip_network(text.strip())) for text in texts or []})
    except ValueError as error:
        raise FleetError(
            f"{variable} must list prefixes such as 203.0.113.0/28, but {error}"
        ) from error


def forwarder_in(settings: Json) -> Forwarder | None:
    text, router = settings["forwarder_address"], settings["forwarder_router"]
    if not text:
        return None
    address, _, length = text.strip().partition("/")
    form = "an IPv4 address and its prefix length, such as 192.0.2.2/24"
    require_form("tunic_forwarder_address", text.strip(), r"[0-9.]+/([1-9]|[12][0-9]|3[0-2])", form)
    interface, pci = settings["forwarder_interface"], settings["forwarder_pci"]
    require_form("tunic_forwarder_interface", interface, r"[A-Za-z0-9_.-]{1,15}", "such as eth1")
    require_form("tunic_forwarder_pci", pci, PCI_ADDRESS, "such as 0000:03:00.0, in quotes")
    if bool(interface) == bool(pci):
        raise FleetError("set one of tunic_forwarder_interface and tunic_forwarder_pci")
    for package in settings["forwarder_drivers"]:
        require_form("one of tunic_forwarder_drivers", package, "librte-[a-z0-9-]+", "librte-…")
    forwarder = Forwarder(
        f"{parse_address('tunic_forwarder_address', address, 4)}/{length}",
        router and parse_address("tunic_forwarder_router", router, 4),
        interface,
        pci,
        settings["forwarder_cpu"],
    )
    if forwarder.router and not forwarder.is_beside(forwarder.router):
        raise FleetError(f"tunic_forwarder_router {router} is outside {forwarder.address}")
    return forwarder


def host_problems(
    gateway: Gateway | None, forwarder: Forwarder | None, host: Json
) -> Iterator[str]:
    """Holds both against the host's survey."""
    for address in [gateway.address, *host["addresses"]] if gateway else []:
        if gateway and gateway.routes(address):
            yield f"tunic_gateway_networks holds the gateway's own {address}, and would cut it off"
    if not forwarder:
        return
    if forwarder.address.split("/")[0] in host["addresses"]:
        yield f"the kernel has {forwarder.address}; give the forwarder an address of its own"
    if forwarder.interface not in (None, *host["interfaces"]):
        yield f"this host has no interface {forwarder.interface} that is up"
    if forwarder.pci not in (None, *host["vfio_devices"]):
        pci = forwarder.pci
        yield f"{pci} is not bound to vfio-pci; run `driverctl set-override {pci} vfio-pci`"
    if forwarder.cpu not in host["cpus"]:
        yield f"this host has no CPU {forwarder.cpu} for tunic_forwarder_cpu"


def instance_problems(
    instance: Instance, forwarder: Forwarder | None, gateway: Gateway | None
) -> Iterator[str]:
    name, host = instance.name, instance.tunnel_gateway
    if not gateway:
        yield f"{name}'s tunnel_gateway {host} must be a host with tunic_gateway_address"
    elif not forwarder:
        yield f"{name} has a tunnel_gateway, so its host needs tunic_forwarder_address"
    elif not forwarder.router and not forwarder.is_beside(gateway.address):
        yield f"{host} is outside {forwarder.address}; set tunic_forwarder_router"
    elif gateway.routes(forwarder.address.split("/")[0]):
        yield (
            f"the tunic_gateway_networks of {host} hold the forwarder's {forwarder.address}, so "
            "the tunnel would be routed into itself; give the forwarder an address outside them"
        )
    for address in instance.addresses:
        if gateway and not gateway.routes(address):
            yield f"{name}'s address {address} is outside the tunic_gateway_networks of {host}"


def policy_problems(instance: Instance, policy: Json, gateway: Json | None) -> Iterator[str]:
    """The node would stop under a policy whose demand it does not meet. `gateway` is on record."""
    terms, name, version = policy.get("tunnel"), instance.name, policy["version"]
    if not terms or instance.role not in terms["roles"]:
        return
    if not instance.tunnel_gateway:
        yield (
            f"policy version {version} demands a tunnel in the {instance.role} role; "
            f"give {name} a tunnel_gateway"
        )
    elif terms["gateways"] and not gateway:
        yield (
            f"policy version {version} lists gateways, and {instance.tunnel_gateway} has no key "
            f"yet; deploy it alone, and list its key, before you deploy {name}"
        )
    elif terms["gateways"] and gateway and gateway["public_key"] not in terms["gateways"]:
        yield (
            f"policy version {version} does not list {name}'s gateway {instance.tunnel_gateway}; "
            f"add {gateway['public_key']} to tunnel.gateways, or choose another tunnel_gateway"
        )


def roll_problems(host: str, records: Records, absent: set[str]) -> Iterator[str]:
    """A roll needs the gateways after it has stopped the nodes, so none may be `absent`."""
    own = [record for record in records.all() if record.host == host]
    needed = {gateway for record in own for gateway in record.listed_at}
    needed |= {r.tunnel["gateway"] for r in own if r.tunnel and not r.removed}
    for gateway in sorted(needed & absent):
        yield f"the gateway {gateway} is down or outside --limit; a roll needs it in the play"


def clashes(
    host: str, instances: list[Instance], records: Records, listed: Iterable[tuple[str, str]]
) -> Iterator[str]:
    """An inner address or an outer port belongs to one node: one `listed`, or one on record."""
    holders = [(name, parse_address(f"{name}'s address", address)) for name, address in listed]
    running = [record for record in records.all() if not record.removed]
    holders += [(r.name, address) for r in running for address in r.tunnel.get("addresses", [])]
    ports = {r.name: r.ports.get("tunnel_port") for r in records.running_on(host)}
    ports |= {instance.name: instance.tunnel_port for instance in instances}
    for instance in (instance for instance in instances if instance.tunnel_gateway):
        name, own = instance.name, instance.addresses
        for other, address in sorted(set(holders)):
            if other != name and address in own:
                yield f"{name} needs {address}, which {other} has; move or remove that one first"
        for other, port in ports.items():
            if other != name and port == instance.tunnel_port:
                yield f"{name} needs the tunnel_port {port}, as {other} does; choose another"


def settings_of(instance: Instance, gateway: Json | None) -> str:
    """The instance's tunnel.toml, for the gateway with that `public_key` and `endpoint`."""
    forwarder = {"socket": str(FORWARDER_SOCKET), "port": instance.tunnel_port}
    own = {"addresses": instance.addresses, "mtu": instance.tunnel_mtu}
    return toml(own | {"stack": instance.tunnel_stack, "gateway": gateway, "forwarder": forwarder})
