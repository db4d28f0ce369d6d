"""What the firmware's clock costs, inside a QEMU guest."""

import json
import tempfile
from pathlib import Path

from harness.story import Site
from harness.tools import ROOT

ROUNDS = 1000
AIM = 3


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, Site(Path(scratch)) as site:
        site.machine.run(f"kill {site.daemon}")
        site.machine.run(f"tunic smm bench {site.trust} --rounds {ROUNDS} --json >/tmp/results")
        results = json.loads(site.machine.run("cat /tmp/results"))
    for path in ("", "daemon_"):
        ratio = results[f"{path}authenticated_ns"] / results[f"{path}empty_smi_ns"]
        results[f"{path}clock_ratio_to_smi"] = ratio

    print("The machine is emulated: these times say little about hardware.")
    for key, value in results.items():
        print(f"{key:<28}{value:>12.6g}")
    met = "meets" if results["clock_ratio_to_smi"] <= AIM else "MISSES"
    print(f"clock_ratio_to_smi {met} its aim of at most {AIM}.")
    (ROOT / "build/bench").mkdir(exist_ok=True)
    (ROOT / "build/bench/smm.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
