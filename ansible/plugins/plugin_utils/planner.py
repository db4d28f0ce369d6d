"""Decides what a playbook has to do on a host, and refuses what it must not. Changes nothing."""

import ipaddress
import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ..module_utils.node import VERSION, program_of
from ..module_utils.system import FleetError, Json, read
from . import acme, migration, torrc, web
from .controller import Controller
from .instances import Instance

# The goals that write a torrc, those that hand the host a policy, and those that rely on it.
CONFIGURING = ("deploy", "migrate", "restore")
HANDING_OUT_POLICY = (*CONFIGURING, "authorities", "upgrade", "rollback", "maintain")
TRUSTING = (*HANDING_OUT_POLICY, "standbys")

LAST_UPGRADE = "last-upgrade"

DAY = 24 * 60 * 60
# As TunicPolicyExpiring has it by default.
EXPIRY_NOTICE = 14 * DAY
RENEW = "run `tunic policy renew`, or ask its signers to"
WITHOUT_STANDBY = (
    "Firmware work can destroy sealed keys. Deploy with a second machine in the inventory, if "
    "need be with `tunic_instances: []`; or take the risk with "
    "`-e tunic_maintain_without_standby=true`"
)

# A release, and one of its programs.
Image = tuple[str, str]


def accepted_measurements(policy: Json, program: str) -> list[str]:
    builds = policy["programs"].get(program, [])
    return [b["measurement"] for b in builds if b["until"] is None or b["until"] >= time.time()]


def named_release(policy: Json) -> str | None:
    """The release that `tunic policy release` has noted at the builds which have no end."""
    programs = ("tls", "web", "tor")
    builds = [build for program in programs for build in policy["programs"].get(program, [])]
    notes = [build["note"] for build in builds if build["until"] is None]
    names = [found[1] for note in notes if (found := re.fullmatch(f"release ({VERSION})", note))]
    return names[-1] if names else None


def expiry_warning(policy: Json) -> str | None:
    left = policy["expires"] - time.time()
    if left < 0:
        return (
            "the policy has expired, so this run changes settings, but verifies no node and looks "
            f"after no standby or tunnel; {RENEW}"
        )
    end = time.strftime("%FT%TZ", time.gmtime(policy["expires"]))
    return f"the policy expires at {end}; {RENEW}" if left < EXPIRY_NOTICE else None


def dir_authorities(policy: Json) -> list[str]:
    return [line for line in policy["tor_options"] if line.lower().startswith("dirauthority")]


@dataclass
class Planner:
    goal: str
    host: str
    survey: Json
    policy: Json
    controller: Controller
    problems: list[str] = field(default_factory=list)
    undeployed: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.settings, self.records = self.controller.settings, self.controller.records
        self.warnings = self.controller.warnings

    @property
    def rides_out_expiry(self) -> bool:
        """Nodes relay on under a policy that has expired, and a deploy still configures them."""
        return self.goal == "deploy" and self.policy.get("check") == "policy-expired"

    def node(self, name: str) -> Json:
        return self.survey["nodes"].get(name) or {"stage": "unborn", "stages": {}, "release": None}

    def is_in_use(self, name: str) -> bool:
        return bool(self.node(name)["stage"] == "active" and not self.node(name)["removed"])

    def awaits_migration(self, instance: Instance) -> bool:
        record = self.records.get(instance.name)
        return bool(instance.replaces) and not (record and record.has_replaced)

    def can_go_back(self, instance: Instance) -> bool:
        old, record = self.survey["plain"][instance.replaces], self.records.get(instance.name)
        if not record or not record.has_replaced:
            return False
        if "error" in old or record.host != self.host:
            self.problems.append(f"{instance.name}'s plain tor is not on this host, or is damaged")
        elif record.origin == "imported" and instance.is_server and not old["key_files"]:
            self.problems.append(f"{old['keys']} is empty, so {instance.name} cannot go back")
        return True

    def select(self, instances: list[Instance]) -> list[Instance]:
        """The instances that the goal concerns."""
        if self.goal == "authorities":
            return [instance for instance in instances if instance.role == "authority"]
        if self.goal == "migrate":
            return [instance for instance in instances if self.awaits_migration(instance)]
        if self.goal == "unmigrate":
            names = self.settings["unmigrate"]
            named = [i for i in instances if i.replaces and (names == ["all"] or i.name in names)]
            return [instance for instance in named if self.can_go_back(instance)]
        waiting = [instance for instance in instances if self.awaits_migration(instance)]
        if waiting and self.goal == "deploy":
            names = ", ".join(instance.name for instance in waiting)
            self.warnings.append(f"left for tunic.fleet.migrate: {names}")
        rest = [instance for instance in instances if instance not in waiting]
        if self.goal in ("deploy", "restore", "plan"):
            return rest
        for name in (i.name for i in instances if not self.records.get(i.name)):
            if self.is_in_use(name):
                self.problems.append(
                    f"{name} is on this host, but not in {self.records.folder}; bring the records "
                    "up to date, or run tunic.fleet.deploy to write them again"
                )
        self.undeployed = [i.name for i in rest if not self.records.get(i.name)]
        self.warnings += [f"{name} has not been deployed" for name in self.undeployed]
        # A node that has vanished must show as a failure, and one that was removed must not.
        records = {instance.name: self.records.get(instance.name) for instance in rest}
        return [i for i in rest if (record := records[i.name]) and not record.removed]

    def check_platform(self) -> None:
        platform, is_simulated = self.settings["platform"], self.policy["simulated"]
        needs_sgx = platform == "sgx" and not self.settings.get("gateway_address")
        if needs_sgx and not self.survey["has_sgx"]:
            self.problems.append(
                "this host has no /dev/sgx_enclave; run tunic.fleet.prepare. To simulate an "
                "enclave, which protects nothing, set tunic_platform to direct or native"
            )
        if (platform != "sgx") != is_simulated:
            kind = "a SIMULATED vendor" if is_simulated else "Intel"
            self.problems.append(f"the policy trusts {kind}, but tunic_platform is {platform}")
        if platform != "sgx" and not self.settings["simulated_vendor"]:
            self.problems.append(f"the platform {platform} needs tunic_simulated_vendor")

    def check_node(self, instance: Instance) -> None:
        """Holds the folder against the record, the inventory and the policy."""
        name, node, record = (
            instance.name,
            self.node(instance.name),
            self.records.get(instance.name),
        )
        restore = (
            "run tunic.fleet.restore, or give the identity up with tunic.fleet.remove and "
            f"`-e tunic_remove={name} -e tunic_purge=true`"
        )
        if record and record.role != instance.role:
            self.problems.append(f"{name} has the role {record.role} for life; use a new name")
        if self.goal == "restore":
            return
        if record and record.host != self.host:
            self.problems.append(f"{name} belongs to {record.host}; use another name, or {restore}")
        elif record and node["stage"] == "unborn":
            self.problems.append(f"this host has lost the keys of {name}; {restore}")
        elif node.get("lost"):
            self.problems.append(f"{name} is sealed to another machine; bring its record back")
        elif record and not record.is_identity_of(node):
            self.problems.append(f"this host's {name} is not the identity on record; {restore}")
        elif node["stage"] == "dormant" and not node["removed"]:
            self.problems.append(f"{name} is dormant, so it may be running elsewhere; {restore}")
        if node["stage"] == "unborn":
            return
        if (node["root"], node["platform"]) != (self.policy["root"], self.settings["platform"]):
            self.problems.append(
                f"{name} has the root {node['root']} and the platform {node['platform']} for life; "
                "use a new name"
            )
        elif node["policy_version"] > self.policy["version"]:
            self.problems.append(
                f"{name} holds policy version {node['policy_version']}, and tunic_policy is "
                f"version {self.policy['version']}; use the newest"
            )
        elif (
            node["measurement"] not in accepted_measurements(self.policy, program_of(instance.role))
            and self.goal != "rollback"
        ):
            self.problems.append(
                f"the policy does not accept release {node['release']}, which {name} runs; keep it "
                "listed until tunic.fleet.upgrade has moved every node"
            )

    def check_ports(self, instances: list[Instance], selected: list[Instance]) -> None:
        claims = Counter(pair for instance in instances for pair in instance.listeners())
        for instance in selected:
            for address, port in instance.listeners():
                wildcards = ("::", address) if ":" in address else ("0.0.0.0", "::", address)
                is_tunnelled = instance.tunnel_gateway and address in instance.addresses
                users = {
                    listener["user"]
                    for listener in ([] if is_tunnelled else self.survey["listeners"])
                    if listener["port"] == port and listener["address"] in wildcards
                }
                where = f"{instance.name} needs {torrc.bracketed(address)}:{port}"
                if not 0 < port < 65536:
                    self.problems.append(f"{where}, which is no port")
                elif claims[address, port] > 1:
                    self.problems.append(f"{where}, as another instance does; choose another port")
                elif users - {f"_tunic-{instance.name}"} and not self.awaits_migration(instance):
                    self.problems.append(
                        f"{where}, where {min(users)} listens; choose another port"
                    )

    def check_web(self, instance: Instance) -> None:
        record = self.records.get(instance.name)
        identity = record.identity if record else self.node(instance.name).get("identity", {})
        web.require_chain_for(identity.get("tls_key"), instance, self.settings)
        self.problems += acme.problems(instance)
        text = str(web.files_of(instance, [])["web.toml"])
        if refusal := self.controller.judge_web(instance.role, text):
            self.problems.append(f"{instance.name}: {refusal}")
        if not accepted_measurements(self.policy, instance.role):
            self.problems.append(
                f"the policy accepts no build for {instance.name}; list `tunic measure --program "
                f"{instance.role} --platform sgx` under [[programs.{instance.role}]], and sign"
            )

    def check_services(self, instance: Instance) -> None:
        record = self.records.get(instance.name)
        private = set(self.node(instance.name).get("private_services", []))
        private |= set(record.private_services if record else [])
        for service in instance.services:
            if service["name"] in private and not service["clients"] and not service.get("public"):
                self.problems.append(
                    f"{instance.name}'s service {service['name']} is private; list its clients, or "
                    "open it to everyone with `public: true`"
                )

    def check_configuration(self, instance: Instance) -> None:
        self.check_services(instance)
        files = torrc.files_of(instance, self.settings, [])
        # With this file beside it, a torrc is held to the rules of secureTCP too.
        files["tunnel.toml"] = "" if instance.tunnel_gateway else None
        if instance.transport:
            # The host adds the arguments that the transport gives as it starts.
            stand_in = f"ServerTransportOptions {instance.transport['name']} cert=x url=x\n"
            files["torrc"] = stand_in + str(files["torrc"])
        report = self.controller.judge_torrc(instance.role, files)
        for finding in report["findings"]:
            found = self.warnings if report["ok"] else self.problems
            found.append(f"{instance.name}: {finding['option']}: {finding['reason']}")
        if dir_authorities(self.policy):
            return
        if instance.is_server and not instance.contact:
            self.warnings.append(f"{instance.name} has no contact; set tunic_contact")
        if instance.is_server and not ipaddress.ip_address(instance.public_address).is_global:
            self.problems.append(
                f"{instance.name}'s address {instance.public_address} is not public"
            )

    def check_authority(self, instance: Instance) -> None:
        record = self.records.get(instance.name)
        listed = "".join(dir_authorities(self.policy)).replace(" ", "").upper()
        if not record or str(record.fingerprint) not in listed:
            self.problems.append(
                f"the policy has no DirAuthority line for {instance.name}; run "
                "tunic.fleet.authorities, add its lines to tor_options, and sign"
            )

    def check_standby(self, instance: Instance) -> None:
        """By the records. The roll opens each standby before it touches the host."""
        if not (
            self.records[instance.name].standby_host or self.settings["maintain_without_standby"]
        ):
            self.problems.append(f"{instance.name} has no standby. {WITHOUT_STANDBY}")

    def check_needs_no_verdict(self, instance: Instance) -> None:
        """Nothing verifies under an expired policy, so no name goes on record or to a gateway."""
        record = self.records.get(instance.name)
        tunnel = {"gateway": instance.tunnel_gateway, "addresses": instance.addresses}
        if not record or not self.is_in_use(instance.name):
            change = "be brought into service"
        elif any(it["name"] not in record.identity["onion_services"] for it in instance.services):
            change = "gain an onion service"
        elif record.tunnel != (tunnel if instance.tunnel_gateway else {}):
            change = "change its tunnel"
        else:
            return
        self.problems.append(f"{instance.name} cannot {change} under an expired policy; {RENEW}")

    def check(self, instances: list[Instance], selected: list[Instance]) -> None:
        if self.goal not in TRUSTING:
            return
        if not self.policy["ok"] and not self.rides_out_expiry:
            raise FleetError(f"{self.settings['policy']} is not valid: {self.policy['detail']}")
        self.check_platform()
        for instance in selected:
            self.check_node(instance)
            if self.goal == "maintain":
                self.check_standby(instance)
            if self.rides_out_expiry:
                self.check_needs_no_verdict(instance)
            if self.goal in CONFIGURING and instance.web:
                self.check_web(instance)
            elif self.goal in CONFIGURING:
                self.check_configuration(instance)
            if self.goal in CONFIGURING and instance.role == "authority":
                self.check_authority(instance)
            if self.goal == "migrate":
                old = self.survey["plain"][instance.replaces]
                self.problems += migration.problems(instance, old, self)
        if self.goal in (*CONFIGURING, "authorities"):
            self.check_ports(instances, selected)

    def check_is_of_release(self, name: str, release: str) -> None:
        """A new build under an old name would move no node, and the old build would end."""
        listed = self.policy["programs"].get(program_of(self.records[name].role), [])
        noted = [it for it in listed if it.get("note") == f"release {release}" and not it["until"]]
        if noted and self.node(name)["measurement"] not in (it["measurement"] for it in noted):
            self.problems.append(
                f"{name} runs another build than the policy's release {release}, under the same "
                "name; build the new one under a name of its own, with DEB_VERSION"
            )

    def moves(self, instances: list[Instance]) -> Json:
        """For each node that changes release, from which to which."""
        moves = {}
        last = (read(self.records.folder / LAST_UPGRADE) or "").strip()
        for instance in instances if self.goal in ("upgrade", "rollback") else []:
            node, record = self.node(instance.name), self.records[instance.name]
            # The record changes last, so a run that was cut short goes on where it stopped.
            if self.goal == "upgrade":
                target = self.settings["release"]
            else:
                target = record.previous_release if record.release == last else record.release
            origin = node["release"] if node["release"] != target else record.release
            if target and origin != target:
                moves[instance.name] = {"from": origin, "release": target}
            elif self.goal == "upgrade":
                self.check_is_of_release(instance.name, target)
        if self.goal == "rollback" and not moves:
            self.warnings.append(
                f"nothing to roll back: the last upgrade ({last}) moved no node here"
            )
        return moves

    def builds(self, moves: Json, measure_on_host: Callable[[list[Image]], list[str]]) -> Json:
        """The measurement that each node must show after its move, which the policy must accept."""
        images = {n: (m["release"], program_of(self.records[n].role)) for n, m in moves.items()}
        builds = {it: self.controller.measurement(*it) for it in sorted(set(images.values()))}
        for (release, program), build in builds.items():
            if build not in accepted_measurements(self.policy, program):
                self.problems.append(
                    f"the policy does not accept release {release}, whose {program} build on "
                    f"{self.settings['platform']} is {build}; run `tunic policy release`, or list "
                    f"that under [[programs.{program}]] and sign"
                )
        # A release that the host has is not installed again.
        there = [image for image in builds if image[0] in self.survey["releases"]]
        for image, build in zip(there, measure_on_host(there) if there else [], strict=False):
            if build != builds[image]:
                self.problems.append(
                    f"this host's release {image[0]} has another {image[1]} build than the "
                    f"controller's; remove it with `-e tunic_remove_release={image[0]}`"
                )
        return {name: builds[image] for name, image in images.items()}

    def packages(self, release: str, name: str) -> list[Json]:
        """What apt is to install: a file that is copied first, or a name."""
        if not self.settings["package_dir"]:
            return [{"file": None, "name": f"{name}={release}"}]
        file = Path(self.settings["package_dir"], f"{name}_{release}_amd64.deb")
        if not file.is_file():
            self.problems.append(f"{file} is missing; check tunic_release and tunic_package_dir")
        return [{"file": str(file), "name": file.name}]
