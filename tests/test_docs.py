"""Every link in the manual and the READMEs, and every file that text names, is there."""

import re
import subprocess
from pathlib import Path

from harness.tools import ROOT

LISTED = subprocess.check_output([ROOT / "scripts/list-sources", "all"], text=True)
SOURCES = [ROOT / name for name in LISTED.split("\0") if name]
# The changelog names what is gone.
PAGES = [file for file in SOURCES if file.suffix == ".md" and file.name != "CHANGELOG.md"]
TOP = "|".join({file.relative_to(ROOT).parts[0] for file in SOURCES if file.parent != ROOT})


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, path, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\(([^#:)]*)(?:#([^)]*))?\)", prose(page))
    ]
    broken = []
    for page, path, anchor in links:
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert links
    assert not broken, "\n".join(broken)


def test_every_path_in_a_page_is_in_the_tree():
    paths = [
        (page, path)
        for page in PAGES
        for path in re.findall(rf"`((?:{TOP})/[a-z0-9_./*-]*)`", prose(page))
    ]
    gone = [
        f"{page.relative_to(ROOT)}: {path}"
        for page, path in paths
        if not any(ROOT.glob(path)) and not any(page.parent.glob(path))
    ]
    assert paths
    assert not gone, "\n".join(gone)


def test_every_page_that_source_names_is_there():
    sources = set(SOURCES) - {ROOT / "CHANGELOG.md", ROOT / "tests/test_release.py", Path(__file__)}
    named = [
        (file, page)
        for file in sources
        for page in re.findall(rf"(?<![\w/])(?:{TOP})/[\w/-]+\.md", file.read_text(errors="ignore"))
    ]
    gone = [f"{it.relative_to(ROOT)}: {page}" for it, page in named if not (ROOT / page).exists()]
    assert named
    assert not gone, "\n".join(gone)
