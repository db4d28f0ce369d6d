"""Debian's unmodified lighttpd, and ApacheBench."""

import contextlib
import re

from harness.tools import ROOT, wait_for
from harness.tunnel import require

PACKAGE = ROOT / "build/debian-lighttpd/usr"
LIGHTTPD = PACKAGE / "sbin/lighttpd"


def command(folder, files):
    """Makes a site of `files`, a dictionary of names and bytes. Returns what serves it."""
    require(LIGHTTPD, "ab")
    site = folder / "site"
    site.mkdir(parents=True)
    for name, content in files.items():
        (site / name).write_bytes(content)
    settings = folder / "lighttpd.conf"
    settings.write_text(f'server.document-root = "{site}"\nserver.upload-dirs = ("{site}")\n')
    return [LIGHTTPD, "-D", "-f", settings, "-m", PACKAGE / "lib/lighttpd"]


def wait_until_up(tunnel, address, process):
    def answers():
        assert process.poll() is None, process.communicate()
        with contextlib.suppress(OSError), tunnel.outside.connect((address, 80), timeout=5):
            return True
        return False

    wait_for(answers, "lighttpd to listen")


def serve(tunnel, folder, files, **options):
    """A node that serves `files` on port 80."""
    node = tunnel.start(command(folder, files), files=[folder, PACKAGE], **options)
    wait_until_up(tunnel, node.address, node.process)
    return node


def ab(tunnel, url, requests, concurrency, *options):
    """The whole numbers of its report, such as "Document Length". No request may fail."""
    report = tunnel.outside.run("ab", "-q", "-n", requests, "-c", concurrency, *options, url)
    figures = {name: int(n) for name, n in re.findall(r"^(.+?): +(\d+)(?: |$)", report, re.M)}
    assert figures["Complete requests"] == requests, report
    assert figures["Failed requests"] == 0 and "Non-2xx responses" not in figures, report
    return figures
