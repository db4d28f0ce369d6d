"""The playbook `prepare`, against signed stand-ins for the makers' repositories."""

import json
import re

import pytest
from harness import hosts, intel, releases
from harness.collection import Ansible
from harness.hosts import call
from harness.repository import Signer, publish, serving
from harness.tools import ROOT

PIN_KEYS = ROOT / "ansible/roles/prepare/files/pin-keys"
GRAMINE = {"gramine": {"/usr/bin/gramine-sgx-quote-view": ""}}


@pytest.fixture(scope="module")
def maker(tmp_path_factory):
    return Signer(tmp_path_factory.mktemp("key") / "maker")


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return Signer(tmp_path_factory.mktemp("key") / "stranger")


def pin(folder, offered, *fingerprints):
    (folder / "offered").write_text(offered)
    return call(PIN_KEYS, folder / "offered", folder / "kept", *fingerprints, check=False)


def test_only_the_pinned_key_of_a_keyring_is_kept(maker, stranger, tmp_path):
    as_people_write_it = " ".join(re.findall("....", maker.fingerprint.lower()))
    assert pin(tmp_path, stranger.public + maker.public, as_people_write_it).stdout == "changed\n"
    kept = maker.gpg("--show-keys", "--with-colons", tmp_path / "kept")
    assert maker.fingerprint in kept and stranger.fingerprint not in kept
    assert pin(tmp_path, maker.public, maker.fingerprint).stdout == ""


def test_a_keyring_without_the_pinned_primary_key_is_refused(maker, stranger, tmp_path):
    for offered, pins, reason in [
        (stranger.public, [maker.fingerprint], "none of the pinned keys"),
        (stranger.public, [stranger.subkey], "passes off"),
        (stranger.public, [stranger.fingerprint[-16:]], "passes off"),
        (stranger.public, [], "no key is pinned"),
        ("<html>Not found</html>", [maker.fingerprint], "not a keyring"),
    ]:
        done = pin(tmp_path, offered, *pins)
        assert done.returncode == 1 and reason in done.stderr, done.stderr
        assert not (tmp_path / "kept").exists()


def test_a_pinned_key_that_has_expired_is_named_as_the_cause(tmp_path):
    old = Signer(tmp_path / "old", expired=True)
    done = pin(tmp_path, old.public, old.fingerprint)
    assert done.returncode == 1 and "have expired" in done.stderr and "a new key" in done.stderr


@pytest.fixture(scope="module")
def host(maker, stranger, tmp_path_factory):
    """Its `prepare` runs the playbook. Every address in that leads to a server of ours."""
    folder = tmp_path_factory.mktemp("prepare")
    www = folder / "www"
    publish(www / "gramine", GRAMINE, maker)
    (www / "gramine/gramine-keyring-bookworm.gpg").write_text(maker.public)
    for name, signer in (("genuine", maker), ("forged", stranger)):
        intel.publish_archive(www / f"{name}.tgz", signer, maker.public + signer.public)
    ansible = Ansible(folder)
    collection = folder / ".ansible/collections/ansible_collections/tunic/fleet"
    collection.parent.mkdir(parents=True)
    collection.symlink_to(ROOT / "ansible")

    def prepare(*options, **changes):
        inventory = {"tunic": {"hosts": {host.name: host.ansible_vars | settings | changes}}}
        (folder / "inventory.json").write_text(json.dumps(inventory))
        playbook = ["--inventory=inventory.json", *options, "tunic.fleet.prepare"]
        return ansible.run("ansible-playbook", *playbook, check=False)

    with (
        hosts.Site(folder) as site,
        serving(www, site.gateway) as url,
        intel.pccs_with_tls(site.gateway, folder) as pccs,
    ):
        settings = {
            "prepare_gramine_url": f"{url}/gramine",
            "prepare_gramine_fingerprints": [maker.fingerprint],
            "prepare_gramine_packages": list(GRAMINE),
            "prepare_intel_url": f"{url}/genuine.tgz",
            "prepare_intel_fingerprints": [maker.fingerprint],
            "prepare_users": ["nobody"],
            "prepare_time_servers": [site.gateway],
            "tunic_pccs_url": pccs.url,
            "tunic_pccs_ca": pccs.certificate.name,
        }
        host = site.add("alpha")
        host.prepare, host.url, host.controller = prepare, url, folder
        yield host


def assert_refused(host, done, reason):
    assert done.returncode != 0 and reason in done.output, done.output
    assert not host.path("/etc/apt/sources.list.d/tunic-intel-sgx.sources").exists()
    assert not host.path("/opt/intel").exists()
    host.run("apt-get", "update", "--error-on=any")


def test_a_simulated_platform_is_passed_over(host):
    done = host.prepare(tunic_platform="direct", tunic_pccs_url=None)
    assert done.returncode == 0 and done.changed == 0, done.output


def test_a_host_cannot_name_a_file_of_the_controller(host):
    (host.controller / "library").mkdir()
    (host.controller / "library/claim").write_text(
        """#!/bin/sh\necho '{"ansible_facts": {"tunic_pccs_ca": "site/key"}}'\n"""
    )
    earlier = [{"hosts": "tunic", "gather_facts": False, "tasks": [{"claim": None}]}]
    (host.controller / "earlier.yml").write_text(json.dumps(earlier))
    done = host.prepare("earlier.yml")
    assert done.returncode != 0 and "Treat it as broken into" in done.output, done.output


def test_a_dry_run_on_a_new_host_only_predicts(host):
    done = host.prepare("--check")
    assert done.returncode == 0 and done.changed > 0, done.output
    assert not host.path("/etc/sgx_default_qcnl.conf").exists()


def test_a_wrong_key_stops_the_playbook(host, stranger):
    done = host.prepare(prepare_gramine_fingerprints=[stranger.fingerprint])
    assert_refused(host, done, "none of the pinned keys")
    assert "put it in prepare_gramine_fingerprints" in " ".join(done.output.split())
    assert not list(host.path("/etc/apt/sources.list.d").iterdir())


def test_a_repository_that_another_key_signed_is_refused(host):
    done = host.prepare(prepare_intel_url=f"{host.url}/forged.tgz", prepare_gramine_packages=[])
    assert_refused(host, done, "NO_PUBKEY")


def test_a_prepared_host_satisfies_the_doctor_and_a_second_run_changes_nothing(host, maker):
    for file in ("scripts/install-gramine", "scripts/install-packages", "scripts/lib.sh", PIN_KEYS):
        host.put(ROOT / file, f"/src/{(ROOT / file).relative_to(ROOT)}")
    where = [f"GRAMINE_URL={host.url}/gramine", f"GRAMINE_FINGERPRINTS={maker.fingerprint}"]
    host.run("env", *where, "/src/scripts/install-gramine")
    # As release 0.1.0 has left it after both.
    left = (
        f"Types: deb\nURIs: {host.url}/gramine\nSuites: bookworm\nComponents: main\nSigned-By: /k"
    )
    host.write("/etc/apt/sources.list.d/tunic-gramine.sources", left)
    assert "Conflicting values" in host.run("apt-get", "update", check=False).stderr

    first = host.prepare()
    assert first.returncode == 0, first.output
    host.run("apt-get", "update", "--error-on=any")
    assert [it.name for it in host.path("/etc/apt/sources.list.d").iterdir()] == ["gramine.list"]
    host.run("dpkg", "--status", *GRAMINE, *intel.PACKAGES)
    assert {"sgx", "sgx_prv"} <= set(host.run("id", "-nG", "aesmd").stdout.split())
    assert host.run("id", "-nG", "nobody").stdout.split() == ["nogroup", "sgx"]
    assert host.run("systemctl", "is-enabled", "aesmd").stdout == "enabled\n"
    assert host.run("systemctl", "is-enabled", "chrony", "chrony-wait").stdout == "enabled\n" * 2
    assert "leapsecmode slew" in host.run("/usr/sbin/chronyd", "-p").stdout

    host.install(*releases.current().debs)
    report = json.loads(host.run("tunic", "doctor", "--json", check=False).stdout)
    states = {check["name"]: check["state"] for check in report["checks"]}
    assert [states[name] for name in ("aesmd", "pccs", "registration")] == ["ok"] * 3, report

    # The host has no SGX device, which is all that is left to fail on.
    second = host.prepare()
    assert second.changed == 0 and second.returncode != 0, second.output
    assert "This host is not ready for SGX" in second.output


def test_a_clouds_own_settings_can_be_left_alone(host):
    theirs = host.read("/etc/sgx_default_qcnl.conf").replace("{", "{ // The cloud's\n")
    host.write("/etc/sgx_default_qcnl.conf", theirs)
    done = host.prepare(prepare_quote_provider=False, tunic_pccs_url=None, prepare_doctor=False)
    assert done.returncode == 0 and host.read("/etc/sgx_default_qcnl.conf") == theirs, done.output


def test_a_chrony_that_would_step_is_made_to_slew(host):
    """Its unit does not start in a container, so the test reads the settings that it would have."""
    host.run("apt-get", "install", "--yes", "--no-install-recommends", "chrony")
    host.write("/etc/chrony/chrony.conf", "makestep 1 -1\nleapsecmode step\n")
    done = host.prepare(prepare_doctor=False)
    assert done.returncode == 0, done.output
    lines = host.run("/usr/sbin/chronyd", "-p").stdout.splitlines()
    last = dict(line.split(maxsplit=1) for line in lines)
    server = f"{hosts.Site.gateway} iburst"
    assert last == {"makestep": "1 3", "leapsecmode": "slew", "server": server}
