"""A gateway's list of nodes, and the command that makes the peers follow it."""

import contextlib
import fcntl
import json
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path

from .node import CONFIGURATION
from .system import FleetError, Json, read, run

SETTINGS = CONFIGURATION / "gateway.toml"
OFFERS = CONFIGURATION / "offers"
METRICS = Path("/var/lib/tunic-gateway/metrics.prom")


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """The tasks of many hosts edit the one file at once."""
    folder = os.open(CONFIGURATION, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def settings() -> Json:
    try:
        return tomllib.loads(read(SETTINGS) or "")
    except tomllib.TOMLDecodeError as error:
        raise FleetError(f"{SETTINGS} is damaged ({error}); delete it, and deploy") from error


def sync() -> dict[str, Json]:
    """The gateway's verdict on each of its nodes."""
    METRICS.parent.mkdir(mode=0o700, exist_ok=True)
    done = run("tunic", "gateway", "sync", "--metrics", METRICS, "--json", check=False)
    if not done.stdout.strip():
        raise FleetError(f"`tunic gateway sync` failed: {done.stderr.strip()}")
    return {node["name"]: node for node in json.loads(done.stdout)["nodes"]}
