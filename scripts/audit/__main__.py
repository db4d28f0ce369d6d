"""Run in a checkout, as `python3 -m scripts.audit`."""

import argparse
import json
import sys
import textwrap
import tomllib
from dataclasses import asdict
from pathlib import Path
from subprocess import CalledProcessError

from . import deny, rules
from .images import Image, Report, measure
from .lines import Uncountable
from .workspace import Workspace


def show(image: Image, report: Report) -> None:
    limit = f", of at most {image.max_code:,}" if image.max_code else ""
    print(f"{image.name}: {report.code:,} lines of our code{limit}")
    for folder, count in report.folders.items():
        print(f"{count:9,}  {folder}")
    for file, size in report.sizes.items():
        print(f"  build/{file}: {size:,} bytes, of at most {image.max_size[file]:,}")
    crates = " ".join(crate.replace(" ", "@") for crate in report.third_party)
    text = f"  {len(report.third_party)} third-party crates: {crates}"
    print(textwrap.fill(text, 100, subsequent_indent="    ", break_on_hyphens=False), end="\n\n")


def list_images(workspace: Workspace, images: list[Image]) -> None:
    reports = {}
    for image in images:
        report = measure(workspace, image)
        show(image, report)
        reports[image.name] = asdict(report)
    Path("build").mkdir(exist_ok=True)
    Path("build/audit.json").write_text(json.dumps(reports, indent=2) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(description="List what each image links.")
    parser.add_argument("--rules", action="store_true", help="check budgets, imports and names")
    parser.add_argument("--deny", metavar="CARGO_DENY", help="check licences and duplicate crates")
    arguments = parser.parse_args()
    settings = tomllib.loads(Path("audit.toml").read_text())
    workspace = Workspace(Path.cwd())
    images = [Image(name, **entry) for name, entry in settings["images"].items()]

    faults: list[str] = []
    if arguments.rules:
        faults += rules.imports(workspace, settings["shared"])
        faults += rules.coverage(workspace, images)
        for crate in rules.shipped(workspace):
            faults += rules.names(crate)
        for image in images:
            faults += rules.budget(image, measure(workspace, image))
    if arguments.deny:
        faults += deny.check(Path(arguments.deny).resolve(), workspace, images)
    if not arguments.rules and not arguments.deny:
        list_images(workspace, images)
    for fault in faults:
        print(f"error: {fault}", file=sys.stderr)
    return bool(faults)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (CalledProcessError, Uncountable) as cause:
        sys.exit(f"error: {cause}")
