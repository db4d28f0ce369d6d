"""The unmodified `sgx` images under the emulator, in all that needs no verification inside.

They take only Intel's root. So one signer writes two policies: the enclaves follow that which
names no other root, and the verifiers its twin under the SIMULATED one.
"""

import json
import os
import re
import subprocess

import pytest
from harness import emulator
from harness.lab import listing
from harness.network import network
from harness.tools import IMAGE, TUNIC, tunic, wait_for
from harness.web import NAME, WEB_IMAGE, Server


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    emulator.skip_unless_possible()
    options = ["--authorities", 1, "--relays", 2, "--require", "relays", "--cpus", "one"]
    with network(tmp_path_factory.mktemp("net"), *options, platform="native") as net:
        tor, web = (
            tunic("measure", "--platform", "sgx", "--image", image).stdout.strip()
            for image in (IMAGE, WEB_IMAGE)
        )

        def listed(draft):
            return f'{listing(tor)(draft)}[[programs.web]]\nmeasurement = "{web}"\n'

        def real(draft):
            return re.sub(r"(?m)^simulated_root.*\n", "", listed(draft))

        net.real_policy = net.sign(real, out=net.dir / "real.json")
        net.sign(listed)
        net.cpu = net["relay1"].dir / "cpu.json"
        yield net


def on(cpu, *args):
    command = [*emulator.on_sgx_host(cpu), TUNIC, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def init(net, node, role="relay", cpu=None):
    """`sgx` is the default platform."""
    done = on(cpu or net.cpu, "init", node.dir, "--role", role, "--policy", net.real_policy)
    assert done.returncode == 0 and "SIMULATED" not in done.stdout, done.stdout + done.stderr
    return node


def start(net, node):
    node.spawn([*emulator.on_sgx_host(net.cpu), TUNIC, "run", node.dir])
    return node.wait_log("Tunic: Running in the")


def test_it_refuses_a_simulated_root(net):
    done = on(net.cpu, "init", net.dir / "misled", "--role", "relay", "--policy", net.policy)
    assert done.returncode == 1 and "this enclave is real" in done.stderr, done.stderr


def test_an_identity_is_sealed_to_its_cpu_and_outlasts_new_microcode(net):
    cpu = net.new_cpu("sealing")
    node = init(net, net.folder("sealed"), cpu=cpu)
    fingerprint = node.fingerprint
    assert node.status["platform"] == "sgx"
    assert net.verify("--evidence", node.dir / "output/evidence")["ok"]
    assert fingerprint in on(cpu, "init", node.dir).stdout
    assert "sealed on another CPU" in on(net.cpu, "init", node.dir).stderr

    net.simulate("set-tcb", "--cpu", cpu, "--tcb-level", 6)
    assert fingerprint in on(cpu, "init", node.dir).stdout
    net.simulate("set-tcb", "--cpu", cpu, "--tcb-level", 5)
    assert "higher security version" in on(cpu, "init", node.dir).stderr


def test_three_relays_on_one_cpu_earn_the_flag_and_carry_a_circuit(net):
    relays = [net.folder(f"sgx{number}") for number in range(3)]
    for relay in relays:
        relay.write_torrc([*relay.relay_lines(), "ExitRelay 1", "ExitPolicy accept *:*"])
        start(net, init(net, relay))
    net.wait_flag(*relays)
    hops = ",".join(relay.fingerprint for relay in relays)
    lines = [f"{place}Nodes {hops}" for place in ("Entry", "Middle", "Exit")]
    net.assert_fetches(net.client("through", lines=[*lines, "PathSGXOnly 1"]))
    for relay in relays:
        relay.stop()


def test_a_descriptor_waits_for_a_slow_quote(net, monkeypatch):
    """Or the authority would refuse it, and the relay lose an hour."""
    relay, fault = net.folder("patient"), net.dir / "aesmd-fault"
    relay.write_torrc(relay.relay_lines())
    init(net, relay)
    monkeypatch.setenv("TUNIC_EMULATOR_AESMD_FAULT", str(fault))
    fault.touch()
    start(net, relay).wait_log("Bootstrapped 75%")
    fault.unlink()
    net.wait_flag(relay)
    assert "Refused relay patient" not in net["auth1"].log
    relay.stop()


def test_the_web_server_serves_and_proves_where_its_key_is(net, tmp_path):
    (tmp_path / "file").write_bytes(content := os.urandom(1 << 20))
    net.started.append(server := Server(net.dir / "site"))
    server.configure(files=str(tmp_path))
    start(net, init(net, server, "web"))
    address = f"127.0.0.1:{server.port}"
    command = ["curl", "-skf", "--noproxy", "*", f"https://{address}/file"]
    assert subprocess.check_output(command, timeout=60) == content
    wait_for(lambda: net.verify("--https", address, "--server-name", NAME)["ok"], "its evidence")
    assert json.loads((server.dir / "node.json").read_text())["platform"] == "sgx"
    server.stop()
