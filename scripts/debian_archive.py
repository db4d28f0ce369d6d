"""Debian's suites and their indexes, through apt and this host's own mirrors."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
APT_HELPER = "/usr/lib/apt/apt-helper"

# A mirror need not list its folders. These names never change, and each leads to the codename
# that has it today.
ROLES = ("oldoldstable", "oldstable", "stable", "testing")
ROLLING = ("unstable", "experimental")
SUFFIXES = ("", "-updates", "-proposed-updates", "-backports", "-backports-sloppy")
SECURITY = "-security"

Stanza = dict[str, str]


class Unanswered(Exception):
    """A mirror gave neither the file nor a plain "not found"."""


@dataclass(frozen=True)
class Suite:
    mirror: str
    name: str
    valid_until: str | None


def stanza(text: str) -> Stanza:
    return dict(re.findall(r"^([\w-]+): *(.*)$", text, re.MULTILINE))


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["env", "LC_ALL=C", *command], capture_output=True, text=True, errors="replace"
    )


class Archive:
    """What could not be read is noted in `failures`, and the rest goes on."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.failures: list[str] = []
        self.suites: list[Suite] = []
        # From a role, such as "stable".
        self.codenames: dict[str, str] = {}

    def release_file(self, mirror: str, suite: str) -> Stanza | None:
        """Its signature is not checked: it only says where apt should look."""
        file = self.scratch / "InRelease"
        file.unlink(missing_ok=True)
        uri = f"{mirror}dists/{suite}/InRelease"
        limits = ("-oAcquire::Retries=1", "-oAcquire::http::Timeout=20")
        done = run(APT_HELPER, "-qq", *limits, "download-file", uri, file)
        if done.returncode == 0:
            return stanza(file.read_text(errors="replace"))
        found = re.search(r"^E: Failed to fetch \S+ +(.*)", done.stderr, re.MULTILINE)
        reason = found[1] if found else done.stderr.strip()
        if reason.startswith(("404 ", "File not found")):
            return None
        raise Unanswered(f"{uri}: {reason}")

    def mirrors(self) -> dict[str, set[str]]:
        """Each of the host's sources that is Debian's own, with the suites taken from it."""
        configured: dict[str, set[str]] = {}
        for line in run(SCRIPTS / "debian-mirrors").stdout.splitlines():
            mirror, suite = line.split()
            configured.setdefault(mirror, set()).add(suite)
        debians = {}
        for mirror, suites in configured.items():
            try:
                release = self.release_file(mirror, min(suites))
                if release is None or "Codename" not in release and "Origin" not in release:
                    raise Unanswered(f"{mirror} serves no InRelease file for {min(suites)}")
                if release.get("Origin") == "Debian":
                    debians[mirror] = suites
            except Unanswered as error:
                self.failures.append(str(error))
        return debians

    def discover(self, own_codename: str) -> None:
        mirrors = self.mirrors()
        main = [m for m, suites in mirrors.items() if any(SECURITY not in s for s in suites)]
        security = [m for m, suites in mirrors.items() if any(SECURITY in s for s in suites)]
        for role, _, release in self.served(main, list(ROLES)):
            if re.fullmatch("[a-z]+", codename := release.get("Codename", "")):
                self.codenames.setdefault(role, codename)
        codenames = list(dict.fromkeys([*self.codenames.values(), own_codename]))
        names = [codename + suffix for codename in codenames for suffix in SUFFIXES]
        for name, mirror, release in (
            *self.served(main, [*names, *ROLLING]),
            *self.served(security, [codename + SECURITY for codename in codenames]),
        ):
            self.suites.append(Suite(mirror, name, release.get("Valid-Until")))

    def served(self, mirrors: list[str], names: list[str]) -> Iterator[tuple[str, str, Stanza]]:
        for mirror in mirrors:
            try:
                for name in names:
                    if (release := self.release_file(mirror, name)) is not None:
                        yield name, mirror, release
            except Unanswered as error:
                self.failures.append(str(error))

    def update(self, with_binaries: list[str]) -> None:
        """Fetch each suite's list of sources, and the list of packages of those named.

        apt checks signatures and dates as the host has it set up to.
        """
        lines = [f"deb-src {suite.mirror} {suite.name} main\n" for suite in self.suites]
        lines += [
            f"deb [arch=amd64] {suite.mirror} {suite.name} main\n"
            for suite in self.suites
            if suite.name in with_binaries
        ]
        (self.scratch / "sources.list").write_text("".join(lines))
        (self.scratch / "lists/partial").mkdir(parents=True)
        (self.scratch / "apt.conf").write_text(
            f'Dir::Etc::sourcelist "{self.scratch}/sources.list";\n'
            'Dir::Etc::sourceparts "-";\n'
            f'Dir::State::Lists "{self.scratch}/lists";\n'
            'Dir::State::status "/dev/null";\n'
            f'Dir::Cache "{self.scratch}";\n'
            'Acquire::Languages "none";\n'
            'Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";\n'
            "#clear APT::Update;\n"
        )
        done = self.apt_get("update", "-qq", "--error-on=any")
        if done.returncode != 0:
            self.failures += done.stderr.splitlines() or ["apt-get update failed"]

    def apt_get(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return run("apt-get", "-c", self.scratch / "apt.conf", *arguments)

    def versions(self, index: str, packages: set[str]) -> Iterator[tuple[str, str, str]]:
        """Suite, package and version, from each index of a kind: Sources or Packages."""
        form = "$(RELEASE) $(FILENAME)"
        targets = self.apt_get("indextargets", "--format", form, f"Created-By: {index}")
        if targets.returncode != 0:
            self.failures.append(targets.stderr.strip())
        for line in targets.stdout.splitlines():
            suite, file = line.split(" ", 1)
            done = run(APT_HELPER, "cat-file", file)
            if done.returncode != 0:
                self.failures.append(f"the {index} of {suite}: {done.stderr.strip()}")
            for text in done.stdout.split("\n\n"):
                if (package := text.partition("\n")[0].removeprefix("Package: ")) in packages:
                    yield suite, package, stanza(text)["Version"]


def is_newer(version: str, than: str) -> bool:
    return run("dpkg", "--compare-versions", version, "gt", than).returncode == 0
