"""What must hold before a plain tor is replaced: nothing that it does may be lost unseen."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..module_utils.system import FleetError, Json
from . import dns, torrc
from .instances import Instance
from .records import Record

if TYPE_CHECKING:
    from .planner import Planner

RSA_KEY = "secret_id_key"
MASTER_KEY = "ed25519_master_id_secret_key"
RELAYOR_KEYS = "~/.tor/offlinemasterkeys"

# These are carried over, or checked on their own.
CARRIED = {"myfamily", "familyid", "hiddenservicedir"}
# A node does the same without these.
IMPLIED = {("exitpolicy", "reject *:*"), ("socksport", "0"), ("dirport", "0"), ("orport", "0")}


def values(options: list[list[str]] | torrc.Lines, name: str) -> list[str]:
    return [value for option, value in options if option.lower() == name]


def kin_of(old: Json) -> list[str]:
    members = " ".join(values(old["options"], "myfamily"))
    return sorted({member.upper() for member in re.findall(r"\b[0-9A-Fa-f]{40}\b", members)})


def offline_keys(instance: Instance, host: str, old: Json) -> Path | None:
    """The controller's folder with the master key, unless the host has that."""
    if not instance.is_server or (MASTER_KEY in old["key_files"] and not instance.offline_keys):
        return None
    folder = Path(instance.offline_keys or f"{RELAYOR_KEYS}/{host}-{instance.replaces}")
    folder = folder.expanduser()
    return folder / "keys" if (folder / "keys").is_dir() else folder


def require_same_names(record: Record, old: Json) -> None:
    """An import must give the fingerprint or the onion addresses that the old tor has."""
    was = {name: service["address"] for name, service in old["services"].items()}
    now = {name: record.identity["onion_services"].get(name) for name in was}
    if record.fingerprint:
        was["relay"], now["relay"] = old["fingerprint"], record.fingerprint
    if was != now:
        raise FleetError(
            f"the keys for {record.name} give {list(now.values())}, not the old "
            f"{list(was.values())}; purge the instance, and correct offline_keys"
        )


def option_problems(instance: Instance, old: Json, planner: "Planner") -> list[str]:
    new = torrc.lines_of(instance, planner.settings, [])
    # Our default does not stand in for a resolver that the operator chose.
    new = [line for line in new if line != (dns.OPTION, dns.FILE)]
    if not instance.exit_policy:
        new = [line for line in new if line != torrc.REDUCED_POLICY[1]]
    dropped = {name.lower() for name, value in instance.options.items() if value is None}
    dropped |= {line.split()[0].lower() for line in planner.policy["tor_options"] if line.strip()}
    # A relay's or a bridge's options count in every role: an onion role must not swallow them.
    allowed = planner.controller.allowed_options(instance.role)
    allowed |= {"orport", "bridgerelay", "hiddenserviceport"}
    problems = []
    for name in dict.fromkeys(option for option, _ in old["options"]):
        key = name.lower()
        was, now = values(old["options"], key), values(new, key)
        if key not in allowed - CARRIED - dropped or all((key, v) in IMPLIED for v in was):
            continue
        if not now:
            problems.append(
                f"{instance.name} lacks the old {name} {was}; set it in the inventory, or drop it "
                f"with `{name}: null` under options"
            )
        elif was not in (now, [torrc.quote(value) for value in now]):
            planner.warnings.append(f"{instance.name}: {name} changes from {was} to {now}")
    return problems


def key_problems(instance: Instance, old: Json, planner: "Planner") -> list[str]:
    name = instance.name
    if not planner.policy["allow_imported"]:
        return [f"importing {name} needs a policy with allow_imported = true"]
    if instance.role == "authority":
        return [f"{name} is an authority, whose keys cannot be imported; choose new ones"]
    if instance.is_server and not old["fingerprint"]:
        return [f"{old['data']} lacks the file fingerprint; start the old tor once"]
    if folder := offline_keys(instance, planner.host, old):
        is_plain = (folder / MASTER_KEY).exists()
        if not is_plain and not (folder / f"{MASTER_KEY}_encrypted").exists():
            return [f"{name}'s {MASTER_KEY} is not on the host, nor in {folder}; set offline_keys"]
        if not (folder / RSA_KEY).exists():
            return [f"{folder} lacks {RSA_KEY}; copy it from {old['keys']} on the host"]
        if not is_plain and not planner.settings["migrate_passphrase_file"]:
            return [f"{name}'s master key is encrypted; set tunic_migrate_passphrase_file"]
    elif instance.is_server and RSA_KEY not in old["key_files"]:
        return [f"{old['keys']} lacks {RSA_KEY}, so {name} cannot keep its fingerprint"]
    missing = old["services"].keys() - {service["name"] for service in instance.services}
    return [f"{name} has no service named {service}, as the old tor does" for service in missing]


def problems(instance: Instance, old: Json, planner: "Planner") -> list[str]:
    name = instance.name
    if "error" in old:
        return [f"{name} replaces {instance.replaces}, but {old['error']}"]
    found = option_problems(instance, old, planner)
    for service in instance.services:
        is_private = old["services"].get(service["name"], {}).get("is_private")
        if is_private and not service["clients"] and not service.get("public"):
            found.append(f"{name}'s service {service['name']} is private today; list its clients")

    known = {record.fingerprint for record in planner.records.all()} | {old["fingerprint"]}
    if strangers := sorted(set(kin_of(old)) - known - set(planner.settings["family_members"])):
        planner.warnings.append(
            f"from {name}'s old MyFamily, the family gains {' '.join(strangers)}"
        )

    family_ids = values(old["options"], "familyid")
    if family_ids and planner.controller.family_id(instance.family) not in family_ids:
        found.append(
            f"{name} would leave the family {family_ids[0]}; point tunic_family and "
            "tunic_family_keys at its key (for relayor, happyfamily and ~/.tor)"
        )

    imports = planner.settings["migrate_identity"] == "import"
    node = planner.node(name)
    if node["stage"] == "unborn":
        found += key_problems(instance, old, planner) if imports else []
    elif (node["origin"] == "imported") != imports:
        found.append(f"{name} keeps an identity of the other kind; purge it, or use a new name")
    return found
