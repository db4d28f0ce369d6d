"""A node on `emulated` whose enclave exits are counted."""

import json
import os
from typing import Any

from harness.tools import TUNIC, wait_for

# What an enclave can do with the time-stamp counter. The first is the baseline.
TSCS = ["usable", "unlisted", "faults"]


class Counted:
    def __init__(self, node: Any, tsc: str) -> None:
        self.name, self.node, self.file = tsc, node, node.dir.with_suffix(".exits")
        settings = {"TUNIC_EMULATOR_TSC": tsc, "TUNIC_EMULATOR_EXITS": str(self.file)}
        node.spawn([TUNIC, "run", node.dir], env=os.environ | settings)
        node.wait_log("Tunic: Running in the")

    def exits(self) -> int:
        """As of the emulator's last report, which comes every 100 ms."""
        return sum(json.loads(self.file.read_text()).values())

    def all_exits(self) -> int:
        """Waits for a report that was begun after this call."""
        for _ in range(2):
            last = self.file.stat().st_mtime_ns
            wait_for(lambda at=last: self.file.stat().st_mtime_ns != at, "the emulator's report")
        return self.exits()
