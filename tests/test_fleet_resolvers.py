"""What the plan makes of an exit's resolver, against stand-ins on ports of their own."""

import socketserver
from types import SimpleNamespace

import pytest
from harness.background import serving
from harness.collection import plugin
from harness.tools import free_port

dns, resolvers = plugin("plugin_utils.dns"), plugin("modules.resolvers")
Instance, Gateway = (
    plugin("plugin_utils.instances").Instance,
    plugin("plugin_utils.tunnels").Gateway,
)

GATEWAY = Gateway("198.51.100.1", 51820, ["203.0.113.0/28"], ["10.0.0.53"], ["10.1.0.0/16"])


class Server(socketserver.BaseRequestHandler):
    """Answers with the server's flags, if it has any."""

    def handle(self):
        query, connection = self.request
        if self.server.flags:
            answer = query[:2] + self.server.flags.to_bytes(2, "big") + query[4:]
            connection.sendto(answer, self.client_address)


def plan_for(port, monkeypatch, listeners=()):
    """Whether the plan installs unbound, and whether it refuses."""
    monkeypatch.setattr(dns, "PORT", port)
    step = SimpleNamespace(planner=SimpleNamespace(problems=[]))
    step.on_host = lambda _, **given: resolvers.report({"files": {}} | given, False)
    needs_unbound = plugin("action.plan").ActionModule.needs_unbound
    survey = {"listeners": [{"address": address, "port": port} for address in listeners]}
    return needs_unbound(step, [Instance("a", exit=True)], survey), bool(step.planner.problems)


@pytest.mark.parametrize(
    ("flags", "is_resolver"),
    [
        pytest.param(0x8180, True, id="recursive"),
        pytest.param(0x8183, True, id="recursive, without localhost"),
        pytest.param(0x8500, False, id="authoritative"),
        pytest.param(0x8185, False, id="refusing"),
        pytest.param(None, False, id="silent"),
    ],
)
def test_only_a_server_that_offers_recursion_counts(flags, is_resolver, monkeypatch):
    if not flags:
        monkeypatch.setattr(resolvers, "TIMEOUT", 0.05)
    with serving(socketserver.UDPServer(("127.0.0.1", 0), Server)) as server:
        server.flags = flags
        found = plan_for(server.server_address[1], monkeypatch, ["127.0.0.1"])
    assert found == (not is_resolver, not is_resolver)


def test_unbound_is_installed_only_where_it_can_have_its_port(monkeypatch):
    assert plan_for(free_port(), monkeypatch, ["127.0.0.53"]) == (True, False)
    assert plan_for(free_port(), monkeypatch, ["0.0.0.0"]) == (True, True)


@pytest.mark.parametrize(
    ("named", "is_chosen", "problem"),
    [
        (["192.0.2.53"], False, None),
        (["192.0.2.53", "127.0.0.53"], False, "outside its tunnel"),
        (["::1"], True, "outside its tunnel"),
        ([], True, "outside its tunnel"),
        (["192.0.2.53", "8.8.4.4"], False, "the public resolver 8.8.4.4"),
        (["2606:4700:4700::1111"], False, "the public resolver"),
        (["8.8.4.4"], True, None),
        (["10.0.0.53", "10.1.2.3"], False, None),
        (["10.0.0.53", "10.0.0.54"], False, "from the resolver 10.0.0.54"),
        (["fd00::53"], True, "tunic_gateway_resolvers"),
        ([GATEWAY.address], True, "tunic_gateway_resolvers"),
    ],
)
def test_an_exit_in_a_tunnel_asks_a_resolver_that_it_can_reach(named, is_chosen, problem, tmp_path):
    file = tmp_path / "resolv.conf"
    file.write_text("search example.org\n" + "".join(f"nameserver {it}\n" for it in named))
    options = {"serverdnsresolvconffile": str(file) if is_chosen else None}
    instance = Instance("a", exit=True, options=options, tunnel_gateway="g")
    assert dns.file_of(instance) == (str(file) if is_chosen else "/etc/resolv.conf")
    found = dns.tunnel_problems(instance, resolvers.named_in(file), GATEWAY)
    assert [problem in text for text in found] == ([True] if problem else [])
