"""Installs the policy, the collateral, and the settings of the timer that refreshes it."""

from ..module_utils import bundle
from ..module_utils.node import CONFIGURATION, POLICY
from ..module_utils.system import Json, read, replace, serve

OPTIONS = {
    # Without it, the host's stays.
    "policy": {"type": "str"},
    "collateral": {"type": "str"},
    "refresh": {"type": "bool", "required": True},
    "url": {"type": "str"},
    "pccs_url": {"type": "str"},
    "pccs_ca": {"type": "str"},
}

PCCS_CA = CONFIGURATION / "pccs.pem"


def timer_settings(arguments: Json) -> str | None:
    if not arguments["refresh"]:
        return None
    urls = {"TUNIC_COLLATERAL_URL": arguments["url"], "TUNIC_PCCS_URL": arguments["pccs_url"]}
    text = "".join(f"{name}={url}\n" for name, url in urls.items() if url)
    if arguments["pccs_ca"]:
        text += f"TUNIC_COLLATERAL_OPTIONS=--tls-ca {PCCS_CA}\n"
    return text


def install(arguments: Json, check_mode: bool) -> Json:
    # It comes first, as the policy may demand its TCB evaluation.
    merged = bundle.install(arguments["collateral"], check_mode)
    files = {
        POLICY: arguments["policy"] or read(POLICY),
        PCCS_CA: arguments["pccs_ca"],
        CONFIGURATION / "collateral.env": timer_settings(arguments),
    }
    changes = {path: text for path, text in files.items() if read(path) != text}
    for path, text in {} if check_mode else changes.items():
        CONFIGURATION.mkdir(exist_ok=True)
        if text is None:
            path.unlink()
        else:
            replace(path, text)
    return {"changed": bool(changes or merged)}


if __name__ == "__main__":
    serve(OPTIONS, install, check_mode=True)
