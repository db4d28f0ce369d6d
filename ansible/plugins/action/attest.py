"""Waits for the host's nodes, and verifies their evidence from the controller."""

import base64
import re
import time
from pathlib import Path
from typing import Any

from ..module_utils.system import FleetError, Json
from ..plugin_utils.instances import Instance
from ..plugin_utils.records import Record
from ..plugin_utils.step import Step

RETRY_INTERVAL = 2
# How long a healthy node may take to open its ORPort to the controller.
REACH_TIMEOUT = 60


def quote_in(evidence: str) -> bytes:
    """The DCAP quote, which follows a header of 12 bytes, the claims and its own length."""
    data = base64.b64decode("".join(evidence.splitlines()[2:-1]))
    return data[12 + int.from_bytes(data[10:12], "big") + 2 :]


def status_in(verdict: Json) -> str:
    named = re.match(r"the CPU's status is (\w+)", verdict.get("detail") or "")
    return str(verdict.get("tcb_status") or (named[1] if named else "-"))


class ActionModule(Step):
    """With `gate`, nodes must also join the network and stay up. With `report`, nothing fails."""

    def act(self, **arguments: Any) -> Json:
        is_gate, is_report = arguments.get("gate", False), arguments.get("report", False)
        if not self.instances or (self.check_mode and not is_report):
            return {"rows": [], "refused": []}
        if is_report:
            self.controller.refresh_collateral()
        nodes = self.on_host(
            "health",
            metrics_ports={instance.name: instance.metrics_port for instance in self.instances},
            needs_circuit=is_gate,
            timeout=0 if is_report else self.settings["health_timeout"],
            settle=self.settings["health_settle"] if is_gate else 0,
        )["nodes"]
        deadline = time.monotonic() + (0 if is_report else REACH_TIMEOUT)
        rows = [self.row(instance, nodes[instance.name], deadline) for instance in self.instances]

        failures = [
            f"{row['node']}: {row['problem']}\n{nodes[row['node']]['log']}".strip()
            for row in rows
            if row["problem"] and not self.is_excused(row["problem"], nodes[row["node"]])
        ]
        if failures and not is_report:
            raise FleetError("\n".join(failures))
        return {"rows": rows, "refused": [row["node"] for row in rows if row["problem"]]}

    def is_excused(self, problem: str, node: Json) -> bool:
        """Under an expired policy a deploy asks only for a healthy node. The table has the rest."""
        is_expiry = problem.startswith("policy-expired") and not node["problem"]
        return bool(is_expiry and self.plan["expired"])

    def verdict(self, instance: Instance, node: Json, deadline: float) -> Json:
        record, subject = self.records[instance.name], []
        if not record.is_identity_of(node):
            return {"ok": False, "check": "keys", "detail": "it is not the identity on record"}
        # A bridge shows its evidence to nobody, because a quote identifies the CPU for good.
        where = f"{instance.public_address}:{instance.public_port}"
        if instance.is_published and self.settings["reach_orports"]:
            subject = ["--relay", where, "--fingerprint", str(record.fingerprint)]
        # A tls node's server is the operator's, and may not use the key yet.
        elif instance.role == "web" and self.settings["reach_orports"]:
            subject = ["--https", where]
        while True:
            try:
                verdict = self.controller.verify(node["evidence"], *subject)
                break
            except FleetError as error:
                if subject and self.hibernates(instance):
                    self.warnings.append(
                        f"{instance.name} hibernates, by its host's word, so its evidence was "
                        "verified from its file, and not at its ORPort"
                    )
                    subject = []
                    continue
                if not subject or time.monotonic() >= deadline:
                    return {"ok": False, "check": "unchecked", "detail": str(error)}
                time.sleep(RETRY_INTERVAL)
        return self.held_against(verdict, record) if verdict["ok"] else verdict

    def hibernates(self, instance: Instance) -> bool:
        """Asked afresh, as a node may have spent its quota since it was found healthy.

        Without a quota, the host's word for it would only let it replay a file of evidence.
        """
        by_policy = (line.split()[0] for line in self.controller.policy()["tor_options"] if line)
        own = (name for name, value in instance.options.items() if value)
        if "accountingmax" not in (name.lower() for name in (*own, *by_policy)):
            return False
        ports = {instance.name: instance.metrics_port}
        return bool(
            self.on_host("health", metrics_ports=ports)["nodes"][instance.name]["hibernates"]
        )

    def held_against(self, verdict: Json, record: Record) -> Json:
        if not record.is_named_in(verdict):
            return {"ok": False, "check": "keys", "detail": "the evidence is another node's"}
        # The policy lists both builds of a roll, so a host could just stay on the old one.
        if self.plan["builds"].get(record.name) not in (None, verdict["measurement"]):
            return {"ok": False, "check": "measurement", "detail": "it runs another release"}
        return verdict

    def row(self, instance: Instance, node: Json, deadline: float) -> Json:
        verdict = {} if node["problem"] else self.verdict(instance, node, deadline)
        refusal = verdict.get("check") and f"{verdict['check']}: {verdict['detail']}"
        if (folder := self.settings["verify_quotes"]) and node["evidence"]:
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"{instance.name}.quote").write_bytes(quote_in(node["evidence"]))
        record = self.records[instance.name]
        if node["evidence"] and not self.check_mode:
            self.records.keep_evidence(instance.name, node["evidence"])
        return {
            "node": instance.name,
            "host": self.host,
            "role": instance.role,
            "release": node["release"] or "-",
            "measurement": verdict.get("measurement") or node.get("measurement", "-"),
            "tcb_status": status_in(verdict),
            "origin": verdict.get("origin", "-"),
            "simulated": self.settings["platform"] != "sgx",
            "problem": node["problem"] or refusal,
            "names": self.names(instance, record, node),
        }

    def names(self, instance: Instance, record: Record, node: Json) -> list[str]:
        """What users of the node need: its fingerprint, bridge line, onion addresses or key."""
        if instance.web:
            return [record.identity["tls_key"]]
        if not instance.is_server:
            return list(record.identity["onion_services"].values())
        if instance.transport and (method := node["transport"]):
            where = method["address"] or f"{instance.public_address}:{instance.transport['port']}"
            return [f"{method['name']} {where} {record.fingerprint} {method['arguments']}".strip()]
        if instance.transport and not node["problem"]:
            self.warnings.append(f"{instance.name} does not publish its transport yet; run deploy")
        return [str(record.fingerprint)]
