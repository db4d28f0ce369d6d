#!/usr/bin/python3
"""Usage: read_record.py FILE

Print the entries of a release's record as "NAME VALUE" lines, or refuse it. The file is a
stranger's, and its values go to git, apt and a terminal, so each must have its name's own form.
"""

import re
import sys

MAX_SIZE = 1 << 20
PACKAGE = r"[a-z0-9][a-z0-9+.-]+"
VERSION = r"[0-9][A-Za-z0-9+.:~-]*"
SHA256 = (r"[0-9a-f]{64}", "64 hex digits in lower case")

# A pattern for names, then a pattern for their values and what that means.
FORMS = {
    r"tunic-record": (r"1", "1, the only format that this checkout reads"),
    r"release": (r"[0-9][a-z0-9.+]*", "the version of its packages"),
    r"commit": (r"[0-9a-f]{40}", "a whole commit id, 40 hex digits in lower case"),
    r"date": (r"[0-9]{4}-[0-9]{2}-[0-9]{2}", "a date, as YYYY-MM-DD"),
    r"gramine/origin": (
        rf"hand-built|(local-|changed-)?package {PACKAGE} {VERSION}",
        "hand-built, or a package's name and version",
    ),
    r"gramine/version|version/[a-z]+": (r"[ -~]{1,200}", "a version, in printable ASCII"),
    rf"(debian|package|shipped)/{PACKAGE}": (VERSION, "a Debian version"),
    r"(gramine|tool|bin|image|image-web|image-tls)/[A-Za-z0-9_+./-]+": SHA256,
    r"(manifest|mrenclave)(-web|-tls)?": SHA256,
}
# Names, or their starts.
REQUIRED = "tunic-record commit date mrenclave gramine/origin gramine/version image/ debian/"


class BadRecord(Exception):
    pass


def quoted(text: str) -> str:
    return ascii(text[:80])


def check(name: str, value: str) -> None:
    for names, (values, meaning) in FORMS.items():
        if re.fullmatch(names, name):
            if not re.fullmatch(values, value):
                raise BadRecord(f"{name} is {quoted(value)}, but must be {meaning}")
            return
    raise BadRecord(f"{quoted(name)} is not an entry of a record")


def parse(text: str) -> dict[str, str]:
    entries: dict[str, str] = {}
    for number, line in enumerate(text.split("\n"), 1):
        words = line.split()
        if not words or words[0].startswith("#"):
            continue
        name, value = words[0], " ".join(words[1:])
        try:
            check(name, value)
            if name in entries:
                raise BadRecord(f"{name} appears twice")
        except BadRecord as error:
            raise BadRecord(f"line {number}: {error}") from None
        entries[name] = value

    present = set(entries) | {name.split("/")[0] + "/" for name in entries}
    if missing := [name for name in REQUIRED.split() if name not in present]:
        raise BadRecord(f"it has no entry {', '.join(missing)}")
    return entries


def read(path: str) -> dict[str, str]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise BadRecord(error.strerror) from None
    except UnicodeDecodeError:
        raise BadRecord("it is not text in UTF-8") from None
    if len(text) > MAX_SIZE:
        raise BadRecord("it is over 1 MiB, far more than a record")
    return parse(text)


def main(path: str) -> None:
    try:
        entries = read(path)
    except BadRecord as error:
        sys.exit(
            f"error: cannot use the record {path!r}: {error}.\n"
            "Give the signers' file as `make release` wrote it, in build/release/record. "
            "If it is of a newer release, check that out first."
        )
    for name, value in entries.items():
        print(name, value)


if __name__ == "__main__":
    main(sys.argv[1])
