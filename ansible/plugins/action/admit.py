"""Takes the news of one host's nodes to one gateway. The task is delegated to that gateway."""

from typing import Any

from ..module_utils.system import FleetError, Json
from ..plugin_utils.settings import plain
from ..plugin_utils.step import Step


class ActionModule(Step):
    def act(self, **arguments: Any) -> Json:
        self.gateway = arguments["gateway"]
        nodes = plain(self.variables["gateway_offers"]["news"][self.gateway])
        arrivals = [name for name, node in nodes.items() if node]
        # The records err on the side of a gateway that lists a node, so that none is forgotten.
        self.note(arrivals, is_listed=True)
        result = self.on_host("peers", nodes=nodes, collateral=self.controller.collateral_text())
        self.note([name for name in nodes if name not in arrivals], is_listed=False)

        for name in [] if self.check_mode else arrivals:
            verdict = result["verdicts"][name]
            if verdict["verdict"] != "admitted":
                raise FleetError(
                    f"{self.gateway} does not admit {name} ({verdict['check']}): "
                    f"{verdict['detail']}. It gets a new policy only when it is in the play"
                )
        return {"changed": result["changed"]}

    def note(self, names: list[str], is_listed: bool) -> None:
        for record in [] if self.check_mode else map(self.records.__getitem__, names):
            others = set(record.listed_at) - {self.gateway}
            record.listed_at = sorted(others | {self.gateway} if is_listed else others)
            self.records.put(record)
