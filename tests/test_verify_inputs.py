"""What the commands that judge by a policy need, and what they make of odd files."""

import os
import subprocess
from pathlib import Path

import pytest
from harness.lab import Lab
from harness.signers import DRAFT, KEY, POLICY, fails, policy
from harness.tools import DEBIAN_TOR, TUNIC, tunic, tunic_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

LONG = "x" * 100_000
GATEWAY = f'interface = "wg0"\nroot = "{"ab" * 32}"\n'


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """A policy with a relay, and the keys of a plain one."""
    lab = Lab.create(tmp_path_factory.mktemp("team") / "lab", "native")
    lab.evidence = lab.node("relay").dir / "output/evidence"
    lab.keys = lab.dir / "plain"
    options = ["--DisableNetwork", "1", "--ORPort", "1", "--DataDirectory", lab.keys]
    command = [DEBIAN_TOR, "--defaults-torrc", "/dev/null", "-f", "-", "--list-fingerprint"]
    subprocess.run([*command, *options], input=b"", check=True, capture_output=True)
    return lab


def offer(team, name):
    options = ["--role", "relay", "--out", name, *team.new_node_options(name)]
    tunic("handover", "offer", team.dir / name, *options)
    return Path(name)


def as_from_windows(file):
    Path("saved").write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    return "saved"


def test_without_a_root_there_is_no_verdict_and_no_key_leaves(team):
    for command in (
        ["verify", "--evidence", team.evidence],
        ["import", "--from", team.keys, "--offer", offer(team, "rootless"), "--out", "parcel"],
        ["smm", "status"],
        ["smm", "enrol", "--key", "owner.key"],
        ["smm", "allow", "--key", "owner.key", "--evidence", "rootless"],
    ):
        fails("pass --root", *command, "--policy", team.policy)


def test_a_team_sets_its_root_once(team):
    def verify(root, *more):
        command = ["verify", "--policy", team.policy, "--evidence", team.evidence, *more]
        done = tunic(*command, check=False, env=os.environ | {"TUNIC_POLICY_ROOT": root})
        return done.returncode, done.stdout + done.stderr

    made = tunic("policy", "init", "net").stderr
    other = made.split("export TUNIC_POLICY_ROOT=")[1].strip()
    assert other == policy("show", POLICY)["root"]
    assert verify(team.root)[0] == verify(other, "--root", team.root)[0] == 0
    for root, words in [(other, "policy-root"), ("", "pass --root"), ("abc", "is no root")]:
        status, said = verify(root)
        assert status == 2 and words in said


def test_files_from_windows_read_the_same(team):
    assert team.verify("--evidence", as_from_windows(team.evidence))["ok"]
    trust = ["--policy", as_from_windows(team.policy), "--root", team.root]
    tunic("verify", *trust, "--collateral", team.collateral, "--evidence", team.evidence)

    saved = as_from_windows(offer(team, "importer"))
    tunic("import", "--from", team.keys, *team.trust, "--offer", saved, "--out", "parcel")
    saved = as_from_windows(offer(team, "successor"))
    tunic("handover", "give", team.dir / "relay", "--offer", saved, "--out", "parcel")
    assert tunic_json("handover", "take", team.dir / "successor", "--parcel", "parcel")[
        "fingerprint"
    ]

    Path("wide").write_text(team.evidence.read_text(), "utf-16")
    fails("UTF-16", "verify", *team.trust, "--evidence", "wide")


def test_a_flood_of_descriptors_is_refused_in_little_memory(team):
    Path("flood").write_bytes(b"router \n" * 6_000_000)
    command = [TUNIC, "verify", *team.trust, "--descriptors", "flood"]
    done = subprocess.run(["prlimit", f"--as={1 << 30}", "--core=0", *command], capture_output=True)
    assert done.returncode == 2 and b"limit of 100000 relays" in done.stderr


@pytest.mark.parametrize(
    "line",
    [f"{LONG} = 1", f'allow_imported = "{LONG}"', f"{LONG} \x1b[2J", f'tcb_statuses = ["{LONG}"]'],
    ids=range(4),
)
def test_an_error_in_a_draft_is_short(line):
    policy("init", "net")
    DRAFT.write_text(f"version = 2\nexpires = 2100-01-01\n{line}\n")
    said = fails("line 3", "policy", "sign", POLICY, "--key", KEY, "--draft", DRAFT)
    assert len(said) < 1000 and "\x1b" not in said


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{GATEWAY}{LONG} = 1", "line 3"),
        (GATEWAY.replace("wg0", LONG), "is not a name"),
        (f'{GATEWAY}state = "{LONG}"', "is not a path"),
        (f'{GATEWAY}[nodes.a]\nevidence = "e"\naddresses = ["{LONG}"]', "is not an IP address"),
    ],
    ids=range(4),
)
def test_an_error_in_a_gateways_settings_is_short(text, words):
    Path("gateway.toml").write_text(text)
    assert len(fails(words, "gateway", "sync", "--config", "gateway.toml", "--dry-run")) < 1000
