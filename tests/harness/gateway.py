"""`tunic gateway` on a WireGuard interface, and nodes that are set up for it."""

import json
import subprocess

from harness.tools import TUNIC, curl, faketime, tunic_json, wait_for


class Gateway:
    def __init__(self, lab, wireguard, folder):
        self.lab, self.wireguard, self.dir = lab, wireguard, folder
        self.root, self.nodes = lab.root, {}
        folder.mkdir()

    def assign(self, node, *addresses, socket="nobody.sock", stack="smoltcp"):
        """Gives a node its tunnel.toml, lists it, and returns its key. Nothing is admitted yet."""
        (node.dir / "tunnel.toml").write_text(f"""
            addresses = {json.dumps(addresses)}
            stack = "{stack}"
            [gateway]
            public_key = "{self.wireguard.public_key}"
            endpoint = "{self.wireguard.endpoint}"
            [forwarder]
            socket = "{socket}"
            port = {node.or_port}
        """)
        self.nodes[node.name] = addresses
        return self.collect_offer(node)

    def collect_offer(self, node):
        return tunic_json("tunnel", node.dir, "--out", self.dir / node.name)["key"]

    def sync(self, *options, status=0, clock=None):
        """What the command prints. `clock` is an offset for libfaketime."""
        lines = [f'interface = "{self.wireguard.interface}"', f'root = "{self.root}"']
        lines += [f'policy = "{self.lab.policy}"', 'state = "state"']
        for name, addresses in self.nodes.items():
            lines += [f"[nodes.{name}]", f'evidence = "{name}"']
            lines += [f"addresses = {json.dumps(addresses)}"]
        config = self.dir / "gateway.toml"
        config.write_text("\n".join(lines))
        command = [TUNIC, "gateway", "sync", "--config", config, *options]
        if clock:
            command = ["env", *(f"{name}={it}" for name, it in faketime(clock).items()), *command]
        done = subprocess.run(
            self.wireguard.namespace.command(command), capture_output=True, text=True, timeout=120
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def verdicts(self, status=0):
        nodes = json.loads(self.sync("--json", status=status))["nodes"]
        return {node["name"]: (node["verdict"], node["check"]) for node in nodes}

    def peers(self):
        lines = self.wireguard.wg("show", self.wireguard.interface, "allowed-ips").splitlines()
        return {key: set(allowed) for key, *allowed in map(str.split, lines)}


def wait_tunnel(node, up=True, timeout=120):
    """Returns the metrics that show the tunnel so."""

    def shown():
        metrics = (curl(f"http://127.0.0.1:{node.metrics_port}/metrics") or b"").decode()
        return f"\ntunic_tunnel_up {int(up)}\n" in metrics and metrics

    return wait_for(shown, lambda: f"the tunnel of {node.name}:\n{node.log}", timeout)
