"""One step of an upgrade or a rollback."""

from typing import Any

from ..module_utils.system import Json
from ..plugin_utils.planner import LAST_UPGRADE
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        step, is_rollback = arguments["step"], self.plan["goal"] == "rollback"
        moves = self.plan["moves"]
        if self.check_mode:
            return {"changed": True, "moves": moves}
        if step == "hand_over":
            for name, move in moves.items():
                move |= self.folder_for(self.records[name].role, move["release"])
                move["is_rollback"] = is_rollback
        if step == "start" and not is_rollback:
            # A rollback undoes this upgrade alone, however far it gets.
            self.records.write(self.records.folder / LAST_UPGRADE, self.settings["release"] + "\n")
        self.on_host("switch", step=step, moves=moves)
        for name, move in moves.items() if step == "commit" else []:
            record = self.records[name]
            record.release = move["release"]
            record.previous_release = None if is_rollback else move["from"]
            self.records.put(record)
        return {"changed": True}
