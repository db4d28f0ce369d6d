"""An instance of Debian's tor package: `default`, or one of tor-instance-create or relayor."""

import tempfile
from pathlib import Path

from .system import FleetError, Json, read_as_owner, run

DEFAULTS = Path("/usr/share/tor/tor-service-defaults-torrc")


class PlainTor:
    def __init__(self, name: str) -> None:
        self.name = name
        self.unit = f"tor@{name}.service"
        is_default = name == "default"
        self.torrc = Path("/etc/tor/torrc" if is_default else f"/etc/tor/instances/{name}/torrc")
        self.usual_data = "/var/lib/tor" if is_default else f"/var/lib/tor-instances/{name}"
        self.defaults = DEFAULTS if is_default else Path(f"{DEFAULTS}-instances")

    def options(self) -> list[list[str]]:
        """Its configuration as tor reads it, includes too."""
        with tempfile.NamedTemporaryFile("w") as defaults:
            defaults.write(self.defaults.read_text().replace("@@NAME@@", self.name))
            defaults.flush()
            files = ["--defaults-torrc", defaults.name, "-f", str(self.torrc)]
            dump = run("tor", *files, "--dump-config", "short").stdout
        return [list(line.partition(" ")[::2]) for line in dump.splitlines()]

    def describe(self) -> Json:
        try:
            options = self.options()
        except (FleetError, OSError) as error:
            return {"error": f"cannot read {self.torrc}: {error}"}
        data = Path(dict(options).get("DataDirectory", self.usual_data))
        keys = Path(dict(options).get("KeyDirectory", data / "keys"))
        folders = [Path(value) for name, value in options if name == "HiddenServiceDir"]
        return {
            "options": options,
            "data": str(data),
            "keys": str(keys),
            "key_files": sorted(file.name for file in keys.glob("*")),
            "fingerprint": "".join(read_as_owner(data / "fingerprint").split()[1:]) or None,
            "services": {
                folder.name: {
                    "folder": str(folder),
                    "address": read_as_owner(folder / "hostname").strip(),
                    "is_private": any(folder.glob("authorized_clients/*.auth")),
                }
                for folder in folders
            },
        }
