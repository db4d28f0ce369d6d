"""Sets a gateway up, and puts its key on record for the nodes that are to trust it."""

import json
from typing import Any

from ..module_utils.system import Json
from ..plugin_utils.settings import ROLE, require_form
from ..plugin_utils.step import Step

FILES = ROLE.with_name("gateway") / "files"


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        gateway, file = self.plan["gateway"], self.records.gateway_file(self.host)
        files = {path.name: path.read_text() for path in FILES.iterdir() if path.is_file()}
        wanted = gateway and gateway | {"root": self.settings["policy_root"], "files": files}
        result = self.on_host("gateway", wanted=wanted)
        if self.check_mode:
            return result
        if not gateway:
            file.unlink(missing_ok=True)
            return result

        key, known = str(result["public_key"]), self.records.gateway(self.host)
        require_form("the gateway's key", key, r"[A-Za-z0-9+/]{43}=", "a WireGuard key")
        record = {"public_key": key, "endpoint": f"{gateway['address']}:{gateway['port']}"}
        if known not in (None, record):
            self.warnings.append(
                "this gateway has a new key or address; its nodes outside this play are cut off "
                "until they are deployed"
            )
        is_new = self.records.write(file, json.dumps(record, indent=2) + "\n")
        return result | {"changed": result["changed"] or is_new}
