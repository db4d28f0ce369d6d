"""A real client's lookups, as its ControlPort and its log show them."""

import base64
import hashlib
import re

from harness.hsdir import Service
from harness.tools import OUR_TOR, curl, free_port, wait_for

WITHHELD = "Withheld a lookup"
WAITS = "A lookup waits for the descriptor of an HSDir that may be attested"


def missing_address():
    """A valid address that no service has."""
    key = Service().key
    checksum = hashlib.sha3_256(b".onion checksum" + key + b"\x03").digest()[:2]
    return base64.b32encode(key + checksum + b"\x03").decode().lower() + ".onion"


def trust_lines(net):
    return [
        f"SGXPolicyFile {net.policy}",
        f"SGXPolicyRoot {net.root}",
        f"SGXCollateralFile {net.collateral}",
    ]


class Client:
    def __init__(self, net, name, *lines, program=OUR_TOR):
        self.metrics_address = f"127.0.0.1:{free_port()}"
        metrics = [f"MetricsPort {self.metrics_address}", "MetricsPortPolicy accept 127.0.0.1"]
        self.tor = net.client(name, program, ["Log [general]info notice stdout", *metrics, *lines])
        self.tor.wait_log("Bootstrapped 100%")
        self.name, self.socks_port = name, self.tor.socks_port
        self.controller = self.tor.controller()
        self.seen = []
        self.controller.add_event_listener(self.seen.append, "HS_DESC")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.controller.close()
        self.tor.kill()

    def wait_to_know(self, *relays):
        """Waits until we hold the descriptor that our consensus lists for each."""
        for relay in relays:
            keys = [f"{kind}/id/{relay.fingerprint}" for kind in ("ns", "md", "desc")]

            def is_known(keys=keys):
                listed, *held = (self.controller.get_info(key, None) for key in keys)
                return listed and any(held)

            wait_for(is_known, f"{self.name} to know {relay.name}")

    def events(self, action, address, since=0):
        name = address.removesuffix(".onion")
        return [e for e in self.seen[since:] if (e.action, e.address) == (action, name)]

    def asked(self, address, since=0):
        """The fingerprints of the HSDirs chosen for the service, in order."""
        return [event.directory_fingerprint for event in self.events("REQUESTED", address, since)]

    def reply_sizes(self):
        return list(map(int, re.findall(r"private lookup was answered with (\d+)", self.tor.log)))

    def formats_sent(self):
        """The formats of which it has counted a lookup."""
        metrics = curl(f"http://{self.metrics_address}/metrics", timeout=60).decode()
        return set(re.findall(r'tunic_client_lookups_total{format="(\w+)"} [1-9]', metrics))

    def ask(self, hsdir, address):
        """Orders a lookup at that HSDir. Returns RECEIVED, FAILED or WITHHELD."""
        since, logged = len(self.seen), len(self.tor.log)
        name = address.removesuffix(".onion")
        assert self.controller.msg(f"HSFETCH {name} SERVER={hsdir.fingerprint}").is_ok()

        def outcome():
            if WITHHELD in self.tor.log[logged:]:
                return WITHHELD
            events = self.events("RECEIVED", address, since) + self.events("FAILED", address, since)
            answers = [e.action for e in events if e.directory_fingerprint == hsdir.fingerprint]
            return answers and answers[0]

        return wait_for(outcome, f"{self.name}'s lookup at {hsdir.name}")


def log_requests(*relays):
    """Has relays that run outside an enclave log each URL, as a prying operator would."""
    for relay in relays:
        with relay.controller() as controller:
            controller.set_conf("Log", ["notice stdout", "[dirserv]debug stdout"])


def saw(relay, client, address):
    """Whether such a relay has been asked for the service, or for anything in private."""
    keys = {event.descriptor_id for event in client.events("REQUESTED", address)}
    return any(f"/tor/hs/3/{end}" in relay.log for end in [*keys, "lookup"])
