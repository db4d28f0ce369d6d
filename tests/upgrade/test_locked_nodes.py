"""Nodes that the last release put under a passphrase, upgraded as its manual says."""

import contextlib

import pytest
from harness import releases
from harness.lab import Lab, listing
from harness.tools import IMAGE, refusal, tunic, tunic_json
from harness.trusted_path import Machine

PASSPHRASE = "Correct horse, 9!"


def torrc_of(node, role):
    if role == "onion":
        return ["SocksPort 0", "HiddenServiceDir shop", "HiddenServicePort 80 127.0.0.1:1"]
    votes = ["AuthoritativeDirectory 1", "V3AuthoritativeDirectory 1", "ContactInfo nobody"]
    return [*node.relay_lines(), *votes, f"DirPort 127.0.0.1:{node.control_port}"]


def unlock_and_run(machine, node):
    since = len(node.log)
    machine.type("not the one", PASSPHRASE)
    node.start().wait_log("That is not the passphrase", since)
    return node.status["identity"]


@pytest.mark.parametrize("role", ["authority", "onion"])
def test_locked_keys_go_to_this_build_and_back(role, tmp_path, monkeypatch):
    previous = releases.previous()
    with contextlib.ExitStack() as stack:
        machine = stack.enter_context(Machine(tmp_path / "machine", monkeypatch, "--virtual-time"))
        with releases.as_command(previous):
            lab = stack.enter_context(contextlib.closing(Lab.create(tmp_path / "lab")))
            lab.sign(machine.terms(clock=False))
            machine.enrol(lab)
            old = lab.folder("old")
            old.write_torrc(torrc_of(old, role))
            machine.allow(lab, old, "--role", role, *lab.new_node_options("old"))
            machine.type(PASSPHRASE, PASSPHRASE)
            identity = lab.follow(old).init("--passphrase")["identity"]

        # From here on, this build's command works on what the last one has stored.
        before = lab.verify("--evidence", old.dir / "output/evidence")
        assert before["ok"] and before["measurement"] == previous.measurement()
        assert unlock_and_run(machine, old) == identity

        lab.sign(listing(lab.measure(IMAGE)))
        new = lab.folder("new")
        assert "has not allowed this node" in refusal("handover", old.dir, new.dir)
        machine.allow(lab, new)
        machine.type(PASSPHRASE)
        assert tunic_json("handover", old.dir, new.dir)["identity"] == identity
        assert old.process.wait(60) == 0 and old.status["stage"] == "dormant"

        after = lab.verify("--evidence", new.dir / "output/evidence")
        assert after["ok"] and after["measurement"] == lab.measure(IMAGE)
        assert (after["origin"], after["claims"]["passphrase"]) == ("born", "since-birth")
        assert unlock_and_run(machine, new) == identity

        # The keys are under Argon2id by now, and the old folder keeps those that it can open.
        assert "which cannot open keys" in refusal("handover", new.dir, old.dir)
        tunic("handover", "retire", new.dir)
        machine.type(PASSPHRASE)
        tunic("handover", "promote", old.dir)
        if role == "onion":
            (old.dir / "shop").mkdir(exist_ok=True)
            (old.dir / "shop/serve_publicly").touch()
        assert unlock_and_run(machine, old) == identity
