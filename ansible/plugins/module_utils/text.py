"""The text of the files that the playbooks write."""

import json

from .system import Json

HEADER = "# Written by Ansible (tunic.fleet). The next run undoes any change made here.\n"


def toml(table: Json, path: tuple[str, ...] = ()) -> str:
    """Any text stays one value. Keys are bare words, and None leaves one out."""
    text = f"\n[{'.'.join(path)}]\n" if path else HEADER
    for key, value in table.items():
        if value is not None and not isinstance(value, dict):
            # TOML reads JSON's values, but wants DEL escaped and refuses escaped surrogates.
            written = json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
            text += f"{key} = {written}\n"
    inner = [toml(value, (*path, key)) for key, value in table.items() if isinstance(value, dict)]
    return text + "".join(inner)


def is_ours(text: str | None) -> bool:
    return bool(text and text.startswith(HEADER))


def diff(path: object, before: str | None, after: str | None) -> Json:
    """An entry of a module's answer to --diff."""
    headers = {"before_header": str(path), "after_header": str(path)}
    return {**headers, "before": before or "", "after": after or ""}
