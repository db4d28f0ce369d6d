"""Gives the forwarder its settings, and a port for each node that the host has in a tunnel."""

from typing import Any

from ..module_utils.system import FleetError, Json
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        # A node that has left the inventory runs until it is removed, so it keeps its port.
        ports = {r.name: r.ports.get("tunnel_port") for r in self.records.running_on(self.host)}
        ports |= {instance.name: instance.tunnel_port for instance in self.instances}
        ports = {name: port for name, port in ports.items() if port}
        if ports and not self.plan["forwarder"]:
            raise FleetError(f"{', '.join(ports)} need the forwarder; remove them first")
        return self.on_host("forwarder", wanted=self.plan["forwarder"], ports=ports)
