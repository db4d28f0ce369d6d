"""The records' copy of each bridge's obfs4 state. It is secret: its holder can pose as obfs4."""

import json
from pathlib import Path

from ..module_utils.system import replace
from .records import Record, Records


def is_state(text: str | None) -> bool:
    try:
        return bool(json.loads(text or "")["private-key"])
    except (ValueError, LookupError, TypeError):
        return False


def state_file(records: Records, record: Record) -> Path:
    """By fingerprint, so that a new bridge under an old name does not get the old one's key."""
    return records.folder / "obfs4" / f"{record.fingerprint}.json"


def save(file: Path, state: str) -> None:
    file.parent.mkdir(mode=0o700, exist_ok=True)
    replace(file.with_name(".gitignore"), "*\n")
    replace(file, state, 0o600)
