"""Renders each instance's files, now that the records know the whole family."""

from typing import Any

from ..module_utils.system import FleetError, Json
from ..plugin_utils import acme, torrc, tunnels, web
from ..plugin_utils.instances import Instance
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        instances = [i for i in self.instances if arguments.get("role", i.role) == i.role]
        nodes = {
            instance.name: {
                "files": self.files_of(instance),
                "drop_in": torrc.drop_in(instance),
                "standby": instance.standby,
            }
            for instance in instances
        }
        if not nodes:
            return {}
        version = None if self.plan["expired"] else self.plan["policy_version"]
        result = self.on_host("configure", nodes=nodes, policy_version=version)
        if "role" in arguments and result["changed"] and not self.check_mode:
            # The caller starts the others next, and a later task reports any problem.
            ports = {instance.name: instance.metrics_port for instance in instances}
            self.on_host("health", metrics_ports=ports, timeout=self.settings["health_timeout"])
        return result

    def files_of(self, instance: Instance) -> dict[str, str | None]:
        if instance.web:
            files = web.files_of(instance, self.chain_of(instance))
        else:
            files = torrc.files_of(instance, self.settings, self.family_lines(instance))
        host = instance.tunnel_gateway
        gateway = self.records.gateway(host) if host else None
        if host and not gateway and not self.check_mode:
            raise FleetError(f"{host}, the gateway of {instance.name}, was not set up; see above")
        return files | {"tunnel.toml": tunnels.settings_of(instance, gateway) if host else None}

    def chain_of(self, instance: Instance) -> acme.Chain:
        name, surveys = instance.name, self.of_others("tunic_survey")
        hosts = [self.host, self.plan["sources"].get(name, self.host)]
        renewals = [surveys[host]["host"]["renewals"].get(name, {}) for host in hosts]
        record = self.records.get(name)
        key = record.identity.get("tls_key") if record else None
        return acme.chain_to_write(instance, self.settings, key, renewals)

    def family_lines(self, instance: Instance) -> torrc.Lines:
        if not instance.family:
            return []
        members = set(self.settings["family_members"])
        for record in self.records.family(instance.family):
            members |= {str(record.fingerprint), *record.kin}
            if record.host not in self.variables["ansible_play_hosts_all"] and self.plan["births"]:
                self.warnings.append(
                    f"{record.host} is outside --limit. FamilyId covers the new relays; deploy "
                    "there too, for clients that know only MyFamily"
                )
        if self.check_mode:
            members |= self.unborn_members(instance.family) - {f"({instance.name})"}
        own = self.records.get(instance.name)
        members.discard(own and own.fingerprint)
        # tor does not start with a FamilyId whose key it lacks.
        if instance.name in self.variables["tunic_joined"].get("without_key", []):
            return torrc.family_lines(None, members)
        return torrc.family_lines(self.controller.family_id(instance.family), members)

    def unborn_members(self, family: str) -> set[str]:
        """Stand-ins for the fingerprints that a real run would add."""
        return {
            f"({instance['name']})"
            for plan in self.of_others("tunic_plan").values()
            for instance in plan["instances"]
            if instance["family"] == family and instance["name"] in plan["births"]
        }
