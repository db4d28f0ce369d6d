"""`tunic policy` as signers use it, and `tunic simulate`."""

import json
from pathlib import Path

import pytest
from harness.signers import BUILD, DRAFT, KEY, POLICY, edit, fails, policy

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def test_init_makes_a_valid_policy_in_one_step(tunic):
    root = policy("init", "net", "--measurement", BUILD)["root"]
    report = policy("show", POLICY, "--root", root)
    assert (report["version"], report["simulated"], report["root_checked"]) == (1, False, True)
    assert report["programs"]["tor"][0]["measurement"] == BUILD
    assert Path(KEY).stat().st_mode & 0o077 == 0
    text = tunic("policy", "show", POLICY).stdout
    assert all(part in text for part in (root, BUILD, "not checked", "1 of 1"))
    assert policy("show", POLICY, "--root", "00" * 32, status=1)["check"] == "policy-root"
    fails("exists", "policy", "init", "net")
    fails("choose a new file", "policy", "keygen", KEY)
    fails("threshold is 2", "policy", "init", "other", "--threshold", "2")


def test_a_change_needs_a_higher_version():
    root = policy("init", "net")["root"]
    sign = ("sign", POLICY, "--key", KEY, "--draft", str(DRAFT))
    edit("allow_imported = false", "allow_imported = true")
    fails("version = 2", "policy", *sign)
    edit("\nversion = 1", "\nversion = 2")
    fails("nothing was signed", "policy", *sign, "--root", "00" * 32)
    report = policy(*sign)
    assert (report["ok"], report["root"], report["allow_imported"]) == (True, root, True)


def test_two_of_three_sign_in_turn():
    b, c, _ = (policy("keygen", name)["public_key"] for name in ("b", "c", "stranger"))
    policy("init", "net", "--signer", b, "--signer", c, "--threshold", "2")
    assert "1 of the 2" in policy("show", POLICY, status=1)["detail"]
    assert not policy("sign", POLICY, "--key", KEY)["ok"]
    fails("not one of this policy's signers", "policy", "sign", POLICY, "--key", "stranger")
    assert policy("sign", POLICY, "--key", "b")["ok"]

    edit("\nversion = 1", "\nversion = 2")
    assert not policy("sign", POLICY, "--key", "b", "--draft", str(DRAFT), "--out", "next")["ok"]
    assert policy("show", POLICY)["version"] == 1
    report = policy("sign", "next", "--key", "c", "--draft", str(DRAFT))
    assert report["ok"] and sorted(report["signers"]["signed"]) == sorted([b, c])


def test_rotation_keeps_the_root_and_retires_the_old_key(tunic):
    root = policy("init", "net")["root"]
    new = policy("keygen", "new")["public_key"]
    rotate = ("rotate", POLICY, "--signer", new, "--threshold", "1")
    assert "outgoing" in policy(*rotate, "--key", "new")["detail"]
    fails("fully signed", "policy", *rotate)
    policy("sign", POLICY, "--key", KEY)
    report = policy("show", POLICY, "--root", root)
    assert (report["version"], report["rotations"], report["signers"]["keys"]) == (2, 1, [new])

    DRAFT.write_text(tunic("policy", "show", POLICY, "--draft").stdout)
    sign = ("sign", POLICY, "--draft", str(DRAFT), "--key")
    fails("not one of this policy's signers", "policy", *sign, KEY)
    report = policy(*sign, "new")
    assert (report["ok"], report["version"], report["root"]) == (True, 3, root)


def test_altered_and_expired_policies_are_refused(tunic):
    root = policy("init", "net", "--measurement", BUILD)["root"]
    Path("forged").write_text(Path(POLICY).read_text().replace(BUILD, "cd" * 32))
    assert policy("show", "forged", status=1)["check"] == "policy"
    fails("valid signatures", "policy", "show", "forged", "--draft")
    fails(
        "valid signatures", "verify", "--policy", "forged", "--root", root, "--evidence", "forged"
    )

    DRAFT.write_text("version = 2\nissued = 2020-01-01\nexpires = 2020-02-01\n")
    policy("sign", POLICY, "--key", KEY, "--draft", str(DRAFT))
    assert policy("show", POLICY, status=1)["check"] == "policy-expired"
    assert "version = 3" in tunic("policy", "show", POLICY, "--draft").stdout


@pytest.mark.parametrize(
    "draft",
    [
        "version = 2\nexpires = 2100-01-01\n",
        "\ufeffversion=2\r\nexpires=2100-01-01T02:00:00+02:00\r\n",
        'version = 2\nexpires = "2100-01-01 00:00:00Z"',
        "version = 2\nexpires = 4102444800",
    ],
)
def test_ways_to_write_a_time(draft):
    policy("init", "net")
    DRAFT.write_bytes(draft.encode())
    assert policy("sign", POLICY, "--key", KEY, "--draft", str(DRAFT))["expires"] == 4102444800


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("allow_imports = true", "allow_imported"),
        ("out_of_date_until = 2100-01-01T00:00:00", "time zone"),
        ('out_of_date_until = "01/02/2100"', "line 3"),
        ("out_of_date_until = 21000101", "2027-01-31"),
        ('tcb_statuses = ["Revoked"]', "Revoked"),
        ('[[programs.tor]]\nmeasurement = "abc"', "64 hexadecimal digits"),
        ('tor_options = ["Nickname a\\nControlPort 9051"]', "one line"),
        ('tor_options = ["LinkSGXOnyl 1"]', "is it LinkSGXOnly?"),
        ('[tunnel]\nroles = ["relay"]', "gateways"),
        ('[tunnel]\nroles = ["relay"]\ngateways = ["gate.example"]', "wg show"),
    ],
)
def test_a_mistake_in_a_draft_is_explained(line, words):
    policy("init", "net")
    DRAFT.write_text(f"version = 2\nexpires = 2100-01-01\n{line}\n")
    fails(words, "policy", "sign", POLICY, "--key", KEY, "--draft", str(DRAFT))


def test_a_demand_for_a_tunnel_is_signed_only_when_set_and_says_what_follows(tunic):
    def sign(version, terms):
        DRAFT.write_text(f"version = {version}\nexpires = 2100-01-01\n{terms}")
        return policy("sign", POLICY, "--key", KEY, "--draft", str(DRAFT))

    gateway = "A" * 43 + "="
    policy("init", "net")
    report = sign(2, f'[tunnel]\nroles = ["relay"]\ngateways = ["{gateway}"]')
    changes = " ".join(report["changes"])
    assert all(part in changes for part in ("relay role need a tunnel", gateway, "0.1.0"))
    assert f'gateways = ["{gateway}"]' in tunic("policy", "show", POLICY).stdout
    report = sign(3, '[tunnel]\nroles = ["relay"]\ngateways = []')
    assert any("lists no gateway" in warning for warning in report["warnings"])
    assert sign(4, "")["changes"] == ["Nodes in the relay role no longer need a tunnel."]
    assert "tunnel" not in Path(POLICY).read_text()


def test_verify_finds_collateral_beside_the_policy_and_says_what_it_rests_on(tunic):
    tunic("simulate", "vendor", "vendor")
    root = policy("init", "net", "--simulated-vendor", "vendor")["root"]
    assert "SIMULATED" in tunic("policy", "show", POLICY).stdout
    verify = ("verify", "--policy", POLICY, "--evidence", str(DRAFT), "--root")
    fails("tunic collateral", *verify, root)
    tunic("simulate", "collateral", "--vendor", "vendor", "--out", "net/collateral.json")
    result = tunic(*verify, root, check=False)
    assert result.returncode == 1
    assert all(words in result.stdout for words in ("SIMULATED", root, "no-evidence"))
    fails("policy-root", *verify, "00" * 32)


def test_a_simulated_cpu_is_updated_and_revoked_by_its_own_vendor_only(tunic):
    for vendor in ("ours", "theirs"):
        assert "SIMULATED" in tunic("simulate", "vendor", vendor).stdout
    fails("exists", "simulate", "vendor", "ours")
    fails("0..4", "simulate", "cpu", "--vendor", "ours", "--out", "cpu", "--model", "4")
    tunic("simulate", "cpu", "--vendor", "ours", "--out", "cpu", "--debug")
    before = json.loads(Path("cpu").read_text())
    tunic("simulate", "set-tcb", "--vendor", "ours", "--cpu", "cpu", "--tcb-level", "9")
    after = json.loads(Path("cpu").read_text())
    assert (after["debug"], after["ppid"], after["cpu_svn"][:2]) == (True, before["ppid"], "09")

    fails("another vendor", "simulate", "revoke", "--vendor", "theirs", "--cpu", "cpu")
    tunic("simulate", "revoke", "--vendor", "ours", "--cpu", "cpu")
    [serial] = json.loads(Path("ours/vendor.json").read_text())["revoked"]
    tunic("simulate", "collateral", "--vendor", "ours", "--out", "c", "--require-tcb-level", "9")
    entry = json.loads(Path("c").read_text())[0]
    assert serial.lstrip("0") in entry["pck_crl"]
    assert json.loads(entry["tcb_info"])["tcbEvaluationDataNumber"] == 2


def test_one_policy_lists_the_builds_of_both_programs(tunic):
    policy("init", "net", "--program", "web", "--measurement", BUILD)
    draft = tunic("policy", "show", POLICY, "--draft").stdout
    DRAFT.write_text(f'{draft}\n[[programs.tor]]\nmeasurement = "{"cd" * 32}"\n')
    programs = policy("sign", POLICY, "--draft", DRAFT, "--key", KEY)["programs"]
    builds = {name: [build["measurement"] for build in builds] for name, builds in programs.items()}
    assert builds == {"web": [BUILD], "tor": ["cd" * 32]}
