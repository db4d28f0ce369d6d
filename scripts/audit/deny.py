"""Runs cargo-deny: on the licences of all crates, and on the duplicates within each image."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .images import Image
from .workspace import TARGET, Workspace


def check(program: Path, workspace: Workspace, images: list[Image]) -> Iterator[str]:
    metadata = workspace.cargo("metadata", "--format-version=1", f"--filter-platform={TARGET}")
    crates = {(each["name"], each["version"]) for each in json.loads(metadata)["packages"]}
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(metadata)
        file.flush()

        def passes(*arguments: str) -> bool:
            options = ["--frozen", "--workspace", "--log-level=error", "--metadata-path", file.name]
            return subprocess.call([program, *options, *arguments], cwd=workspace.root) == 0

        if not passes("check", "licenses", "sources"):
            yield "A crate's licence or source is not one that deny.toml allows. Use another crate."
        for image in images:
            unlinked = crates - workspace.linked(image.crates).keys()
            excluded = [f"--exclude={name}@{version}" for name, version in unlinked]
            if not passes(*excluded, "check", "bans"):
                yield (
                    f"The {image.name} image links two versions of a crate. "
                    "Use one, or give the reason in deny.toml."
                )
