"""Holds a roll back until clients use onion keys that can follow the relays to their next build."""

import time
from typing import Any

from ansible.utils.display import Display

from ..module_utils.system import FleetError, Json
from ..plugin_utils.step import Step

PROGRESS_INTERVAL = 60
WAY_OUT = (
    "`-e tunic_urgent=true` goes on at once, and those relays then fail handshakes until clients "
    "have their new keys"
)


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        moving = [i for i in self.instances if i.is_server and self.is_to_hand_over(i.name)]
        if not moving or self.check_mode or self.settings["urgent"]:
            return {}
        # From the plan, so that the limit does not add up over the batches of Ansible's forks.
        deadline = self.plan["made_at"] + self.settings["onion_key_timeout"]
        patience = 0
        while waiting := self.on_host(
            "onion_keys",
            metrics_ports={instance.name: instance.metrics_port for instance in moving},
            policy_version=self.plan["policy_version"],
            timeout=patience,
        )["waiting"]:
            causes = "; ".join(f"{i.name} {waiting[i.name]}" for i in moving if i.name in waiting)
            left = int(deadline - time.time())
            if left <= 0:
                raise FleetError(
                    f"No node has changed release: {causes}. Run this again later, or see why with "
                    f"`tunic status`. {WAY_OUT}"
                )
            hint = "" if patience else f". {WAY_OUT}"
            Display().display(f"{self.host}: {causes}; waiting up to {left // 60} minutes{hint}")
            patience = min(left, PROGRESS_INTERVAL)
        return {}

    def is_to_hand_over(self, name: str) -> bool:
        """After a run that was cut short, a node that moves may have done so already."""
        move = self.plan["moves"].get(name)
        return bool(move and move["release"] != self.plan["survey"]["nodes"][name]["release"])
