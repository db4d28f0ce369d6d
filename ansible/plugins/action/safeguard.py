"""Sees to it that firmware work on a host, which can replace its keys, costs no identity."""

from typing import Any

from ..module_utils.system import FleetError, Json
from ..plugin_utils.planner import WITHOUT_STANDBY
from ..plugin_utils.records import Record
from ..plugin_utils.settings import plain
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        self.own = [self.records[instance.name] for instance in self.instances]
        match arguments["step"]:
            case "prove":
                return self.prove(arguments["keeper"])
            case "open":
                return self.open_originals(arguments["owner"])
            case "before":
                return self.before()
            case _:
                return self.after()

    def prove(self, keeper: str) -> Json:
        """The task is delegated to `keeper`."""
        names = [record.name for record in self.own if record.standby_host == keeper]
        return {"proofs": self.for_nodes("handover", "prove", dict.fromkeys(names))}

    def open_originals(self, owner: str) -> Json:
        """The task is delegated to `owner`, whose standbys this host keeps."""
        names = [name for name in self.plan["standbys"] if self.records[name].host == owner]
        return {"proofs": self.for_nodes("handover", "open", dict.fromkeys(names))}

    def proofs(self, register: str) -> Json:
        results = plain(self.variables[register].get("results", []))
        return {name: it for found in results for name, it in found.get("proofs", {}).items()}

    def doubts(self) -> list[str]:
        standbys, originals = self.proofs("tunic_proved"), self.proofs("tunic_opened")
        own = [
            f"{record.name} has no current standby on {record.standby_host}: {doubt}"
            for record in self.own
            if (doubt := self.doubt(record, standbys.get(record.name)))
        ]
        return own + [
            f"its standby of {name} may be the last copy, as {self.records[name].host} cannot "
            "open the original; run tunic.fleet.restore first"
            for name in self.plan["standbys"]
            if not self.records[name].removed and not originals.get(name)
        ]

    def before(self) -> Json:
        if not self.settings["maintain_without_standby"] and (doubts := self.doubts()):
            raise FleetError("\n".join(["This host was not touched.", *doubts, WITHOUT_STANDBY]))
        if self.settings["platform"] == "sgx" and (fault := self.on_host("pccs")["fault"]):
            raise FleetError(
                f"This host was not touched: new microcode needs a new certificate, and {fault}"
            )
        return {}

    def doubt(self, record: Record, proof: Json | None) -> str | None:
        if not proof:
            return "that host does not answer"
        if proof["problem"] or not record.is_identity_of(proof):
            return str(proof["problem"] or "its copy is of another identity, or lacks a service")
        verdict = self.controller.verify(proof["offer"])
        # In a recovery all machines are out of date. Such a one can still be promoted.
        if verdict["check"] not in (None, "tcb-status"):
            return f"{verdict['check']}: {verdict['detail']}"
        if not (own := self.plan["survey"]["nodes"][record.name]["evidence"]):
            return "this host has no evidence that would show it to be another machine"
        if self.controller.verify(own).get("claimed_cpu") in (None, verdict["claimed_cpu"]):
            return "that is the same machine, as its guests are"
        return None

    def after(self) -> Json:
        """Finds what the host can no longer open: its nodes, and the standbys that it keeps."""
        kept = self.for_nodes("handover", "prove", dict.fromkeys(self.plan["standbys"]))
        ours = self.on_host("drain", names=[it.name for it in self.own], state="opened")["lost"]
        lost = [*ours, *(f"the standby of {name}" for name, it in kept.items() if it.get("lost"))]
        if lost:
            playbook = "restore" if ours else "deploy"
            raise FleetError(
                f"this host has come back with new platform keys, and cannot open {', '.join(lost)}"
                f". Register it again, and run tunic.fleet.{playbook} with the inventory as it is. "
                "No later host was touched"
            )
        return {}
