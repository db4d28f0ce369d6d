"""Fetches each web node's certificate request, and sees that its chain is in force."""

from typing import Any

from ..module_utils.system import FleetError, Json, read
from ..plugin_utils import web
from ..plugin_utils.instances import Instance
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        if self.check_mode:
            return {}
        servers = [instance for instance in self.instances if instance.role == "web"]
        nodes = self.on_host("health", metrics_ports={it.name: 0 for it in servers})["nodes"]
        changes = [self.fetch_request(it, nodes[it.name]["request"]) for it in servers]
        for instance in servers:
            self.check_chain(instance, nodes[instance.name]["chain"])
        return {"changed": any(changes)}

    def fetch_request(self, instance: Instance, text: str | None) -> bool:
        key = self.records[instance.name].identity["tls_key"]
        request = web.require_request_for(key, instance, text)
        file = web.request_file(instance, self.settings)
        try:
            # The node signs its request anew at each start. The one that is held is as good.
            web.require_request_for(key, instance, read(file))
        except FleetError:
            return self.records.write(file, request)
        return False

    def check_chain(self, instance: Instance, in_force: str | None) -> None:
        name, file = instance.name, web.chain_file(instance, self.settings)
        chain = web.chain_of(instance, self.settings)
        if not chain:
            self.warnings.append(
                f"{name} has no chain yet; have {web.request_file(instance, self.settings)} "
                f"signed, save the chain as {file}, and deploy"
            )
        elif "".join(map(web.pem_of, chain)) != in_force:
            raise FleetError(f"{name} has refused {file}; `journalctl -u tunic@{name}` says why")
