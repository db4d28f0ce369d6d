"""Power cuts at seeded moments lose no identity, and leave nothing for a person to mend.

After each, a node gets only what its service manager would give it: the same command again.
"""

import os
import random
import re
import shutil
import time

import pytest
from harness.cells import Link
from harness.tools import TUNIC, tunic, wait_for

# In all, over the four tests that are spread in time.
CUTS = int(os.environ.get("TUNIC_TEST_CUTS", 8))


class Storm:
    def __init__(self, lab, disk, seed):
        self.lab, self.disk, self.seeded = lab, disk, random.Random(seed)
        self.seconds = None

    def cut(self, begin, finish):
        """The first cut follows `finish`, and times it. The others fall anywhere in that span."""
        started, is_first = time.monotonic(), self.seconds is None
        begin()
        if is_first:
            finish()
            self.seconds = time.monotonic() - started
        else:
            time.sleep(self.seeded.uniform(0, 1.1 * self.seconds))
        self.disk.cut_power(self.lab.started, is_first or self.seeded.random() < 0.7)

    def cut_command(self, node, *args):
        def finish():
            assert node.process.wait(120) == 0, node.log

        self.cut(lambda: node.spawn([TUNIC, *args]), finish)


@pytest.fixture
def storm(lab, disk, request):
    yield Storm(lab, disk, request.node.name)
    logs = "".join(node.log for node in lab.started)
    print(f"dropped {logs.count('Dropped')} caches and {logs.count('One copy of')} snapshots")
    assert "afresh" not in logs


def settled_authority(lab, disk):
    node = lab.lone_authority("authority")
    disk.sync()
    node.start().stop()
    return node


def assert_always_ran_as(fingerprint, node):
    assert set(re.findall(r"Running in the \w+ role as (\w+)", node.log)) == {fingerprint}


def test_cuts_during_init(lab, disk, storm):
    for number in range(CUTS // 4):
        node = lab.folder(f"node{number}")
        torrc = lab.dir / "torrc"
        torrc.write_text("\n".join(node.relay_lines()))
        options = ["--role", "relay", "--torrc", torrc, *lab.new_node_options(node.name)]
        storm.cut_command(node, "init", node.dir, *options)

        shown = set(re.findall(r"fingerprint +(\w{40})", node.log))
        if (node.dir / "output/status.json").exists() and node.status["identity"]["relay"]:
            shown.add(node.fingerprint)
        if node.process.returncode != 0:
            node.init(*options)
        assert shown <= {node.start().fingerprint}
        node.stop()
        shutil.rmtree(node.dir)


def test_cuts_during_a_start(lab, disk, storm):
    node = settled_authority(lab, disk)
    fingerprint = node.fingerprint
    since, before = len(node.log), node.state_files()

    def save_for_the_first_time():
        node.wait_log("Running in the", since)
        snapshots = [file for file in before if file.name.startswith("lasting-")]
        wait_for(lambda: any(file.read_bytes() != before[file] for file in snapshots), "a save")

    for _ in range(CUTS // 4):
        storm.cut(node.launch, save_for_the_first_time)
        node.start().stop()
    assert_always_ran_as(fingerprint, node)


def test_cuts_while_a_node_runs(lab, disk, storm):
    node = settled_authority(lab, disk)
    fingerprint, adopted = node.fingerprint, 0

    def save_a_consensus():
        wait_for(lambda: list(node.dir.glob("sealed/*/cached-consensus")), "a saved consensus")

    for _ in range(CUTS // 4):
        node.start()
        # A new policy has the node replace its record.
        storm.cut(lab.sign, save_a_consensus)
        adopted = max(map(int, re.findall(r"Now under policy version (\d+)", node.log)))
    (node.dir / "policy.json").unlink()
    (node.dir / "input/policy.json").unlink()
    assert node.start().status["policy_version"] >= adopted
    node.wait_log("Published ns consensus", len(node.log))
    assert_always_ran_as(fingerprint, node)


def test_cuts_during_a_handover(lab, disk, storm):
    old = lab.node("node")
    disk.sync()
    old.start().stop()
    fingerprint = old.fingerprint
    for number in range(CUTS // 4):
        new = lab.folder(f"node{number}")
        storm.cut_command(new, "handover", old.dir, new.dir)
        if new.process.returncode != 0:
            tunic("handover", old.dir, new.dir)
        assert old.status["stage"] == "dormant"
        new.start().stop()
        assert_always_ran_as(fingerprint, new)
        shutil.rmtree(old.dir)
        old = new


def test_a_spent_allowance_outlasts_a_cut(lab, disk):
    node = lab.node("relay", lines=["AccountingMax 2 KB"])
    disk.sync()
    spent = "Bandwidth soft limit reached"
    assert spent not in node.start().log
    Link.open(node.or_port)
    node.wait_log(spent).stop()
    disk.cut_power([node])
    since = len(node.log)
    node.start().wait_log(spent, since)
