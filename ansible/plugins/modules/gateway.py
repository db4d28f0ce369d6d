"""Makes the host a gateway: a stock WireGuard interface, whose peers `tunic gateway` chooses."""

from pathlib import Path

from ..module_utils import gateway
from ..module_utils.node import COLLATERAL, POLICY
from ..module_utils.system import (
    FleetError,
    Json,
    is_running,
    read,
    replace,
    run,
    serve,
    start,
    systemctl,
    unit_state,
)
from ..module_utils.text import HEADER, diff, toml

# Without `wanted`, the host is to be a gateway no longer.
OPTIONS = {"wanted": {"type": "dict"}}

INTERFACE = "tunic0"
UNIT = f"wg-quick@{INTERFACE}.service"
TIMER = "tunic-gateway.timer"
WG_QUICK = Path(f"/etc/wireguard/{INTERFACE}.conf")
KEY = WG_QUICK.with_suffix(".key")

FILTER = "tunic-gateway-filter.service"
FILTER_OPTIONS = Path("/etc/default/tunic-gateway-filter")
FILTER_PROGRAM = Path("/usr/local/sbin/tunic-gateway-filter")
# Where each of the role's files goes. They do not come with the package, which a deploy keeps.
FILTER_FILES = {
    "tunic-gateway-filter.py": FILTER_PROGRAM,
    FILTER: Path("/etc/systemd/system", FILTER),
    "wg-quick-filter.conf": Path(f"/etc/systemd/system/{UNIT}.d/filter.conf"),
}
MODES = {WG_QUICK: 0o600, gateway.SETTINGS: 0o600, FILTER_PROGRAM: 0o755}


def interface(port: int, networks: list[str]) -> str:
    """wg-quick takes the kernel's WireGuard where there is one, and otherwise wireguard-go."""
    steps = [
        f"wg set %i private-key {KEY}",
        *(f"ip route add {network} dev %i" for network in networks),
        "systemctl start --no-block tunic-gateway.service",
    ]
    # `wg-quick up` by hand bypasses the units.
    needs_filter = "PreUp = nft list table inet tunic-gateway >/dev/null"
    lines = ["[Interface]", f"ListenPort = {port}", "MTU = 1420", needs_filter]
    return HEADER + "".join(f"{line}\n" for line in [*lines, *(f"PostUp = {s}" for s in steps)])


def filter_options(wanted: Json) -> str:
    families = {"ipv6" if ":" in network else "ipv4" for network in wanted["networks"]}
    options = [
        *(f"--forward={family}" for family in sorted(families)),
        *(f"--resolver={address}" for address in wanted["resolvers"]),
        *(f"--reachable={network}" for network in wanted["reachable"]),
    ]
    return f'{HEADER}OPTIONS="{" ".join(options)}"\n'


def is_up() -> bool:
    """wg-quick's unit stays active if wireguard-go dies."""
    runs = all(is_running(unit_state(unit)) for unit in (FILTER, UNIT, TIMER))
    return runs and run("wg", "show", INTERFACE, "listen-port", check=False).returncode == 0


def stop() -> None:
    """The filter would stop by itself, but only after this has returned."""
    systemctl("stop", [UNIT])
    if is_running(unit_state(FILTER)):
        systemctl("stop", [FILTER])


def set_up(wanted: Json, check_mode: bool) -> Json:
    own = {"interface": INTERFACE, "root": wanted["root"]}
    own |= {"policy": str(POLICY), "collateral": str(COLLATERAL)}
    files = {
        WG_QUICK: interface(wanted["port"], wanted["networks"]),
        FILTER_OPTIONS: filter_options(wanted),
        **{path: wanted["files"][name] for name, path in FILTER_FILES.items()},
        gateway.SETTINGS: toml(own | {"nodes": gateway.settings().get("nodes", {})}),
    }
    changes = [diff(path, read(path), text) for path, text in files.items() if read(path) != text]
    is_due = bool(changes) or not KEY.exists() or not is_up()
    if is_due and not check_mode:
        # Stopped first, so that a run which is cut short leaves the next one work to see.
        stop()
        if not KEY.exists():
            replace(KEY, run("wg", "genkey").stdout, 0o600)
        for path, text in files.items():
            path.parent.mkdir(exist_ok=True)
            replace(path, text, MODES.get(path, 0o644))
        run("systemctl", "daemon-reload")
        start(UNIT, FILTER)
        start(TIMER)
        gateway.sync()
    key = None if is_due and check_mode else run("wg", "show", INTERFACE, "public-key").stdout
    return {"changed": is_due, "diff": changes, "public_key": key and key.strip()}


def take_down(check_mode: bool) -> Json:
    """Keeps the key, so that the host can be the same gateway again."""
    if nodes := gateway.settings().get("nodes"):
        raise FleetError(
            f"this gateway still carries {', '.join(nodes)}; deploy or remove them first"
        )
    if not check_mode:
        systemctl("disable", [UNIT, TIMER], "--now")
        systemctl("stop", ["tunic-gateway.service"])
        stop()
        for path in (WG_QUICK, FILTER_OPTIONS, *FILTER_FILES.values(), gateway.METRICS):
            path.unlink(missing_ok=True)
        run("systemctl", "daemon-reload")
        # Last, as it is what tells the next run that there is work left.
        gateway.SETTINGS.unlink(missing_ok=True)
    return {"changed": True}


def configure(arguments: Json, check_mode: bool) -> Json:
    wanted = arguments["wanted"]
    if check_mode and wanted and not gateway.SETTINGS.exists():
        return {"changed": True, "public_key": None}
    with gateway.locked():
        return set_up(wanted, check_mode) if wanted else take_down(check_mode)


if __name__ == "__main__":
    serve(OPTIONS, configure, check_mode=True)
