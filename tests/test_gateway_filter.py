"""The gateway's filter, on the kernel's nftables. Every address is a stand-in in a namespace.

node -- WireGuard -- gateway -- uplink -- outside
                        `------ lan ----- private networks
"""

import contextlib
import socket
import subprocess
import sys

import pytest
from harness.collection import COLLECTION
from harness.namespace import Namespace
from harness.tunnel import GATEWAY_PORT, WireGuard, require

FILTER = [sys.executable, COLLECTION / "roles/gateway/files/tunic-gateway-filter.py"]
BOTH = ["--forward=ipv4", "--forward=ipv6"]

NODE = ["203.0.113.1", "2001:db8:7::1"]
OWN = ["198.51.100.1", "2001:db8:1::1"]
OUTSIDE = ["198.51.100.2", "2001:db8:1::2"]
PRIVATE = ["10.9.0.2", "fd09::2", "172.31.0.2", "192.168.9.2", "100.127.0.2", "169.254.9.2"]
RESOLVERS = [OWN[0], *PRIVATE[:2]]
SERVICE, DNS = 8080, 53

OTHERS_RULES = """
table inet filter {
  chain forward { type filter hook forward priority filter; tcp dport 53 reject with tcp reset; }
}
"""


class Tunic0(WireGuard):
    interface = "tunic0"


def join(left, name, right, *pairs):
    left.ip(f"link add {name} type veth peer {name} netns {right.pid}")
    for side, addresses in zip((left, right), zip(*pairs, strict=True), strict=True):
        # A link-local address would be useless for its first second.
        side.ip(
            f"link set {name} addrgenmode none",
            f"address add fe80::{side.pid:x}/64 dev {name} nodad",
        )
        sized = [f"{it}/64 nodad" if ":" in it else f"{it}/24" for it in addresses]
        side.ip(*(f"address add dev {name} {it}" for it in sized), f"link set {name} up")


class Site:
    def __init__(self, stack, folder):
        require("nft")
        self.stack, self.listeners = stack, {}
        self.gateway = gateway = Namespace(stack, own_run=True)
        self.node = Namespace(stack, beside=gateway, own_run=True)
        self.outside, self.lan = (Namespace(stack, beside=gateway) for _ in range(2))
        join(gateway, "wire", self.node, ("192.0.2.1", "192.0.2.2"))
        join(gateway, "uplink", self.outside, *zip(OWN, OUTSIDE, strict=True))
        join(gateway, "lan", self.lan, *((f"{it[:-1]}1", it) for it in PRIVATE))
        self.outside.ip(*(f"route add default via {it}" for it in OWN))
        self.lan.ip(*(f"route add default via {it[:-1]}1" for it in PRIVATE[:2]))

        ours = Tunic0(gateway, folder / "gateway.log", f"192.0.2.1:{GATEWAY_PORT}")
        theirs = WireGuard(self.node, folder / "node.log", f"192.0.2.2:{GATEWAY_PORT}", *NODE)
        ours.add_peer(theirs.public_key, *NODE, endpoint=theirs.endpoint)
        theirs.add_peer(ours.public_key, "0.0.0.0/0", "::/0", endpoint=ours.endpoint)
        gateway.ip(*(f"route add {it} dev tunic0" for it in NODE))
        self.node.ip("route add 0.0.0.0/0 dev wg0", "route add ::/0 dev wg0")
        places = {self.node: NODE, gateway: OWN, self.outside: OUTSIDE, self.lan: PRIVATE}
        self.owners = {it: place for place, addresses in places.items() for it in addresses}

    @contextlib.contextmanager
    def filtering(self, *options):
        process = self.gateway.spawn([*FILTER, *options], stdout=subprocess.PIPE)
        assert process.stdout.readline() == b"Forwarding for tunic0.\n"
        yield process
        if process.poll() is None:
            process.terminate()
            assert process.wait(60) == 0

    def bound(self, address, port, kind):
        made = self.owners[address].socket(
            socket.AF_INET6 if ":" in address else socket.AF_INET, kind
        )
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made.bind((address, port))
        made.settimeout(60)
        return made

    def connects(self, source, address, port=SERVICE):
        """Only a refusal counts as no."""
        with self.bound(address, port, socket.SOCK_STREAM) as listener:
            listener.listen()
            try:
                source.connect((address, port)).close()
            except ConnectionRefusedError:
                return False
            listener.accept()[0].close()
            return True

    def delivers(self, source, address, port=SERVICE, witness=OUTSIDE):
        """Whether a datagram has arrived by the time that a later one has reached the witness."""
        witness = witness[":" in address]
        with (
            self.bound(address, port, socket.SOCK_DGRAM) as server,
            self.bound(witness, 9, socket.SOCK_DGRAM) as later,
        ):
            for place in (address, port), (witness, 9):
                with source.connect(place, socket.SOCK_DGRAM) as client:
                    client.send(b"?")
            later.recv(1)
            server.settimeout(0.1)
            with contextlib.suppress(TimeoutError):
                return server.recv(1) == b"?"
            return False

    def sysctl(self, *settings):
        self.gateway.run("sysctl", "--write", *(f"net.{it}" for it in settings))

    def state(self):
        switches = self.gateway.run("sysctl", "--all", "--pattern", r"^net\.ipv[46]\.(conf|ip_)")
        return [*switches.splitlines(), self.gateway.run("nft", "list", "ruleset")]


@pytest.fixture
def site(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Site(stack, tmp_path)


@pytest.mark.parametrize("is_router", [False, True])
def test_a_node_reaches_the_outside_and_its_resolvers_and_nothing_else(site, is_router):
    everything = {(it, port) for it in OWN + PRIVATE + OUTSIDE for port in (SERVICE, DNS)}
    if is_router:
        site.sysctl("ipv4.ip_forward=1", "ipv6.conf.all.forwarding=1")
        assert all(site.connects(site.node, *place) for place in everything)
    allowed = {(it, DNS) for it in RESOLVERS + OUTSIDE} | {(it, SERVICE) for it in OUTSIDE}
    with site.filtering(*BOTH, *(f"--resolver={it}" for it in RESOLVERS)):
        for reaches in site.connects, site.delivers:
            assert {place for place in everything if reaches(site.node, *place)} == allowed
        for client in site.outside, site.lan, site.gateway:
            assert all(site.connects(client, it) for it in NODE)
        assert all(site.connects(site.outside, it) for it in OWN)
        for address in PRIVATE[:2]:
            assert site.delivers(site.outside, address, witness=NODE) == is_router


def test_a_prefix_can_be_opened(site):
    with site.filtering(*BOTH, "--reachable=10.9.0.0/24"):
        assert [it for it in OWN + PRIVATE if site.connects(site.node, it)] == ["10.9.0.2"]


def test_the_filter_outlasts_a_firewalls_reload_and_opens_nothing_that_it_closes(site):
    with site.filtering(*BOTH):
        site.gateway.run("nft", "-f", "-", input=f"flush ruleset\n{OTHERS_RULES}")
        assert not site.connects(site.node, PRIVATE[0])
        assert site.connects(site.node, OUTSIDE[0])
        assert not site.connects(site.node, OUTSIDE[0], DNS)


@pytest.mark.parametrize(
    "settings",
    [
        ["ipv4.conf.all.accept_redirects=0"],
        ["ipv4.conf.lan.forwarding=1", "ipv6.conf.lan.forwarding=1"],
        ["ipv4.ip_forward=1", "ipv4.conf.wire.forwarding=0", "ipv6.conf.all.forwarding=1"],
    ],
)
def test_a_stop_leaves_the_host_as_it_was(site, settings):
    site.sysctl(*settings)
    site.gateway.run("nft", "-f", "-", input=OTHERS_RULES)
    before = site.state()
    with site.filtering(*BOTH):
        assert site.state() != before
    assert site.state() == before
    with site.filtering(*BOTH) as process:
        process.kill()
        process.wait()
    site.gateway.run(*FILTER, "--restore")
    assert site.state() == before


def test_what_others_forward_goes_on(site):
    site.sysctl("ipv4.conf.lan.forwarding=1")
    with site.filtering(*BOTH):
        assert site.connects(site.lan, NODE[0]) and site.connects(site.node, OUTSIDE[0])
        assert site.delivers(site.lan, OUTSIDE[0], witness=NODE)
        site.sysctl("ipv4.ip_forward=1")
    assert site.connects(site.lan, OUTSIDE[0])


def test_an_interface_that_comes_later_forwards_only_meanwhile(site):
    switch = ["sysctl", "--values", "net.ipv4.conf.late.forwarding"]
    with site.filtering(*BOTH):
        site.gateway.ip("link add late type veth peer later")
        assert site.gateway.run(*switch) == "1\n"
    assert site.gateway.run(*switch) == "0\n"


def test_nothing_is_forwarded_if_the_rules_do_not_load(site):
    taken = "table inet tunic-gateway { chain input { type filter hook output priority 0; }; }"
    site.gateway.run("nft", taken)
    before = site.state()
    command = site.gateway.command([*FILTER, *BOTH])
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "the filter does not load" in done.stderr
    assert site.state() == before
