"""A relay whose host returns after the relay was restored elsewhere. The test is its authority."""

import contextlib
import http.server
import time

import pytest
from harness.background import serving
from harness.cells import Circuit, Link
from harness.lab import DESERTED, Lab, with_tor_options
from harness.tools import faketime, refusal, tunic, wait_for


class DirPort(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.server.descriptor else 503)
        self.end_headers()
        self.wfile.write(self.server.descriptor)

    def log_message(self, *args):
        pass


@pytest.fixture
def lab(tmp_path):
    """Native, so that libfaketime works."""
    with contextlib.closing(Lab.create(tmp_path / "lab", "native")) as lab:
        yield lab


@pytest.fixture
def authority(lab):
    with serving(http.server.ThreadingHTTPServer(("127.0.0.1", 0), DirPort)) as server:
        server.descriptor, where = b"", f"127.0.0.1:{server.server_port} "
        lab.sign(with_tor_options([line.replace("127.0.0.1:2 ", where) for line in DESERTED]))
        yield server


def descriptor_of(node):
    def published():
        text = Circuit(Link.open(node.or_port)).get_directory("/tor/server/authority")
        return b"tunic-evidence" in text and text[text.index(b"router ") :]

    return wait_for(published, f"the descriptor of {node.name}")


def promoted_copy(lab, original, name, cpu):
    copy = lab.folder(name)
    tunic("handover", original.dir, copy.dir, "--standby", "--cpu", cpu)
    tunic("handover", "promote", copy.dir)
    copy.write_torrc(copy.relay_lines())
    descriptor = descriptor_of(copy.start())
    copy.stop()
    return copy, descriptor


def test_it_makes_way_for_a_later_copy_on_another_machine_and_for_nothing_else(lab, authority):
    original = lab.node("original")
    own = descriptor_of(original.start())
    _, beside = promoted_copy(lab, original, "beside", original.dir / "cpu.json")
    restored, elsewhere = promoted_copy(lab, original, "restored", lab.new_cpu("other"))
    original.stop()

    stranger, _ = promoted_copy(lab, lab.node("stranger"), "theirs", lab.new_cpu("third"))
    forged = elsewhere.replace(b"router restored", b"router tampered")
    for node, served in [
        (original, beside),
        (original, forged),
        (original, descriptor_of(stranger.start())),
        (restored, own),
    ]:
        authority.descriptor = served
        node.start().stop()

    authority.descriptor = elsewhere
    assert "was restored on another machine" in refusal("run", original.dir)
    assert original.status["stage"] == "dormant"
    tunic("handover", "promote", original.dir)
    latest = descriptor_of(original.start())

    # As on a host that was cut off, and ran on.
    authority.descriptor = b""
    restored.start()
    authority.descriptor = latest
    assert restored.process.wait(120) == 1 and restored.status["stage"] == "dormant"


def test_an_operator_overrules_a_copy_whose_clock_was_ahead(lab, authority):
    original = lab.node("original").start()
    gone, _ = promoted_copy(lab, original, "gone", lab.new_cpu("other"))
    (gone.dir / "input/request.json").write_text('{"id": "later", "order": "promote"}')
    assert gone.launch_bare(env=faketime("+3h")).process.wait(60) == 0
    assert gone.claims["promoted"] > time.time() + 3600
    authority.descriptor = descriptor_of(gone.start())
    gone.stop()
    original.stop()
    assert "was restored on another machine" in refusal("run", original.dir)
    tunic("handover", "promote", original.dir)
    assert original.start().status["stage"] == "active"
