"""What happens to the network. Each event returns once the network has taken it in."""

import itertools
import os
import signal
from functools import partial

from harness import processes
from harness.lab import listing
from harness.node import Node, Outside
from harness.tools import tunic, tunic_json, wait_for

NEWEST_TCB = 6


class Mishaps:
    """Only the `restless` nodes are ever stopped. Policies reach all."""

    def __init__(self, net, restless):
        self.net, self.restless = net, restless
        self.enclaves = {name: node for name, node in net.nodes.items() if isinstance(node, Node)}
        self.to_kill, self.to_upgrade = itertools.cycle(restless), itertools.cycle(restless[::-1])
        # Of `tunic run`, the enclave and its helper.
        self.victims = itertools.cycle(range(3))
        self.serial = itertools.count(2)

    def in_turn(self):
        # A test can update only a simulated CPU's microcode. An upgrade rotates keys too.
        for name in self.restless if self.net.platform != "sgx" else []:
            for event in (partial(self.rotate_keys, name), self.change_signer, self.upgrade):
                yield from (self.kill, event)
        yield from itertools.cycle([self.kill, self.change_signer, self.upgrade])

    def kill(self):
        node = self.enclaves[next(self.to_kill)]
        family = processes.family(node.pid)
        self.end(node, family[next(self.victims) % len(family)], signal.SIGKILL)
        self.start(node)
        return f"killed and started {node.name}"

    def upgrade(self):
        name, serial = next(self.to_upgrade), next(self.serial)
        image, measurement = self.net.other_release(f"release{serial}")
        self.net.sign(listing(measurement))
        self.wait_for_policy()
        old, new = self.enclaves[name], self.net.folder(f"{name}-release{serial}")
        tunic("handover", old.dir, new.dir, "--image", image)
        wait_for(lambda: not processes.is_running(old.pid), f"the end of {old.name}")
        self.enclaves[name] = self.net.follow(new)
        self.start(new)
        assert new.status["measurement"] == measurement
        return f"upgraded {name}"

    def rotate_keys(self, name):
        """New microcode makes a node replace each key that is not its identity."""
        node = self.enclaves[name]
        before = node.claims.get("relay", {})
        self.end(node, node.pid, signal.SIGTERM)
        self.net.simulate("set-tcb", "--cpu", node.dir / "cpu.json", "--tcb-level", NEWEST_TCB)
        self.start(node)
        kept = {key for key, value in before.items() if node.claims["relay"][key] == value}
        assert not kept & {"signing_key", "ntor_key"}
        return f"rotated the keys of {name}"

    def change_signer(self):
        key = self.net.dir / f"signer{next(self.serial)}.key"
        signer = tunic_json("policy", "keygen", key)["public_key"]
        both = ["--key", self.net.key, "--key", key]
        tunic("policy", "rotate", self.net.policy, "--signer", signer, "--threshold", 1, *both)
        self.net.key = key
        self.wait_for_policy()
        return "passed the policy to a new signer"

    def wait_for_policy(self):
        for node in [*self.net.nodes.values(), *self.net.started]:
            if isinstance(node, Outside):
                os.kill(node.pid, signal.SIGHUP)
        version = tunic_json("policy", "show", self.net.policy)["version"]
        for node in self.enclaves.values():
            wait_for(
                lambda n=node: n.status["policy_version"] == version,
                lambda n=node: f"policy {version} at {n.name}:\n{n.log[-2000:]}",
            )

    def end(self, node, pid, how):
        family = processes.family(node.pid)
        os.kill(pid, how)
        wait_for(lambda: not any(map(processes.is_running, family)), f"the end of {node.name}")

    def start(self, node):
        if node not in self.net.started:
            self.net.started.append(node)
        since = len(node.log)
        node.start().wait_log("Bootstrapped 100%", since)
