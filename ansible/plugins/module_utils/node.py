"""An instance on its host: a user, a unit, and one node folder for each release."""

import base64
import json
import pwd
import re
import shutil
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .system import (
    FleetError,
    Json,
    as_owner_of,
    is_running,
    read,
    read_bytes,
    replace,
    run,
    unit_state,
)

RELEASES = Path("/usr/lib/tunic")
HOMES = Path("/var/lib/tunic")
CONFIGURATION = Path("/etc/tunic")
POLICY = CONFIGURATION / "policy.json"
COLLATERAL = Path("/var/lib/tunic-collateral/collateral.json")
FORWARDER_SETTINGS = CONFIGURATION / "forwarder.env"
FORWARDER_SOCKET = Path("/run/tunic-forwarder/socket")
SGX_DEVICE = Path("/dev/sgx_enclave")

NAME = r"[a-z0-9][a-z0-9_-]{0,24}"
VERSION = r"[0-9][a-z0-9.+]*"

# The link to the folder in use. A removed instance has the second in its place.
CURRENT, REMOVED = "current", "removed"
# In a node's folder: the onion services that `tunic` does not serve without clients, and why.
PRIVATE = "private-services.json"
# Also there: the services for which it takes no file from before the node's promotion.
UNCONFIRMED = "unconfirmed-services.json"

# How every release says that this machine derives other keys than those that sealed a folder.
OTHER_MACHINE = "the state was sealed on another CPU"

# An order to a stopped node starts an enclave, which takes memory.
MAX_SIDE_BY_SIDE = 8


def continues(identity: Json | None, earlier: Json) -> bool:
    """Whether `identity` has every name of `earlier`. Only a table of names can gain one.

    This knows no field, so every name that a node reports counts. tests/identities.json holds it
    to the node's own rule.
    """
    if not identity:
        return False
    pairs = [(identity.get(name), earlier.get(name)) for name in identity.keys() | earlier.keys()]
    return all(
        old.items() <= new.items()
        if isinstance(old, dict) and isinstance(new, dict)
        else new == old
        for new, old in pairs
    )


def program_of(role: str) -> str:
    """The measured program that runs a role, as policies name it."""
    return role if role in ("web", "tls") else "tor"


def command_of(release: str) -> Path:
    return RELEASES / release / "bin/tunic"


class Node:
    def __init__(self, name: str) -> None:
        self.name = name
        self.user = f"_tunic-{name}"
        self.unit = f"tunic@{name}.service"
        self.transport_unit = f"tunic-obfs4@{name}.service"
        self.home = HOMES / name
        self.configuration = CONFIGURATION / "instances" / name
        self.drop_in = Path("/etc/systemd/system") / f"{self.unit}.d/fleet.conf"
        self.transport_state = Path("/var/lib/tunic-obfs4") / name
        # Its standby has opened since the host booted. Platform keys change only across a boot.
        self.opened = Path("/run/tunic-fleet") / name

    def read(self, name: str) -> str | None:
        if not self.home.exists():
            return None
        with as_owner_of(self.home):
            return read(self.home / name)

    def write(self, name: str, text: str | None) -> None:
        with as_owner_of(self.home):
            if text is None:
                (self.home / name).unlink(missing_ok=True)
            else:
                replace(self.home / name, text, 0o600)

    @property
    def release(self) -> str | None:
        links = [self.home / name for name in (CURRENT, REMOVED)]
        return next((link.readlink().name for link in links if link.is_symlink()), None)

    def releases(self) -> list[str]:
        folders = [file.parent for file in self.home.glob("*/node.json")]
        return sorted(folder.name for folder in folders if re.fullmatch(VERSION, folder.name))

    def status(self, release: str | None = None) -> Json:
        """What the enclave last said of itself. A folder that is lost has no identity."""
        output = f"{release or self.release}/output"
        if OTHER_MACHINE in (self.read(f"{output}/response.json") or ""):
            return {"stage": "unborn", "lost": True}
        file = f"{output}/status.json"
        try:
            status: Json = json.loads(self.read(file) or '{"stage": "unborn"}')
        except ValueError as error:
            raise FleetError(
                f"{self.home / file} is damaged; starting the node writes it again"
            ) from error
        return status

    def private_services(self) -> list[str]:
        """The onion services that have had clients, as far as the folder in use knows."""
        try:
            staged, noted = (
                json.loads(self.read(f"{self.release}/{file}") or "{}")
                for file in ("input/authorized-clients.json", PRIVATE)
            )
        except ValueError as error:
            raise FleetError(f"{self.name}'s list of onion services is damaged: {error}") from error
        private = {name for name, reason in noted.items() if reason == "had-clients"}
        return sorted(private | {name for name, clients in staged.items() if clients})

    def describe(self) -> Json:
        unit = unit_state(self.unit)
        return {
            **self.status(),
            "release": self.release,
            "stages": {release: self.status(release)["stage"] for release in self.releases()},
            "removed": (self.home / REMOVED).is_symlink(),
            "running": is_running(unit),
            "enabled": unit["UnitFileState"] == "enabled",
            "opened": self.opened.exists(),
            "evidence": self.read(f"{self.release}/output/evidence"),
            "family_id": self.read("family-id"),
            "private_services": self.private_services(),
        }

    def tunic(self, release: str | None, *args: str | Path) -> str:
        if not release or not command_of(release).exists():
            raise FleetError(f"{self.name} needs the package tunic-{release}; install it again")
        try:
            return run(command_of(release), *args, user=self.user).stdout
        except FleetError as error:
            raise FleetError(f"{error}\n{self.diagnosis(release)}".strip()) from error

    def diagnosis(self, release: str | None) -> str:
        """What `tunic doctor` finds wrong with an SGX host, for this instance's user."""
        if not release or not SGX_DEVICE.exists():
            return ""
        done = run(command_of(release), "doctor", "--user", self.user, check=False)
        return done.stdout if done.returncode else ""

    def order(self, step: str, release: str | None = None, *args: str | Path) -> None:
        """Runs a step of `tunic handover` with the command of the folder's own release."""
        release = release or self.release
        self.tunic(release, "handover", step, self.home / str(release), *args)

    def make_user(self) -> None:
        """Also takes over a folder that a backup left to another user."""
        try:
            pwd.getpwnam(self.user)
        except KeyError:
            account = ["--home-dir", str(self.home), "--shell", "/usr/sbin/nologin"]
            run("useradd", "--system", "--user-group", "--groups", "sgx", *account, self.user)
        HOMES.mkdir(exist_ok=True)
        self.home.mkdir(mode=0o700, exist_ok=True)
        if self.home.stat().st_uid != pwd.getpwnam(self.user).pw_uid:
            run("chown", "--recursive", "--no-dereference", f"{self.user}:", self.home)

    def lay_out(self, wanted: Json) -> list[str]:
        """Readies the folder of a release. Returns the options that make a node in it."""
        release, platform = wanted["release"], wanted["platform"]
        self.make_user()
        # An identity that is sealed to a build outside the policy could never leave it.
        program = ["--program", program_of(wanted["role"])]
        measurement = self.tunic(release, "measure", "--platform", platform, *program).strip()
        if measurement not in wanted["measurements"]:
            raise FleetError(
                f"the policy does not accept release {release}, whose measurement on {platform} "
                f"is {measurement}; add it to the draft and sign (`tunic policy sign`)"
            )
        if self.status(release).get("lost"):
            # It would open again if the BIOS got its earlier keys back.
            with as_owner_of(self.home):
                (self.home / release).rename(self.home / f"lost-{release}-{int(time.time())}")
        links = {"policy.json": POLICY, "collateral.json": COLLATERAL}
        if platform != "sgx":
            links["cpu.json"] = Path("../cpu.json")
            if self.read("cpu.json") is None:
                self.write("cpu.json", wanted["cpu"])
        for name, target in links.items():
            self.link(f"{release}/{name}", target)
        return ["--role", wanted["role"], "--root", wanted["root"], "--platform", platform]

    def link(self, name: str, target: str | Path) -> None:
        path = self.home / name
        new = path.with_name(f".{path.name}")
        with as_owner_of(self.home):
            path.parent.mkdir(mode=0o700, exist_ok=True)
            new.unlink(missing_ok=True)
            new.symlink_to(target)
            new.replace(path)

    def use(self, release: str) -> None:
        self.link(CURRENT, release)
        self.write(REMOVED, None)

    def discard(self, release: str) -> None:
        with as_owner_of(self.home):
            shutil.rmtree(self.home / release)

    def discard_copies(self, keep: str | None = None) -> None:
        """Deletes the folders that hold nothing that the one in use lacks."""
        for release in set(self.releases()) - {self.release, keep}:
            status = self.status(release)
            if status["stage"] == "dormant" and continues(
                self.status()["identity"], status["identity"]
            ):
                self.discard(release)

    def offer(self, release: str | None = None, *options: str) -> str:
        self.order("offer", release, "--out", self.home / "offer", *options)
        return self.collect("offer").decode()

    def parcel(self) -> str:
        """What it has given, in base64."""
        return base64.b64encode(self.collect("parcel")).decode()

    def take(self, parcel: str, release: str | None = None) -> None:
        with as_owner_of(self.home):
            (self.home / "parcel").write_bytes(base64.b64decode(parcel))
        try:
            self.order("take", release, "--parcel", self.home / "parcel")
        finally:
            self.write("parcel", None)
        self.note_private_services(release)

    def note_private_services(self, release: str | None) -> None:
        """`tunic` doubts every service of a copy. The records know which have had clients."""
        private = dict.fromkeys(self.private_services(), "had-clients")
        self.write(f"{release or self.release}/{PRIVATE}", json.dumps(private) if private else None)

    def confirm_services(self, release: str | None) -> None:
        """Tells a promoted folder that the instance's configuration is that of today."""
        if self.read(f"{release}/{UNCONFIRMED}") is not None:
            self.note_private_services(release)
            self.write(f"{release}/{UNCONFIRMED}", None)

    def collect(self, name: str) -> bytes:
        with as_owner_of(self.home):
            content = read_bytes(self.home / name) or b""
            (self.home / name).unlink()
        return content


def side_by_side(nodes: Iterable[Node], work: Callable[[Node], object]) -> dict[Node, FleetError]:
    """Overlaps the waits for running nodes, which poll for their orders. Returns the failures.

    `work` may only run commands. `as_owner_of` changes the user of every thread.
    """
    with ThreadPoolExecutor(MAX_SIDE_BY_SIDE) as pool:
        jobs = {node: pool.submit(work, node) for node in nodes}
    failures = {}
    for node, job in jobs.items():
        try:
            job.result()
        except FleetError as error:
            failures[node] = error
    return failures


def give(offers: dict[Node, str]) -> dict[Node, FleetError]:
    """Has each node make a parcel for the enclave behind its offer. Returns the failures."""

    def order(node: Node) -> None:
        node.order("give", None, "--offer", node.home / "offer", "--out", node.home / "parcel")

    for node, offer in offers.items():
        node.write("offer", offer)
    failures = side_by_side(offers, order)
    for node in offers:
        node.write("offer", None)
    return failures
