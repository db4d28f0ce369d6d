"""Carries an identity between hosts, in three tasks that all hosts take in step.

The receiver offers, the holder gives, and the receiver takes. The enclaves verify each other;
this only sees to it that a holder answers no host but the one that the inventory names.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..module_utils.system import FleetError, Json
from ..plugin_utils.settings import plain
from ..plugin_utils.step import Step


@dataclass
class Route:
    name: str
    holder: str
    receiver: str


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        self.is_restore = arguments["purpose"] == "restore"
        steps: dict[str, Callable[[], Json]] = {
            "offer": self.offer,
            "give": self.give,
            "take": self.take,
        }
        return steps[arguments["step"]]()

    def routes(self) -> Iterator[Route]:
        for host, plan in self.of_others("tunic_plan").items():
            if self.is_restore:
                pairs = [(name, holder, host) for name, holder in plan["sources"].items()]
            else:
                keepers = self.variables["tunic_spread"]["keepers"]
                pairs = [(i["name"], host, keepers[i["name"]]) for i in plan["instances"]]
            yield from (Route(*plain(pair)) for pair in pairs if pair[2] not in (None, pair[1]))

    def is_current(self, name: str, release: str) -> bool:
        node, record = self.plan["survey"]["nodes"].get(name), self.records.get(name)
        if self.is_restore or not node or not record or node["removed"]:
            return False
        is_ready = (node["stage"], node["release"]) == ("dormant", release)
        return is_ready and record.is_identity_of(node)

    def release_for(self, name: str) -> str:
        """The original's release, unless this host does not have that."""
        record = self.records.get(name)
        is_here = record and record.release in self.plan["survey"]["releases"]
        return str(record.release if record and is_here else self.settings["release"])

    def offer(self) -> Json:
        routes = list(self.routes())
        for route in routes:
            is_absent = route.receiver not in self.variables["ansible_play_hosts"]
            if route.holder == self.host and is_absent:
                self.warnings.append(
                    f"the standby of {route.name} was not checked, as {route.receiver} is not in "
                    "this play"
                )
        names = [route.name for route in routes if route.receiver == self.host]
        due = [name for name in names if not self.is_current(name, self.release_for(name))]
        if self.check_mode:
            return {"changed": bool(due), "due": due}
        nodes = self.plan["survey"]["nodes"]
        rebooted = [name for name in names if name not in due and not nodes[name]["opened"]]
        proofs = self.for_nodes("handover", "prove", dict.fromkeys(rebooted))
        due += [name for name, proof in proofs.items() if proof["problem"]]
        for name in set(names) - set(due):
            self.note_standby(name)
        wanted = {n: self.folder_for(self.records[n].role, self.release_for(n)) for n in due}
        offers = self.for_nodes("handover", "offer", wanted)
        for name, offer in offers.items():
            # This fetches collateral for a CPU model that no node has shown yet.
            if self.controller.verify(offer)["ok"] and not self.is_restore:
                self.records.keep_evidence(f"{name}.standby", offer)
        return {"changed": bool(offers), "due": due, "offers": offers}

    def give(self) -> Json:
        offered = self.of_others("tunic_offered")
        offers = {
            route.name: plain(offer)
            for route in self.routes()
            if route.holder == self.host
            and (offer := offered.get(route.receiver, {}).get("offers", {}).get(route.name))
        }
        return {"parcels": self.for_nodes("handover", "give", offers)}

    def take(self) -> Json:
        offers, given = (
            self.variables["tunic_offered"].get("offers", {}),
            self.of_others("tunic_given"),
        )
        holders = {route.name: route.holder for route in self.routes()}
        deliveries = {}
        for name in plain(offers):
            parcel = given.get(holders.get(name, ""), {}).get("parcels", {}).get(name)
            if not parcel:
                raise FleetError(f"the host that holds {name} gave nothing; see its error above")
            deliveries[name] = {
                "parcel": plain(parcel),
                "release": self.release_for(name),
                "identity": self.records[name].identity,
            }
        for name in self.for_nodes("handover", "take", deliveries):
            if not self.is_restore:
                self.note_standby(name)
        return {"changed": bool(deliveries), "taken": list(deliveries)}

    def note_standby(self, name: str) -> None:
        record = self.records[name]
        record.standby_host = self.host
        self.records.put(record)
