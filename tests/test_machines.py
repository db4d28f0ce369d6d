"""Which machines count, for signers and for users, and whom a new policy would shut out."""

import json
import re
import time

import pytest
from harness.lab import Lab, setting
from harness.tools import tunic, tunic_json

LVI = "INTEL-SA-00334"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """With the records of a fleet: `old` is at TCB level 5, and `new` at 6."""
    lab = Lab.create(tmp_path_factory.mktemp("machines") / "lab", "native")
    records, lab.cpus = lab.dir / "records", {}
    for folder in ("nodes", "evidence"):
        (records / folder).mkdir(parents=True)
    for name, level in [("old", 5), ("new", 6)]:
        node = lab.node(name, cpu=lab.new_cpu(name, "--tcb-level", level))
        (records / f"nodes/{name}.json").write_text(json.dumps({"name": name, "host": "alpha"}))
        (records / "evidence" / name).symlink_to(node.dir / "output/evidence")
        lab.cpus[name] = lab.verify("--evidence", records / "evidence" / name)["cpu"]
    lab.simulate("collateral", "--out", records / "collateral.json")
    lab.simulate("collateral", "--out", records / "collateral-early.json", "--require-tcb-level", 6)
    lab.relay = node
    yield lab
    lab.close()


def sign(lab, *edits, **options):
    draft = tunic("policy", "show", lab.policy, "--draft").stdout
    for edit in edits:
        draft = edit(draft)
    (lab.dir / "draft").write_text(draft)
    files = ["--draft", lab.dir / "draft", "--key", lab.key, "--out", lab.dir / "next.json"]
    return tunic("policy", "sign", lab.policy, *files, **options)


def shut_out(lab, *edits):
    lines = sign(lab, *edits).stdout.splitlines()
    return [line.split(maxsplit=1)[1] for line in lines if " out " in line and "Change" in line]


def machines(terms):
    return lambda draft: f"{draft}\n[machines]\n{terms}\n"


def test_a_signer_learns_whom_a_newer_evaluation_shuts_out_and_when(lab):
    assert shut_out(lab) == []
    [line] = shut_out(lab, setting("min_tcb_evaluation", 2))
    assert line.startswith("Shuts out old on alpha: the CPU's status is OutOfDate")
    assert line.endswith("by TCB evaluation 2, the BIOS is old.")
    grace = setting("out_of_date_until", int(time.time()) + 86400)
    [line] = shut_out(lab, setting("min_tcb_evaluation", 2), grace)
    assert line.startswith("Shuts out old on alpha from 2")
    [line] = shut_out(lab, setting("min_tcb_evaluation", 3))
    assert line.startswith("Cannot tell whether it shuts out new on alpha, old on alpha")


@pytest.mark.parametrize(("term", "loser"), [("deny", "old"), ("allow", "new")])
def test_a_policy_bans_or_allows_machines(lab, term, loser):
    [line] = shut_out(lab, machines(f'{term} = ["{lab.cpus["old"].upper()}"]'))
    assert line.startswith(f"Shuts out {loser} on alpha: the machine {lab.cpus[loser]}")
    trust = ["--policy", lab.dir / "next.json", "--root", lab.root]
    for name, cpu in lab.cpus.items():
        evidence = ["--evidence", lab.dir / name / "output/evidence"]
        report = tunic_json("verify", *trust, *evidence, check=False)
        assert (report["check"], report["claimed_cpu"]) == (
            "machine" if name == loser else None,
            cpu,
        )
    assert lab.cpus["old"] in tunic("policy", "show", lab.dir / "next.json", "--draft").stdout


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("allow = []", "none would count"),
        ('advisories = ["sa-00334"]', "such as INTEL-SA-00334"),
        ('deny = ["abc"]', "40 hexadecimal digits"),
        ("ban = []", "unknown field"),
    ],
)
def test_a_slip_in_the_terms_is_not_signed(lab, terms, words):
    done = sign(lab, machines(terms), check=False)
    assert done.returncode == 2 and words in done.stderr, done.stderr


def test_a_user_has_terms_of_their_own_and_heeds_the_signers(lab):
    relay, (old, new) = lab.relay.start(), lab.cpus.values()
    flawed = lab.dir / "flawed.json"
    lab.simulate("collateral", "--out", flawed, "--advisories", f"INTEL-SA-00615,{LVI}")

    def check(*options, collateral=lab.collateral):
        address = ["--relay", f"127.0.0.1:{relay.or_port}", "--collateral", collateral]
        follow = ["--follow", f"{lab.root}@{lab.dir / 'next.json'}"]
        return tunic_json("verify", *address, *follow, *options, check=False)["check"]

    sign(lab)
    assert (
        check()
        is check("--deny-machines", old)
        is check("--allow-machines", f"{old},{new}")
        is None
    )
    assert check("--deny-machines", new) == check("--allow-machines", old) == "machine"
    assert check(collateral=flawed) == "tcb-status"
    assert check("--accept-advisories", LVI, collateral=flawed) is None
    sign(lab, machines(f'allow = ["{old}"]'))
    assert check() == "machine" and check("--allow-machines", new) is None
    sign(lab, machines(f'deny = ["{new}"]'))
    assert check("--allow-machines", new) == "machine"


def test_a_signer_is_told_what_a_draft_loosens(lab, tmp_path):
    old, new = lab.cpus["old"], lab.cpus["new"]
    standby = lab.folder("standby")
    tunic("handover", lab.relay.dir, standby.dir, "--standby", "--cpu", lab.dir / "old.cpu")
    lab.follow(standby)

    def is_ready():
        tunic("status", "--textfile", "--state", tmp_path, standby.dir)
        return re.search(r"(?m)^tunic_standby_ready.* 1$", (tmp_path / "tunic.prom").read_text())

    assert is_ready()
    lab.sign(machines(f'allow = ["{new}"]\ndeny = ["{old}"]'))
    assert not is_ready()
    said = sign(lab, lambda it: re.sub(r"(?ms)^\[machines\].*?(?=^\[|\Z)", "", it)).stdout
    assert "The allow-list is gone" in said and f"{old} is no longer banned" in said
