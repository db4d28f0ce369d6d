"""The collection without hosts: installing it, and what it makes of an inventory."""

import json
import re
import shutil
import subprocess

import pytest
import yaml
from harness.collection import COLLECTION, HOSTILE, Ansible, plugin
from harness.tools import ROOT, tunic
from stem.descriptor.hidden_service import HiddenServiceDescriptorV3

REQUIRED = {"tunic_policy": "p.json", "tunic_policy_root": "a" * 64, "tunic_release": "0.1.0"}
# Public addresses, which are only ever written into a torrc.
V4, V6 = ["11.0.0.1", "11.0.0.2"], ["2a00::1", "2a00::2"]
WEB = {"name": "a", "role": "web", "web": {"names": ["example.org"], "files": "/srv/site"}}


@pytest.fixture
def host(tmp_path):
    class Host:
        records = plugin("plugin_utils.records").Records(tmp_path / "records")
        error = plugin("module_utils.system").FleetError

        def resolve(self, addresses=V4 + V6[::-1], name="Relay_1.example.org", **variables):
            variables = REQUIRED | {f"tunic_{key}": value for key, value in variables.items()}
            variables["inventory_dir"] = str(tmp_path)
            self.settings = plugin("plugin_utils.settings").load(variables, lambda v: v, "main")
            resolver = plugin("plugin_utils.instances").Resolver(
                name, self.settings, addresses, ["a", name, "b"], self.records, False
            )
            return resolver.resolve()

        def tor_sees(self, instance):
            """The lines that tor would get from the enclave, which must accept them."""
            files = plugin("plugin_utils.torrc").files_of(instance, self.settings, [])
            (tmp_path / "torrc").write_text(files["torrc"])
            done = tunic("torrc", "check", tmp_path / "torrc", "--role", instance.role, "--json")
            return json.loads(done.stdout)["effective"].splitlines()

        def lighttpd_sees(self, instance):
            files = plugin("plugin_utils.web").files_of(instance, [])
            (tmp_path / "web.toml").write_text(files["web.toml"])
            return tunic("web", "check", tmp_path / "web.toml", "--lighttpd-conf").stdout

    return Host()


def test_one_inventory_line_is_a_relay(host):
    [relay] = host.resolve()
    assert (relay.name, relay.family) == ("relay-1", "main")
    expected = {'Nickname "relay1"', 'ORPort "11.0.0.1:9001"', 'ORPort "[2a00::1]:9001"'}
    assert expected | {'ExitRelay "0"'} <= set(host.tor_sees(relay))


def test_every_address_gets_instances_that_announce_it(host):
    instances = host.resolve(max_addresses="2", relays_per_address=2, exit="yes")
    assert [(i.name, i.address, i.address6, i.or_port, i.dir_port) for i in instances] == [
        ("relay-1", V4[0], V6[0], 9001, 80),
        ("relay-1-2", V4[0], V6[0], 9002, 0),
        ("relay-1-2-1", V4[1], V6[1], 9001, 80),
        ("relay-1-2-2", V4[1], V6[1], 9002, 0),
    ]
    assert len({instance.metrics_port for instance in instances}) == 4
    assert {'Address "11.0.0.2"', 'ReducedExitPolicy "1"'} <= set(host.tor_sees(instances[2]))


def test_behind_nat_the_outer_address_is_announced(host):
    entry = {"name": "a", "public_or_port": 443, "exit": True}
    [relay] = host.resolve(["192.168.1.2"], public_address=V4[0], instances=[entry])
    ports = {'ORPort "11.0.0.1:443 NoListen"', 'ORPort "192.168.1.2:9001 NoAdvertise"'}
    assert ports | {'OutboundBindAddress "192.168.1.2"'} <= set(host.tor_sees(relay))


def test_an_exit_address_is_kept_for_exit_traffic(host):
    [relay] = host.resolve(exit=True, exit_addresses=V4[:1], exit_policy=["accept *:443"])
    assert relay.address == V4[1]
    lines = host.tor_sees(relay)
    assert {'OutboundBindAddressExit "11.0.0.1"', 'ExitPolicy "accept *:443"'} <= set(lines)
    assert 'ReducedExitPolicy "1"' not in lines


def test_an_exit_asks_a_resolver_on_its_host_unless_told_otherwise(host):
    named = {"name": "b", "options": {"ServerDNSResolvConfFile": "/etc/resolv.conf"}}
    exit, other = host.resolve(exit=True, instances=[{"name": "a"}, named])
    files = plugin("plugin_utils.torrc").files_of(exit, host.settings, [])
    name = re.search(r"(?m)^ServerDNSResolvConfFile (.*)", files["torrc"])[1]
    assert files[name].endswith("\nnameserver 127.0.0.1\n")
    assert not plugin("plugin_utils.dns").asks_locally(other)


def test_an_instance_overrides_its_host(host):
    shared = {"RelayBandwidthRate": "9 MB", "AvoidDiskWrites": True, "DirCache": False}
    own = {
        "RelayBandwidthRate": "2 MB",
        "DirCache": None,
        "DirPolicy": ["accept 1.2.3.4", "reject *"],
    }
    entries = [{"name": "a", "options": own, "exit": False}, {"name": "b"}]
    a, b = host.resolve(exit=True, options=shared, instances=entries)
    assert (a.exit, b.exit) == (False, True)
    assert [line for line in host.tor_sees(a) if line.startswith(("Relay", "Avoid", "Dir"))] == [
        'RelayBandwidthRate "2 MB"',
        'AvoidDiskWrites "1"',
        'DirPolicy "accept 1.2.3.4"',
        'DirPolicy "reject *"',
    ]


def test_ports_stay_when_an_earlier_instance_goes(host):
    record = plugin("plugin_utils.records").Record("b", "h", "relay", {}, "born")
    record.ports, record.address = {"or_port": 9002, "metrics_port": 33301}, V4[1]
    host.records.put(record)
    [b] = host.resolve(instances=[{"name": "b"}])
    assert (b.address, b.or_port, b.metrics_port) == (V4[1], 9002, 33301)


@pytest.mark.parametrize("text", [HOSTILE, "a\\", " a ", '"a"', "a#b", "%include /etc", "\r\n"])
def test_any_contact_is_one_value(host, text):
    [relay] = host.resolve(contact=text, nickname=HOSTILE)
    lines = host.tor_sees(relay)
    [contact] = [line for line in lines if line.startswith("ContactInfo ")]
    assert contact[13:-1].encode().decode("unicode_escape").encode("latin-1") == text.encode()
    assert 'Nickname "ZoxyControlPort9051"' in lines
    assert not any(line.startswith("ControlPort") for line in lines)


def test_a_web_node_listens_on_the_hosts_addresses(host):
    [site] = host.resolve(instances=[WEB])
    assert (site.or_port, site.metrics_port, site.family) == (0, 0, "")
    assert all(where in host.lighttpd_sees(site) for where in (V4[0], V6[0], "443"))


def test_instances_in_a_tunnel_have_the_gateways_addresses_and_a_port_each(host):
    record = plugin("plugin_utils.records").Record(
        "left", "Relay_1.example.org", "relay", {}, "born"
    )
    record.ports = {"tunnel_port": 51821}
    host.records.put(record)
    entries = [{"name": "a", "address": "11.9.0.1"}, {"name": "b", "address": "11.9.0.2"}]
    outside = {"name": "c", "tunnel_gateway": ""}
    a, b, c = host.resolve(tunnel_gateway="g", instances=[*entries, outside])
    assert [i.tunnel_port for i in (a, b, c)] == [51822, 51823, 0]
    assert [line for line in host.tor_sees(b) if line.startswith("ORPort")] == [
        'ORPort "11.9.0.2:9001"'
    ]


PT = {"name": "webtunnel", "command": "/opt/webtunnel", "port": 15000}
BRIDGE = {"name": "a", "role": "bridge", "transport": PT}
ONION = {"name": "a", "role": "onion"}
TUNNEL = {"tunnel_gateway": "g", "address": "11.9.0.1"}


def test_a_service_names_its_onionbalance_front_ends(host):
    front = HiddenServiceDescriptorV3.address_from_identity_key(bytes(range(32)))

    def resolve(**more):
        service = {"name": "shop", "ports": ["80"], "onionbalance": [front]} | more
        return host.resolve(instances=[ONION | {"services": [service]}])[0]

    files = plugin("plugin_utils.torrc").files_of(resolve(), host.settings, [])
    assert files["onion/shop/ob_config"].endswith(f"\nMasterOnionAddress {front}\n")
    assert 'HiddenServiceOnionBalanceInstance "1"' in host.tor_sees(resolve())
    for more, message in [
        ({"onionbalance": [f"b{front[1:]}"]}, "typing error"),
        ({"onionbalance": [f"{front}\nx"]}, "ends in .onion"),
        ({"clients": {"ann": f"descriptor:x25519:{'A' * 52}"}}, "with clients"),
    ]:
        with pytest.raises(host.error, match=message):
            resolve(**more)


def test_a_service_is_declared_public_only_without_clients(host):
    service = {"name": "shop", "ports": ["80"], "public": True}
    [onion] = host.resolve(instances=[ONION | {"services": [service]}])
    files = plugin("plugin_utils.torrc").files_of(onion, host.settings, [])
    assert files["onion/shop/serve_publicly"] == ""
    service["clients"] = {"ann": f"descriptor:x25519:{'A' * 52}"}
    with pytest.raises(host.error, match="both clients and public"):
        host.resolve(instances=[ONION | {"services": [service]}])


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"addresses": ["10.0.0.1"]}, "set tunic_public_address"),
        ({"address": "11.9.9.9"}, "this host has only"),
        ({"address": V6[0]}, "not an IPv4 address"),
        ({"instances": [{"name": "../x"}]}, "small letters"),
        ({"instances": [{"name": "a", "exitt": True}]}, "exitt"),
        ({"instances": [{"name": "a", "role": "bridge", "exit": True}]}, "cannot be an exit"),
        ({"instances": [ONION]}, "needs `services`"),
        ({"instances": [ONION | {"services": [{"name": "../a", "ports": ["80"]}]}]}, "file name"),
        ({"cpus": "0\nExecStartPre=/bin/true"}, "a list such as"),
        ({"pccs_url": "https://a\nB=c"}, "must be a URL"),
        ({"release": "1; reboot"}, "must be a version"),
        ({"apt_url": "https://a"}, "needs tunic_apt_key"),
        ({"apt_url": "https://a\nTrusted: yes", "apt_key": "k"}, "an http or https URL"),
        ({"instances": [BRIDGE | {"obfs4_port": 443}]}, "a bridge runs one"),
        ({"instances": [BRIDGE | {"transport": PT | {"command": "/a\nB=c"}}]}, "an absolute path"),
        ({"instances": [BRIDGE | {"transport": PT | {"options": {"a": "'"}}}]}, "single quotes"),
        ({"family": "../a"}, "letters and digits"),
        ({"family_members": ["nickname"]}, "a fingerprint"),
        ({"standby_host": "stranger"}, "another host of the group"),
        ({"nickname": "—"}, "no letter or digit"),
        ({"platform": "simulated"}, "sgx, direct, native"),
        ({"options": {"ORPort": 1}}, "use or_port"),
        ({"options": {"A\nControlPort": 1}}, "one word"),
        ({"tunnel_gateway": "g"}, "needs an address from the networks of g"),
        (TUNNEL | {"tunnel_mtu": 1500}, "from 1280 to 1420"),
        (TUNNEL | {"tunnel_stack": "mtcp", "address6": "2a00::9"}, "has no IPv6"),
        (TUNNEL | {"exit_addresses": V4[:1]}, "in a tunnel"),
        (TUNNEL | {"options": {"Socks5Proxy": "127.0.0.1:1080"}}, "out of its tunnel"),
        ({"gateway_address": V4[0], "instances": [{"name": "a"}]}, "a gateway has no instances"),
        ({"role": "web"}, "needs `web`"),
        ({"instances": [WEB | {"role": "relay"}]}, "no other takes it"),
        ({"instances": [WEB | {"web": WEB["web"] | {"port": 0}}]}, "from 1 to 65535"),
    ],
)
def test_bad_input_is_refused_with_its_fix(host, variables, message):
    with pytest.raises(host.error, match=message):
        host.tor_sees(*host.resolve(**variables))


def test_a_misspelt_variable_is_pointed_out():
    names = ["tunic_exit_polcy", "tunic_exit", "tunic_plan", "tunic_removed", "tunic_ours"]
    [warning] = plugin("plugin_utils.settings").misspellings(names)
    assert warning == "tunic_exit_polcy has no effect; did you mean tunic_exit_policy?"


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """The fleet tests install the tarball. This installs from a repository of the same layout."""
    ansible = Ansible(tmp_path_factory.mktemp("controller"))
    clone = ansible.dir / "tunic.git"
    shutil.copytree(COLLECTION, clone / "ansible", ignore=shutil.ignore_patterns("__pycache__"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        subprocess.run(["git", *command], cwd=clone, check=True, capture_output=True)
    ansible.run("ansible-galaxy", "collection", "install", f"git+{clone.as_uri()}#/ansible/")
    return ansible


def test_it_installs_from_git_with_every_playbook(from_git):
    playbooks = [f"tunic.fleet.{file.stem}" for file in COLLECTION.glob("playbooks/*.yml")]
    run = from_git.run("ansible-playbook", "--syntax-check", "-i", "localhost,", *playbooks)
    assert run.output.count("playbook: ") == len(playbooks)


def test_ansible_doc_describes_every_variable_that_the_manual_and_the_examples_name(from_git):
    roles = [f"tunic.fleet.{role}" for role in ("tunic", "forwarder", "gateway", "web")]
    shown = json.loads(from_git.run("ansible-doc", "--type", "role", "--json", *roles).output)
    entries = [entry for role in roles for entry in shown[role]["entry_points"].values()]
    options = {name: spec for entry in entries for name, spec in entry["options"].items()}
    assert all(spec["description"] for spec in options.values())
    files = [ROOT / "docs/fleet.md", *COLLECTION.glob("examples/*")]
    assert {name for f in files for name in re.findall(r"\btunic_\w+", f.read_text())} <= set(
        options
    )


@pytest.mark.parametrize("example", sorted(COLLECTION.glob("examples/*")), ids=lambda f: f.name)
def test_each_example_gives_settings_that_pass(from_git, host, example):
    listed = from_git.run("ansible-inventory", "-i", example, "--list").output
    hosts = json.loads(listed)["_meta"]["hostvars"]
    assert hosts
    for name, variables in hosts.items():
        text = yaml.dump(variables).replace("{{ inventory_hostname_short }}", name.split(".")[0])
        variables = {key.removeprefix("tunic_"): v for key, v in yaml.safe_load(text).items()}
        for instance in host.resolve(name=name, **variables | {"policy_root": "a" * 64}):
            assert (host.lighttpd_sees if instance.web else host.tor_sees)(instance)
        tunnels = plugin("plugin_utils.tunnels")
        assert bool(tunnels.gateway_in(host.settings)) == ("gateway_address" in variables)
        assert bool(tunnels.forwarder_in(host.settings)) == ("forwarder_address" in variables)
