"""A host's variables, with the types and defaults of the role's argument specs."""

import copy
import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ..module_utils.node import VERSION
from ..module_utils.system import FleetError, Json

ROLE = Path(__file__).resolve().parents[2] / "roles/tunic"
# The role runs these, and checks their variables with its own.
PARTS = ("forwarder", "gateway", "web")
PREFIX = "tunic_"

PATHS = [
    *("policy", "package_dir", "simulated_vendor", "records", "pccs_ca", "collateral"),
    *("family_keys", "exit_notice_file", "migrate_passphrase_file", "verify_quotes"),
    *("maintain_tasks", "web_certificates", "apt_key"),
]

# The role sets these itself, and they resemble variables of the inventory.
REGISTERED = ("tunic_removed", "tunic_standbys")

URL = r"https?://[A-Za-z0-9._:/\[\]-]+"
INTEL = "https://api.trustedservices.intel.com"


def require_form(what: str, value: str | None, pattern: str, form: str) -> None:
    """For text that becomes part of a path, a unit or a command."""
    if value is not None and not re.fullmatch(pattern, value):
        raise FleetError(f"{what} is {value!r}, but must be {form}")


def plain(value: Any) -> Any:
    """A copy without Ansible's own types, so that nothing in it is a template any more."""
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return "".join(iter(value)) if isinstance(value, str) else value


def entry_points_of(role: Path) -> Json:
    text = (role / "meta/argument_specs.yml").read_text()
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    entries: Json = yaml.load(text, loader)["argument_specs"]
    return entries


def entry_points() -> Json:
    entries = entry_points_of(ROLE)
    for part in PARTS:
        entries["main"]["options"] |= entry_points_of(ROLE.with_name(part))["main"]["options"]
    return entries


def specs(entry_point: str) -> Json:
    entries = entry_points()
    options: Json = entries["main"]["options"] | entries.get(entry_point, {}).get("options", {})
    # What an instance leaves open comes from its host, not from the default.
    instances = options["tunic_instances"] = copy.deepcopy(options["tunic_instances"])
    for option in instances["options"].values():
        option.pop("default", None)
    return options


def path_from(base: Path, path: str | None) -> str | None:
    return str(base / Path(path).expanduser()) if path else None


def load(variables: Mapping[str, Any], template: Callable[[Any], Any], entry_point: str) -> Json:
    """The settings by their names without the prefix, with absolute paths."""
    options = specs(entry_point)
    given = {name: plain(template(variables[name])) for name in options if name in variables}
    result = ArgumentSpecValidator(options).validate(
        {name: value for name, value in given.items() if value is not None}
    )
    if result.error_messages:
        raise FleetError("; ".join(result.error_messages))
    settings = {name.removeprefix(PREFIX): v for name, v in result.validated_parameters.items()}

    require_form("tunic_policy_root", settings["policy_root"], "[0-9a-fA-F]{64}", "64 hex digits")
    require_form("tunic_release", settings["release"], VERSION, "a version, such as 0.1.0")
    unwanted = settings.get("remove_release")
    require_form("tunic_remove_release", unwanted, f"{VERSION}|others", "a version, or `others`")
    if settings["collateral_url"] is None and settings["platform"] == "sgx":
        settings["collateral_url"] = INTEL
    settings["collateral_url"] = settings["collateral_url"] or None
    for name in ("pccs_url", "controller_pccs_url", "collateral_url"):
        require_form(PREFIX + name, settings[name], URL, "a URL, such as https://HOST:8081")
    # The packages come from one place, and files come first.
    settings["apt_url"] = None if settings["package_dir"] else settings["apt_url"] or None
    for name in ("policy_url", "apt_url"):
        require_form(PREFIX + name, settings[name], r"https?://\S+", "an http or https URL")
    if settings["apt_url"] and not settings["apt_key"]:
        raise FleetError("tunic_apt_url needs tunic_apt_key, the file of the repository's key")
    settings["policy_root"] = settings["policy_root"].lower()
    settings["family_members"] = [
        re.sub(r"[$\s]", "", m).upper() for m in settings["family_members"]
    ]
    for member in settings["family_members"]:
        require_form("one of tunic_family_members", member, "[0-9A-F]{40}", "a fingerprint")

    base = Path(variables.get("inventory_dir") or ".").absolute()
    settings |= {name: path_from(base, settings.get(name)) for name in PATHS}
    if settings["maintain_tasks"]:
        read_file("tunic_maintain_tasks", settings["maintain_tasks"])
    if "/" in settings["command"]:
        settings["command"] = path_from(base, settings["command"])
    for instance in settings["instances"] or []:
        require_form("replaces", instance["replaces"], r"\w[\w.-]*", "a tor instance's name")
        instance["offline_keys"] = path_from(base, instance["offline_keys"])
    settings["records"] = settings["records"] or str(Path(settings["policy"]).with_name("records"))
    settings["family_keys"] = settings["family_keys"] or settings["records"]
    settings["web_certificates"] = (
        settings["web_certificates"] or f"{settings['records']}/certificates"
    )
    if settings["gateway_address"]:
        if settings["instances"]:
            raise FleetError("a gateway has no instances; give them another host")
        settings["instances"] = []
    return settings


def misspellings(variables: Iterable[str]) -> list[str]:
    """A warning for each variable that is nearly one of ours, and so has no effect."""
    known = {name for entry in entry_points().values() for name in entry["options"]}
    unknown = [name for name in variables if name.startswith(PREFIX) and name not in known]
    return [
        f"{name} has no effect; did you mean {meant}?"
        for name in unknown
        if name not in REGISTERED
        for meant in difflib.get_close_matches(name, known, n=1, cutoff=0.88)
    ]


def refuse_planted(facts: Iterable[str]) -> None:
    """Any module may return facts, and Ansible ranks those above the inventory."""
    if planted := [name for name in facts if name.startswith((PREFIX, "inventory_"))]:
        raise FleetError(
            f"this host has returned the fact {planted[0]!r}, which would override your variables; "
            "treat it as compromised, and run with --flush-cache once it is mended"
        )


def read_file(variable: str, path: str) -> str:
    try:
        return Path(path).read_bytes().decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise FleetError(f"cannot read {variable} on the controller as UTF-8: {error}") from error
