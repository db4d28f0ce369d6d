"""What an image links: our lines by folder, and others' crates."""

from dataclasses import dataclass, field
from pathlib import Path

from . import lines
from .workspace import Workspace


@dataclass
class Image:
    """One entry of audit.toml."""

    name: str
    crates: list[str]
    max_code: int | None = None
    max_size: dict[str, int] = field(default_factory=dict)


@dataclass
class Report:
    """One entry of build/audit.json."""

    code: int
    folders: dict[str, int]
    third_party: list[str]
    #: Bytes, of the files with a limit that are built.
    sizes: dict[str, int]


def measure(workspace: Workspace, image: Image) -> Report:
    root, linked = workspace.root, workspace.linked(image.crates)
    folders = {}
    for (name, _), features in linked.items():
        if crate := workspace.crates.get(name):
            folders[str(crate.folder)] = lines.rust_folder(root / crate.folder / "src", features)
            for file in c_files(root / crate.folder):
                folder = f"{file.parent.relative_to(root)} (C)"
                folders[folder] = folders.get(folder, 0) + lines.c_file(file.read_text())
    # A folder of patches is named after the program or the crate that it changes.
    for name in {image.name, *(name for name, _ in linked)}:
        if patches := list(root.glob(f"patches/{name}/*.patch")):
            folders[f"patches/{name}"] = sum(lines.patch(file.read_text()) for file in patches)
    others = [f"{name} {version}" for name, version in linked if name not in workspace.crates]
    built = {name: root / "build" / name for name in image.max_size}
    sizes = {name: file.stat().st_size for name, file in built.items() if file.exists()}
    return Report(sum(folders.values()), dict(sorted(folders.items())), sorted(others), sizes)


def c_files(folder: Path) -> list[Path]:
    """The C in a crate's folder, outside its tests and the crates within it."""
    files = [file for file in folder.iterdir() if file.suffix in (".c", ".h", ".inc")]
    for child in folder.iterdir():
        if child.is_dir() and child.name != "tests" and not (child / "Cargo.toml").exists():
            files += c_files(child)
    return files
