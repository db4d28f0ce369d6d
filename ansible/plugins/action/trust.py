"""Gives the host the policy and the controller's collateral."""

import hashlib
from typing import Any

from ..module_utils.system import Json
from ..plugin_utils.controller import COLLATERAL_MAX_AGE
from ..plugin_utils.settings import read_file
from ..plugin_utils.step import Step


class ActionModule(Step):
    """It runs wherever the collateral may have grown, and skips what this run has sent."""

    def act(self, **arguments: Any) -> Json:
        settings, sent = self.settings, self.variables.get("tunic_trusted", {}).get("digest")
        if not self.check_mode and (arguments.get("fresh") or not sent):
            self.controller.refresh_collateral(0 if arguments.get("fresh") else COLLATERAL_MAX_AGE)
        is_real = settings["platform"] == "sgx"
        # A fleet with a bundle of its own may have no way to Intel.
        url = None if settings["collateral"] else settings["collateral_url"]
        files = {
            # A node takes no policy that has expired, and keeps the one that it holds.
            "policy": None
            if self.plan["expired"]
            else read_file("tunic_policy", settings["policy"]),
            "collateral": self.controller.collateral_text(),
            "refresh": bool(settings["pccs_url"] or url)
            or (is_real and not settings["collateral"]),
            "url": url,
            "pccs_url": settings["pccs_url"],
            "pccs_ca": settings["pccs_ca"] and read_file("tunic_pccs_ca", settings["pccs_ca"]),
        }
        digest = hashlib.sha256(repr(files).encode()).hexdigest()
        return {**(self.on_host("trust", **files) if digest != sent else {}), "digest": digest}
