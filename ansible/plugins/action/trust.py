"""Gives the host the policy and the controller's collateral."""

from typing import Any

from ..module_utils.system import Json
from ..plugin_utils.controller import COLLATERAL_MAX_AGE
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        if not self.check_mode:
            self.controller.refresh_collateral(0 if arguments.get("fresh") else COLLATERAL_MAX_AGE)
        return self.install_trust()
