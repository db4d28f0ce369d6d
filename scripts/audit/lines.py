"""Counts lines of code: not blank, not only a comment, and not compiled out.

Where this reader cannot tell whether a line is compiled, it counts the line.
"""

import re
from collections.abc import Iterator, Set
from pathlib import Path

COMMENT = r"(?P<comment>//[^\n]*|/\*.*?\*/)"
STRING = r'"(?:[^"\\]|\\.)*"'
C_TOKEN = re.compile(rf"{COMMENT}|{STRING}|'(?:[^'\\]|\\.)*'", re.DOTALL)
# A quote that is not closed after one character opens a lifetime.
RUST_TOKEN = re.compile(
    rf"""{COMMENT}|\b[bc]?r(?P<fence>#*)".*?"(?P=fence)|{STRING}|'(?:[^'\\]|\\.[^']*)'""", re.DOTALL
)
GENERATED = re.compile(r"\A.*\b[Gg]enerated (by|from|with)\b")


class Uncountable(Exception):
    """Source that would escape the count."""


def masked(text: str, token: re.Pattern[str]) -> list[str]:
    """The lines, without comments, and with nothing in a literal that could pass for syntax."""

    def mask(found: re.Match[str]) -> str:
        return re.sub(r"\S", " " if found["comment"] else "_", found[0])

    return [line.strip() for line in token.sub(mask, text).split("\n")]


def holds(condition: str, features: Set[str]) -> bool | None:
    """The value of a `cfg` condition outside tests, or None if the source does not decide it."""
    condition = condition.strip()
    if condition == "test":
        return False
    if feature := re.fullmatch(r'feature = "([^"]*)"', condition):
        return feature[1] in features
    call = re.fullmatch(r"(all|any|not)\((.*)\)", condition)
    if not call:
        return None
    values = [holds(argument, features) for argument in arguments(call[2])]
    if call[1] == "not":
        return None if values[0] is None else not values[0]
    decisive = call[1] == "any"
    if decisive in values:
        return decisive
    return None if None in values else not decisive


def arguments(text: str) -> Iterator[str]:
    argument = ""
    for part in text.split(","):
        argument += part
        if nesting(argument):
            argument += ","
        else:
            yield argument
            argument = ""


def nesting(text: str) -> int:
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))


def item_end(lines: list[str], start: int) -> int:
    """The line after the item that begins at `start`, in source that rustfmt has laid out."""
    depth = 0
    for index in range(start, len(lines)):
        depth += nesting(lines[index])
        if depth < 0:
            return index
        if depth == 0 and lines[index].endswith((";", ",", "}")):
            return index + 1
    return start


def rust_file(text: str, features: Set[str]) -> tuple[int, set[str]]:
    """The lines of code, and the modules in other files that are declared only to be left out."""
    source, lines = text.split("\n"), masked(text, RUST_TOKEN)
    count, index, left_out, declared = 0, 0, set(), set()
    while index < len(lines):
        line = lines[index]
        cfg = re.fullmatch(r"#\[cfg\((.*)\)\]", source[index].strip())
        if cfg and line.startswith("#") and holds(cfg[1], features) is False:
            end = item_end(lines, index + 1)
            left_out.update(modules(lines[end - 1]))
            index = end
            continue
        if re.search(r"#\[.*\bpath =|\binclude!", line) and "OUT_DIR" not in source[index]:
            raise Uncountable(f"line {index + 1} takes code from a path. Make that a module.")
        declared.update(modules(line))
        count += bool(line)
        index += 1
    return count, left_out - declared


def modules(line: str) -> list[str]:
    return re.findall(r"\bmod (\w+);", line)


def rust_folder(folder: Path, features: Set[str]) -> int:
    """Every Rust file under a crate's `src`, but for the modules that a `cfg` leaves out."""
    counts: dict[Path, int] = {}
    left_out: set[Path] = set()
    for file in folder.rglob("*.rs"):
        try:
            counts[file], names = rust_file(file.read_text(), features)
        except Uncountable as cause:
            raise Uncountable(f"{file}: {cause}") from None
        parent = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
        left_out.update(parent / name for name in names)
    return sum(
        count
        for file, count in counts.items()
        if left_out.isdisjoint([file.with_suffix(""), *file.parents])
    )


def c_file(text: str) -> int:
    """Nothing for a file whose first line says that it is generated."""
    return 0 if GENERATED.match(text) else sum(map(bool, masked(text, C_TOKEN)))


def patch(text: str) -> int:
    """Every added line, blank or not."""
    return len(re.findall(r"^\+(?!\+\+ )", text, re.MULTILINE))
