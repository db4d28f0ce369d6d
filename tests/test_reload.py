"""`tunic reload` and `tunic torrc check --policy`, which give a playbook its verdicts."""

from harness.lab import adding_tor_options
from harness.tools import free_port, is_listening, refusal, tunic


def test_a_reload_applies_a_good_torrc_and_refuses_a_bad_one_before_the_node_sees_it(lab):
    node = lab.node("relay")
    assert "no node is running" in tunic("reload", node.dir, check=False).stderr
    node.start()

    port = free_port()
    node.write_torrc([*node.relay_lines(), f"ORPort 127.0.0.1:{port} NoAdvertise"])
    tunic("reload", node.dir)
    assert is_listening(port)
    node.write_torrc([*node.relay_lines(), "ControlPort 9051"])
    assert "ControlPort" in refusal("reload", node.dir)
    assert is_listening(port) and not is_listening(9051)


def test_reload_exits_with_the_nodes_own_verdict(lab):
    """Only the enclave knows which policy it has seen."""
    older = lab.policy.read_bytes()
    lab.sign()
    node = lab.node("relay").start()
    lab.policy.write_bytes(older)
    assert "the policy is refused" in refusal("reload", node.dir)
    assert node.metrics()


def test_a_torrc_is_checked_against_the_policys_options(lab, tmp_path):
    torrc = tmp_path / "torrc"
    torrc.write_text("ORPort 9001\nExitRelay 1\n")
    assert "passes" in tunic("torrc", "check", torrc, "--policy", lab.policy).stdout
    lab.sign(adding_tor_options("ExitRelay 0"))
    assert "ExitRelay" in refusal("torrc", "check", torrc, "--policy", lab.policy)
