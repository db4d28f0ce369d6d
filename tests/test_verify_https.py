"""`tunic verify --https` on a web node, and on servers that only claim to be one."""

import json
import os
import re
import socket
import subprocess

import pytest
from harness.outside_tls import self_signed, serving
from harness.pccs import Pccs
from harness.tools import PLATFORM, ROOT, TUNIC, free_port, tunic, tunic_json

EVIDENCE_OID = "2.25.241734499554256280687379184670223154955"


@pytest.fixture(scope="module")
def node(site, ca, tmp_path_factory):
    pages = tmp_path_factory.mktemp("pages")
    (pages / "index.html").write_text("hello")
    made = site.server("node", files=pages)
    made.certify(ca)
    return made.start()


def address(node):
    return f"127.0.0.1:{node.port}"


def refused(*args):
    """The check that refuses."""
    done = tunic("verify", *args, "--json", check=False)
    assert done.returncode == 1, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert not report["ok"] and not report.get("pin")
    return report["check"]


def test_the_key_that_visitors_get_is_in_the_enclave(site, node):
    report = site.verify("--https", f"https://{address(node)}/a?b", "--server-name", "web.test")
    assert (report["ok"], report["role"], report["origin"]) == (True, "web", "born")
    assert report["tls_key"] == report["claims"]["tls_key"]
    assert report["simulated"] == (PLATFORM != "sgx")
    assert node.get("/", "--pinnedpubkey", report["pin"]) == b"hello"


def test_a_stranger_who_follows_the_manual_reaches_a_verdict(site, node, tmp_path):
    [script] = re.findall(r"```shell\n(.*?)```", (ROOT / "docs/verifying.md").read_text(), re.S)
    (tmp_path / "policy.json").symlink_to(site.policy)
    with Pccs() as pccs:
        pccs.entries = json.loads(site.collateral.read_text())
        given = {
            "SERVER": f"localhost:{node.port}",
            "ROOT": site.root,
            "TUNIC_PCCS_URL": pccs.url,
            "PATH": f"{TUNIC.parent}:{os.environ['PATH']}",
        }
        said = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=given, text=True)
    report = said[said.index("FMSPC") :]
    assert "VERIFIED" in report and "asked for localhost" in report and "does not show" in report
    assert ("SIMULATED" in report) == (PLATFORM != "sgx")


def test_its_evidence_file_passes_but_not_as_tors(site, node):
    evidence = ["--evidence", node.dir / "output/evidence"]
    assert site.verify(*evidence)["claims"]["program"] == "web"
    assert refused(*site.trust, *evidence, "--program", "tor") == "program"


def test_a_plain_server_is_refused(site, tmp_path):
    with serving(self_signed(tmp_path / "plain.pem")) as server:
        assert refused(*site.trust, "--https", server) == "no-evidence"


def test_evidence_copied_onto_another_key_is_refused(site, node, tmp_path):
    value = b"\x04\x82" + len(node.evidence).to_bytes(2) + node.evidence
    with serving(self_signed(tmp_path / "copied.pem", [(EVIDENCE_OID, value)])) as server:
        assert refused(*site.trust, "--https", server) == "keys"


def test_an_enclave_that_answers_only_for_the_evidence_name_is_refused(site, node, tmp_path):
    with serving(self_signed(tmp_path / "front.pem"), evidence_port=node.port) as server:
        assert refused(*site.trust, "--https", server) == "keys"


def test_a_build_that_is_listed_only_for_tor_is_refused(site, node):
    moved = site.sign(lambda it: it.replace("programs.web", "programs.tor"), site.dir / "tor.json")
    assert (
        refused("--policy", moved, "--root", site.root, "--https", address(node)) == "measurement"
    )


def test_a_node_of_other_signers_is_refused(site, node, tmp_path):
    simulated = [] if PLATFORM == "sgx" else ["--simulated-vendor", site.vendor]
    build = site.verify("--https", address(node))["measurement"]
    terms = ["--program", "web", "--measurement", build, *simulated]
    root = tunic_json("policy", "init", tmp_path, *terms)["root"]
    trust = ["--policy", tmp_path / "policy.json", "--root", root, "--collateral", site.collateral]
    assert refused(*trust, "--https", address(node)) == "policy-root"


def test_a_debug_enclave_is_refused(site, tmp_path):
    node = site.server("debug", files=tmp_path, cpu=site.new_cpu("debug", "--debug")).start()
    assert refused(*site.trust, "--https", address(node)) == "debug"


def test_what_cannot_be_checked_exits_with_2(site):
    def fails(words, *args):
        done = tunic("verify", *args, check=False)
        assert done.returncode == 2 and words in done.stderr, done.stdout + done.stderr

    policy = site.trust
    fails("cannot connect", *policy, "--https", f"127.0.0.1:{free_port()}")
    fails("https://", *policy, "--https", "http://localhost")
    fails("--policy", "--https", "localhost")
    fails("--collateral", "--https", "localhost", "--mrenclave", "00" * 32)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = f"127.0.0.1:{silent.getsockname()[1]}"
        fails("timed out", *policy, "--https", server, "--timeout", 1)
