"""The platform `emulated`: Gramine's SGX loader and our hardware code, on a SIMULATED CPU."""

import hashlib
import re
import subprocess
import time

import pytest
from harness import emulator
from harness.cells import Circuit, Link
from harness.gateway import Gateway
from harness.lab import Lab
from harness.tools import IMAGE, TUNIC, refusal, tunic, wait_for
from harness.tunnel import tunnel
from harness.web import WEB_IMAGE

# aesmd's own number for a PCCS that does not know the platform.
UNKNOWN_PLATFORM = "44"


@pytest.fixture
def lab(tmp_path):
    emulator.skip_unless_possible()
    made = Lab.create(tmp_path / "lab", "emulated")
    yield made
    made.close()


@pytest.fixture
def aesmd_fault(tmp_path, monkeypatch):
    """While this file is empty aesmd hangs, and while it holds a number aesmd fails."""
    monkeypatch.setenv("TUNIC_EMULATOR_AESMD_FAULT", str(tmp_path / "aesmd-fault"))
    return tmp_path / "aesmd-fault"


@pytest.mark.parametrize(("image", "name"), [(IMAGE, "tor"), (WEB_IMAGE, "web")])
def test_its_manifest_differs_from_that_of_sgx_in_the_argument_and_the_pin_alone(lab, image, name):
    real, emulated = (it / f"{name}.manifest.sgx" for it in (image, image / "emulated"))
    pins = [(image / f"stack/{it}.pin").read_bytes() for it in ("emulated", "sgx")]
    assert (
        pins[0].decode().strip() == (image / "emulated/stack/stack.sig").read_bytes()[960:992].hex()
    )
    text = emulated.read_text().replace(*(hashlib.sha256(pin).hexdigest() for pin in pins))
    assert text.replace("emulated", "sgx") == real.read_text()
    assert (
        lab.measure(image) != tunic("measure", "--platform", "sgx", "--image", image).stdout.strip()
    )


def test_a_node_says_simulated_and_its_evidence_has_the_signed_measurement(lab):
    node = lab.node("relay").start()
    assert "SIMULATED: the CPU is emulated" in node.log
    assert "SIMULATED: the CPU is emulated" in tunic("init", node.dir).stdout
    report = lab.verify("--evidence", node.dir / "output/evidence")
    assert report["ok"] and report["simulated"]
    assert node.status["measurement"] == (IMAGE / "emulated/tor.sig").read_bytes()[960:992].hex()


def test_it_takes_only_a_simulated_root(lab):
    lab.sign(lambda draft: re.sub(r"(?m)^simulated_root.*\n", "", draft))
    said = refusal("init", lab.dir / "relay", "--role", "relay", *lab.new_node_options("relay"))
    assert "takes only a simulated one" in said


@pytest.mark.parametrize(
    ("file", "at", "error"),
    [
        ("emulated/tor.manifest.sgx", -1, "SGX_INVALID_MEASUREMENT"),
        ("emulated/tor.sig", 970, "SGX_INVALID_SIGNATURE"),
        ("emulated/tor.sig", 1100, "SGX_INVALID_SIGNATURE"),
        ("bin/tor", 100_000, "init_exec_handle: Operation not permitted"),
    ],
)
def test_a_changed_image_does_not_start(lab, file, at, error):
    node = lab.node("relay")
    data = bytearray((node.dir / "image" / file).read_bytes())
    # A line end becomes a space, so that a manifest still parses.
    data[at] ^= ord("\n") ^ ord(" ")
    (node.dir / "image" / file).write_bytes(data)
    done = tunic("init", node.dir, check=False)
    assert done.returncode == 2 and error in done.stderr, done.stderr


def test_gramine_warns_of_the_two_settings_that_tunic_has_announced(lab):
    log = lab.node("relay").start().log
    warned = re.findall(r"(?m)^  - (\S+) = ", log)
    assert warned == ["sys.experimental__enable_flock", "sgx.allowed_files"]
    assert log.index("flock and allowed_files. Both are meant") < log.index("Gramine detected")


def test_a_failed_quote_names_its_cause_and_may_be_tried_again(lab, aesmd_fault):
    node, options = lab.folder("relay"), ["--role", "relay", *lab.new_node_options("relay")]
    aesmd_fault.write_text(UNKNOWN_PLATFORM)
    done = tunic("init", node.dir, *options, check=False)
    assert done.returncode == 2 and "the PCCS has no certificate" in done.stderr, done.stderr
    assert "tunic doctor" in done.stderr
    aesmd_fault.unlink()
    assert node.init(*options)["fingerprint"]


def test_a_relay_relays_while_aesmd_hangs_and_each_wait_ends(lab, aesmd_fault):
    node, neighbour = lab.node("relay").start(), lab.node("neighbour").start()
    before, offer = node.claims, lab.dir / "offer"
    aesmd_fault.touch()
    lab.sign(out=node.dir / "next")
    (node.dir / "next").rename(node.dir / "policy.json")
    node.wait_log("tunic: reloaded")
    asking = lab.folder("asking").spawn([TUNIC, "handover", "offer", node.dir, "--out", offer])

    # A relay that waited for aesmd would finish one circuit at most in all that time.
    circuits = 0
    while "aesmd gave no answer in 20 seconds" not in node.log:
        Circuit(Link.open(node.or_port)).extend(neighbour)
        circuits += 1
        time.sleep(0.2)
    assert circuits > 10
    assert 'verdict="attested"' in node.metrics() and node.claims == before
    assert asking.process.wait(120) == 2 and "aesmd gave no answer" in asking.log

    aesmd_fault.unlink()
    tunic("handover", "offer", node.dir, "--out", offer)
    wait_for(lambda: node.claims["policy_version"] == 3, "the next try")
    node.stop()


def test_a_node_on_securetcp_offers_its_key_once_aesmd_is_back(lab, aesmd_fault, tmp_path):
    node, address = lab.node("relay"), "198.51.100.2"
    node.write_torrc([f"Address {address}", f"ORPort {address}:{node.or_port}", "SocksPort 0"])
    with tunnel(tmp_path) as path:
        gateway = Gateway(lab, path.gateway, tmp_path / "admission")
        gateway.assign(node, address, socket=path.forwarder.socket)
        (offer := node.dir / "output/tunnel-offer").unlink()
        aesmd_fault.write_text(UNKNOWN_PLATFORM)
        node.start().wait_log("there is no offer for the gateway for now")
        aesmd_fault.unlink()
        wait_for(offer.exists, "the next try")


def test_a_relay_starts_while_aesmd_hangs_and_publishes_once_it_answers(lab, aesmd_fault):
    node = lab.node("relay")
    aesmd_fault.touch()
    Circuit(Link.open(node.start().or_port))
    assert 'verdict="no-evidence"' in node.metrics()
    aesmd_fault.unlink()
    wait_for(lambda: 'verdict="attested"' in node.metrics(), "evidence")


@pytest.mark.parametrize("script", ["exit 7", "kill -KILL $$", "kill -TERM $$"])
def test_the_emulator_ends_as_its_command_does(script):
    emulator.skip_unless_possible()
    command = ["sh", "-c", script]
    traced = subprocess.run([emulator.EMULATOR, *command])
    assert traced.returncode == subprocess.run(command).returncode


def test_the_emulator_says_what_a_machine_lacks():
    """Under itself, it can trace nothing."""
    emulator.skip_unless_possible()
    done = subprocess.run([emulator.EMULATOR] * 2 + ["true"], capture_output=True, text=True)
    assert done.returncode == 125 and "this machine lacks ptrace" in done.stderr
