"""What the firmware's clock costs, inside a QEMU guest."""

import json
import tempfile
from pathlib import Path

from harness.story import POLICY, Site
from harness.tools import ROOT

ROUNDS = 5000


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, Site(Path(scratch)) as site:
        site.machine.run(f"kill {site.daemon}")
        results = json.loads(site.machine.run(f"tunic smm bench {POLICY} --rounds {ROUNDS} --json"))
    results["clock_ratio_to_smi"] = results["authenticated_ns"] / results["empty_smi_ns"]

    print("The machine is emulated: these times say little about hardware.")
    for key, value in results.items():
        print(f"{key:<26}{value:>12.6g}")
    (ROOT / "build/bench").mkdir(exist_ok=True)
    (ROOT / "build/bench/smm.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
