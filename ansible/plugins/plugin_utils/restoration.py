"""Which identities a restore brings to a host, and the proof that they run nowhere else."""

from collections.abc import Callable, Mapping
from typing import Any

from ..module_utils.system import FleetError, Json
from .instances import Instance
from .planner import Planner
from .records import Record

Surveys = dict[str, Mapping[str, Any]]
Probe = Callable[[tuple[str, int]], bool]


def sign_of_life(record: Record, planner: Planner, surveys: Surveys, probe: Probe) -> str | None:
    for host, survey in surveys.items():
        if host != planner.host and survey["nodes"].get(record.name, {}).get("running"):
            return f"it is running on {host}"
    if not record.endpoint:
        return None
    where = f"{record.endpoint[0]}:{record.endpoint[1]}"
    if record.role == "onion":
        # It has no port of its own, so a host that we could not ask must be gone.
        is_accounted_for = record.removed or any(
            list(survey["endpoint"]) == list(record.endpoint) for survey in surveys.values()
        )
        is_up = not is_accounted_for and probe(record.endpoint)
        return f"its host {record.host} answers at {where}" if is_up else None
    if not probe(record.endpoint):
        return None
    about = ["--relay", where, "--fingerprint", str(record.fingerprint)]
    try:
        verdict = planner.controller.report("verify", *about, *planner.controller.trust_options())
    except FleetError:
        return f"something answers at {where}"
    # Any other refusal, such as an old TCB, can be the original's.
    return None if verdict["check"] == "keys" else f"it answers at {where}"


def check_unique(instance: Instance, planner: Planner, surveys: Surveys) -> None:
    """Records can be lost or stale, so other hosts have a say before a node is born or woken."""
    name, is_unborn = instance.name, planner.node(instance.name)["stage"] == "unborn"
    for host, survey in surveys.items():
        theirs = survey["nodes"].get(name)
        if host == planner.host or not theirs or planner.is_in_use(name):
            continue
        if theirs["running"] or (is_unborn and theirs["stage"] != "unborn"):
            planner.problems.append(
                f"{host} has an identity named {name}, which the records do not show; bring "
                "tunic_records up to date, or use another name"
            )


def sources(instances: list[Instance], planner: Planner, surveys: Surveys, probe: Probe) -> Json:
    """For each instance to restore, the host that has its copy."""
    found = {}
    for instance in instances:
        name, record = instance.name, planner.records.get(instance.name)
        if not record or (record.host == planner.host and planner.is_in_use(name)):
            planner.check_node(instance)
            continue
        if sign := sign_of_life(record, planner, surveys, probe):
            planner.problems.append(
                f"{name} is not restored, because {sign}. Two copies would fight over one name: "
                "stop the original with tunic.fleet.remove, or switch its host off"
            )
            continue
        holders = [
            host
            for host, survey in surveys.items()
            if record.is_identity_of(survey["nodes"].get(name, {}))
        ]
        # The original has the newest state. Any copy but its standby may be of an old release.
        order = [record.host, record.standby_host, planner.host, *holders]
        if planner.is_in_use(name) and planner.host in holders:
            found[name] = planner.host
        elif holders:
            found[name] = next(host for host in order if host in holders)
        else:
            planner.problems.append(
                f"no host in this play has a copy of {name}; its standby is on "
                f"{record.standby_host or 'no host'}, which must be reachable and within --limit"
            )
    return found
