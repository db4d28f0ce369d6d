"""Asks the host what it has, and holds its answer to the forms that later steps rely on."""

from typing import Any

from ..module_utils.node import NAME, VERSION
from ..module_utils.system import Json
from ..plugin_utils import settings
from ..plugin_utils.instances import parse_address
from ..plugin_utils.settings import require_form
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        entries = settings.load(self.variables, self._templar.template, "main")["instances"] or []
        plain = [entry["replaces"] for entry in entries if entry["replaces"]]
        for name in plain:
            require_form("replaces", name, r"\w[\w.-]*", "a tor instance's name")
        host = self.on_host("survey", plain=plain)
        host["addresses"] = [parse_address("the host's address", a) for a in host["addresses"]]
        for name, node in host["nodes"].items():
            require_form("a folder in /var/lib/tunic", name, NAME, "an instance's name")
            for release in [node["release"], *node["stages"]]:
                require_form(f"a folder of {name}", release, VERSION, "a version")
        return {"host": host}
