"""What authorities vote for a relay whose host exaggerates."""

import contextlib
import json
import socket
import threading
import time

import stem.descriptor
from harness.tools import faketime, wait_for

NETWORK = "--relays 4"
# Only a native process can be given a clock of its own.
NETWORK_PLATFORM = "native"

FLOOR_KB = 150
# High enough that the network's own traffic, its self-tests included, is a small part.
PAYLOAD_RATE = 3_000_000
# A cell of 514 bytes carries at least 488, and TLS adds its own.
WIRE_KB = PAYLOAD_RATE * 514 / 488 * 1.01 / 1000


@contextlib.contextmanager
def steady_traffic(net, path):
    """Carries at most PAYLOAD_RATE over the circuit `path`."""
    server, stop = socket.create_server(("127.0.0.1", 0)), threading.Event()
    client = net.client(
        "pump", lines=["__LeaveStreamsUnattached 1", "__DisablePredictedCircuits 1"]
    )
    client.wait_log("Bootstrapped 75%")

    def pump(source, sink):
        # One chunk at a time, so that no buffer fills and then drains faster than this.
        sink.recv(8, socket.MSG_WAITALL)
        while not stop.wait(0.2):
            source.sendall(bytes(PAYLOAD_RATE // 5))
            sink.recv(PAYLOAD_RATE // 5, socket.MSG_WAITALL)

    with client.controller() as controller:

        def build():
            with contextlib.suppress(stem.ControllerError):
                return controller.new_circuit([n.fingerprint for n in path], await_build=True)

        circuit = wait_for(build, "the circuit")
        socks = socket.create_connection(("127.0.0.1", client.socks_port))
        socks.sendall(b"\x04\x01" + server.getsockname()[1].to_bytes(2, "big") + b"\x7f\0\0\x01\0")
        controller.attach_stream(wait_for(controller.get_streams, "the stream")[0].id, circuit)
        threading.Thread(target=pump, args=(server.accept()[0], socks), daemon=True).start()
        try:
            yield
        finally:
            stop.set()


def ask_bare_enclave_to_reload(node, line):
    with (node.dir / "input/torrc").open("a") as torrc:
        torrc.write(f"{line}\n")
    request = {"id": line, "setup": None, "order": "reload"}
    (node.dir / "input/request.json").write_text(json.dumps(request))


def test_neither_a_gamed_scanner_nor_a_slow_clock_gains_a_tenth(net):
    liar, exit_relay, idle = net["relay1"], net["relay2"], net["relay3"]
    # The exit gets the policy late, and so leaves the authorities' first question unanswered.
    late = exit_relay.dir / "policy.json"
    late.unlink()
    late.write_bytes(net.policy.read_bytes())
    net.sign(lambda draft: draft + f"\n[bandwidth]\nfloor_kb = {FLOOR_KB}\n")
    slow = net.node("slow")
    slow.start().stop()
    slow.launch_bare(env=faketime("+0 x0.1"))

    claims = {liar: 10 * WIRE_KB, exit_relay: WIRE_KB, idle: 10 * WIRE_KB}
    lines = [f"node_id=${node.fingerprint} bw={int(kb)}\n" for node, kb in claims.items()]
    (net.dir / "scanner").write_text(f"{int(time.time())}\n" + "".join(lines))
    net["auth1"].reload(f"V3BandwidthsFile {net.dir / 'scanner'}")
    net.next_consensus()
    net.wait_flag(slow)
    net.follow(exit_relay).wait_log("Now under policy version 2")

    def claim_of_slow():
        text = net.directory(f"server/fp/{slow.fingerprint}")
        return stem.descriptor.server_descriptor.RelayDescriptor(text).observed_bandwidth / 1000

    with steady_traffic(net, [liar, slow, exit_relay]):
        for round_number in range(30):
            if claim_of_slow() > 1.5 * WIRE_KB:
                break
            # A changed contact makes tor publish what it believes now.
            ask_bare_enclave_to_reload(slow, f"ContactInfo round {round_number}")
            net.next_consensus()
        assert claim_of_slow() > 1.5 * WIRE_KB
        net.next_consensus()
        vote = net.document("authority").routers

    for weight in (vote[liar.fingerprint].measured, vote[slow.fingerprint].bandwidth):
        assert FLOOR_KB < weight < 1.1 * WIRE_KB
    assert FLOOR_KB < vote[exit_relay.fingerprint].measured <= WIRE_KB
    assert FLOOR_KB <= vote[idle.fingerprint].measured < WIRE_KB / 2
