"""`tunic reload` and `tunic torrc check --policy`, which give a playbook its verdicts."""

from harness.lab import adding_tor_options
from harness.tools import refusal, tunic


def test_reload_exits_with_the_nodes_verdict(lab):
    node = lab.node("relay")
    assert "no node is running" in tunic("reload", node.dir, check=False).stderr
    node.start()

    node.write_torrc([*node.relay_lines(), "ContactInfo new"])
    tunic("reload", node.dir)
    node.write_torrc([*node.relay_lines(), "ControlPort 9051"])
    assert "ControlPort" in refusal("reload", node.dir)
    assert 'ContactInfo "new"' in (node.dir / "input/torrc").read_text()
    assert node.metrics()


def test_a_torrc_is_checked_against_the_policys_options(lab, tmp_path):
    torrc = tmp_path / "torrc"
    torrc.write_text("ORPort 9001\nExitRelay 1\n")
    assert "passes" in tunic("torrc", "check", torrc, "--policy", lab.policy).stdout
    lab.sign(adding_tor_options("ExitRelay 0"))
    assert "ExitRelay" in refusal("torrc", "check", torrc, "--policy", lab.policy)
