"""What the forwarder gives up once its card has started."""

import contextlib
import re
from pathlib import Path

import pytest
from harness.forwarder import FORWARDER
from harness.rig import Node, Rig

pytestmark = pytest.mark.skipif(not FORWARDER.exists(), reason="run make forwarder")


def test_no_thread_keeps_a_capability_and_all_still_works(tmp_path):
    with contextlib.ExitStack() as stack:
        rig = Rig(stack, tmp_path)
        threads = list(Path(f"/proc/{rig.forwarder.pid}/task").glob("*/status"))
        # Its own two, and DPDK's for interrupts.
        assert len(threads) >= 3
        for status in threads:
            sets = re.findall(r"Cap(?:Inh|Prm|Eff|Amb):\s+(\w+)", status.read_text())
            assert {int(bits, 16) for bits in sets} == {0}
        Node(rig).check_both_ways()
        assert rig.forwarder.metric("link_up") == 1
        assert rig.forwarder.stop() == 0
