"""`tunic policy withdraw`, and what `policy sign` says of a draft that does the same by hand."""

import time
from pathlib import Path

import pytest
from harness.lab import Lab, listing, withdrawing
from harness.signers import BUILD, DRAFT, KEY, POLICY, edit, fails, policy
from harness.tools import IMAGE, tunic, wait_for

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

NEW, DAY = "cd" * 32, 86_400
WITHDRAW = ("withdraw", POLICY, BUILD, "--key", KEY)
SIGN = ("sign", POLICY, "--draft", DRAFT, "--key", KEY)


def init(*options):
    policy("init", "net", "--measurement", BUILD, "--measurement", NEW, *options)


def builds(report):
    return {it["measurement"]: it["until"] for it in report["programs"]["tor"]}


def said(report):
    return " ".join(report["changes"])


def test_a_retired_build_gets_time_and_is_removed_after_it():
    init()
    fails("--retired", "policy", *WITHDRAW)
    fails("does not list", "policy", *WITHDRAW, "00" * 32, "--retired")
    fails("in the future", "policy", *WITHDRAW, "--retired", "--until", "2020-01-01")
    report = policy(*WITHDRAW, "--retired")
    assert builds(report) == {BUILD: report["issued"] + 14 * DAY, NEW: None}
    assert time.strftime("before %FT%TZ", time.gmtime(report["issued"] + 13 * DAY)) in said(report)
    fails("run this again after", "policy", *WITHDRAW, "--retired")

    end = int(time.time()) + 6
    assert "so soon" in said(policy(*WITHDRAW, "--retired", "--until", end))
    wait_for(lambda: time.time() > end + 1, "the build's end")
    report = policy(*WITHDRAW, "--retired")
    assert (report["ok"], report["version"], builds(report)) == (True, 4, {NEW: None})
    assert report["min_birth"]["policy_version"] == 0


def test_a_leak_disowns_the_identities_so_far_and_no_later_one(tmp_path):
    lab = Lab.create(tmp_path / "lab", "native")
    lab.sign(listing(BUILD))
    old = lab.node("old").dir / "output/evidence"
    assert lab.verify("--evidence", old)["origin"] == "born"

    leak = ["withdraw", lab.policy, BUILD, "--leaked", "--key", lab.key]
    lenient = policy(*leak, "--allow-imported", "true", "--out", "lenient.json")
    assert lenient["allow_imported"] and "can pose as it" in said(lenient)
    assert "`allow_imported = false`" in " ".join(lenient["next_steps"])
    report = policy(*leak)
    assert builds(report) == {lab.measure(IMAGE): None}
    assert "counts as imported" in said(report) and "--allow-imported true" in said(report)

    # A start under the new policy renews the keys that the build could have had.
    node = lab.started[0].start()
    wait_for(lambda: lab.verify("--evidence", old)["check"] == "origin", "the refusal")
    node.stop()
    assert lab.verify("--evidence", lab.node("new").dir / "output/evidence")["origin"] == "born"


def test_a_leak_that_comes_to_light_after_the_removal():
    init()
    fails("drop --removed-in", "policy", *WITHDRAW, "--leaked", "--removed-in", 2)
    DRAFT.write_text(withdrawing(BUILD)(DRAFT.read_text()))
    edit("\nversion = 1", "\nversion = 2")
    policy(*SIGN)
    fails("--removed-in", "policy", *WITHDRAW, "--leaked")
    fails("the newest is 2", "policy", *WITHDRAW, "--leaked", "--removed-in", 3)
    report = policy(*WITHDRAW, "--leaked", "--removed-in", 2)
    assert (report["version"], report["min_birth"]["policy_version"]) == (3, 2)
    fails("already", "policy", *WITHDRAW, "--leaked", "--removed-in", 2)


def test_two_of_three_withdraw_a_build():
    b, c = (policy("keygen", name)["public_key"] for name in "bc")
    init("--signer", b, "--signer", c, "--threshold", 2)
    fails("fully signed", "policy", *WITHDRAW, "--leaked")
    policy("sign", POLICY, "--key", "b")
    held = Path(POLICY).read_bytes(), DRAFT.read_bytes()
    begun = policy(*WITHDRAW, "--leaked", "--out", "next")
    assert not begun["ok"] and "other signers" in begun["next_steps"][0]
    assert "Give the policy to every node" in begun["next_steps"][1]
    assert (Path(POLICY).read_bytes(), DRAFT.read_bytes()) == held
    report = policy("sign", "next", "--key", "c")
    assert report["ok"] and builds(report) == {NEW: None}
    assert report["min_birth"]["policy_version"] == report["version"] == 2


def test_the_next_draft_does_not_undo_a_withdrawal():
    init()
    edit("allow_imported", "# Asked for by Ann.\nallow_imported")
    before = DRAFT.read_text()
    policy(*WITHDRAW, "--leaked")
    assert Path("net/policy.v1.toml").read_text() == before
    edit("\nversion = 2", "\nversion = 3")
    assert builds(policy(*SIGN)) == {NEW: None}

    DRAFT.write_text(before.replace("\nversion = 1", "\nversion = 4"))
    fails("lowers min_birth", "policy", *SIGN)
    assert "count as born again" in said(policy(*SIGN, "--lower-min-birth"))


def test_a_draft_with_unsigned_edits_is_left_alone():
    init()
    edit("allow_imported = false", "allow_imported = true")
    before = DRAFT.read_text()
    assert "lacks this change" in tunic("policy", *WITHDRAW, "--retired").stderr
    assert DRAFT.read_text() == before


def test_a_build_that_is_dropped_by_hand_is_named():
    init()
    DRAFT.write_text(withdrawing(BUILD)(DRAFT.read_text()))
    edit("\nversion = 1", "\nversion = 2")
    shown = tunic("policy", *SIGN).stdout
    assert f"{BUILD} is removed" in shown and "--leaked --removed-in 2" in shown
