"""Signers publish, and operators and clients follow."""

import functools
import json
import re
import shutil
import time

import pytest
from harness.browsing import Browser, intel, site_of
from harness.lab import Lab, listing, setting
from harness.tools import IMAGE, tunic, tunic_json

OTHER = "ab" * 32


@pytest.fixture
def lab(tmp_path):
    return Lab.create(tmp_path / "lab", "native")


def record_of(lab, build):
    record = lab.dir / f"{build[:8]}.record"
    record.write_text(f"# A release.\ntunic-record 1\ncommit {'0' * 40}\nmrenclave {build}\n")
    return record


def failure(*args):
    done = tunic(*args, check=False)
    assert done.returncode == 2, done.stdout
    return done.stderr


def test_one_command_publishes_a_policy_with_the_record_of_each_build(lab):
    build, www = lab.measure(IMAGE), lab.dir / "www"
    publish = ["policy", "publish", lab.policy, "--to", www]
    assert "has no record" in failure(*publish)
    assert "does not accept" in failure(*publish, "--record", record_of(lab, OTHER))
    assert "is no record" in failure(*publish, "--record", lab.policy)
    assert "signer's key" in failure("policy", "publish", lab.policy, "--to", lab.dir)
    assert not www.exists()

    assert f"{lab.root}@" in tunic(*publish, "--record", record_of(lab, build)).stdout
    older = shutil.copy(lab.policy, lab.dir / "older.json")
    lab.sign(listing(OTHER))
    tunic(*publish, "--record", record_of(lab, OTHER))
    assert (www / "policy.json").read_bytes() == lab.policy.read_bytes()
    for it in (build, OTHER):
        assert (www / "records" / it).read_bytes() == record_of(lab, it).read_bytes()

    assert "followers would refuse" in failure("policy", "publish", older, "--to", www)
    unsigned = json.loads(lab.policy.read_text()) | {"signatures": {}}
    lab.policy.write_text(json.dumps(unsigned))
    assert "valid signatures" in failure(*publish)


def test_following_takes_no_lower_version_and_an_outage_changes_nothing(lab, tmp_path):
    www, copy, older = tmp_path / "www", tmp_path / "copy.json", lab.policy.read_bytes()
    lab.sign()
    tunic("policy", "publish", lab.policy, "--to", www, "--without-records")
    newest, published = lab.policy.read_bytes(), www / "policy.json"
    stranger = Lab.create(tmp_path / "stranger", "native")
    to_intel = functools.partial(re.sub, r"(?m)^simulated_root = .*", "")
    with site_of(www) as url:
        follow = ["policy", "follow", f"{lab.root}@{url}/policy.json", "--out", copy]
        assert [tunic_json(*follow)["changed"] for _ in range(2)] == [True, False]
        for served, status, words in [
            (older, 1, "older than version 3"),
            (stranger.policy.read_bytes(), 1, "policy-root"),
            (lab.sign(to_intel, out=tmp_path / "other.json").read_bytes(), 1, "attestation root"),
            (b"<html>Sign in to this network</html>", 1, "not a policy file"),
            (newest[:-100], 1, "not a policy file"),
            (bytes(1 << 20), 2, "limit"),
        ]:
            published.write_bytes(served)
            done = tunic(*follow, check=False)
            assert done.returncode == status and words in done.stdout + done.stderr
        published.unlink()
        assert "404" in failure(*follow)
    assert "left as it was" in failure(*follow)
    assert copy.read_bytes() == newest

    # Nor is a copy under another root replaced.
    assert "move it away" in failure(
        "policy", "follow", f"{stranger.root}@{stranger.policy}", "--out", copy
    )


def test_a_client_trusts_each_signers_builds_and_its_own_on_the_strictest_terms(lab, tmp_path):
    second, client = (
        Lab(tmp_path / "second", "native", tmp_path / "second/signer.key"),
        Browser(tmp_path / "c"),
    )
    tunic("policy", "init", second.dir, "--measurement", OTHER, "--simulated-vendor", lab.vendor)
    second.sign(setting("min_tcb_evaluation", 1))
    lab.sign(setting("out_of_date_until", int(time.time()) + 1000))
    trust = [f"--follow={it.root}@{it.policy}" for it in (lab, second)]
    with intel(lab) as service:
        client.set_up(
            [], *trust, "--record", record_of(lab, "cd" * 32), "--collateral-url", service.url
        )
    assert set(client.report("status")["builds"]) == {lab.measure(IMAGE), OTHER, "cd" * 32}
    terms = json.loads((client.dir / "builds.json").read_text())
    assert (terms["min_tcb_evaluation"], terms["out_of_date_until"]) == (1, None)
    assert client.dir.stat().st_mode & 0o077 == 0


def test_a_setup_that_fails_says_why_and_leaves_the_last_one(lab, tmp_path):
    client, follow = Browser(tmp_path / "client"), f"--follow={lab.root}@{lab.policy}"
    assert "tunic-client setup" in client.command("run", status=2).stderr
    (private := tmp_path / "private").write_text("EnableRemoteAttest 1\n")
    tunic("policy", "init", tmp_path / "real", "--measurement", OTHER)
    real = Lab(tmp_path / "real", "sgx", None)
    with intel(lab) as service:
        source = f"--collateral-url={service.url}"
        client.set_up(["# Mine."], follow, source)
        held = {
            name: (client.dir / name).read_bytes()
            for name in ("client.toml", "torrc", "builds.json")
        }
        for lines, options, status, words in [
            ([], [], 2, "no build is trusted"),
            ([], ["--follow", lab.policy], 2, "ROOT@ADDRESS"),
            ([], [f"--follow={OTHER}@{lab.policy}"], 1, "policy-root"),
            ([], [follow, f"--follow={real.root}@{real.policy}"], 2, "different attestation roots"),
            ([], [follow, "--accept-options", private], 2, "cannot be accepted"),
            ([], [follow, "--accept-options", lab.policy], 2, "unknown option"),
            ([], [follow, "--accept-tcb", "Revoked"], 2, "not Revoked"),
            (["Brigde 1"], [follow], 2, "Unknown option 'Brigde'"),
        ]:
            assert words in client.set_up(lines, source, *options, status=status).said.stderr
        service.lists_models = False
        new = Browser(tmp_path / "new")
        assert "the service lists none" in new.set_up([], source, follow, status=2).said.stderr
    assert held == {name: (client.dir / name).read_bytes() for name in held}


def test_a_service_that_stops_listing_a_model_cannot_take_it_from_a_client(lab, tmp_path):
    with intel(lab) as service:
        fetch = ["collateral", "--all", "--policy", lab.policy, "--url", service.url]
        for count in (4, 3):
            del service.entries[count:]
            entries = tunic_json(*fetch, "--out", tmp_path / "all.json")["entries"]
            assert len({entry["fmspc"] for entry in entries}) == 4
