"""Works out what each gateway must learn of this host's nodes, and verifies it first."""

from collections import defaultdict
from typing import Any

from ..module_utils.node import program_of
from ..module_utils.system import FleetError, Json
from ..plugin_utils.records import Record
from ..plugin_utils.settings import plain
from ..plugin_utils.step import Step


class ActionModule(Step):
    """It goes by the records, so a roll keeps the tunnels that were deployed."""

    def act(self, **arguments: Any) -> Json:
        news: dict[str, Json] = defaultdict(dict)
        for name, gateway in self.departures():
            news[gateway][name] = None
        records = [self.records.get(instance.name) for instance in self.instances]
        tunnelled = {r.name: r for r in records if r and r.tunnel and not r.removed}
        ports = {i.name: i.metrics_port for i in self.instances if i.name in tunnelled}
        timeout = 0 if self.check_mode else self.settings["health_timeout"]
        nodes = (
            self.on_host("health", metrics_ports=ports, timeout=timeout)["nodes"] if ports else {}
        )
        for name, record in tunnelled.items():
            node = nodes[name]
            unproven_key = None if self.check_mode else self.judge_offer(record, node)
            news[record.tunnel["gateway"]][name] = {
                "offer": node["tunnel_offer"],
                "addresses": record.tunnel["addresses"],
                "program": program_of(record.role),
                "unproven_key": unproven_key,
            }
        group = self.variables["groups"]["tunic"]
        return {"news": {gateway: nodes for gateway, nodes in news.items() if gateway in group}}

    def departures(self) -> list[tuple[str, str]]:
        """Each node that a gateway lists and should not."""
        is_removal = self.plan["goal"] == "remove"
        purged = plain(self.variables["tunic_removed"].get("purged", [])) if is_removal else []
        group = self.variables["groups"]["tunic"]
        return [
            (record.name, gateway)
            for record in self.records.all()
            if record.host == self.host or (record.name in purged and record.host not in group)
            for gateway in record.listed_at
            if record.removed or record.name in purged or gateway != record.tunnel.get("gateway")
        ]

    def verified(self, name: str, evidence: str | None) -> Json:
        verdict = self.controller.verify(evidence) if evidence else None
        if not verdict or not verdict["ok"]:
            why = f"{verdict['check']}: {verdict['detail']}" if verdict else "it has no evidence"
            raise FleetError(f"the tunnel of {name} is refused ({why})")
        return verdict

    def judge_offer(self, record: Record, node: Json) -> str | None:
        """An offer names no identity, so a host could claim the address for another enclave.

        Returns the offered key if nothing shows whose it is. A gateway may then only keep it.
        """
        if node["problem"]:
            raise FleetError(f"{record.name}: {node['problem']}\n{node['log']}")
        # An onion node's ordinary evidence names no address.
        owner = node["tunnel_owner"] if record.role == "onion" else None
        verdict = self.verified(record.name, owner or node["evidence"])
        joined = verdict["claims"].get("tunnel")
        offered = self.verified(record.name, node["tunnel_offer"])["claims"].get("tunnel_offer")
        is_same_key = joined and offered and joined["key"] == offered["key"]
        lacks_addresses = owner and not record.is_served_by(verdict)
        if not record.is_named_in(verdict) or not is_same_key or lacks_addresses:
            raise FleetError(f"the host's tunnel offer is not that of the running {record.name}")
        return offered["key"] if record.role == "onion" and not owner else None
