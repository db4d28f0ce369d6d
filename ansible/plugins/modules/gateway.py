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


def interface(port: int, networks: list[str]) -> str:
    """wg-quick takes the kernel's WireGuard where there is one, and otherwise wireguard-go."""
    switches = {"ipv6.conf.all.forwarding" if ":" in net else "ipv4.ip_forward" for net in networks}
    steps = [
        f"wg set %i private-key {KEY}",
        *(f"ip route add {network} dev %i" for network in networks),
        *(f"sysctl --write net.{switch}=1" for switch in sorted(switches)),
        "systemctl start --no-block tunic-gateway.service",
    ]
    lines = ["[Interface]", f"ListenPort = {port}", "MTU = 1420", *(f"PostUp = {s}" for s in steps)]
    return HEADER + "".join(f"{line}\n" for line in lines)


def is_up() -> bool:
    """wg-quick's unit stays active if wireguard-go dies."""
    runs = is_running(unit_state(UNIT)) and is_running(unit_state(TIMER))
    return runs and run("wg", "show", INTERFACE, "listen-port", check=False).returncode == 0


def set_up(wanted: Json, check_mode: bool) -> Json:
    own = {"interface": INTERFACE, "root": wanted["root"]}
    own |= {"policy": str(POLICY), "collateral": str(COLLATERAL)}
    files = {
        WG_QUICK: interface(wanted["port"], wanted["networks"]),
        gateway.SETTINGS: toml(own | {"nodes": gateway.settings().get("nodes", {})}),
    }
    changes = [diff(path, read(path), text) for path, text in files.items() if read(path) != text]
    is_due = bool(changes) or not KEY.exists() or not is_up()
    if is_due and not check_mode:
        # Stopped first, so that a run which is cut short leaves the next one work to see.
        systemctl("stop", [UNIT])
        if not KEY.exists():
            replace(KEY, run("wg", "genkey").stdout, 0o600)
        for path, text in files.items():
            replace(path, text, 0o600)
        start(UNIT)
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
        for path in (WG_QUICK, gateway.METRICS, gateway.SETTINGS):
            path.unlink(missing_ok=True)
    return {"changed": True}


def configure(arguments: Json, check_mode: bool) -> Json:
    wanted = arguments["wanted"]
    if check_mode and wanted and not gateway.SETTINGS.exists():
        return {"changed": True, "public_key": None}
    with gateway.locked():
        return set_up(wanted, check_mode) if wanted else take_down(check_mode)


if __name__ == "__main__":
    serve(OPTIONS, configure, check_mode=True)
