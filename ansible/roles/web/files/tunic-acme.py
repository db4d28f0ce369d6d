#!/usr/bin/python3
"""Usage: tunic-acme NAME

Keeps an instance's chain.pem current: has certbot get its request.csr signed, with the options in
its acme.json. certbot's own `renew` skips certificates whose key it does not hold.

Only a chain that this host has ordered, for this request and with these options, counts as current.
Any other serves until then. So a renewal that cannot work fails on the first day, not the sixtieth.
"""

import fcntl
import hashlib
import json
import os
import re
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path

INSTANCES = Path("/etc/tunic/instances")
STATE = Path("/var/lib/tunic-acme")
LOG = STATE / "certbot/logs/letsencrypt.log"
CERTBOT_TIMEOUT = 480

METRICS = """\
# HELP tunic_acme_ok Whether the last run left a current certificate
# TYPE tunic_acme_ok gauge
tunic_acme_ok {:d}
# HELP tunic_acme_timestamp_seconds When that run ended
# TYPE tunic_acme_timestamp_seconds gauge
tunic_acme_timestamp_seconds {:.0f}
"""


def replace(path: Path, text: str) -> None:
    """The node, or a crash, sees the old content or the new."""
    new = path.with_name(f".{path.name}.new")
    with new.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)


def is_due(chain: str) -> bool:
    """Whether less than a third of the certificate's life is left."""
    command = ["openssl", "x509", "-noout", "-dates"]
    lines = subprocess.check_output(command, input=chain, text=True).splitlines()
    begins, ends = (ssl.cert_time_to_seconds(line.partition("=")[2]) for line in lines)
    return ends - time.time() < (ends - begins) / 3


def current(file: Path, order: str) -> str | None:
    """The chain that `order` has brought, unless it is due, or its file is lost or damaged."""
    try:
        chain: str = json.loads(file.read_text())[order]
        return None if is_due(chain) else chain
    except (FileNotFoundError, ValueError, KeyError, subprocess.CalledProcessError):
        return None


def sign(request: Path, options: list[str]) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            *("certbot", "certonly", "--non-interactive", "--agree-tos", "--no-eff-email"),
            *(f"--{name}-dir={STATE}/certbot/{name}" for name in ("config", "work", "logs")),
            *(f"--{name}-path={scratch}/{name}" for name in ("cert", "chain", "fullchain")),
            *("--max-log-backups=20", f"--csr={request}", *options),
        ]
        subprocess.run(command, check=True, timeout=CERTBOT_TIMEOUT)
        return Path(scratch, "fullchain").read_text()


def last_refusal() -> str:
    """The CA's own words. Debian 12's certbot prints an AttributeError in their place."""
    log = LOG.read_text(errors="replace") if LOG.exists() else ""
    return "".join(re.findall(r"(?m)^acme\.\w+\.\w+: (urn:ietf:params:acme:error:.*\n)", log)[-1:])


def renew(folder: Path, state: Path) -> None:
    request, served = folder / "request.csr", folder / "chain.pem"
    options = json.loads((folder / "acme.json").read_text())["options"]
    order = hashlib.sha256(json.dumps([request.read_text(), options]).encode()).hexdigest()
    chain = current(state / "issued.json", order)
    if not chain:
        chain = sign(request, options)
        # Kept first, so that a chain.pem that cannot be written uses up none of the CA's limits.
        replace(state / "issued.json", json.dumps({order: chain}))
    if not served.exists() or served.read_bytes() != chain.encode():
        replace(served, chain)
        print(f"{served} has a new certificate")


def main(name: str) -> str | None:
    """Returns what went wrong."""
    state = STATE / "instances" / name
    state.mkdir(parents=True, exist_ok=True)
    is_ok = False
    with (STATE / "lock").open("w") as lock:
        # The instances of a host share an account, and port 80.
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            renew(INSTANCES / name, state)
            is_ok = True
        except subprocess.SubprocessError:
            # Its own text would quote the options, which may hold a secret.
            return f"{last_refusal()}certbot got no certificate; see {LOG}"
        except (OSError, ValueError, KeyError) as error:
            return f"cannot renew the certificate of {name}: {error}"
        finally:
            replace(state / "metrics.prom", METRICS.format(is_ok, time.time()))
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
