"""A node's identity survives kills and updates, and damage to its keys stops it with the cause."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import threading
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from harness.cells import BEGIN_DIR, CREATE2, CREATED2, Circuit, Closed, Link, ntor_request
from harness.lab import Lab, setting
from harness.node import claims_in, evidence_in
from harness.tools import (
    TUNIC,
    faketime,
    is_listening,
    refusal,
    tunic,
    tunic_json,
    wait_for,
)

KILLS = int(os.environ.get("TUNIC_TEST_KILLS", 20))


def flip_a_byte(path, at=200):
    data = bytearray(path.read_bytes())
    data[min(at, len(data) - 1)] ^= 1
    path.write_bytes(data)


def assert_stops_untouched(node, cause):
    before = node.state_files()
    for command in ("run", "init"):
        assert cause in refusal(command, node.dir)
        assert node.state_files() == before


def receive_key(node):
    tunic("handover", "offer", node.dir, "--out", node.dir / "offer")
    return claims_in(evidence_in(node.dir / "offer"))["receive_key"]


def timed(action):
    start = time.monotonic()
    action()
    return time.monotonic() - start


def test_kills_at_random_moments_never_change_a_fingerprint_that_was_shown(lab):
    """The moments are spread over how long each step takes on this machine."""
    seeded, sample = random.Random(KILLS), lab.folder("sample")
    options = ["--role", "relay", *lab.new_node_options("sample")]
    sample.write_torrc(sample.relay_lines())
    birth = timed(lambda: sample.init(*options))
    life = timed(lambda: sample.start().stop())

    for number in range(KILLS // 5):
        node = lab.folder(f"node{number}")
        node.write_torrc(node.relay_lines())
        for _ in range(2):
            node.spawn([TUNIC, "init", node.dir, *options])
            time.sleep(seeded.uniform(birth / 3, birth * 1.1))
            node.kill()
        shown = set(re.findall(r"fingerprint +(\w{40})", node.log))
        if (node.dir / "output/status.json").exists() and node.status["identity"]["relay"]:
            shown.add(node.fingerprint)
        fingerprint = node.init(*options)["fingerprint"]
        assert shown <= {fingerprint}

        for stopping in (False, False, True):
            node.start().process.terminate() if stopping else node.launch()
            time.sleep(seeded.uniform(0, 0.6 if stopping else life * 1.5))
            node.kill()
        node.start().stop()
        assert set(re.findall(r"Running in the relay role as (\w+)", node.log)) == {fingerprint}
        assert "[err]" not in node.log
        assert "Unable to write" not in node.log
        shutil.rmtree(node.dir)


def test_state_from_another_cpu_stops_the_node(lab):
    node = lab.node("relay")
    shutil.copy(lab.new_cpu("other"), node.dir / "cpu.json")
    assert_stops_untouched(node, "another CPU")


def test_init_keeps_the_cpu_to_which_a_node_is_sealed(lab):
    node = lab.node("relay")
    fingerprint = node.fingerprint
    assert "another CPU" in refusal("init", node.dir, "--cpu", lab.new_cpu("other"))
    assert node.init()["fingerprint"] == fingerprint
    lab.simulate("set-tcb", "--cpu", lab.dir / "relay.cpu", "--tcb-level", 6)
    assert node.init("--cpu", lab.dir / "relay.cpu")["fingerprint"] == fingerprint


def test_state_from_another_build_stops_the_node(lab):
    node, (image, _) = lab.node("relay"), lab.other_release()
    shutil.rmtree(node.dir / "image")
    (node.dir / "image").symlink_to(image)
    assert_stops_untouched(node, node.status["measurement"])


def test_a_flipped_byte_in_the_record_stops_the_node(lab):
    node = lab.node("relay")
    flip_a_byte(node.dir / "seal/record")
    assert_stops_untouched(node, "damaged")


@pytest.mark.parametrize("role", ["authority", "onion"])
def test_each_key_file_that_is_deleted_or_damaged_stops_the_node(lab, role):
    node = lab.node(
        "node", role, ["HiddenServiceDir web", "HiddenServicePort 80"] * (role == "onion")
    )
    identity = node.status["identity"]
    keys = [p for p in node.state_files() if "/keys-" in str(p) and p.suffix != ".recovery"]
    assert len(keys) >= (4 if role == "authority" else 3)
    for key in keys:
        content = key.read_bytes()
        key.unlink()
        assert_stops_untouched(node, f"{key.name} is missing")
        key.write_bytes(content)
        flip_a_byte(key)
        assert f"{key.name} is damaged" in refusal("run", node.dir)
        key.write_bytes(content)
    assert node.init()["identity"] == identity


def test_a_lost_record_never_leads_to_a_new_identity(lab):
    node = lab.node("relay")
    (node.dir / "seal/record").unlink()
    assert_stops_untouched(node, "seal/record is missing")
    shutil.rmtree(node.dir / "sealed")
    (node.dir / "sealed").mkdir()
    assert_stops_untouched(node, "there is no sealed record")


def test_a_folder_survives_a_careless_copy(lab):
    node = lab.node("relay")
    node.start().stop()
    copy = lab.folder("copy")
    subprocess.run(["cp", "-rL", node.dir, copy.dir], check=True)
    subprocess.run(["chmod", "-R", "go+rX", copy.dir], check=True)
    copy.start().stop()
    assert copy.fingerprint == node.fingerprint


def test_a_raised_security_version_keeps_the_identity_and_replaces_the_other_keys(lab):
    node = lab.node("relay")
    node.start().stop()
    before, old_files = node.claims, node.state_files()
    assert not lab.verify("--evidence", node.dir / "output/evidence")["other_microcode"]
    old_receive_key = receive_key(node)
    lab.simulate("set-tcb", "--cpu", node.dir / "cpu.json", "--tcb-level", 6)
    node.start().stop()

    same = {key for key, value in node.claims["relay"].items() if value == before["relay"][key]}
    assert same == {"rsa_identity", "ed25519_identity"}
    assert node.claims["origin"] == before["origin"]
    assert lab.verify("--evidence", node.dir / "output/evidence")["other_microcode"]
    assert set(node.state_files()) & set(old_files) == {node.dir / "seal/record"}

    assert receive_key(node) != old_receive_key

    lab.simulate("set-tcb", "--cpu", node.dir / "cpu.json", "--tcb-level", 5)
    assert_stops_untouched(node, "security version")


def test_a_second_node_on_one_folder_is_refused(lab):
    node = lab.node("relay").start()
    assert "running in" in refusal("run", node.dir)
    assert is_listening(node.or_port)


def test_root_and_role_are_for_life(lab, tmp_path):
    node = lab.node("relay")
    assert "for life" in refusal("init", node.dir, "--role", "bridge")
    # The host's own note of them counts for nothing.
    other = Lab.create(tmp_path / "other")
    settings = node.dir / "node.json"
    settings.write_text(settings.read_text().replace(lab.root, other.root))
    node.init("--policy", other.policy)
    node.start().wait_log("the policy is refused: policy-root")
    assert node.claims["policy_root"] == lab.root


def test_stopping_drains_circuits(lab):
    node = lab.node("relay", lines=["ShutdownWaitLength 5"]).start()
    circuit = Circuit(Link.open(node.or_port))
    stream = circuit.open_stream(BEGIN_DIR)
    node.process.send_signal(signal.SIGINT)
    node.wait_log("we have stopped accepting new connections")
    wait_for(lambda: not is_listening(node.or_port), "the listener to close")
    assert circuit.get(stream, "/tor/robots.txt").startswith(b"HTTP/1.0 200")
    assert node.process.wait(60) == 0


def test_a_new_policy_takes_effect_at_once_and_an_older_or_expired_one_never(lab):
    node = lab.node("relay").start()
    older = lab.policy.read_bytes()
    lab.sign()
    wait_for(lambda: node.claims["policy_version"] == 3, "new evidence")

    def offer(policy, cause):
        since = len(node.log)
        lab.policy.write_bytes(policy)
        node.wait_log(f"the policy is refused: {cause}", since)

    now = int(time.time())
    issued, expires = setting("issued", now - 60), setting("expires", now - 2)
    expired = lab.sign(lambda draft: issued(expires(draft)), out=lab.dir / "expired")
    offer(expired.read_bytes(), "policy-expired")
    offer(older, "policy: ")
    node.stop()
    assert node.start().claims["policy_version"] == 3


def test_a_relay_keeps_relaying_when_its_policy_expires(lab):
    node = lab.node("relay").start()
    lab.sign(setting("expires", expiry := int(time.time()) + 12))
    node.wait_log("Now under policy version 3")
    wait_for(lambda: time.time() > expiry + 1, "the expiry")
    node.stop()
    Circuit(Link.open(node.start().or_port))
    assert "policy-expired" in refusal("handover", node.dir, lab.dir / "successor")


def test_the_signers_can_be_replaced_and_the_old_ones_then_count_for_nothing(lab):
    node = lab.node("relay").start()
    by_old_key = lab.sign(setting("version", 9), out=lab.dir / "by-old-key")
    new_key = lab.dir / "new.key"
    signer = tunic_json("policy", "keygen", new_key)["public_key"]
    keys = ["--key", lab.key, "--key", new_key]
    tunic("policy", "rotate", lab.policy, "--signer", signer, "--threshold", 1, *keys)
    node.wait_log("Now under policy version 3")

    lab.key = new_key
    lab.sign()
    node.wait_log("Now under policy version 4")
    shutil.copy(by_old_key, lab.policy)
    node.wait_log("the policy is refused")
    assert node.claims["policy_version"] == 4


def test_an_authority_is_born_with_only_a_root_and_renews_its_own_certificate(tmp_path):
    lab = Lab.create(tmp_path / "lab", "native")
    node = lab.folder("authority")
    options = ["--platform", "native", "--cpu", lab.new_cpu("authority")]
    report = node.init("--role", "authority", "--root", lab.root, *options)
    v3ident = report["identity"]["authority"].upper()
    assert f"v3ident={v3ident} ADDRESS:DIRPORT {report['fingerprint']}" in report["dir_authority"]
    assert lab.verify("--evidence", node.dir / "output/evidence")["ok"]

    before = node.claims["voting"]
    init = {"onion_services": [], "passphrase": False}
    request = json.dumps({"id": "later", "setup": None, "order": {"init": init}})
    (node.dir / "input/request.json").write_text(request)
    assert node.launch_bare(env=faketime("+330d")).process.wait(60) == 0
    assert node.claims["voting"]["identity"] == before["identity"]
    assert node.claims["voting"]["signing_key"] != before["signing_key"]


def test_a_running_relay_rotates_its_keys_and_commits_them_before_it_shows_them(tmp_path):
    lab, offset = Lab.create(tmp_path / "lab", "native"), tmp_path / "offset"
    node = lab.node("relay")
    node.start().stop()
    before = node.claims["relay"]
    offset.write_text("+0")
    movable = {"FAKETIME_TIMESTAMP_FILE": str(offset), "FAKETIME_CACHE_DURATION": "1"}
    since = len(node.log)
    node.launch_bare(env={"LD_PRELOAD": faketime("")["LD_PRELOAD"], **movable})
    try:
        node.wait_log("Running in the", since)
        offset.write_text("+40d")

        def kept():
            return {key for key, value in node.claims["relay"].items() if value == before[key]}

        wait_for(lambda: kept() == {"rsa_identity", "ed25519_identity"}, "evidence for new keys")
        rotated = node.claims["relay"]
        node.kill()
        since = len(node.log)
        node.launch_bare(env=faketime("+40d")).wait_log("Running in the", since)
        assert node.claims["relay"] == rotated
    finally:
        lab.close()


def test_a_relay_stops_while_its_workers_are_busy(lab):
    node = lab.node("relay").start()
    keys = bytes.fromhex(node.fingerprint), bytes.fromhex(node.claims["relay"]["ntor_key"])
    request, link = ntor_request(*keys, X25519PrivateKey.generate()), Link.open(node.or_port).stir()
    is_busy = threading.Event()

    def keep_busy():
        with contextlib.suppress(Closed, OSError):
            for number in range(50_000):
                link.send(CREATE2, request, (1 << 31) + number)
                if number == 1000:
                    is_busy.set()

    link.send(CREATE2, request, (1 << 32) - 1)
    link.expect(CREATED2, (1 << 32) - 1)
    threading.Thread(target=keep_busy, daemon=True).start()
    assert is_busy.wait(60)
    node.stop()
