"""How full the ORAM's stash gets in full trees, and what that says about overflow."""

import json
import math
import statistics
import subprocess

from harness.tools import ROOT

AUDIT = ROOT / "build/cargo/release/pir-audit"
# A tree of depth 3 or less has fewer blocks than the stash has slots.
DEPTHS = (4, 5, 6, 7, 9, 12)
ACCESSES = 20_000_000
# Fewer events than this say little about a probability.
FEWEST_EVENTS = 30


def measure(depth: int) -> dict:
    report = json.loads(subprocess.check_output([AUDIT, "stash", str(depth), str(ACCESSES)]))
    needed = report["needed"]
    beyond = {slots: sum(needed[slots + 1 :]) for slots in range(1, len(needed))}
    tail = {slots: math.log2(n / sum(needed)) for slots, n in beyond.items() if n >= FEWEST_EVENTS}
    if len(tail) >= 2:
        slope, intercept = statistics.linear_regression(list(tail), list(tail.values()))
        report["log2_overflow"] = round(intercept + slope * report["stash"])
    return report


def main() -> None:
    print(
        "blocks  log2 of the chance of overflow, extrapolated  accesses that needed 1, 2, ... slots"
    )
    results = []
    for depth in DEPTHS:
        results.append(report := measure(depth))
        chance = report.get("log2_overflow", "too few events")
        print(f"{report['blocks']:>6}  {chance:>44}  {report['needed'][1:]}", flush=True)
    (ROOT / "build/bench").mkdir(exist_ok=True)
    (ROOT / "build/bench/stash.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
