"""Once for the whole play: the files that follow from the records."""

import base64
from typing import Any

from ..module_utils.system import Json
from ..plugin_utils import bridges
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        purged = {
            name for r in self.of_others("tunic_removed").values() for name in r.get("purged", [])
        }
        files = map(self.records.file, purged if self.plan["goal"] == "remove" else [])
        forgotten = [file for file in files if file.exists()]
        if self.check_mode:
            return {"changed": bool(forgotten)}
        for file in forgotten:
            bridges.state_file(self.records, self.records[file.stem]).unlink(missing_ok=True)
            file.unlink()
        changes = [self.records.write(self.records.folder / n, t) for n, t in self.proofs().items()]
        return {"changed": bool(forgotten) or any(changes), "dir_authorities": self.authorities()}

    def proofs(self) -> dict[str, str]:
        """What the ContactInfo specification wants under /.well-known/tor-relay/."""
        relays = [
            r for r in self.records.all() if r.role in ("relay", "authority") and not r.removed
        ]
        keys = [base64.b64encode(bytes.fromhex(r.identity["relay"]["ed25519"])) for r in relays]
        return {
            "rsa-fingerprint.txt": "".join(f"{relay.fingerprint}\n" for relay in relays),
            "ed25519-master-pubkey.txt": "".join(f"{key.decode().rstrip('=')}\n" for key in keys),
        }

    def authorities(self) -> list[str]:
        lines = []
        for plan in self.of_others("tunic_plan").values():
            for instance in plan["instances"]:
                if instance["role"] == "authority":
                    record = self.records[instance["name"]]
                    lines.append(
                        f"DirAuthority {instance['nickname']} orport={instance['public_or_port']} "
                        f"no-v2 v3ident={record.identity['authority'].upper()} "
                        f"{instance['public_address']}:{instance['dir_port']} {record.fingerprint}"
                    )
        return lines
