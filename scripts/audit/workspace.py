"""What cargo says of the workspace. Nothing here compiles."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

CARGO = Path(__file__).parents[1] / "cargo"
TARGET = "x86_64-unknown-linux-gnu"


@dataclass(frozen=True)
class Crate:
    """A member of the workspace."""

    name: str
    folder: Path
    #: The names of its library and its program. One in `src/bin` has the name of its source.
    targets: tuple[str, ...]
    #: What it depends on, outside its tests.
    imports: tuple[str, ...]


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        metadata = json.loads(self.cargo("metadata", "--no-deps", "--format-version=1"))
        self.crates = {
            package["name"]: Crate(
                package["name"],
                Path(package["manifest_path"]).parent.relative_to(self.root),
                tuple(
                    target["name"]
                    for target in package["targets"]
                    if target["kind"][0] not in ("bench", "custom-build", "example", "test")
                    and "/src/bin/" not in target["src_path"]
                ),
                tuple(each["name"] for each in package["dependencies"] if each["kind"] != "dev"),
            )
            for package in metadata["packages"]
        }

    def cargo(self, *arguments: str) -> str:
        command = [str(CARGO), *arguments, "--locked", "--color=never"]
        return subprocess.check_output(command, cwd=self.root, text=True)

    def linked(self, roots: list[str]) -> dict[tuple[str, str], set[str]]:
        """The features of each crate and version that `cargo build -p` links, root by root."""
        features: dict[tuple[str, str], set[str]] = {}
        options = ["--edges=normal,no-proc-macro", "--prefix=none", "--format={p} [{f}]"]
        for root in roots:
            tree = self.cargo("tree", f"--package={root}", f"--target={TARGET}", *options)
            for name, version, names in re.findall(r"^(\S+) v(\S+).* \[(.*)\]", tree, re.MULTILINE):
                features.setdefault((name, version), set()).update(names.split(","))
        return features
