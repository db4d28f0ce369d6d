"""A policy root with its keys and CPUs, and the nodes that a test makes under it."""

import re
import shutil
import subprocess

import pytest

from harness.node import Node, Outside
from harness.tools import IMAGE, PLATFORM, free_port, tunic, tunic_json

# A private network whose one authority never answers.
DESERTED = [
    "TestingTorNetwork 1",
    f"DirAuthority nobody orport=1 v3ident={'A' * 40} 127.0.0.1:2 {'B' * 40}",
]

HASTY = [
    "TestingTorNetwork 1",
    "TestingV3AuthInitialVotingInterval 5",
    "TestingV3AuthInitialVoteDelay 2",
    "TestingV3AuthInitialDistDelay 2",
    "V3AuthVotingInterval 10",
    "V3AuthVoteDelay 2",
    "V3AuthDistDelay 2",
]


class Lab:
    def __init__(self, folder, platform, key):
        self.dir, self.platform, self.key = folder, platform, key
        self.policy, self.collateral = folder / "policy.json", folder / "collateral.json"
        self.vendor = folder / "vendor"
        self.started = []
        # Where new nodes go. Their logs stay with the lab.
        self.nodes_dir = folder

    @classmethod
    def create(cls, folder, platform=PLATFORM):
        lab = cls(folder, platform, folder / "signer.key")
        folder.mkdir()
        simulated = [] if platform == "sgx" else ["--simulated-vendor", lab.vendor]
        if simulated:
            tunic("simulate", "vendor", lab.vendor)
        tunic("policy", "init", folder, "--measurement", lab.measure(IMAGE), *simulated)
        lab.sign(with_tor_options(DESERTED))
        if simulated:
            lab.issue_collateral()
        else:
            probe = folder / "probe"
            tunic("init", probe, "--role", "client", "--policy", lab.policy)
            tunic("collateral", "--out", lab.collateral, "--evidence", probe / "output/evidence")
        return lab

    def close(self):
        for node in self.started:
            node.kill()

    @property
    def root(self):
        return tunic_json("policy", "show", self.policy, check=False)["root"]

    @property
    def trust(self):
        """The options of a command that judges by the lab's policy."""
        return ["--policy", self.policy, "--root", self.root]

    def measure(self, image):
        return tunic("measure", "--platform", self.platform, "--image", image).stdout.strip()

    def sign(self, edit=lambda draft: draft, out=None):
        """Signs the next version of the policy, as edit() changes its draft."""
        draft = self.dir / "next.toml"
        draft.write_text(edit(tunic("policy", "show", self.policy, "--draft", check=False).stdout))
        out = out or self.policy
        tunic("policy", "sign", self.policy, "--draft", draft, "--key", self.key, "--out", out)
        return out

    def simulate(self, command, *args):
        if self.platform == "sgx":
            pytest.skip("needs a simulated CPU")
        tunic("simulate", command, "--vendor", self.vendor, *args)

    def issue_collateral(self, *args):
        self.simulate("collateral", "--out", self.collateral, *args)

    def new_cpu(self, name, *args):
        self.simulate("cpu", "--out", self.dir / f"{name}.cpu", *args)
        return self.dir / f"{name}.cpu"

    def rebuild_manifest(self, image):
        """An image whose files have changed starts only after this."""
        if self.platform != "native":
            script = "render" if self.platform == "direct" else "sign"
            subprocess.run([image / script, self.platform], check=True, capture_output=True)

    def other_release(self, name="release2"):
        """An image whose program differs from ours, and its measurement."""
        image = shutil.copytree(IMAGE, self.dir / name)
        with (image / "bin/tor").open("ab") as program:
            program.write(name.encode())
        self.rebuild_manifest(image)
        return image, self.measure(image)

    def folder(self, name):
        """A node that does not exist yet."""
        self.started.append(Node(self.nodes_dir / name))
        self.started[-1].log_file = (self.dir / name).with_suffix(".log")
        return self.started[-1]

    def new_node_options(self, name, cpu=None):
        cpu = [] if self.platform == "sgx" else ["--cpu", cpu or self.new_cpu(name)]
        trust = ["--policy", self.policy, "--collateral", self.collateral]
        return ["--platform", self.platform, *trust, *cpu]

    def node(self, name, role="relay", lines=(), cpu=None, options=()):
        """An initialised node, which follows the lab's policy and collateral."""
        node = self.folder(name)
        node.write_torrc([*(node.relay_lines() if role in ("relay", "bridge") else []), *lines])
        node.init("--role", role, *self.new_node_options(name, cpu), *options)
        return self.follow(node)

    def lone_authority(self, name):
        """An authority that is a network by itself, with a consensus every ten seconds."""
        node = self.folder(name)
        role = ["AuthoritativeDirectory 1", "V3AuthoritativeDirectory 1", "ContactInfo none"]
        dir_port = f"127.0.0.1:{free_port()}"
        node.write_torrc([*node.relay_lines(), *role, f"DirPort {dir_port}", "ExitRelay 0"])
        report = node.init("--role", "authority", *self.new_node_options(name))
        names = f"v3ident={report['identity']['authority']} {dir_port} {report['fingerprint']}"
        self.sign(with_tor_options([*HASTY, f"DirAuthority {name} orport={node.or_port} {names}"]))
        return self.follow(node)

    def follow(self, node):
        for shared in (self.policy, self.collateral):
            (node.dir / shared.name).unlink()
            (node.dir / shared.name).symlink_to(shared)
        return node

    def outside(self, name):
        self.started.append(Outside(self.dir / name))
        return self.started[-1]

    def verify(self, *args):
        return tunic_json("verify", *self.trust, *args, check=False)


def listing(measurement, until=None):
    """An edit that adds a build to a draft."""
    end = f"until = {until}\n" if until else ""
    return lambda draft: f'{draft}\n[[programs.tor]]\nmeasurement = "{measurement}"\n{end}'


def demanding_tunnel(role, *gateways):
    """An edit that has a draft demand a tunnel in one role."""
    return lambda draft: f'{draft}\n[tunnel]\nroles = ["{role}"]\ngateways = {list(gateways)}\n'


def setting(name, value):
    """An edit that sets a top-level field of a draft."""
    return lambda draft: f"{name} = {value}\n" + re.sub(rf"(?m)^{name} = .*\n", "", draft)


def with_tor_options(lines):
    """An edit that replaces a draft's `tor_options`."""
    return lambda draft: re.sub(
        r"tor_options = \[.*?\]", f"tor_options = {lines}", draft, flags=re.S
    )


def adding_tor_options(*lines):
    """An edit that puts lines at the head of a draft's `tor_options`."""
    added = "".join(f'"{line}",' for line in lines)
    return lambda draft: draft.replace("tor_options = [", f"tor_options = [{added}")


def withdrawing(measurement):
    """An edit that removes a build from a draft."""
    return lambda draft: re.sub(
        rf'\[\[programs.tor\]\]\nmeasurement = "{measurement}"[^\[]*', "", draft
    )
