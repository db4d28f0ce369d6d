"""A fleet on Debian 12 and 13, through Intel's calendar. The steps are in order.

Each host's relay runs on a SIMULATED CPU at the TCB level in /etc/tcb-level, as its BIOS would
set it, and with the certificate that the stand-in for aesmd gets from the stand-in for a PCCS.
"""

import json
import os
import re
import shutil

import pytest
from harness import hosts, intel, plain_network
from harness.fleet import GATEWAY, fleet_in, in_order  # noqa: F401
from harness.lab import setting
from harness.pccs import Pccs, evaluation_of
from harness.repository import Signer, serving
from harness.tools import ROOT, tunic, wait_for

# Runs before each start of a relay.
BOOT = """#!/usr/bin/python3
import glob, json, os, subprocess, sys
subprocess.run(["tunic", "pccs"])
cached = open(max(glob.glob("/var/opt/aesmd/.dcap-qcnl/*"), key=os.path.getmtime), "rb").read()
cpus = [json.load(open(file)) for file in glob.glob("/srv/cpus/*")]
for cpu in (it for it in cpus if it["pck_chain"].encode() in cached):
    cpu["cpu_svn"] = f"{int(open('/etc/tcb-level').read()):02x}" * 2 + "00" * 14
    json.dump(cpu, open(f"/var/lib/tunic/{sys.argv[1]}/cpu.json", "w"))
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    if not hosts.DEBIAN_13.exists():
        pytest.skip("the root of Debian 13 is not built: run `make test-intel`")
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "www").mkdir()
    with (
        fleet_in(folder) as fleet,
        serving(folder / "www", GATEWAY) as www,
        intel.pccs_with_tls(GATEWAY, folder) as fleet.pccs,
        Pccs(GATEWAY, lists_models=True) as fleet.intel,
    ):
        plain_network.start(fleet)
        fleet.intel.entries = fleet.pccs.entries
        fleet.maker, fleet.certificates = Signer(folder / "maker"), {}
        for suite in ("bookworm", "trixie"):
            intel.publish_archive(
                folder / f"www/{suite}.tgz", fleet.maker, fleet.maker.public, suite
            )
        fleet.variables |= {
            "tunic_pccs_url": fleet.pccs.url,
            "tunic_pccs_ca": fleet.pccs.certificate.name,
            "tunic_collateral_url": fleet.intel.url,
            "prepare_intel_url": www + "/{{ prepare_suite }}.tgz",
            "prepare_intel_fingerprints": [fleet.maker.fingerprint],
            "prepare_slew_clock": False,
            "prepare_doctor": False,
        }
        yield fleet


def bring_up(fleet, name, **options):
    host = fleet.add(name, **options)
    fleet.play("prepare", "--limit", name, tunic_platform="sgx")
    fleet.play("deploy")
    register(fleet, name)
    host.write("/etc/tcb-level", "5")
    host.write("/usr/local/bin/boot", BOOT, "755")
    unit = "[Service]\nExecStartPre=+/usr/local/bin/boot %i\n"
    host.write(f"/etc/systemd/system/tunic@{name}.service.d/boot.conf", unit)
    host.sh(f"systemctl daemon-reload; systemctl restart tunic@{name}")
    return host


def register(fleet, name):
    """Intel can certify the host's CPU at any level, and the PCCS learns of the present one."""
    host, cpu = fleet.hosts[name], fleet.dir / f"{name}.cpu"
    cpu.write_text(host.read(f"/var/lib/tunic/{name}/cpu.json"))
    for level in (5, 6):
        fleet.simulate("set-tcb", "--cpu", cpu, "--tcb-level", level)
        host.put(cpu, f"/srv/cpus/{level}")
        fleet.certificates.setdefault(name, {})[level] = json.loads(cpu.read_text())["pck_chain"]
    fleet.pccs.certificates[name] = {5: fleet.certificates[name][5]}


def status(host):
    return host.run("tunic", "status", check=False).stdout


def doctor(host):
    checks = json.loads(host.run("tunic", "doctor", "--json", check=False).stdout)["checks"]
    return next(f"{it['state']} {it['detail']} {it['fix']}" for it in checks if it["name"] == "tcb")


def collateral_of(host):
    host.run("systemctl", "start", "tunic-collateral")
    return json.loads(host.read("/var/lib/tunic-collateral/collateral.json"))


def firmware_work(fleet, script):
    (fleet.dir / "work.yml").write_text(json.dumps([{"ansible.builtin.shell": script}]))
    return {"tunic_maintain_tasks": "work.yml"}


def sign(fleet, edit):
    """Returns what the signer is told."""
    draft = fleet.dir / "draft"
    draft.write_text(edit(tunic("policy", "show", fleet.policy, "--draft").stdout))
    return tunic("policy", "sign", fleet.policy, "--draft", draft, "--key", fleet.key).stdout


def assert_runbook_says(alert, *cures):
    text = (ROOT / "docs/runbooks.md").read_text().split(f"### {alert}\n")[1].split("\n#")[0]
    assert all(cure in " ".join(text.split()) for cure in cures)


def test_a_fleet_of_one_host_gets_every_model_and_no_firmware_work(fleet):
    alpha = bring_up(fleet, "alpha")
    assert len(collateral_of(alpha)) == 2 * len(fleet.intel.entries)
    before = fleet.starts()
    assert "alpha has no standby" in fleet.refusal("maintain")
    assert fleet.starts() == before


def test_a_host_on_debian_13_runs_the_same_image(fleet):
    beta = bring_up(fleet, "beta", base=hosts.DEBIAN_13)
    assert "trixie" in beta.read("/etc/os-release")
    output = " ".join(fleet.play("verify").output.split())
    assert output.count(f"{fleet.release.measurement()[:16]} UpToDate born verified") == 2
    fleet.wait_listed(fleet.fingerprint("beta"))


def test_debian_13_serves_as_the_controller_with_its_own_ansible(fleet):
    beta, copy = fleet.hosts["beta"], fleet.hosts["beta"].path(str(fleet.dir))
    beta.run("apt-get", "install", "--yes", "--no-install-recommends", "ansible-core")
    fleet.write_inventory()
    for name in ("site", "records", "vendor", "dist", "packages"):
        shutil.copytree(fleet.dir / name, copy / name)
    for name in ("inventory.yml", "policy.json", fleet.pccs.certificate.name):
        shutil.copy(fleet.dir / name, copy)
    steps = f"""
        cd {fleet.dir}
        ansible-galaxy collection install dist/*.tar.gz
        ansible-playbook -i inventory.yml tunic.fleet.deploy \
            -e '{{"tunic_options": {{"BandwidthRate": "9 MB"}}}}'
    """
    assert beta.sh(steps).stdout.count("verified, SIMULATED") == 2
    assert "9 MB" in fleet.hosts["alpha"].read("/var/lib/tunic/alpha/current/input/torrc")
    beta.run("rm", "-r", fleet.dir)


def test_a_recovery_raises_an_alert_long_before_it_counts(fleet):
    early = intel.issue(fleet.vendor, "--require-tcb-level", 6)
    fleet.intel.later = fleet.pccs.later = [early]
    for host in fleet.hosts.values():
        assert evaluation_of(collateral_of(host)) == 1
        assert "the BIOS is old (TunicTcbRecoveryAhead)" in status(host)
        assert re.match("warning by Intel's newest .* the BIOS is old", doctor(host))
    assert_runbook_says("TunicTcbRecoveryAhead", "fleet.md#a-tcb-recovery")


def test_the_signer_sees_whom_it_would_shut_out_and_gives_them_time(fleet):
    # It is refreshed once a day.
    os.utime(fleet.dir / "records/collateral.json", (0, 0))
    fleet.play("verify")
    grace, demand = setting("out_of_date_until", "2100-01-01"), setting("min_tcb_evaluation", 2)
    said = sign(fleet, lambda draft: grace(demand(draft)))
    assert re.findall(r"Shuts out (\w+) on \w+ from 2100.*BIOS is old", said) == ["alpha", "beta"]
    fleet.intel.is_down = fleet.pccs.is_down = True
    assert "would shut out every node" in fleet.refusal("deploy")
    fleet.intel.is_down = fleet.pccs.is_down = False
    assert "OutOfDate born verified" in " ".join(fleet.play("deploy").output.split())
    assert all(evaluation_of(collateral_of(host)) == 2 for host in fleet.hosts.values())


def test_a_new_bios_is_not_enough_until_the_pccs_is_refreshed(fleet):
    fleet.play("maintain", **firmware_work(fleet, "echo 6 >/etc/tcb-level"))
    for host in fleet.hosts.values():
        assert "the PCCS serves an old certificate (TunicTcbNotAccepted)" in status(host)
        assert "an old certificate (SIMULATED) Run `pccsadmin.py refresh" in doctor(host)

    assert_runbook_says("TunicTcbNotAccepted", "pccsadmin.py refresh -f all", "tunic pccs --renew")
    fleet.pccs.certificates = {name: dict(held) for name, held in fleet.certificates.items()}
    for name, host in fleet.hosts.items():
        host.sh(f"tunic pccs --renew; systemctl restart tunic@{name}")
        # A standby has a simulated CPU of its own.
        for cpu in host.path("/var/lib/tunic").glob("*/cpu.json"):
            if cpu.parent.name != name:
                owner = cpu.stat()
                fleet.simulate("set-tcb", "--cpu", cpu, "--tcb-level", 6)
                os.chown(cpu, owner.st_uid, owner.st_gid)
    fleet.sign(lambda draft: re.sub("(?m)^out_of_date_until.*", "", draft))
    assert " ".join(fleet.play("deploy").output.split()).count("UpToDate born verified") == 2
    for host in fleet.hosts.values():
        assert "Tcb" not in status(host) and doctor(host).startswith("ok")


def test_without_the_pccs_a_host_reboots_and_relays_and_raises_an_alert(fleet):
    fleet.pccs.is_down, alpha = True, fleet.hosts["alpha"]
    alpha.reboot()
    wait_for(lambda: "(TunicPccsDown)" in status(alpha), lambda: status(alpha))
    assert evaluation_of(collateral_of(alpha)) == 2
    assert " ".join(fleet.play("deploy").output.split()).count("UpToDate born verified") == 2
    fleet.pccs.is_down = False
    alpha.run("systemctl", "start", "tunic-pccs")
    assert "Pccs" not in status(alpha)


def new_platform_keys(fleet, name):
    """A script that gives each of the host's folders a CPU that has never been seen."""
    host, cpu = fleet.hosts[name], fleet.new_cpu("reset", "--tcb-level", 6)
    host.put(cpu, "/srv/reset")
    return (
        "rm -f /etc/systemd/system/tunic@*.d/boot.conf; "
        "for cpu in /var/lib/tunic/*/cpu.json; do cat /srv/reset >$cpu; done"
    )


def test_a_host_that_comes_back_with_new_platform_keys_gets_its_identity_back(fleet):
    fingerprint, before = fleet.fingerprint("alpha"), fleet.starts()
    output = fleet.refusal("maintain", **firmware_work(fleet, new_platform_keys(fleet, "alpha")))
    assert "new platform keys, and cannot open alpha, the standby of beta" in output
    assert fleet.starts()["beta"] == before["beta"]
    assert "firmware work has replaced" in status(fleet.hosts["alpha"])
    output = fleet.refusal("maintain", "--limit", "beta")
    assert "beta has no current standby on alpha" in output
    assert "its standby of alpha may be the last copy" in output
    assert "run tunic.fleet.restore" in fleet.refusal("deploy")

    assert " ".join(fleet.play("restore").output.split()).count("UpToDate born verified") == 2
    assert fleet.fingerprint("alpha") == fingerprint
    assert list(fleet.hosts["alpha"].path("/var/lib/tunic/alpha").glob("lost-*/seal/record"))
    fleet.play("maintain", "--limit", "beta")


def test_a_standby_on_a_banned_machine_does_not_count(fleet):
    fleet.issue_collateral()
    banned = fleet.verify("--evidence", fleet.dir / "records/evidence/alpha.standby")["claimed_cpu"]
    said = sign(fleet, lambda draft: f'{draft}\n[machines]\ndeny = ["{banned}"]\n')
    assert "Shuts out the standby of alpha on beta" in said
    assert f"{banned} is banned" in fleet.refusal("maintain", "--limit", "alpha")
    fleet.sign(lambda draft: draft.replace(f'"{banned}"', ""))


def test_a_standby_on_the_same_machine_does_not_count(fleet):
    alpha, beta = fleet.hosts.values()
    beta.sh("rm -r /var/lib/tunic/alpha/*")
    beta.run(
        "tee", "/var/lib/tunic/alpha/cpu.json", input=alpha.read("/srv/reset"), user="_tunic-alpha"
    )
    fleet.play("deploy")
    assert "that is the same machine" in fleet.refusal("maintain", "--limit", "alpha")


def test_a_host_that_returns_after_a_restore_runs_no_second_copy(fleet):
    alpha, beta = fleet.hosts.values()
    fingerprint, inventory = fleet.fingerprint("beta"), fleet.inventory["tunic"]["hosts"]
    beta.stop()
    away = inventory.pop("beta")
    inventory["alpha"]["tunic_instances"] = [{"name": "alpha"}, {"name": "beta"}]
    fleet.play("restore")
    fleet.descriptor(fingerprint, having=f" {alpha.address} ")

    beta.start()
    wait_for(lambda: "was restored on another machine" in beta.journal("tunic@beta"), "its log")
    assert f" {alpha.address} " in fleet.descriptor(fingerprint).splitlines()[0]
    assert not beta.run("ss", "-Hltn", "sport = 9001").stdout
    inventory["beta"] = away | {"tunic_instances": []}
    fleet.play("deploy")
    assert "TunicNodeDown" not in status(beta) and fleet.record("beta")["standby_host"] == "beta"
