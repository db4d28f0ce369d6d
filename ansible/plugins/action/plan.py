"""Validates the inventory against the host, the policy and the records."""

import dataclasses
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from ..module_utils.system import FleetError, Json, is_listening
from ..plugin_utils import acme, dns, planner, restoration, settings, tunnels
from ..plugin_utils.instances import OBFS4, Instance, Resolver, default_name
from ..plugin_utils.planner import Planner
from ..plugin_utils.step import Step

GROUP = "tunic"
PROGRAMS = ("tor", "web", "tls")
SHOWN = "name role exit nickname contact address6 dir_port metrics_port family"


def entries_of(host: str, variables: Mapping[str, Any]) -> Any:
    entries = variables.get("tunic_instances")
    return [{"name": default_name(host)}] if entries is None else entries


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        goal = arguments["goal"]
        self.settings = settings.load(self.variables, self._templar.template, goal)
        self.warnings += settings.misspellings(self.variables)
        self.group = settings.plain(self.variables["groups"].get(GROUP, []))
        hostvars = self.variables["hostvars"]
        self.gateways = [host for host in self.group if hostvars[host].get("tunic_gateway_address")]
        self.group = [host for host in self.group if host not in self.gateways]
        survey = settings.plain(self.variables["tunic_survey"])["host"]
        policy = self.controller.policy()
        if policy["root"] != self.settings["policy_root"]:
            raise FleetError(
                f"tunic_policy is under the root {policy['root']}, not tunic_policy_root"
            )
        self.choose_release(goal, policy)

        is_private = self.check_fleet(goal, policy) or bool(planner.dir_authorities(policy))
        resolver = Resolver(
            self.host, self.settings, survey["addresses"], self.group, self.records, is_private
        )
        # A host that has lost its address can still be cleared.
        everything = resolver.resolve() if goal != "remove" else []
        self.warnings += resolver.warnings if goal in planner.CONFIGURING else []
        self.planner = Planner(goal, self.host, survey, policy, self.controller)
        instances = self.planner.select(everything)
        self.planner.check(everything, instances)
        surveys = {host: found["host"] for host, found in self.of_others("tunic_survey").items()}
        work = self.work(goal, instances, survey) | self.tunnels(goal, instances, survey)
        if goal == "restore":
            work["sources"] = restoration.sources(instances, self.planner, surveys, self.answers)
        for instance in instances if goal in (*planner.CONFIGURING, "authorities") else []:
            if instance.name not in work["sources"] and not self.planner.problems:
                restoration.check_unique(instance, self.planner, surveys)
        for instance in instances if goal in planner.HANDING_OUT_POLICY else []:
            gateway = instance.tunnel_gateway and self.records.gateway(instance.tunnel_gateway)
            self.planner.problems += tunnels.policy_problems(instance, policy, gateway or None)
        if goal == "deploy":
            self.warn_of_leftovers(everything, survey)
        if goal in planner.HANDING_OUT_POLICY and (warning := planner.expiry_warning(policy)):
            self.warn_once(warning)
        builds = self.planner.builds(work["moves"], self.measure)
        if self.planner.problems:
            raise FleetError("Nothing was changed. " + "\n".join(self.planner.problems))
        return {
            **work,
            "builds": builds,
            "expired": self.planner.rides_out_expiry,
            "node_hosts": self.group,
            "made_at": time.time(),
            "goal": goal,
            "settings": self.settings,
            "survey": survey,
            "undeployed": self.planner.undeployed,
            "policy_version": policy["version"],
            "measurements": {p: planner.accepted_measurements(policy, p) for p in PROGRAMS},
            "instances": [dataclasses.asdict(instance) for instance in instances],
            "nodes": [self.shown(instance) for instance in instances],
            "keepers": sorted(
                {r.standby_host for r in self.records.running_on(self.host) if r.standby_host}
                & set(self.group)
            ),
            "owners": sorted(
                {r.host for r in self.records.all() if r.standby_host == self.host}
                & set(self.group)
            ),
            "standbys": [r.name for r in self.records.all() if r.standby_host == self.host],
        }

    def warn_once(self, warning: str) -> None:
        if self.host == self.variables["ansible_play_batch"][0]:
            self.warnings.append(warning)

    def choose_release(self, goal: str, policy: Json) -> None:
        given, named = self.settings["release"], planner.named_release(policy)
        if not given and not named:
            raise FleetError(
                "the policy names no release; set tunic_release, or run `tunic policy release`"
            )
        if goal == "upgrade" and given and named not in (None, given):
            self.warn_once(f"tunic_release is {given}; drop it to move to the policy's {named}")
        self.settings["release"] = given or named

    def measure(self, images: list[planner.Image]) -> list[str]:
        found = self.on_host(
            "measure", images=settings.plain(images), platform=self.settings["platform"]
        )
        return list(found["measurements"])

    def answers(self, endpoint: tuple[str, int]) -> bool:
        """Tries from the controller and from this host, as either may be cut off from it."""
        if is_listening(*endpoint):
            return True
        return bool(self.on_host("probe", address=endpoint[0], port=endpoint[1])["answers"])

    def check_fleet(self, goal: str, policy: Json) -> bool:
        """Looks at every host's instances, also outside --limit. True if one is an authority."""
        names: Counter[str] = Counter()
        has_authority = False
        for host in self.group:
            variables = self.variables["hostvars"][host]
            for entry in entries_of(host, variables):
                names[str(entry.get("name"))] += 1
                has_authority |= entry.get("role", variables.get("tunic_role")) == "authority"
        if twice := [name for name, count in names.items() if count > 1]:
            raise FleetError(
                f"two instances are named {twice[0]}; give each its own name in tunic_instances"
            )
        if has_authority and goal in planner.CONFIGURING and not planner.dir_authorities(policy):
            raise FleetError(
                "the inventory has authorities and the policy names none, so the nodes would join "
                "the public network; run tunic.fleet.authorities, add its lines, and sign"
            )
        return has_authority

    def work(self, goal: str, instances: list[Instance], survey: Json) -> Json:
        release = self.settings["release"]
        node = self.planner.node
        is_new = [i for i in instances if not self.records.get(i.name) or goal != "restore"]
        unborn = [i.name for i in is_new if node(i.name)["stage"] == "unborn"]
        imports = unborn if self.settings.get("migrate_identity") == "import" else []
        moves = self.planner.moves(instances)

        installs = goal in (*planner.CONFIGURING, "authorities", "upgrade")
        releases = {move["release"] for move in moves.values()} | ({release} if installs else set())
        packages = [
            package
            for wanted in sorted(releases - set(survey["releases"]))
            for package in self.planner.packages(wanted, f"tunic-{wanted}")
        ]
        # The units and /usr/bin/tunic follow a release only once it has passed the gate.
        in_use = {node(name)["release"] for name in survey["nodes"] if self.planner.is_in_use(name)}
        is_due = installs and survey["front"] != release
        front = self.planner.packages(release, "tunic") if is_due else []
        if not survey["front"] or (goal != "upgrade" and in_use <= {release}):
            packages, front = packages + front, []
        if installs and self.settings["forwarder_address"] and survey["forwarder"] != release:
            may_wait = survey["forwarder"] and (goal == "upgrade" or not in_use <= {release})
            (front if may_wait else packages).extend(
                self.planner.packages(release, "tunic-forwarder")
            )
        commands = [instance.transport.get("command") for instance in instances]
        if OBFS4["command"] in commands and not survey["has_obfs4"]:
            packages.append({"file": None, "name": "obfs4proxy"})
        configured = instances if goal in planner.CONFIGURING else []
        return {
            "packages": packages,
            "packages_after_gate": front if goal == "upgrade" else [],
            "needs_unbound": self.needs_unbound(configured, survey),
            "has_transport": any(instance.transport for instance in instances),
            "has_authority": any(instance.role == "authority" for instance in instances),
            "has_web": any(instance.web for instance in instances),
            "has_acme": any(map(acme.is_on, instances)),
            "births": [name for name in unborn if name not in imports],
            "imports": imports,
            "moves": moves,
            "sources": {},
        }

    def needs_unbound(self, instances: list[Instance], survey: Json) -> bool:
        """Whether an exit would ask a resolver on this host, and there is none."""
        if not any(map(dns.asks_locally, instances)):
            return False
        local = {"address": dns.LOCAL_ADDRESS, "port": dns.PORT}
        recurses = self.on_host("resolvers", local=local)["recurses"]
        self.planner.problems += dns.local_problems(recurses, survey["listeners"])
        return not recurses

    def gateway(self, host: str) -> tunnels.Gateway | None:
        if host not in self.gateways:
            return None
        variables = self.variables["hostvars"][host]
        settings.refuse_planted(variables.get("ansible_facts") or {})
        if not self.records.gateway(host) and host not in self.variables["ansible_play_hosts"]:
            raise FleetError(f"the gateway {host} is not set up yet; include it in the play")
        return tunnels.gateway_in(settings.load(variables, lambda value: value, "main"))

    def tunnels(self, goal: str, instances: list[Instance], survey: Json) -> Json:
        gateway, forwarder = tunnels.gateway_in(self.settings), tunnels.forwarder_in(self.settings)
        tunnelled = [instance for instance in instances if instance.tunnel_gateway]
        problems = self.planner.problems
        if goal == "migrate" and tunnelled:
            problems.append(f"migrate {tunnelled[0].name} first, and then give it a tunnel")
        if goal in ("deploy", "restore"):
            problems += tunnels.host_problems(gateway, forwarder, survey)
            files = {it.name: dns.file_of(it) for it in tunnelled if it.exit}
            resolvers = self.on_host("resolvers", files=files)["named"] if files else {}
            for instance in tunnelled:
                found = self.gateway(instance.tunnel_gateway)
                problems += tunnels.instance_problems(instance, forwarder, found)
                if found and instance.exit:
                    problems += dns.tunnel_problems(instance, resolvers[instance.name], found)
            problems += tunnels.clashes(self.host, instances, self.records, self.inner_addresses())
        if goal in ("upgrade", "rollback", "maintain"):
            # The survey has just reached each host that is still in the play.
            absent = set(self.gateways) - set(settings.plain(self.variables["ansible_play_hosts"]))
            problems += tunnels.roll_problems(self.host, self.records, absent)
        return {
            "gates_forwarder": goal == "upgrade" and bool(forwarder and survey["runs_forwarder"]),
            "gateway": gateway and dataclasses.asdict(gateway),
            "forwarder": forwarder and dataclasses.asdict(forwarder),
            "has_tunnels": bool(tunnelled) or any(r.listed_at for r in self.records.all()),
        }

    def inner_addresses(self) -> Iterator[tuple[str, str]]:
        """The name and each address of every instance in a tunnel, also outside --limit."""
        for host in self.group:
            variables = self.variables["hostvars"][host]
            for entry in entries_of(host, variables):
                keys = ("tunnel_gateway", "address", "address6")
                gateway, *addresses = (entry.get(k, variables.get(f"tunic_{k}")) for k in keys)
                yield from ((str(entry.get("name")), str(a)) for a in addresses if a and gateway)

    def warn_of_leftovers(self, instances: list[Instance], survey: Json) -> None:
        listed = {instance.name for instance in instances}
        for name in filter(self.planner.is_in_use, survey["nodes"]):
            release, record = survey["nodes"][name]["release"], self.records.get(name)
            if name not in listed and (not record or record.host == self.host):
                self.warnings.append(f"{name} is not in the inventory; tunic.fleet.remove stops it")
            elif name in listed and release != self.settings["release"]:
                self.warnings.append(f"{name} stays on {release} until tunic.fleet.upgrade")

    def shown(self, instance: Instance) -> Json:
        """An entry of `tunic_nodes`."""
        record = self.records.get(instance.name)
        return {
            **{key: getattr(instance, key) for key in SHOWN.split()},
            "address": instance.public_address,
            "or_port": instance.public_or_port,
            "standby_host": instance.standby_host or (record.standby_host if record else None),
            "fingerprint": record.fingerprint if record else None,
        }
