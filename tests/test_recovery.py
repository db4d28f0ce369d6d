"""A node outlasts a full disk, damaged data and a log that it cannot write."""

import os
import subprocess

import pytest
from harness.cells import BEGIN_DIR, Circuit, Link
from harness.lab import Lab, setting
from harness.tools import PLATFORM, TUNIC, is_listening, refusal, tunic, wait_for
from harness.web import WEB_IMAGE


def saved(node, pattern="*"):
    files = node.dir.glob(f"sealed/data-*/**/{pattern}")
    return [file for file in files if file.is_file() and file.suffix != ".recovery"]


def serving(node):
    """Starts a node. A reload has to wait until `tunic run` has finished the start."""
    node.start()
    tunic("reload", node.dir)
    return node


def next_consensus(node):
    node.wait_log("Published microdesc consensus", len(node.log))


@pytest.mark.skipif(PLATFORM == "native", reason="native seals nothing, so it sees no damage")
def test_damaged_data_is_dropped(lab):
    node = lab.lone_authority("authority")
    fingerprint = node.fingerprint
    node.start().stop()
    for harm in (lambda data: b"", lambda data: data[:2048], lambda data: bytes(len(data))):
        for file in saved(node):
            file.write_bytes(harm(file.read_bytes()))
        since = len(node.log)
        node.start().stop()
        assert "Dropped cached-certs" in node.log[since:]
        assert "No copy of tor's state is whole" in node.log[since:]
        assert node.fingerprint == fingerprint


def test_a_running_node_replaces_no_sealed_file(lab):
    """Gramine would never free its inode."""
    node = lab.lone_authority("authority").start()
    wait_for(lambda: saved(node, "cached-microdesc-consensus"), "a saved consensus")
    # An open file keeps its number from being given to another.
    held = {file: file.open("rb") for file in saved(node)}
    consensus = saved(node, "cached-microdesc-consensus")[0]
    written = consensus.stat().st_mtime
    next_consensus(node)
    wait_for(lambda: consensus.stat().st_mtime > written, "the next one to be saved")
    node.stop()
    assert [
        file.name for file, opened in held.items() if not os.fstat(opened.fileno()).st_nlink
    ] == []


def test_a_node_works_on_a_full_disk_and_starts_again_after(lab, disk):
    node = serving(lab.lone_authority("authority"))
    disk.fill()
    node.wait_log("the disk is full")
    next_consensus(node)
    node.stop()
    disk.free()
    node.start().stop()


def test_a_node_drains_on_a_full_disk(lab, disk):
    node = serving(lab.node("relay", lines=["ShutdownWaitLength 3"]))
    circuit = Circuit(Link.open(node.or_port))
    stream = circuit.open_stream(BEGIN_DIR)
    disk.fill()
    node.process.terminate()
    node.wait_log("we have stopped accepting new connections")
    assert circuit.get(stream, "/tor/robots.txt").startswith(b"HTTP/1.0 200")
    assert node.process.wait(60) == 0


def test_a_policy_that_meets_a_full_disk_is_adopted_once_there_is_room(lab, disk):
    node = serving(lab.node("relay"))
    disk.fill()
    lab.sign()
    node.wait_log("runs on without this change")
    disk.free()
    node.wait_log("Now under policy version 3")


def test_a_command_names_a_full_disk_and_may_be_repeated(lab, disk):
    node = lab.node("relay")
    fingerprint, failures = node.fingerprint, 0
    for blocks in range(3):
        disk.fill(leave=4096 * blocks)
        done = tunic("init", node.dir, check=False)
        disk.free()
        if done.returncode != 0:
            failures += 1
            assert done.returncode == 2, done.stderr
            assert "is full" in done.stderr or "No space left" in done.stderr
    assert failures > 1
    assert node.init()["fingerprint"] == fingerprint


@pytest.mark.parametrize("log", ["closed pipe", "full disk"])
def test_a_log_that_cannot_be_written_kills_nothing(lab, log):
    node = lab.node("relay")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer if log == "closed pipe" else "/dev/full", "wb") as file:
        node.process = subprocess.Popen([TUNIC, "run", node.dir], stdout=file, stderr=file)

    def has_adopted_a_policy(version):
        assert node.process.poll() is None
        return node.status["policy_version"] == version

    for version in (3, 4, 5):
        lab.sign()
        wait_for(lambda version=version: has_adopted_a_policy(version), "the new policy")
    assert is_listening(node.or_port)
    node.stop()


def test_a_first_init_that_failed_binds_the_folder_to_nothing(lab, tmp_path):
    other, node = Lab.create(tmp_path / "other"), lab.folder("relay")
    issued, expires = setting("issued", "2026-01-01"), setting("expires", "2026-01-02")
    other.sign(lambda draft: issued(expires(draft)))
    cpu = None if PLATFORM == "sgx" else lab.new_cpu("relay")
    assert "expired" in refusal("init", node.dir, "--role", "web", *other.new_node_options("", cpu))
    node.write_torrc(node.relay_lines())
    node.init("--role", "relay", *lab.new_node_options("", cpu))
    assert node.start().claims["policy_root"] == lab.root


def test_the_image_of_an_init_that_was_cut_short_is_not_kept(lab):
    node = lab.folder("relay")
    node.write_torrc(node.relay_lines())
    (node.dir / "image").symlink_to(WEB_IMAGE)
    node.init("--role", "relay", *lab.new_node_options("relay"))
    node.start()
    assert (WEB_IMAGE / "bin/lighttpd").exists()


@pytest.mark.parametrize("role", ["relay", "client"])
def test_a_node_without_its_status_is_not_taken_for_a_failed_init(lab, role):
    node = lab.node("node", role)
    (node.dir / "output/status.json").unlink()
    before = node.state_files()
    assert "for life" in refusal("init", node.dir, "--role", "bridge", "--policy", lab.policy)
    assert node.state_files() == before
