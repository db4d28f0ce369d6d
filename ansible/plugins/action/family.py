"""Encrypts the family key to each relay's enclave. No host ever holds it."""

from typing import Any

from ..module_utils.system import FleetError, Json
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        nodes, controller = self.plan["survey"]["nodes"], self.controller
        family_id = controller.family_id if self.check_mode else controller.make_family_key
        lacking = {
            i.name: i.family
            for i in self.instances
            if i.family and nodes.get(i.name, {}).get("family_id") != (family_id(i.family) or "")
        }
        if self.check_mode:
            return {"changed": bool(lacking), "relays": list(lacking)}

        for key in map(controller.family_key, lacking.values()):
            if not key.exists():
                raise FleetError(f"{key} is missing; copy it from the controller that made it")
        offers = self.for_nodes("handover", "offer", dict.fromkeys(lacking))
        deliveries = {
            name: {
                "parcel": controller.seal(
                    offers[name], "--family-key", controller.family_key(family)
                ),
                "family_id": family_id(family),
            }
            for name, family in lacking.items()
        }
        self.for_nodes("handover", "take_family_key", deliveries)
        return {"changed": bool(lacking), "relays": list(lacking)}
