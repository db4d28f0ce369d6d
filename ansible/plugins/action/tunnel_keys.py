"""Replaces the tunnel keys that older microcode may have leaked. The gateways must be told next."""

from typing import Any

from ..module_utils.system import Json
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        # A new key cuts its node off until the gateway has it, and hosts in the play have answered.
        ports = {
            instance.name: instance.metrics_port
            for instance in self.instances
            if (record := self.records.get(instance.name))
            and record.tunnel.get("gateway") in self.variables["ansible_play_hosts"]
        }
        if not ports:
            return {}
        # A node learns of the microcode as it starts. A later task reports any problem.
        timeout = 0 if self.check_mode else self.settings["health_timeout"]
        nodes = self.on_host("health", metrics_ports=ports, timeout=timeout)["nodes"]
        stale = [name for name in ports if nodes[name].get("tunnel_key_is_stale")]
        stale = [name for name in stale if not nodes[name]["problem"]]
        if stale and not self.check_mode:
            self.on_host("tunnel_keys", names=stale)
        return {"changed": bool(stale), "names": stale}
