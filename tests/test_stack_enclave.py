"""The stack's own enclave beside a relay's: what each side sees, and how they part."""

import base64
import contextlib
import hashlib
import os
import shutil
import signal
import socket
import ssl

import pytest
from harness import processes
from harness.gateway import Gateway, wait_tunnel
from harness.lab import Lab, adding_tor_options, listing
from harness.layer import LIAR
from harness.tools import DEBIAN_TOR, IMAGE, PLATFORM, TUNIC, refusal, tunic, wait_for
from harness.tunnel import GATEWAY, INNER, tunnel


@pytest.fixture
def path(tmp_path):
    """The forwarder and wireguard-go, in a namespace that the test is in too."""
    with tunnel(tmp_path, together=True) as made, made.host.entered():
        yield made


def admitted(lab, path, command="init", *options):
    """A relay that the gateway has admitted, made by that command."""
    node = lab.folder("relay")
    lines = [line for line in node.relay_lines() if not line.startswith(("Address", "ORPort"))]
    node.write_torrc([*lines, f"Address {INNER}", f"ORPort {INNER}:{node.or_port}", "NumCPUs 1"])
    role = ["--role", "relay"] if command == "init" else []
    tunic(command, node.dir, *role, *options, *lab.new_node_options("relay"))
    gateway = Gateway(lab, path.gateway, lab.dir / "gateway")
    node.key = gateway.assign(lab.follow(node), INNER, socket=path.forwarder.socket)
    gateway.sync()
    return node


def with_stack(lab, program):
    """A copy of the image that holds and pins another stack."""
    image = shutil.copytree(IMAGE, lab.dir / "image")
    (image / "stack/tunic-stack").write_bytes(program)
    (image / "stack/native.pin").write_text(hashlib.sha256(program).hexdigest())
    lab.rebuild_manifest(image)
    return image


def link_to(node):
    """A connection on which tor has answered."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context.wrap_socket(socket.create_connection((INNER, node.or_port), timeout=60))


def as_sent(ip, port):
    """An address as commands and events hold it: four bytes, and the port in groups of 7 bits."""
    groups = [port >> shift & 127 for shift in range(0, port.bit_length(), 7)]
    return socket.inet_aton(ip) + bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def shared(pid, name):
    (contents,) = processes.memory(pid, f"memfd:{name}")
    return contents


@pytest.mark.skipif(PLATFORM == "sgx", reason="needs an enclave that can be read")
def test_the_host_sees_no_address_and_the_stack_no_identity(lab, path):
    # An imported key is one whose very bytes the test can look for.
    plain = lab.outside("former")
    plain.start(DEBIAN_TOR, ["DisableNetwork 1", "ORPort 1", "SocksPort 0"]).kill()
    keys = plain.dir / "data/keys"
    identity = (keys / "ed25519_master_id_secret_key").read_bytes()[32:64]
    rsa_lines = (keys / "secret_id_key").read_bytes().splitlines()
    node = admitted(lab, path, "import", "--from", plain.dir / "data")
    wait_tunnel(node.start())
    program, stack = processes.helper_and_enclave(node.pid)[1], processes.stack(node.pid)

    with link_to(node) as link:
        ends = [link.getsockname(), link.getpeername()]
        between = shared(stack, "tunic-stack")
    assert ends[0][0] == GATEWAY and len(between) > 8192
    gateway_key = base64.b64decode(path.gateway.public_key)
    addresses = [socket.inet_aton(ip) for ip, _ in ends]
    for secret in [*(as_sent(*end) for end in ends), *addresses, INNER.encode(), gateway_key]:
        assert secret not in between
    # The helper gets the same commands without a seal.
    assert as_sent("127.0.0.1", node.metrics_port) in shared(program, "tunic-sockets")

    def found_in(pid):
        secrets = {"ed25519": identity, "rsa": rsa_lines[6], "gateway": gateway_key}
        parts = list(processes.memory(pid))
        return {name for name, secret in secrets.items() if any(secret in it for it in parts)}

    assert found_in(program) >= {"ed25519", "rsa"}
    assert found_in(stack) == {"gateway"}

    node.stop()
    assert not processes.is_running(stack) and "TCP/IP stack" not in node.log


def test_a_changed_stack_is_refused_and_pinning_it_changes_the_measurement(lab, path):
    node = admitted(lab, path)
    changed = with_stack(lab, (IMAGE / "stack/tunic-stack").read_bytes() + b"changed")
    if lab.platform == "emulated":
        assert lab.measure(changed) != lab.measure(IMAGE)
    # Its manifest and signature are in order, so that only the pin can stop it.
    for folder in ("stack", "emulated/stack") if lab.platform == "emulated" else ("stack",):
        into, pins = node.dir / "image" / folder, shutil.ignore_patterns("*.pin")
        shutil.copytree(changed / folder, into, ignore=pins, dirs_exist_ok=True)
    assert "the TCP/IP stack is not the one that this build pins" in refusal("run", node.dir)
    assert not path.gateway.has_session(node.key)


def assert_ends(node, *causes):
    assert node.process.wait(60) == 2, node.log
    assert [cause for cause in causes if cause not in node.log] == [], node.log


def test_a_stack_that_crashes_ends_the_node_which_starts_again(lab, path):
    node = admitted(lab, path)
    wait_tunnel(node.start())
    family = processes.family(node.pid)
    with link_to(node):
        os.kill(processes.stack(node.pid), signal.SIGKILL)
        assert_ends(node, "its TCP/IP stack has ended", "stack ended (signal: 9")
    wait_for(lambda: not any(map(processes.is_running, family)), "all of its processes to end")
    wait_tunnel(node.start())
    link_to(node).close()

    # A restart within one `tunic run` gets a new stack, on the same port of the forwarder.
    since, stack = len(node.log), processes.stack(node.pid)
    lab.sign(adding_tor_options("TestingMinExitFlagThreshold 0"))
    wait_tunnel(node.wait_log("Tunic: Running in the", since))
    assert processes.stack(node.pid) != stack

    with link_to(node) as link:
        os.kill(processes.helper_and_enclave(node.pid)[1], signal.SIGKILL)
        with contextlib.suppress(ConnectionResetError):
            assert link.recv(1) == b""


def test_a_stack_that_lies_ends_the_node(lab, path):
    image = with_stack(lab, LIAR.read_bytes())
    lab.sign(listing(lab.measure(image)))
    node = admitted(lab, path, "init", "--image", image)
    wait_tunnel(node.start())
    with pytest.raises(OSError):
        link_to(node)
    assert_ends(node, "an address does not fit its socket")


def test_a_node_without_its_stack_does_not_run(lab, path):
    node = admitted(lab, path)
    (node.dir / "image/stack/tunic-stack").unlink()
    node.spawn([TUNIC, "run", node.dir])
    assert_ends(node, "its TCP/IP stack is missing")
    assert "Opening OR listener" not in node.log


def test_a_stack_that_hangs_at_its_start_does_not_hold_up_a_stop(tmp_path, path):
    with contextlib.closing(Lab.create(tmp_path / "lab", platform="native")) as lab:
        node = admitted(lab, path)
        stand_in = "#!/bin/sh\necho hanging\nexec /bin/sleep 600\n"
        (node.dir / "image/stack/tunic-stack").write_text(stand_in)
        node.spawn([TUNIC, "run", node.dir]).wait_log("hanging")
        family = processes.family(node.pid)
        node.process.terminate()
        node.process.wait(60)
        assert not any(map(processes.is_running, family))


def test_a_listener_on_another_address_than_the_tunnels_is_refused(lab, path):
    node = admitted(lab, path)
    torrc = node.dir / "torrc"
    torrc.write_text(torrc.read_text().replace(INNER, "198.51.100.99"))
    assert "198.51.100.99, which is not among the addresses in" in refusal("run", node.dir)
