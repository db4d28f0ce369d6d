"""Usage: python3 -m scripts.audit

List what each image links, and write the same to build/audit.json.
"""

import json
import sys
import textwrap
import tomllib
from dataclasses import asdict
from pathlib import Path
from subprocess import CalledProcessError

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


def main() -> None:
    settings = tomllib.loads(Path("audit.toml").read_text())
    workspace = Workspace(Path.cwd())
    reports = {}
    for name, entry in settings["images"].items():
        image = Image(name, **entry)
        report = measure(workspace, image)
        show(image, report)
        reports[name] = asdict(report)
    Path("build").mkdir(exist_ok=True)
    Path("build/audit.json").write_text(json.dumps(reports, indent=2) + "\n")


if __name__ == "__main__":
    try:
        main()
    except (CalledProcessError, Uncountable) as cause:
        sys.exit(f"error: {cause}")
