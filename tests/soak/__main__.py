"""A private network under load and mishaps: nothing lost, no stall, flat memory."""

import argparse
import json
import shutil
import sys
import time

from harness.network import network
from harness.tools import PLATFORM, ROOT
from soak import loads
from soak.memory import MOST_GROWTH, Memory
from soak.mishaps import Mishaps

FOLDER = ROOT / "build/soak"
STEADY = ["auth1", "auth2", "relay1", "relay2"]
RESTLESS = ["relay3", "auth3", "relay4", "onion1", "relay5"]
SECONDS_BETWEEN_EVENTS = 60


def identities(mishaps):
    return {name: node.status["identity"] for name, node in mishaps.enclaves.items()}


def disturb(mishaps, running, minutes):
    """Lets events happen until the time is over or a load has failed. Returns what happened."""
    start, events, happened = time.monotonic(), mishaps.in_turn(), []
    for due in range(SECONDS_BETWEEN_EVENTS, 60 * minutes + 1, SECONDS_BETWEEN_EVENTS):
        time.sleep(max(0, start + due - time.monotonic()))
        if due == 60 * minutes or any(load.error for load in running):
            break
        happened.append(next(events)())
        print(f"{(time.monotonic() - start) / 60:5.1f} min  {happened[-1]}", flush=True)
    return happened


def checks(net, mishaps, born, running, memory):
    """Yields each check's name, whether it holds, and what was seen."""
    for load in running:
        is_fine = not load.error and load.worked and load.longest_gap <= load.longest_allowed_gap
        steps = f"{load.worked} of {load.worked + load.missed} steps worked"
        gap = f"longest gap {load.longest_gap:.0f} s, of {load.longest_allowed_gap} allowed"
        yield load.name, bool(is_fine), load.error or f"{steps}; {gap}"

    yield "identities", identities(mishaps) == born, f"of {len(born)} nodes, as at the start"
    listed = net.next_consensus().routers
    relays = {name: node for name, node in mishaps.enclaves.items() if "relay" in node.claims}
    flagged = {fingerprint for fingerprint, entry in listed.items() if "SGX" in entry.flags}
    missing = [name for name, node in relays.items() if node.fingerprint not in flagged]
    yield "flags", not missing, f"without the SGX flag: {' '.join(missing) or 'none'}"
    logs = {log.name: log.read_text(errors="replace") for log in net.dir.glob("*.log")}
    buggy = [name for name, log in logs.items() if "Bug: " in log or "panicked" in log]
    yield "logs", not buggy, f"with a bug's report: {' '.join(buggy) or 'none'}"

    for name, kind, quarters in memory.quarters():
        seen = " ".join(f"{value:,.0f}" for value in quarters) + ", by quarter"
        yield f"{name} {kind}", quarters[3] <= quarters[1] * MOST_GROWTH[kind], seen


def soak(net, minutes):
    mishaps, memory = Mishaps(net, RESTLESS), Memory(net, STEADY)
    born = identities(mishaps)
    running = [loads.Stream(net, STEADY[1:]), loads.Churn(net, STEADY), memory]
    running += [load(net) for load in (loads.Downloads, loads.Lookups, loads.Consensus)]
    for load in running:
        load.start()
    events = disturb(mishaps, running, minutes)
    for load in running:
        load.is_over.set()
        load.join()
    results = checks(net, mishaps, born, running, memory)
    return events, [{"name": name, "ok": ok, "detail": detail} for name, ok, detail in results]


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--minutes", type=int, choices=range(2, 61), metavar="2..60", default=30)
    minutes = parser.parse_args().minutes
    simulated = "" if PLATFORM == "sgx" else " (SIMULATED)"
    print(f"{minutes} minutes on {PLATFORM}{simulated}. The logs stay in {FOLDER}.", flush=True)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    with network(FOLDER / "net") as net:
        events, results = soak(net, minutes)

    report = {"platform": PLATFORM, "minutes": minutes, "events": events, "checks": results}
    (FOLDER / "report.json").write_text(json.dumps(report, indent=2) + "\n")
    for check in results:
        print(f"{'ok' if check['ok'] else 'FAILED':7}{check['name']:20}{check['detail']}")
    return 0 if all(check["ok"] for check in results) else 1


if __name__ == "__main__":
    sys.exit(main())
