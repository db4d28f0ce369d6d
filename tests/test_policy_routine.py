"""`tunic policy renew` and `release`, and a node's settings under a policy that has expired."""

import time
from pathlib import Path

import pytest
from harness.lab import setting
from harness.signers import BUILD, DRAFT, KEY, POLICY, edit, fails, policy
from harness.tools import free_port, is_listening, refusal, tunic, wait_for

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

NEW, WEB, DAY = "cd" * 32, "ef" * 32, 86_400
RENEW = ("renew", POLICY, "--key", KEY)
RELEASE = ("release", POLICY, "--key", KEY, "--record", "record")


def write_record(name="2", tor=NEW):
    lines = ["tunic-record 1", f"release {name}", f"mrenclave {tor}", f"mrenclave-web {WEB}"]
    Path("record").write_text("".join(f"{line}\r\n" for line in lines))


def builds(report, program="tor"):
    return [(it["measurement"], it["until"], it["note"]) for it in report["programs"][program]]


def expire():
    """Signs version 2, which has expired, and lists a further build that has ended."""
    edit("\nversion = 1", "\nversion = 2\nissued = 2020-01-01")
    ended = f'[[programs.tor]]\nmeasurement = "{"12" * 32}"\nuntil = 2020-01-15\n'
    DRAFT.write_text(setting("expires", "2020-02-01")(DRAFT.read_text()) + ended)
    assert policy("sign", POLICY, "--draft", DRAFT, "--key", KEY)["check"] == "policy-expired"


def test_a_renewal_changes_the_dates_and_drops_ended_builds():
    policy("init", "net", "--measurement", BUILD)
    edit("allow_imported = false", "allow_imported = true")
    expire()
    held = policy("show", POLICY, status=1)
    report = policy(*RENEW, "--publish", "www")
    assert report["ok"] and report["expires"] == report["issued"] + 90 * DAY
    assert builds(report) == [(BUILD, None, "")]
    changed = {name for name in held if held[name] != report[name]}
    assert changed == {"ok", "check", "detail", "version", "issued", "expires", "programs"}
    assert Path("www/policy.json").read_bytes() == Path(POLICY).read_bytes()

    fails("give more --days", "policy", *RENEW, "--days", 30)
    # The draft has followed, so the next edit does not undo the renewal.
    edit("\nversion = 3", "\nversion = 4")
    assert policy("sign", POLICY, "--draft", DRAFT, "--key", KEY)["expires"] == report["expires"]


def test_a_version_that_lacks_signatures_is_not_published():
    policy("init", "net", "--signer", policy("keygen", "b")["public_key"], "--threshold", 2)
    fails("fully signed", "policy", *RENEW)
    policy("sign", POLICY, "--key", "b")
    assert not policy(*RENEW, "--out", "next", "--publish", "www")["ok"]
    assert not Path("www").exists()
    assert policy("sign", "next", "--key", "b")["ok"]


def test_a_release_retires_the_builds_before_it():
    policy("init", "net", "--measurement", BUILD)
    write_record()
    fails("in the future", "policy", *RELEASE, "--until", "2020-01-01")
    report = policy(*RELEASE)
    end = report["issued"] + 14 * DAY
    assert builds(report) == [(BUILD, end, ""), (NEW, None, "release 2")]
    assert "web" not in report["programs"]
    fails("has this release already", "policy", *RELEASE)
    assert builds(policy(*RELEASE, "--web"), "web") == [(WEB, None, "release 2")]

    write_record("2", "34" * 32)
    fails("give this one a new name", "policy", *RELEASE)
    write_record("1", BUILD)
    fails("is retired", "policy", *RELEASE)
    write_record("1; reboot")
    fails("is no version", "policy", *RELEASE)

    # An earlier end stays, and a build that has not changed gets none.
    write_record("3", "34" * 32)
    report = policy(*RELEASE, "--until", end + DAY)
    assert [until for _, until, _ in builds(report)] == [end, end + DAY, None]
    assert builds(report, "web") == [(WEB, None, "release 3")]


def test_a_release_waits_for_no_renewal():
    policy("init", "net", "--measurement", BUILD)
    expire()
    write_record()
    report = policy(*RELEASE)
    assert report["ok"] and [build for build, _, _ in builds(report)] == [BUILD, NEW]


def test_a_node_takes_new_settings_under_an_expired_policy(lab):
    node, end = lab.node("relay").start(), int(time.time()) + 15
    lab.sign(setting("expires", end))
    tunic("reload", node.dir)
    wait_for(lambda: time.time() > end + 1, "the policy's end")

    def ask_for_port():
        node.write_torrc([*node.relay_lines(), f"DirPort 127.0.0.1:{(port := free_port())}"])
        return port

    port = ask_for_port()
    tunic("reload", node.dir)
    assert is_listening(port)

    # A version that has expired before the node saw it is refused, and holds up nothing.
    lab.sign(lambda draft: f"issued = {end - 1}\n{draft}")
    port = ask_for_port()
    said = refusal("reload", node.dir)
    assert "the settings are in force" in said and "version 4 expired" in said
    assert is_listening(port) and node.status["policy_version"] == 3
