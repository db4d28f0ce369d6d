"""What the controller remembers of each identity.

Records keep a family whole under --limit, let a host be restored when it is gone, and stop a
wiped host from quietly getting a new identity. Each is written only by its host's task.
"""

import contextlib
import dataclasses
import fcntl
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..module_utils.node import continues
from ..module_utils.system import FleetError, Json, read, replace


@dataclass
class Record:
    name: str
    host: str
    role: str
    # As `status.json` has it, and as verified evidence vouched for it.
    identity: Json
    origin: str
    family: str = ""
    # The MyFamily of the plain tor that it replaces, and whether that one is disabled.
    kin: list[str] = field(default_factory=list)
    has_replaced: bool = False
    release: str | None = None
    previous_release: str | None = None
    standby_host: str | None = None
    # Where it answers: an ORPort, or for a node without one its host's ssh port.
    endpoint: tuple[str, int] | None = None
    address: str | None = None
    ports: dict[str, int] = field(default_factory=dict)
    removed: bool = False
    # With secureTCP, its `gateway` and its `addresses` there.
    tunnel: Json = field(default_factory=dict)
    # The gateways that may list it.
    listed_at: list[str] = field(default_factory=list)
    # The onion services that have had clients. A standby can be older than they are.
    private_services: list[str] = field(default_factory=list)

    @property
    def fingerprint(self) -> str | None:
        relay = self.identity.get("relay")
        return str(relay["fingerprint"]).upper() if relay else None

    def is_identity_of(self, node: Json) -> bool:
        return continues(node.get("identity"), self.identity)

    def is_named_in(self, verdict: Json) -> bool:
        """Whether verified evidence is this node's."""
        claims = verdict.get("claims", {})
        shown = (verdict["fingerprint"], verdict["role"], claims.get("tls_key"))
        return shown == (self.fingerprint, self.role, self.identity.get("tls_key"))

    def is_served_by(self, verdict: Json) -> bool:
        """Whether verified evidence names all of this node's onion addresses."""
        named = verdict["claims"].get("onion_addresses", [])
        return all(address in named for address in self.identity["onion_services"].values())


class Records:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    def file(self, name: str) -> Path:
        return self.folder / "nodes" / f"{name}.json"

    def get(self, name: str) -> Record | None:
        text = read(self.file(name))
        try:
            return Record(**json.loads(text)) if text is not None else None
        except (ValueError, TypeError) as error:
            raise FleetError(
                f"{self.file(name)} is damaged ({error}); restore it from version control"
            ) from error

    def __getitem__(self, name: str) -> Record:
        if record := self.get(name):
            return record
        raise FleetError(f"{name} has no record in {self.folder}; run tunic.fleet.deploy")

    def all(self) -> list[Record]:
        return [self[file.stem] for file in sorted(self.folder.glob("nodes/*.json"))]

    def put(self, record: Record) -> bool:
        text = json.dumps(dataclasses.asdict(record), indent=2, sort_keys=True)
        return self.write(self.file(record.name), text + "\n")

    def write(self, path: Path, text: str) -> bool:
        """Returns whether that changed the file."""
        if read(path) == text:
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        replace(path, text)
        return True

    def keep_evidence(self, name: str, evidence: str) -> None:
        """For `tunic policy sign`. It changes with a node's keys, so git ignores it."""
        self.write(self.folder / "evidence/.gitignore", "*\n")
        self.write(self.folder / "evidence" / name, evidence)

    def family(self, name: str) -> list[Record]:
        return [r for r in self.all() if name and r.family == name and not r.removed]

    def running_on(self, host: str) -> list[Record]:
        return [record for record in self.all() if record.host == host and not record.removed]

    def gateway_file(self, host: str) -> Path:
        return self.folder / "gateways" / f"{host}.json"

    def gateway(self, host: str) -> Json | None:
        """The `public_key` and `endpoint` of a gateway that has been set up."""
        try:
            found: Json | None = json.loads(read(self.gateway_file(host)) or "null")
        except ValueError as error:
            raise FleetError(
                f"{self.gateway_file(host)} is damaged ({error}); delete it, and deploy to {host}"
            ) from error
        return found

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """For the files that all hosts' tasks share."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / ".lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not (self.folder / ".gitignore").exists():
                replace(
                    self.folder / ".gitignore", "*.secret_family_key\n.lock\ncollateral*.json\n"
                )
            yield
