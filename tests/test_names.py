"""Host names and countries in a torrc, under Gramine, where the enclave has no resolver."""

import socket

import pytest
from harness.lab import Lab
from harness.namespace import IS_ROOT
from harness.tools import GRAMINE_PLATFORM, HAS_GRAMINE, TUNIC, free_port, wait_for

pytestmark = pytest.mark.skipif(not HAS_GRAMINE, reason="Gramine is not installed")


@pytest.fixture
def lab(tmp_path):
    made = Lab.create(tmp_path / "lab", GRAMINE_PLATFORM)
    yield made
    made.close()


def run_with_hosts(node, hosts):
    """Runs the node where the file `hosts` is /etc/hosts."""
    unshare = ["unshare", "--mount", *([] if IS_ROOT else ["--map-root-user"])]
    script = 'mount --no-mtab --bind "$0" /etc/hosts && exec "$@"'
    node.spawn([*unshare, "sh", "-c", script, hosts, TUNIC, "run", node.dir])
    return node.wait_log("Tunic: Running in the")


def test_ports_are_opened_at_localhost_and_at_the_hosts_names(lab):
    hosts, local, named = lab.dir / "hosts", free_port(), free_port()
    hosts.write_text("::1 localhost proxy.test\n127.0.0.1 localhost\n127.0.0.7 proxy.test\n")
    node = lab.node("client", "client", [f"SocksPort localhost:{local}"])
    node.write_torrc([f"SocksPort LocalHost:{local}", f"SocksPort proxy.test:{named}"])
    run_with_hosts(node, hosts)
    for place in [("127.0.0.1", local), ("127.0.0.7", named)]:
        with socket.create_connection(place, timeout=60) as socks:
            socks.sendall(b"\5\1\0")
            assert socks.recv(2) == b"\5\0"

    hosts.write_text("127.0.0.1 localhost\n127.0.0.8 proxy.test\n")
    listed = node.dir / "input/hosts"
    wait_for(lambda: listed.read_text() == "127.0.0.8 proxy.test\n", "the name's new address")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("ExcludeExitNodes {us},{GB},{??}", 0, None),
        ("ExcludeExitNodes {us} {de}", 1, "only the first country"),
        ("ExcludeNodes {us},{xy}", 0, 'no address is in "{xy}"'),
        ("ExcludeExitNodes us", 0, "a country is {us}"),
        ("MetricsPort 9035", 0, "MetricsPortPolicy accept"),
        ("ClientOnionAuthDir .", 0, '"ann.auth_private.txt" is not read'),
    ],
)
def test_a_slip_that_tor_passes_over_is_named(tunic, tmp_path, line, status, words):
    (tmp_path / "torrc").write_text(f"{line}\n")
    (tmp_path / "ann.auth_private.txt").touch()
    done = tunic("torrc", "check", tmp_path / "torrc", "--role", "client", check=False)
    assert done.returncode == status
    assert words in done.stdout if words else len(done.stdout.splitlines()) == 1


def test_a_family_id_without_its_key_is_refused_before_it_stops_the_next_start(lab):
    node = lab.node("relay").start()
    node.reload(f"FamilyId {'A' * 43}", expect="FamilyId needs its key")


def test_only_a_node_that_names_a_country_loads_geoip_data_on_a_test_network(lab):
    node = lab.node("client", "client", [f"SocksPort {free_port()}"]).start()
    assert not list(node.dir.glob("input/files/*GeoIP*"))
    node.reload("ExcludeExitNodes {us}")
    assert "Parsing GEOIP" in node.log and "GEOIP file" not in node.log
    assert sum(file.stat().st_size for file in node.dir.glob("input/files/*GeoIP*")) > 20 << 20
