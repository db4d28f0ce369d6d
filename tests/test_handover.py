"""Passing an identity from one enclave to another."""

import random
import shutil
import time

import pytest
from harness.cells import Circuit, Link
from harness.lab import Lab, listing, withdrawing
from harness.tools import IMAGE, TUNIC, refusal, tunic


def offer_of(lab, name, *args):
    node, offer = lab.folder(name), lab.dir / f"{name}.offer"
    role = [] if "--role" in args else ["--role", "relay"]
    tunic("handover", "offer", node.dir, "--out", offer, *role, *lab.new_node_options(name), *args)
    return node, offer


def parcel_from(old, offer):
    tunic("handover", "give", old.dir, "--offer", offer, "--out", offer.with_suffix(".parcel"))
    return offer.with_suffix(".parcel")


def test_an_upgrade_keeps_the_identity_and_rotates_the_rest(lab):
    image, measurement = lab.other_release()
    lab.sign(listing(measurement))
    old, new, neighbour = lab.node("old").start(), lab.folder("new"), lab.node("neighbour").start()
    before = old.claims
    old.hand_over(new, "--image", image)
    assert old.process.wait(60) == 0
    assert "dormant" in refusal("run", old.dir)

    after = new.start().claims
    assert new.status["measurement"] == measurement
    assert after["origin"] == before["origin"]
    same = {key for key, value in after["relay"].items() if value == before["relay"][key]}
    assert same == {"rsa_identity", "ed25519_identity"}
    for ntor_key in (before["relay"]["ntor_key"], after["relay"]["ntor_key"]):
        Circuit(Link.open(neighbour.or_port)).extend(new, ntor_key)


def test_a_rollback_works_while_the_policy_lists_the_old_build(lab):
    old, new = lab.node("old"), lab.folder("new")
    fingerprint, (image, measurement) = old.fingerprint, lab.other_release()
    lab.sign(listing(measurement))
    old.hand_over(new, "--image", image)
    new.hand_over(old)
    assert old.start().fingerprint == fingerprint

    old.hand_over(new)
    withdrawn = lab.sign(withdrawing(lab.measure(IMAGE)), out=lab.dir / "withdrawn.json")
    said = refusal("handover", new.dir, old.dir, "--policy", withdrawn)
    assert "the successor is refused: measurement" in said
    assert "measurement" in refusal("handover", "promote", old.dir)
    assert new.start().fingerprint == fingerprint


@pytest.mark.parametrize("role", ["authority", "onion"])
def test_a_move_to_another_host_takes_two_files_that_show_nothing(lab, role):
    old = lab.node(
        "old", role, ["HiddenServiceDir web", "HiddenServicePort 80"] * (role == "onion")
    )
    new, offer = offer_of(lab, "new", "--role", role)
    parcel = parcel_from(old, offer)
    assert b"secret" not in parcel.read_bytes()
    tunic("handover", "take", new.dir, "--parcel", parcel)
    tunic("handover", "retire", old.dir)
    tunic("handover", "promote", new.dir)
    assert new.status["identity"] == old.status["identity"]
    assert lab.verify("--evidence", new.dir / "output/evidence")["ok"]


def test_a_standby_sleeps_until_it_is_promoted(lab):
    old, standby = lab.node("old").start(), lab.folder("standby")
    for _ in ("made", "refreshed"):
        old.hand_over(standby, "--standby")
    Circuit(Link.open(old.or_port))
    assert "dormant" in refusal("run", standby.dir)
    assert standby.init()["stage"] == "dormant"

    fingerprint = old.fingerprint
    old.kill()
    shutil.rmtree(old.dir)
    tunic("handover", "promote", standby.dir)
    assert standby.start().fingerprint == fingerprint


@pytest.mark.parametrize("check", ["measurement", "policy-root", "role", "debug"])
def test_a_successor_that_is_not_trusted_gets_nothing(lab, tmp_path, check):
    old = lab.node("old")
    if check == "measurement":
        _, offer = offer_of(lab, "new", "--image", lab.other_release()[0])
    elif check == "role":
        _, offer = offer_of(lab, "new", "--role", "bridge")
    else:
        # On a CPU of ours, so that only the root, or the debug bit, is wrong.
        cpu = lab.new_cpu("new", *["--debug"] * (check == "debug"))
        under = Lab.create(tmp_path / "other") if check == "policy-root" else lab
        offer, options = lab.dir / "offer", under.new_node_options("new", cpu)
        tunic("handover", "offer", lab.dir / "new", "--out", offer, "--role", "relay", *options)

    parcel = lab.dir / "parcel"
    said = refusal("handover", "give", old.dir, "--offer", offer, "--out", parcel)
    assert f"the successor is refused: {check}" in said
    assert not parcel.exists()
    assert not (old.dir / "output/parcel").exists()


def test_a_predecessor_that_is_not_trusted_gives_nothing(lab):
    unlisted = lab.node("unlisted", options=["--image", lab.other_release()[0]])
    new, offer = offer_of(lab, "new")
    said = refusal("handover", "take", new.dir, "--parcel", parcel_from(unlisted, offer))
    assert "the predecessor is refused: measurement" in said
    assert new.status["stage"] == "unborn"


def test_a_parcel_opens_once_unchanged_and_for_its_receiver_only(lab):
    old, (new, offer), (third, _) = lab.node("old"), offer_of(lab, "new"), offer_of(lab, "third")
    parcel, changed = parcel_from(old, offer), lab.dir / "changed"
    changed.write_bytes(parcel.read_bytes()[:-1])
    assert "damaged" in refusal("handover", "take", new.dir, "--parcel", changed)
    assert "another node" in refusal("handover", "take", third.dir, "--parcel", parcel)
    tunic("handover", "take", new.dir, "--parcel", parcel)
    assert "used already" in refusal("handover", "take", new.dir, "--parcel", parcel)


def test_no_handover_overwrites_an_identity(lab):
    first, second, standby = lab.node("first"), lab.node("second"), lab.folder("standby")
    fingerprint = second.fingerprint
    assert "in use" in refusal("handover", first.dir, second.dir)
    second.hand_over(standby, "--standby")
    assert "another identity" in refusal("handover", first.dir, standby.dir)
    assert first.status["stage"] == "active"
    assert second.fingerprint == standby.fingerprint == fingerprint


def test_a_kill_at_any_step_loses_nothing(lab):
    """Each round kills the command, and with it the enclave at work, a little later."""
    rounds, seeded, old = 10, random.Random(7), lab.node("node0")
    fingerprint, start = old.fingerprint, time.monotonic()
    old.hand_over(old := lab.folder("node1"))
    duration = time.monotonic() - start

    for number in range(rounds):
        new = lab.folder(f"node{number + 2}")
        if running := number % 2:
            old.start()
        new.spawn([TUNIC, "handover", old.dir, new.dir])
        time.sleep(duration * (number + seeded.random()) / rounds)
        new.kill()
        if running:
            old.kill()
        old.hand_over(new)
        assert (old.init()["stage"], new.fingerprint) == ("dormant", fingerprint)
        shutil.rmtree(old.dir)
        old = new
    assert old.start().fingerprint == fingerprint
