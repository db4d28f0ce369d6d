"""tor on secureTCP, admitted by `tunic gateway`, in a private network on the gateway's address."""

import contextlib
import http.server
import os
import random
import re
import select
import socket
import socketserver
import struct
import subprocess

import pytest
import stem
from harness import cells, emulator, processes
from harness.background import serving
from harness.cells import Circuit, Link
from harness.gateway import Gateway, wait_tunnel
from harness.impostor import Impostor
from harness.lab import Lab, demanding_tunnel
from harness.namespace import Unavailable
from harness.network import network
from harness.node import claims_in, evidence_in
from harness.tools import TUNIC, faketime, refusal, tunic, wait_for
from harness.tunnel import GATEWAY, tunnel

# Each stack's relay has an address of its own.
STACKS = {"smoltcp": "198.51.100.2", "mtcp": "198.51.100.3"}
BUILT = [stack for stack in STACKS if stack != "mtcp" or os.environ.get("MTCP_DIR")]
BODY = random.Random(0).randbytes(1 << 20)


class Web(http.server.BaseHTTPRequestHandler):
    """Answers with the caller's address and the body."""

    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + f"{self.client_address[0]} ".encode() + BODY)


class Dns(socketserver.DatagramRequestHandler):
    """Gives every name the gateway's IPv4 address."""

    def handle(self):
        query = self.rfile.read()
        question = query[12 : query.index(0, 12) + 5]
        self.server.askers.add(self.client_address[0])
        is_for_ipv4 = question[-4:-2] == b"\0\1"
        answer = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(GATEWAY)
        header = query[:2] + struct.pack("!5H", 0x8180, 1, is_for_ipv4, 0, 0)
        self.wfile.write(header + question + answer * is_for_ipv4)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """The forwarder and wireguard-go, in a namespace that the tests are in too."""
    with contextlib.ExitStack() as stack:
        try:
            made = stack.enter_context(tunnel(tmp_path_factory.mktemp("path"), together=True))
            stack.enter_context(made.host.entered())
        except Unavailable as cause:
            pytest.skip(str(cause))
        made.web = stack.enter_context(serving(http.server.ThreadingHTTPServer((GATEWAY, 80), Web)))
        made.dns = stack.enter_context(serving(socketserver.UDPServer((GATEWAY, 53), Dns)))
        made.dns.askers = set()
        yield made


def relay_in(lab, gateway, path, name, address, stack="smoltcp"):
    node = lab.node(name)
    resolver = node.dir / "resolv.conf"
    resolver.write_text(f"nameserver {GATEWAY}\n")
    lines = [
        re.sub(r"^(Address|ORPort) 127.0.0.1", rf"\1 {address}", x) for x in node.relay_lines()
    ]
    exits = ["ExitRelay 1", "ExitPolicy accept *:*", f"ServerDNSResolvConfFile {resolver}"]
    node.write_torrc([*lines, *exits, "NumCPUs 1"])
    node.address = address
    node.key = gateway.assign(node, address, socket=path.forwarder.socket, stack=stack)
    return node


@pytest.fixture(scope="module")
def net(path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("net")
    with network(folder, "--address", GATEWAY, "--authorities", 1, "--relays", 3) as net:
        net.gateway = Gateway(net, path.gateway, folder / "gateway")
        for stack in BUILT:
            net.nodes[stack] = relay_in(net, net.gateway, path, stack, STACKS[stack], stack)
        net.gateway.sync()
        for stack in BUILT:
            net[stack].start()
        yield net


@pytest.fixture(params=["smoltcp", pytest.param("mtcp", marks=pytest.mark.mtcp)])
def relay(request, net):
    net.wait_flag(net[request.param])
    return net[request.param]


def fetch_through(net, hops, url):
    """The answer to the client's request over exactly these hops."""
    client = net["client1"]
    with client.controller() as controller:
        controller.set_conf("__LeaveStreamsUnattached", "1")

        def build():
            with contextlib.suppress(stem.ControllerError):
                fingerprints = [hop.fingerprint for hop in hops]
                return controller.new_circuit(fingerprints, await_build=True, timeout=30)

        def waiting():
            return [it for it in controller.get_streams() if it.status in ("NEW", "DETACHED")]

        circuit = wait_for(build, "the circuit")
        proxy = ["--socks5-hostname", f"127.0.0.1:{client.socks_port}"]
        with subprocess.Popen(["curl", "-sf", "-m", "120", *proxy, url], stdout=-1) as curl:
            controller.attach_stream(wait_for(waiting, "the stream")[0].id, circuit)
            return curl.stdout.read()


def connections():
    """Each TCP socket of the kernel: its two ends, and who has it."""
    lines = subprocess.check_output(["ss", "-Htanp"], text=True).splitlines()
    return [
        (local, remote, "".join(rest)) for _, _, _, local, remote, *rest in map(str.split, lines)
    ]


def test_it_carries_circuits_on_links_that_it_accepts_and_that_it_opens(net, relay):
    hops = [relay, net["relay1"], net["relay2"]]
    assert fetch_through(net, hops, net.url) == net.file
    links = {(local, remote) for local, remote, _ in connections() if relay.address in remote}
    or_ports = {f"{GATEWAY}:{node.or_port}" for node in net.nodes.values()}
    assert any(remote == f"{relay.address}:{relay.or_port}" for _, remote in links)
    assert any(local in or_ports for local, _ in links)

    pids = processes.family(relay.pid)
    its_own = [local for local, _, who in connections() if any(f"pid={n}," in who for n in pids)]
    assert its_own and all(local.startswith("127.0.0.1:") for local in its_own), its_own


def test_as_an_exit_it_resolves_and_fetches_inside_the_tunnel(net, relay, path):
    answer = fetch_through(net, [net["relay1"], net["relay3"], relay], "http://inside.test/")
    assert answer == f"{relay.address} ".encode() + BODY
    assert relay.address in path.dns.askers


def test_its_log_does_not_name_a_peer_that_it_refuses(net, relay, tmp_path):
    impostor = Impostor(tmp_path, GATEWAY)
    circuit = Circuit(Link.open(relay.or_port, relay.address))
    circuit.ask_to_extend(impostor.or_port, impostor.identity, host=GATEWAY)
    link = impostor.accept()
    link.expect(cells.ATTEST)
    link.send(cells.ATTEST, cells.RELAY_EVIDENCE + os.urandom(5000))
    relay.wait_log("Refused a link: format")
    assert impostor.fingerprint not in relay.log


def test_anyone_can_see_that_it_is_in_the_tunnel(net, relay, path):
    report = net.verify("--relay", f"{relay.address}:{relay.or_port}")
    claimed = report["claims"]["tunnel"]
    assert (claimed["key"], claimed["gateway"]) == (relay.key, path.gateway.public_key)
    assert claimed["addresses"] == [relay.address]
    assert report["inbound"] == {"in_tunnel": True, "outside": []}
    metrics = wait_tunnel(relay)
    counts = re.findall(r"(?m)^(?:tunic_tunnel_stack_|tunic_links_)\S+ (\d+)$", metrics)
    assert len(counts) == 7 and all(int(count) % 16 == 0 for count in counts)


def test_it_outlasts_a_reload_and_a_restart_of_the_forwarder(net, relay, path):
    tunic("reload", relay.dir)
    settings = relay.dir / "tunnel.toml"
    before = settings.read_text()
    settings.write_text(f"mtu = 1280\n{before}")
    assert "needs a restart" in refusal("reload", relay.dir)
    settings.write_text(before)

    torrc = relay.dir / "torrc"
    before = torrc.read_text()
    torrc.write_text(f"{before}\nSocks5Proxy 127.0.0.1:9\nORPort 127.0.0.1:9 NoAdvertise\n")
    said = refusal("reload", relay.dir)
    assert all(f"{option} is refused: on secureTCP" in said for option in ["Socks5Proxy", "ORPort"])
    torrc.write_text(before)

    since = len(relay.log)
    path.forwarder.restart()
    relay.wait_log("attached to the forwarder again", since)
    answer = fetch_through(net, [net["relay3"], net["relay2"], relay], f"http://{GATEWAY}/")
    assert answer.endswith(BODY)


class Proxy(socketserver.BaseRequestHandler):
    """Passes a connection on, and so sees its headers."""

    def handle(self):
        with socket.create_connection(self.server.relay) as relay:
            other = {relay: self.request, self.request: relay}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)


def test_a_relay_behind_a_proxy_is_not_said_to_run_in_its_tunnel(path, tmp_path):
    with contextlib.ExitStack() as stack:
        lab = stack.enter_context(contextlib.closing(Lab.create(tmp_path / "lab")))
        gateway = Gateway(lab, path.gateway, tmp_path / "gateway")
        node = relay_in(lab, gateway, path, "proxied", "198.51.100.8")
        gateway.sync()
        wait_tunnel(node.start())
        proxy = stack.enter_context(serving(socketserver.TCPServer((GATEWAY, 0), Proxy)))
        proxy.relay = node.address, node.or_port
        inner, outer = (f"{ip}:{port}" for ip, port in [proxy.relay, proxy.server_address])

        def shown(*subject):
            return tunic("verify", "--policy", lab.policy, "--root", lab.root, *subject).stdout

        def assert_outside(address):
            said = shown("--relay", address)
            assert "runs in tunnel" not in said and f"outside tunnel     {GATEWAY}\n" in said
            inbound = lab.verify("--relay", address)["inbound"]
            assert inbound == {"in_tunnel": False, "outside": [GATEWAY]}

        wait_for(lambda: "runs in tunnel" in shown("--relay", inner), "its descriptor")
        assert_outside(outer)
        said = shown("--evidence", node.dir / "output/evidence")
        assert "runs in tunnel" not in said and f"sends by tunnel    {node.key}" in said

        # It tells the world of the proxy, and the verifier of its inner address.
        node.stop()
        torrc = (node.dir / "torrc").read_text().splitlines()
        kept = [line for line in torrc if not line.startswith(("Address ", "ORPort "))]
        ports = [f"ORPort {inner} NoAdvertise", f"ORPort {outer} NoListen"]
        node.write_torrc([*kept, f"Address {GATEWAY}", *ports])
        wait_tunnel(node.start())
        wait_for(lambda: "outside tunnel" in shown("--relay", inner), "its descriptor")
        assert_outside(inner)
        node.stop()


def test_a_node_gets_a_session_once_admitted_and_times_it_by_the_trusted_clock(
    path, machine, tmp_path
):
    with contextlib.closing(Lab.create(tmp_path / "lab")) as lab:
        lab.sign(machine.terms(max_outage=120))
        gateway = Gateway(lab, path.gateway, tmp_path / "gateway")
        node = relay_in(lab, gateway, path, "timed", "198.51.100.9").start()
        sent = {"port": node.or_port, "direction": "out"}
        wait_for(lambda: path.forwarder.metric("packets_total", **sent), "its first handshake")
        wait_tunnel(node, up=False)
        gateway.sync()
        wait_tunnel(node)

        # By the host's clock, the session would last for three minutes.
        gateway.nodes.clear()
        gateway.sync()
        machine.pass_time(600)
        wait_tunnel(node, up=False, timeout=100)
        node.stop()


def test_a_node_serves_under_a_policy_that_lists_its_gateway_and_no_other(path, lab, tmp_path):
    lab.sign(demanding_tunnel("relay", path.gateway.public_key))
    gateway = Gateway(lab, path.gateway, tmp_path / "gateway")
    node = relay_in(lab, gateway, path, "demanded", "198.51.100.12")
    gateway.sync()
    wait_tunnel(node.start())
    wait_for(lambda: lab.verify("--relay", f"{node.address}:{node.or_port}")["ok"], "its evidence")

    lab.sign(lambda draft: draft.replace(path.gateway.public_key, "A" * 43 + "="))
    assert node.process.wait(60) != 0
    assert "does not list the gateway" in refusal("run", node.dir)


def test_a_node_is_still_carried_after_a_microcode_update(path, lab, tmp_path):
    gateway = Gateway(lab, path.gateway, tmp_path / "gateway")
    node = relay_in(lab, gateway, path, "updated", "198.51.100.10")
    gateway.sync()
    born = claims_in(evidence_in(gateway.dir / node.name))["tunnel_offer"]["origin"]

    lab.simulate("set-tcb", "--cpu", node.dir / "cpu.json", "--tcb-level", 6)
    node.start()
    assert node.status["tunnel"]["key"] == node.key and node.status["tunnel_key_is_stale"]
    wait_tunnel(node)
    assert gateway.collect_offer(node) == node.key
    assert claims_in(evidence_in(gateway.dir / node.name))["tunnel_offer"]["origin"] == born

    node.stop()
    assert node.key != gateway.collect_offer(node) == gateway.collect_offer(node)
    assert not node.status["tunnel_key_is_stale"]


def test_a_node_is_carried_again_after_its_hosts_clock_went_back(path, tmp_path):
    # Only under the SGX loader does a node have the clock of `tunic`, which libfaketime shifts.
    emulator.skip_unless_possible()
    with contextlib.closing(Lab.create(tmp_path / "lab", "emulated")) as lab:
        gateway = Gateway(lab, path.gateway, tmp_path / "gateway")
        node = relay_in(lab, gateway, path, "early", "198.51.100.11")
        gateway.sync()
        ahead = os.environ | faketime("+1h") | {"FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        wait_tunnel(node.spawn([TUNIC, "run", node.dir], env=ahead))
        wait_for(lambda: path.gateway.has_session(node.key), "the gateway's session")
        node.stop()
        assert "No peer has changed" in gateway.sync()

        node.start()
        sent = {"port": node.or_port, "direction": "out"}
        before = path.forwarder.metric("packets_total", **sent)
        wait_for(lambda: path.forwarder.metric("packets_total", **sent) > before, "a second try")
        wait_tunnel(node, up=False)
        assert f"Reset the peer {node.key}" in gateway.sync(clock="+4m")
        wait_tunnel(node)
