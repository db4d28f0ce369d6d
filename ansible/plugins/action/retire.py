"""Chooses what to take out of service on a host, and keeps the records in line."""

from typing import Any

from ..module_utils.node import NAME
from ..module_utils.system import FleetError, Json
from ..plugin_utils.settings import plain, require_form
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        self.nodes = self.plan["survey"]["nodes"]
        match arguments["what"]:
            case "planned":
                return self.retire([instance.name for instance in self.instances])
            case "restored_elsewhere":
                return self.retire(self.restored_elsewhere())
            case "former_standbys":
                return self.retire(self.former_standbys(), purge=True)
            case "release":
                return self.drop_releases(self.settings["remove_release"])
            case _:
                return self.remove()

    def is_in_use(self, name: str) -> bool:
        node = self.nodes.get(name)
        return bool(node and node["stage"] == "active" and not node["removed"])

    def restored_elsewhere(self) -> list[str]:
        """Records can be stale, so the new home must show the identity too."""
        plans = self.of_others("tunic_plan")
        here = [(r, self.nodes.get(r.name, {})) for r in self.records.all() if r.host != self.host]
        moved = [r for r, node in here if self.is_in_use(r.name) and r.is_identity_of(node)]
        # These have made way by themselves, or cannot start, and only their units are left.
        idle = [
            record.name
            for record, node in here
            if node.get("enabled") and record not in moved
            if node.get("lost") or record.is_identity_of(node)
        ]
        for record in moved:
            plan = plans.get(record.host, {"sources": {}, "survey": {"nodes": {}}})
            is_active = plan["survey"]["nodes"].get(record.name, {}).get("stage") == "active"
            if not is_active and record.name not in plan["sources"]:
                raise FleetError(
                    f"{record.name} is active here, and the records give it to {record.host}; "
                    "include that host in the play, or bring the records up to date"
                )
        return [record.name for record in moved] + idle

    def former_standbys(self) -> list[str]:
        """Copies of identities that run elsewhere in this play, and have their standby."""
        keepers = self.variables["tunic_spread"]["keepers"]
        return [
            plain(instance["name"])
            for host, plan in self.of_others("tunic_plan").items()
            for instance in plan["instances"]
            if instance["name"] in self.nodes
            and self.host not in (host, keepers[instance["name"]])
            and (record := self.records.get(instance["name"]))
            and (record.host, record.standby_host) == (host, keepers[instance["name"]])
            and record.is_identity_of(self.nodes[record.name])
        ]

    def retire(self, names: list[str], purge: bool = False) -> Json:
        if names and not self.check_mode:
            self.on_host("retire", names=names, purge=purge)
            for record in filter(None, map(self.records.get, names)):
                if record.host == self.host and not purge:
                    record.removed = True
                    self.records.put(record)
        return {"changed": bool(names), "names": names}

    def asked_for(self) -> list[str]:
        names: list[str] = self.settings["remove"] or []
        if not names and not self.settings["remove_release"]:
            raise FleetError(
                "say what to remove: `-e tunic_remove=NAME,NAME`, `-e tunic_remove=all` or "
                "`-e tunic_remove_release=VERSION`"
            )
        if names == ["all"]:
            hosts = self.variables["ansible_play_hosts"]
            recorded = [record.name for record in self.records.all() if record.host in hosts]
            return sorted({*recorded, *filter(self.is_in_use, self.nodes)})
        surveys = self.of_others("tunic_survey").values()
        for name in names:
            require_form("a name in tunic_remove", name, NAME, "an instance's name")
            if not self.records.get(name) and all(name not in s["host"]["nodes"] for s in surveys):
                self.warnings.append(f"no host in this play has an instance named {name}")
        return names

    def remove(self) -> Json:
        names = self.asked_for()
        if not self.settings["purge"]:
            return self.retire([name for name in names if self.is_in_use(name)])
        hosts = self.variables["ansible_play_hosts"]
        for record in filter(None, map(self.records.get, names)):
            if record.host not in hosts and record.host in self.variables["groups"]["tunic"]:
                raise FleetError(
                    f"{record.name} belongs to {record.host}, which is not in this play"
                )
            if record.host == self.host and record.standby_host not in (None, *hosts):
                self.warnings.append(
                    f"{record.standby_host} may still keep a copy of {record.name}"
                )
        return {
            **self.retire([name for name in names if name in self.nodes], True),
            "purged": names,
        }

    def drop_releases(self, wanted: str) -> Json:
        """`others` stands for all that the host has, but the release that it should run."""
        survey, releases = self.plan["survey"], {wanted}
        if wanted == "others":
            folders = (release for node in self.nodes.values() for release in node["stages"])
            releases = {*survey["releases"], *folders} - {self.settings["release"]}
        holders = {release: self.holders_of(release) for release in sorted(releases)}
        if survey["front"] in releases and (self.nodes or wanted == "others"):
            raise FleetError(
                f"the package tunic needs {survey['front']}; deploy another release first"
            )
        for release, names in holders.items():
            if names and not self.check_mode:
                self.on_host("retire", names=names, release=release)
                for record in filter(None, map(self.records.get, names)):
                    if record.host == self.host and record.previous_release == release:
                        record.previous_release = None
                        self.records.put(record)
        packages = [f"tunic-{release}" for release in holders if release in survey["releases"]]
        return {"changed": any(holders.values()), "holders": holders, "packages": packages}

    def holders_of(self, release: str) -> list[str]:
        """The instances that have a folder of a release, which none of them may still need."""
        holders = [name for name, node in self.nodes.items() if release in node["stages"]]
        if users := [name for name in holders if self.nodes[name]["release"] == release]:
            raise FleetError(
                f"the keys of {', '.join(users)} are sealed to {release}; run tunic.fleet.upgrade, "
                "or purge them"
            )
        return holders
