"""Disables the plain tors that the planned instances replace, or puts them back."""

from typing import Any

from ..module_utils.system import Json
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        old = self.plan["survey"]["plain"]
        jobs = {
            instance.name: {
                "replaces": instance.replaces,
                "data": old[instance.replaces].get("data"),
            }
            for instance in self.instances
        }
        if not self.check_mode:
            self.for_nodes("plain_tor", arguments["step"], jobs)
            for record in (self.records[name] for name in jobs):
                record.has_replaced = arguments["step"] == "disable"
                self.records.put(record)
        return {"changed": bool(jobs), "plain": [job["replaces"] for job in jobs.values()]}
