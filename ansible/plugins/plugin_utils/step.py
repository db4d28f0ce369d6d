"""The controller's half of a task. A module does the host's half."""

import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ansible.utils.display import Display

from ansible.plugins.action import ActionBase

from ..module_utils.node import program_of
from ..module_utils.system import FleetError, Json
from .controller import Controller
from .instances import Instance
from .records import Records
from .settings import plain, refuse_planted


class Step(ActionBase):
    """Works from what the role has registered: `tunic_plan`, and in it the host's survey."""

    def act(self, **arguments: Any) -> Json:
        raise NotImplementedError

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        self.variables = task_vars or {}
        self.host: str = plain(self.variables["inventory_hostname"])
        self.check_mode = bool(self._task.check_mode)
        self.warnings: list[str] = []
        try:
            refuse_planted(self.variables.get("ansible_facts") or {})
            with tempfile.TemporaryDirectory() as scratch:
                self.scratch = Path(scratch)
                return {"changed": False, **self.act(**plain(self._task.args))}
        except (FleetError, OSError) as error:
            return {"failed": True, "msg": str(error)}
        finally:
            for warning in self.warnings:
                Display().warning(f"{self.host}: {warning}")
            self._remove_tmp_path(self._connection._shell.tmpdir)

    @cached_property
    def plan(self) -> Json:
        plan: Json = plain(self.variables["tunic_plan"])
        return plan

    @cached_property
    def settings(self) -> Json:
        settings: Json = self.plan["settings"]
        return settings

    @cached_property
    def instances(self) -> list[Instance]:
        return [Instance(**entry) for entry in self.plan["instances"]]

    @cached_property
    def controller(self) -> Controller:
        return Controller(self.settings, self.scratch, self.warnings)

    @property
    def records(self) -> Records:
        return self.controller.records

    def of_others(self, variable: str) -> dict[str, Mapping[str, Any]]:
        """What each host that is still in the play has registered under `variable`."""
        hostvars = self.variables["hostvars"]
        found = {
            host: hostvars[host].get(variable) for host in self.variables["ansible_play_hosts"]
        }
        return {plain(host): value for host, value in found.items() if value}

    def on_host(self, module: str, **arguments: Any) -> Json:
        result = self._execute_module(f"tunic.fleet.{module}", arguments, task_vars=self.variables)
        if result.get("failed"):
            raise FleetError(f"{result.get('msg')} {result.get('module_stderr', '')}".strip())
        self.warnings += result.pop("notes", [])
        # Only what we asked for: a host could also return facts, and so set variables.
        wanted = result.keys() - {"ansible_facts", "invocation", "warnings", "deprecations"}
        return {key: plain(result[key]) for key in wanted if not key.startswith("_")}

    def for_nodes(self, module: str, step: str, nodes: Json) -> Json:
        """Runs a step of a module for some nodes, and returns its result for each."""
        results: Json = (
            self.on_host(module, step=step, nodes=nodes).get("nodes", {}) if nodes else {}
        )
        return {name: results.get(name) for name in nodes}

    def folder_for(self, role: str, release: str | None = None) -> Json:
        """What the host needs to make a node's folder."""
        return {
            "role": role,
            "release": release or self.settings["release"],
            "root": self.settings["policy_root"],
            "platform": self.settings["platform"],
            "measurements": self.plan["measurements"][program_of(role)],
            "cpu": self.controller.simulated_cpu(self.host),
        }
