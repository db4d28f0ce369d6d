"""Shows our tor on the firmware's clock, keyboard and serial port."""

import tempfile
import textwrap
from pathlib import Path

from harness import story


def main() -> None:
    print("The firmware is real, the machine is emulated, and the enclave is SIMULATED.")
    print("Booting coreboot and Debian's kernel in QEMU; all this takes a few minutes.", flush=True)
    with tempfile.TemporaryDirectory() as scratch, story.Site(Path(scratch)) as site:
        for scene in story.SCENES:
            print(f"\n{scene.__name__.replace('_', ' ')}", flush=True)
            print(
                textwrap.fill(scene(site), 100, initial_indent="  ok: ", subsequent_indent=" " * 6)
            )


if __name__ == "__main__":
    main()
