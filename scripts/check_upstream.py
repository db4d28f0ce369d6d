#!/usr/bin/python3
"""Usage: check_upstream.py

Hold upstream.lock's tor against every Debian suite, and the packages whose code is in an image
against the Debian release that they came from. Exits with 0 if nothing is newer, 1 if something
is, and 2 if it found nothing newer but could not see everything.
"""

import platform
import re
import sys
import tempfile
import traceback
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path

from debian_archive import ROLLING, SCRIPTS, SECURITY, Archive, is_newer, run

PIN = SCRIPTS.parent / "manifests/release.pin"


def tor_release(version: str) -> tuple[int, ...]:
    """The four numbers of tor's own version or of Debian's, such as 0.4.9.3-alpha-1~bpo13+1."""
    found = re.findall(r"\d+\.\d+\.\d+\.\d+", version)
    if not found:
        raise ValueError(f"{version!r} is not a version of tor")
    # In Debian's NEW+reallyOLD, the last counts.
    return tuple(map(int, found[-1].split(".")))


def check_suites(archive: Archive, own: list[str]) -> None:
    """Others come and go, but a mirror without one of these hides a part of Debian."""
    required = [*own, *ROLLING]
    if stable := archive.codenames.get("stable"):
        required += [stable + suffix for suffix in ("", "-updates", "-backports", SECURITY)]
    else:
        required.append("stable")
    required.append(archive.codenames.get("testing", "testing"))
    served = {suite.name for suite in archive.suites}
    if missing := [name for name in dict.fromkeys(required) if name not in served]:
        archive.failures.append(f"no mirror of this host serves {', '.join(missing)}")


def check_tor(archive: Archive) -> list[str]:
    locked = run(SCRIPTS / "locked", "tor", "version").stdout.strip()
    ours = tor_release(locked)
    found = list(dict.fromkeys(archive.versions("Sources", {"tor"})))
    if not found:
        archive.failures.append("no suite lists tor")
    print(f"tor is {locked} in upstream.lock. Debian has:")
    for name in dict.fromkeys(suite.name for suite in archive.suites):
        versions = [version for suite, _, version in found if suite == name]
        print(f"  {name:28} {', '.join(versions) or '-'}")
    return [
        f"{suite} has tor {version}. Move upstream.lock to it, as docs/building.md describes."
        for suite, _, version in found
        if tor_release(version)[:3] == ours[:3] and tor_release(version) > ours
    ]


def check_packages(archive: Archive) -> list[str]:
    shipped = dict(re.findall(r"^shipped/(\S+) (\S+)$", PIN.read_text(), re.MULTILINE))
    if not shipped:
        archive.failures.append(f"{PIN.name} names no package of an image: run `make pin`")
    found = list(dict.fromkeys(archive.versions("Packages", set(shipped))))
    if unlisted := shipped.keys() - {package for _, package, _ in found}:
        archive.failures.append(f"no suite lists {', '.join(sorted(unlisted))}")
    print("The release's images hold:")
    for package, version in sorted(shipped.items()):
        print(f"  {package:28} {version}")
    return [
        f"{suite} has {package} {version}. Run `make release-packages release pin`."
        for suite, package, version in found
        if is_newer(version, shipped[package])
    ]


def warn_of_stale_lists(archive: Archive) -> None:
    """apt refuses these, unless the host tells it not to."""
    now = datetime.now(UTC)
    stale = [
        suite.name
        for suite in archive.suites
        if suite.valid_until and parsedate_to_datetime(suite.valid_until) < now
    ]
    if stale:
        print(f"warning: a mirror is behind Debian, with expired lists of {', '.join(stale)}.")


def main() -> int:
    codename = platform.freedesktop_os_release()["VERSION_CODENAME"]
    own = [codename, f"{codename}-updates", codename + SECURITY]
    with tempfile.TemporaryDirectory() as scratch:
        archive = Archive(Path(scratch))
        print("Asking this host's mirrors for Debian's suites and their lists", file=sys.stderr)
        archive.discover(codename)
        check_suites(archive, own)
        outdated = []
        if archive.suites:
            archive.update(with_binaries=own)
            outdated = check_tor(archive) + check_packages(archive)
    warn_of_stale_lists(archive)

    for line in outdated:
        print(f"OUTDATED: {line}")
    if archive.failures:
        sys.stdout.flush()
        print(
            "error: could not check everything:",
            *(f"  {failure}" for failure in dict.fromkeys(archive.failures)),
            "apt's sources must name a whole Debian mirror and the security archive, and all must",
            "answer. For a missing key, upgrade debian-archive-keyring. Then try again.",
            sep="\n",
            file=sys.stderr,
        )
    elif not outdated:
        print("Debian has nothing newer.")
    return 1 if outdated else 2 if archive.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception:
        # Python's own status for this is 1, which would mean "outdated".
        traceback.print_exc()
        sys.exit(2)
