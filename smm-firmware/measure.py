"""Usage: measure.py CBFSTOOL ROM BOARD_FOLDER

Print the firmware measurement that a ROM will give when it boots. The board's `events` file lists
what its coreboot measures into PCR 2, in order.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path


def content(cbfstool: str, rom: str, event: str) -> bytes:
    """coreboot measures a region or a file as it lies in the ROM, compressed or not."""
    kind, _, name = event.partition(": ")
    action = ["read", "-r", name] if kind == "FMAP" else ["extract", "-U", "-n", name]
    with tempfile.NamedTemporaryFile() as file:
        done = subprocess.run(
            [cbfstool, rom, *action, "-f", file.name], capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"error: {rom} has no {name}. Mend the board's events file.\n{done.stderr}")
        return Path(file.name).read_bytes()


def measure(cbfstool: str, rom: str, board: Path) -> dict[str, object]:
    pcr, events = bytes(32), []
    for name in (board / "events").read_text().splitlines():
        digest = hashlib.sha256(content(cbfstool, rom, name)).digest()
        pcr = hashlib.sha256(pcr + digest).digest()
        events.append({"name": name, "sha256": digest.hex()})
    return {"board": board.name, "measurement": pcr.hex(), "events": events}


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    print(json.dumps(measure(sys.argv[1], sys.argv[2], Path(sys.argv[3])), indent=2))
