"""Asks the host's doctor whether its PCCS answers."""

import json

from ..module_utils.system import Json, run, serve


def ask(_arguments: Json, _check_mode: bool) -> Json:
    checks = json.loads(run("/usr/bin/tunic", "doctor", "--json", check=False).stdout)["checks"]
    [pccs] = [check for check in checks if check["name"] == "pccs"]
    return {"fault": pccs["detail"] if pccs["state"] == "failed" else None}


if __name__ == "__main__":
    serve({}, ask, check_mode=True)
