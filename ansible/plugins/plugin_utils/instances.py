"""From a host's settings and addresses to its instances, with nothing left open."""

import base64
import hashlib
import ipaddress
import itertools
import re
from dataclasses import dataclass, field

from ..module_utils.node import NAME
from ..module_utils.system import FleetError, Json
from .records import Records
from .settings import require_form

FIRST_PORTS = {"or_port": 9001, "dir_port": 9030, "metrics_port": 33300, "tunnel_port": 51821}
FIRST_PORTS["ext_or_port"] = 33500
OBFS4 = {"name": "obfs4", "command": "/usr/bin/obfs4proxy"}
# An enclave in a tunnel refuses these only as it starts, which is too late for a plan.
LEAVE_THE_TUNNEL = r"(?i)(https?|socks[45]|tcp)proxy|(client|server)transportplugin|extorport"
NOTICE_PORT = 80
NICKNAME_LENGTH = 19


def require_onion_address(what: str, address: str) -> None:
    require_form(what, address, r"[a-z2-7]{55}d\.onion", "an address that ends in .onion")
    decoded = base64.b32decode(address.removesuffix(".onion").upper())
    digest = hashlib.sha3_256(b".onion checksum" + decoded[:32] + decoded[34:]).digest()
    if digest[:2] != decoded[32:34]:
        raise FleetError(f"{what} {address} has a typing error; copy it again")


@dataclass
class Instance:
    """The keys of `tunic_instances`."""

    name: str
    role: str = "relay"
    nickname: str = ""
    contact: str = ""
    address: str = ""
    public_address: str = ""
    ipv6: bool = True
    address6: str | None = None
    or_port: int = 0
    public_or_port: int = 0
    dir_port: int = 0
    metrics_port: int = 0
    obfs4_port: int = 0
    transport: Json = field(default_factory=dict)
    ext_or_port: int = 0
    exit: bool = False
    exit_policy: list[str] = field(default_factory=list)
    exit_addresses: list[str] = field(default_factory=list)
    ipv6_exit: bool = True
    family: str = ""
    standby: bool = True
    standby_host: str | None = None
    options: Json = field(default_factory=dict)
    cpus: str | None = None
    services: list[Json] = field(default_factory=list)
    replaces: str | None = None
    offline_keys: str | None = None
    tunnel_gateway: str = ""
    tunnel_port: int = 0
    tunnel_stack: str = "smoltcp"
    tunnel_mtu: int = 1420
    web: Json = field(default_factory=dict)
    acme_email: str = ""
    acme_server: str = ""
    acme_webroot: str = ""
    acme_options: list[str] = field(default_factory=list)

    @property
    def is_server(self) -> bool:
        """Whether it has an ORPort."""
        return self.role not in ("onion", "web", "tls")

    @property
    def addresses(self) -> list[str]:
        return [address for address in (self.address, self.address6) if address]

    @property
    def public_port(self) -> int:
        """Where others reach it, at its public address."""
        return int(self.web["port"]) if self.web else self.public_or_port

    @property
    def is_published(self) -> bool:
        """Whether it has a place in the consensus, and shows its evidence to anyone."""
        return self.role in ("relay", "authority")

    @property
    def transport_address(self) -> str:
        """Where its transport listens."""
        return str(self.transport.get("address") or self.address)

    def listeners(self) -> list[tuple[str, int]]:
        ports = (self.or_port, self.dir_port, self.web["port"] if self.role == "web" else 0)
        pairs = [(address, port) for address in self.addresses for port in ports]
        pairs += [(self.transport_address, self.transport.get("port", 0))]
        pairs += [("127.0.0.1", self.metrics_port), ("127.0.0.1", self.ext_or_port)]
        return [(address, port) for address, port in pairs if port]


def default_name(host: str) -> str:
    """The first label of a host's name, or all of an address."""
    is_address = re.fullmatch(r"[0-9.]+|.*:.*", host)
    stem = host if is_address else host.split(".")[0]
    return re.sub(r"[^a-z0-9]+", "-", stem.lower()).strip("-")[:19]


def parse_address(what: str, text: str, version: int | None = None) -> str:
    try:
        address = ipaddress.ip_address(text.strip().strip("[]"))
    except ValueError:
        address = None
    if address is None or version not in (None, address.version) or "%" in text:
        raise FleetError(f"{what} is {text!r}, which is not an IPv{version or ''} address")
    return str(address)


def check_tunnel(instance: Instance) -> None:
    """With secureTCP, an instance's addresses are its gateway's to route, and not the host's."""
    name = instance.name
    if not instance.address:
        raise FleetError(f"{name} needs an address from the networks of {instance.tunnel_gateway}")
    instance.address = parse_address(f"{name}'s address", instance.address, 4)
    public = instance.public_address or instance.address
    instance.public_address = parse_address(f"{name}'s public_address", public, 4)
    six = instance.address6 if instance.ipv6 else None
    instance.address6 = six and parse_address(f"{name}'s address6", six, 6)
    if instance.transport or instance.exit_addresses:
        raise FleetError(
            f"{name} is in a tunnel, so it can have no obfs4_port, transport or exit_addresses"
        )
    for option, value in instance.options.items():
        if value and re.fullmatch(LEAVE_THE_TUNNEL, str(option)):
            raise FleetError(f"{name}'s option {option} would lead out of its tunnel; drop it")
    if instance.tunnel_stack == "mtcp" and instance.address6:
        raise FleetError(f"{name} has an address6, and mtcp has no IPv6; use smoltcp")
    if not 1280 <= instance.tunnel_mtu <= 1420 or not 0 <= instance.tunnel_port < 65536:
        raise FleetError(f"{name} needs a tunnel_mtu from 1280 to 1420, and a real tunnel_port")


def choose_transport(instance: Instance) -> None:
    """Its values go into a unit's environment, where each must stay one value."""
    name = instance.name
    if instance.role != "bridge":
        what = "an obfs4_port" if instance.obfs4_port else "a transport"
        raise FleetError(f"{name} has {what}, but not the role bridge")
    if instance.obfs4_port and instance.transport:
        raise FleetError(f"{name} has both obfs4_port and transport; a bridge runs one")
    given = instance.transport = dict(instance.transport or OBFS4 | {"port": instance.obfs4_port})
    require_form(f"{name}'s transport", given["name"], r"[A-Za-z_][A-Za-z0-9_]*", "one word")
    words = "an absolute path and plain words"
    require_form(f"the command of {name}'s transport", given["command"], r"/[\w/.,:=@+ -]+", words)
    for key, value in (given.get("options") or {}).items():
        words = "a word, and ASCII without spaces or single quotes"
        require_form(
            f"an option of {name}'s transport", f"{key}={value}", r"[\w-]+=[!-&(-~]*", words
        )
    if given.get("address"):
        given["address"] = parse_address(f"the address of {name}'s transport", given["address"], 4)


@dataclass
class Resolver:
    host: str
    settings: Json
    # What the host has, in its order of preference.
    addresses: list[str]
    group: list[str]
    records: Records
    is_private_network: bool
    warnings: list[str] = field(default_factory=list)

    def resolve(self) -> list[Instance]:
        entries = self.settings["instances"]
        entries = self.generate() if entries is None else entries
        entries = [{k: v for k, v in entry.items() if v is not None} for entry in entries]
        instances = [self.inherit(entry) for entry in entries]
        for instance in instances:
            self.check(instance)
            self.check_standby(instance)
            if instance.is_server:
                self.choose_nickname(instance)
            if instance.tunnel_gateway:
                check_tunnel(instance)
            elif instance.role != "onion":
                self.choose_addresses(instance)
        self.choose_ports(instances, entries)
        return instances

    def usable(self, version: int) -> list[str]:
        parsed = [ipaddress.ip_address(address) for address in self.addresses]
        if version == 6:
            # The kernel lists these newest first, and that order can change with a reboot.
            parsed.sort(key=int)
        behind_nat = version == 4 and self.settings["public_address"]
        return [
            str(address)
            for address in parsed
            if address.version == version
            and (address.is_global or self.is_private_network or behind_nat)
            and str(address) not in (self.settings["exit_addresses"] or [])
        ]

    def generate(self) -> list[Json]:
        stem, entries = default_name(self.host), []
        found = [] if self.settings["address"] else self.usable(4)
        for nth in range(max(1, min(len(found), self.settings["max_addresses"]))):
            for number in range(1, self.settings["relays_per_address"] + 1):
                suffix = f"-{nth + 1}-{number}" if nth else f"-{number}" if number > 1 else ""
                entries.append({"name": stem + suffix, "address": found[nth] if nth else None})
        return entries

    def inherit(self, entry: Json) -> Instance:
        names = Instance.__dataclass_fields__.keys() - FIRST_PORTS.keys()
        shared = {name: v for name in names if (v := self.settings.get(name)) is not None}
        options = shared.get("options", {}) | entry.get("options", {})
        instance = Instance(**shared | entry | {"options": options})
        if instance.role != "relay" and entry.get("exit"):
            raise FleetError(f"{instance.name} has the role {instance.role}, and cannot be an exit")
        instance.exit &= instance.role == "relay"
        if instance.role == "tls":
            if entry.get("tunnel_gateway"):
                raise FleetError(f"{instance.name} has the role tls, and so no network to tunnel")
            instance.tunnel_gateway = ""
        instance.tunnel_port = instance.tunnel_port if instance.tunnel_gateway else 0
        # A family would tie a bridge to public relays.
        instance.family = instance.family if instance.is_published else ""
        return instance

    def check(self, instance: Instance) -> None:
        name = instance.name
        words = "up to 25 small letters, digits, - and _"
        require_form("an instance's name", name, NAME, words)
        require_form(f"{name}'s family", instance.family, r"[A-Za-z0-9_-]*", "letters and digits")
        require_form(f"{name}'s cpus", instance.cpus, r"[0-9][0-9, -]*", "a list such as 0-3,8")
        if bool(instance.web) != (instance.role in ("web", "tls")):
            raise FleetError(
                f"{name}: the role web needs `web`, as tls does, and no other takes it"
            )
        if instance.web and (instance.replaces or not 0 < instance.web["port"] < 65536):
            raise FleetError(f"{name} must have a port from 1 to 65535, and replace no tor")
        if bool(instance.services) != (instance.role == "onion"):
            raise FleetError(f"{name}: the role onion needs `services`, and no other takes them")
        if instance.obfs4_port or instance.transport:
            choose_transport(instance)
        for service in instance.services:
            file_name = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
            require_form(f"a service of {name}", service["name"], file_name, "a plain file name")
            if service["clients"] and service.get("public"):
                raise FleetError(f"{name}'s service {service['name']} has both clients and public")
            for address in service.get("onionbalance") or []:
                require_onion_address(f"{name}'s OnionBalance front end", address)
                if service["clients"]:
                    raise FleetError(f"{name}: OnionBalance cannot front a service with clients")
            for client, key in (service["clients"] or {}).items():
                require_form(f"a client of {name}", str(client), file_name, "a plain file name")
                form = "descriptor:x25519:[A-Za-z2-7]{52}"
                require_form(f"{client}'s key", str(key).strip(), form, "descriptor:x25519:KEY")

    def choose_nickname(self, instance: Instance) -> None:
        given = instance.nickname
        instance.nickname = re.sub("[^A-Za-z0-9]", "", given or instance.name)[:NICKNAME_LENGTH]
        if not instance.nickname:
            raise FleetError(f"{instance.name}'s nickname {given!r} has no letter or digit")
        if given and given != instance.nickname:
            self.warnings.append(
                f"{instance.name}'s nickname is {instance.nickname}, as tor allows only "
                f"{NICKNAME_LENGTH} letters and digits"
            )

    def own_address(self, what: str, text: str, version: int | None) -> str:
        address = parse_address(what, text, version)
        if address not in self.addresses:
            raise FleetError(
                f"{what} is {address}, but this host has only {', '.join(self.addresses)}; "
                "behind NAT, give the outer address as public_address"
            )
        return address

    def choose_addresses(self, instance: Instance) -> None:
        name, record = instance.name, self.records.get(instance.name)
        usable = self.usable(4)
        if instance.public_address:
            usable += [a for a in self.addresses if ":" not in a and a not in usable]
        if not instance.address and not usable:
            raise FleetError(
                f"this host has no public IPv4 address for {name}; behind NAT, set "
                "tunic_public_address to the address that is forwarded to it"
            )
        if not instance.address:
            instance.address = str(record.address if record and record.address in usable else "")
        instance.address = self.own_address(f"{name}'s address", instance.address or usable[0], 4)
        public = instance.public_address or instance.address
        instance.public_address = parse_address(f"{name}'s public_address", public, 4)
        if instance.address6:
            instance.address6 = self.own_address(f"{name}'s address6", instance.address6, 6)
        elif instance.address in usable:
            instance.address6 = dict(zip(usable, self.usable(6), strict=False)).get(
                instance.address
            )
        instance.address6 = instance.address6 if instance.ipv6 else None
        instance.exit_addresses = [
            self.own_address(f"{name}'s exit address", a, None) for a in instance.exit_addresses
        ]

    def check_standby(self, instance: Instance) -> None:
        others = [host for host in self.group if host != self.host]
        if instance.standby_host not in (None, *others):
            raise FleetError(
                f"{instance.name}'s standby_host {instance.standby_host} must be another host of "
                "the group tunic"
            )

    def choose_ports(self, instances: list[Instance], entries: list[Json]) -> None:
        """Ports that are given come first, then those on record, then the lowest free ones."""
        open_ports = [
            (instance, kind)
            for instance, entry in zip(instances, entries, strict=True)
            for kind, is_needed in [
                ("or_port", instance.is_server),
                ("dir_port", instance.role == "authority"),
                ("metrics_port", not instance.web),
                ("tunnel_port", instance.tunnel_gateway),
                ("ext_or_port", instance.transport),
            ]
            if is_needed and not entry.get(kind)
        ]

        def is_free(instance: Instance, kind: str, port: int) -> bool:
            if kind == "tunnel_port":
                others = [r for r in self.records.running_on(self.host) if r.name != instance.name]
                held = [r.ports.get(kind) for r in others] + [i.tunnel_port for i in instances]
                return port not in held
            address = "127.0.0.1" if kind in ("metrics_port", "ext_or_port") else instance.address
            return all((address, port) not in other.listeners() for other in instances)

        for instance, kind in open_ports:
            record = self.records.get(instance.name)
            port = record.ports.get(kind) if record and not self.settings.get(kind) else None
            if port and is_free(instance, kind, port):
                setattr(instance, kind, port)
        for instance, kind in open_ports:
            ports = itertools.count(self.settings.get(kind) or FIRST_PORTS[kind])
            if not getattr(instance, kind):
                setattr(instance, kind, next(p for p in ports if is_free(instance, kind, p)))

        for instance, entry in zip(instances, entries, strict=True):
            instance.public_or_port = instance.public_or_port or instance.or_port
            has_notice = instance.exit and self.settings["exit_notice"] and "dir_port" not in entry
            if has_notice and is_free(instance, "dir_port", NOTICE_PORT):
                instance.dir_port = NOTICE_PORT
