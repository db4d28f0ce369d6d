"""The rules of the source tree. Each check yields its faults, with the fix."""

from collections.abc import Iterator

from .images import Image, Report
from .workspace import Crate, Workspace

MEASURED = {"enclave", "pir-plugin"}
#: The top folders that each may import from. The host and the verifier also get `shared`.
MAY_IMPORT = {
    **dict.fromkeys(MEASURED, MEASURED),
    "verifier": {"verifier"},
    "host": {"host", "verifier"},
}


def shipped(workspace: Workspace) -> list[Crate]:
    return [crate for crate in workspace.crates.values() if crate.folder.parts[0] != "tests"]


def imports(workspace: Workspace, shared: list[str]) -> Iterator[str]:
    """Code imports nothing that is less trusted, and of an enclave only its shared cores."""
    for crate in shipped(workspace):
        top = crate.folder.parts[0]
        for other in filter(None, map(workspace.crates.get, crate.imports)):
            other_top, says = other.folder.parts[0], f"{crate.folder} imports {other.folder}"
            if other_top in MEASURED and (top not in MEASURED or crate.name in shared):
                if other.name not in shared:
                    yield f"{says}, which audit.toml does not share. Move what both need to a core."
            elif other_top not in MAY_IMPORT.get(top, ()):
                yield f"{says}, which is less trusted. Move what it needs into {top}/."


def names(crate: Crate) -> Iterator[str]:
    """A crate, its folder and the file that it builds have one name."""
    if not f"-{crate.name}".endswith(f"-{crate.folder.name}"):
        yield f"{crate.folder} holds the crate {crate.name}. End its name with the folder's."
    for target in crate.targets:
        if target.replace("_", "-") != crate.name:
            yield f"The crate {crate.name} builds {target}. Give both one name."


def budget(image: Image, report: Report) -> Iterator[str]:
    if image.max_code is not None and report.code > image.max_code:
        yield (
            f"The {image.name} image has {report.code:,} lines of our code, of at most "
            f"{image.max_code:,}. Remove code, or move it to the host or another program."
        )


def coverage(workspace: Workspace, images: list[Image]) -> Iterator[str]:
    """No image goes uncounted."""
    for template in sorted(workspace.root.glob("manifests/*.manifest.template")):
        name = template.name.partition(".")[0]
        if all(image.name != name for image in images):
            yield f"The {name} image has a manifest, but no line in audit.toml. Add one."
