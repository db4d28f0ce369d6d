"""What `tunic status` says of a web node that runs, but serves nobody."""

import contextlib
import os
import signal
import socket
import time

import pytest
from harness import processes
from harness.gateway import Gateway
from harness.tools import free_port, refusal, tunic, tunic_json, wait_for
from harness.tunnel import tunnel

ABOUT_SERVING = {"TunicNodeDown", "TunicBackEndDown"}


def alerts(server):
    time.sleep(0.3)  # Spares the CPU during a wait.
    (row,) = tunic_json("status", server.dir, check=False)["nodes"]
    found = {problem["alert"] for problem in row["problems"]} & ABOUT_SERVING
    assert row["state"] == ("down" if "TunicNodeDown" in found else "up")
    return found


def exported(server, folder):
    tunic("status", server.dir, "--textfile", "--state", folder)
    return (folder / "tunic.prom").read_text()


@contextlib.contextmanager
def suspended(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def enclave_of(server):
    return processes.family(server.pid)[-1]


def test_a_dead_back_end_and_a_hung_server_are_reported_until_they_are_back(site, tmp_path):
    port = free_port()
    server = site.server("front", http=f"127.0.0.1:{port}").start()
    wait_for(lambda: alerts(server) == {"TunicBackEndDown"}, "the back end's alert", timeout=30)
    assert 'tunic_web_back_end_up{node="front"} 0' in exported(server, tmp_path)
    server.wait_log(f"the back end 127.0.0.1:{port} takes no connection: Connection refused")

    with socket.create_server(("127.0.0.1", port)):
        with suspended(enclave_of(server)):
            wait_for(lambda: alerts(server) == {"TunicNodeDown"}, "the node's alert", timeout=60)
            assert 'tunic_node_up{node="front"} 0' in exported(server, tmp_path)
        wait_for(lambda: not alerts(server), "the alerts to end", timeout=60)

        # The checks themselves can stop.
        with suspended(server.pid):
            os.utime(server.dir / "health", (0, time.time() - 120))
            assert alerts(server) == {"TunicNodeDown"}
    assert "TLS has failed" not in server.log


def test_in_a_tunnel_a_listener_on_loopback_is_refused(site, tmp_path):
    with tunnel(tmp_path, together=True) as path, path.host.entered():
        server = site.server("bypass", listen=["127.0.0.1:8443"], http="198.51.100.1:81")
        gateway = Gateway(site, path.gateway, tmp_path / "gateway")
        gateway.assign(server, "198.51.100.2", socket=path.forwarder.socket)
        assert "listen cannot be on loopback" in refusal("run", server.dir)


@pytest.mark.slow
def test_in_a_tunnel_only_a_hung_server_is_down(site, tmp_path):
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(tunnel(tmp_path, together=True))
        stack.enter_context(path.host.entered())
        gateway = Gateway(site, path.gateway, tmp_path / "gateway")
        # The host cannot tell what the gateway reaches.
        beyond = {"listen": ["0.0.0.0:443"], "http": "198.51.100.1:81"}
        servers = {name: site.server(name, **beyond) for name in ["idle", "unadmitted", "hung"]}
        for number, (name, server) in enumerate(servers.items(), 2):
            stack.callback(server.kill)
            address = f"198.51.100.{number}"
            key = gateway.assign(server, address, socket=path.forwarder.socket)
            if name != "unadmitted":
                path.gateway.add_peer(key, address)
            server.start()

        def only_the_hung_one_is_down():
            assert not alerts(servers["idle"]) and not alerts(servers["unadmitted"])
            return alerts(servers["hung"]) == {"TunicNodeDown"}

        with suspended(enclave_of(servers["hung"])):
            wait_for(only_the_hung_one_is_down, "the node's alert", timeout=120)
        wait_for(lambda: not alerts(servers["hung"]), "the alert to end", timeout=60)
