"""Fetches each web node's certificate request, has it renewed, and sees its chain in force."""

from typing import Any

from ..module_utils.system import FleetError, Json, read
from ..plugin_utils import acme, web
from ..plugin_utils.instances import Instance
from ..plugin_utils.settings import ROLE
from ..plugin_utils.step import Step

FILES = ROLE.with_name("web") / "files"


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        if self.check_mode:
            return {}
        servers = [instance for instance in self.instances if instance.web]
        nodes = self.on_host("health", metrics_ports={it.name: 0 for it in servers})["nodes"]
        changes = [self.fetch_request(it, nodes[it.name]["request"]) for it in servers]
        renewals = self.plan["survey"]["renewals"]
        renewing = [
            it for it in servers if acme.is_on(it) or renewals.get(it.name, {}).get("is_on")
        ]
        changes += [self.renew(renewing)] if renewing else []
        for instance in (it for it in servers if not acme.is_on(it)):
            self.check_chain(instance, nodes[instance.name]["chain"])
        return {"changed": any(changes)}

    def key_of(self, instance: Instance) -> str:
        return str(self.records[instance.name].identity["tls_key"])

    def renew(self, instances: list[Instance]) -> bool:
        """A failure only warns: the name may yet have to point here, and the timer tries again."""
        files = {path.name: path.read_text() for path in FILES.iterdir() if path.is_file()}
        wanted = {it.name: self.order_of(it) if acme.is_on(it) else None for it in instances}
        result = self.on_host("acme", nodes=wanted, files=files)
        changes = [result["changed"]]
        for instance in instances:
            node = result["nodes"][instance.name]
            chain = acme.chain_in(node["in_force"], self.key_of(instance))
            if chain and chain != web.chain_of(instance, self.settings):
                file = acme.copy_file(instance, self.settings)
                changes += [self.records.write(file, web.text_of(chain))]
            if problem := node.get("problem"):
                serves = "its earlier one" if chain else "a self-signed one"
                self.warnings.append(
                    f"{instance.name} got no certificate by ACME, and serves {serves}. Its names "
                    "must lead to this host, and port 80 must be open, and free unless "
                    f"acme_webroot is set. It tries again every hour. The cause: {problem}"
                )
        return any(changes)

    def order_of(self, instance: Instance) -> Json:
        """The request is the verified one, so the node's user cannot have another key signed."""
        return {
            "request": read(web.request_file(instance, self.settings)),
            "options": acme.options_of(instance, self.plan["survey"]["listeners"]),
        }

    def fetch_request(self, instance: Instance, text: str | None) -> bool:
        key = self.key_of(instance)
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
        own = web.chain_of(instance, self.settings)
        chain = acme.chain_for(
            instance, self.settings, self.key_of(instance), [{"in_force": in_force}]
        )
        if not chain:
            self.warnings.append(
                f"{name} has no chain yet; have {web.request_file(instance, self.settings)} "
                f"signed, save the chain as {file}, and deploy; or set tunic_acme_email"
            )
        elif web.text_of(chain) != in_force:
            raise FleetError(f"{name} has refused {file}; `journalctl -u tunic@{name}` says why")
        elif chain != own:
            self.warnings.append(
                f"{name} keeps its last chain from ACME, which nothing renews; save one that lasts "
                f"longer as {file}, or delete {acme.copy_file(instance, self.settings)}"
            )
        else:
            acme.copy_file(instance, self.settings).unlink(missing_ok=True)
