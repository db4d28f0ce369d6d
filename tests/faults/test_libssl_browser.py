"""Debian's Chromium at each server on the drop-in libssl."""

import base64
import re
import subprocess

import pytest
from harness.libssl import SERVERS, Origin, TlsLab
from harness.tools import ROOT
from harness.web import Authority

CHROMIUM = ROOT / "build/debian-chromium/usr/lib/chromium/chromium"
NAME, LARGE = "a.test", 3_000_000
PAGE = """<!DOCTYPE html><body><script>
const sizes = Array.from({length: 6}, (_, number) => {
  const request = new XMLHttpRequest();
  request.open("GET", "/large?" + number, false);
  request.send();
  return request.responseText.length;
});
const protocol = performance.getEntriesByType("navigation")[0].nextHopProtocol;
document.body.textContent = `got ${sizes.reduce((a, b) => a + b)} over ${protocol}`;
</script>"""


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    if not CHROMIUM.exists():
        pytest.skip("Chromium is not unpacked; `make chromium` does that")
    lab = TlsLab.create(tmp_path_factory.mktemp("browser") / "lab")
    ca, pages = Authority(lab.dir / "ca"), {"page.html": PAGE.encode(), "large": b"x" * LARGE}
    with Origin(lab.dir / "origin", ca, pages) as origin:
        yield lab.tls_node("node", NAME).certify(ca).start(), ca, origin
    lab.close()


@pytest.mark.parametrize("name", SERVERS)
@pytest.mark.parametrize("version", ["tls1.2", "tls1.3"])
def test_a_page_loads_under_the_nodes_key(world, name, version, tmp_path):
    node, ca, origin = world
    with SERVERS[name](tmp_path / name, origin, [node.site(NAME)], ca) as server:
        options = [
            *("--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--dump-dom"),
            f"--user-data-dir={tmp_path}/profile",
            f"--host-resolver-rules=MAP {NAME} 127.0.0.1, MAP * ~NOTFOUND",
            f"--ssl-version-max={version}",
            # It takes this one key, and still checks the handshake's signature.
            "--ignore-certificate-errors-spki-list="
            + base64.b64encode(bytes.fromhex(node.tls_key)).decode(),
        ]
        command = [CHROMIUM, *options, f"https://{NAME}:{server.port_of(NAME)}/page.html"]
        home = {"HOME": str(tmp_path)}
        done = subprocess.run(command, env=home, capture_output=True, text=True, timeout=120)
    protocol = "http/1.1" if name == "squid" else "h2"
    assert re.search(f"got {6 * LARGE} over {protocol}", done.stdout), done.stderr + server.log
