"""The Debian packages as files, and on a host that has nothing else of ours."""

import dataclasses
import json
import os
import re
import shutil
import subprocess

import pytest
from harness import hosts, releases
from harness.tools import DEBIAN_TOR, HAS_GRAMINE, ROOT


@pytest.fixture(scope="module")
def release():
    return releases.current()


def contents(deb):
    return dict(
        line.split()[::-1]
        for line in hosts.call("dpkg-deb", "-I", deb, "md5sums").stdout.splitlines()
    )


def test_the_same_inputs_give_the_same_bytes(release, tmp_path):
    moved = tmp_path / "elsewhere"
    for part in ("bin", "image", "image-web", "image-tls", "share"):
        shutil.copytree(release.tree / part, moved / part, copy_function=shutil.copy)
    dated = os.environ | {"SOURCE_DATE_EPOCH": "1750000000"}
    first = dataclasses.replace(release, folder=tmp_path / "first").build(env=dated)
    second = dataclasses.replace(release, folder=tmp_path / "second", tree=moved)
    second.build(env=dated | {"TZ": "Asia/Tokyo"}, umask=0o077, cwd=tmp_path)
    for one, other in zip(
        *([*it.debs, it.forwarder, it.client] for it in (first, second)), strict=True
    ):
        assert one.read_bytes() == other.read_bytes(), one.name


def test_a_release_keeps_to_paths_of_its_own(release):
    assert all(release.version in path for path in contents(release.package))


def test_only_the_forwarder_brings_dpdk(release):
    for deb in (*release.debs, release.forwarder, release.client):
        needs = hosts.call("dpkg-deb", "--field", deb, "Depends").stdout
        assert ("librte-" in needs) == (deb == release.forwarder), needs


def test_the_client_needs_no_other_package_of_ours_and_holds_no_gramine(release):
    needs = hosts.call("dpkg-deb", "--field", release.client, "Depends").stdout
    assert "libssl" in needs and not re.search("tunic|gramine|sgx", needs)
    assert not [path for path in contents(release.client) if re.search("gramine|manifest", path)]


def test_nodes_and_the_client_get_tors_geoip_data_outside_the_image(release):
    for deb, home in [
        (release.package, f"tunic/{release.version}"),
        (release.client, "tunic-client"),
    ]:
        found = {path for path in contents(deb) if "geoip" in path}
        assert found == {f"usr/lib/{home}/share/geoip", f"usr/lib/{home}/share/geoip6"}


def test_a_version_that_cannot_name_a_package_is_refused(tmp_path):
    command = [ROOT / "packaging/build-debs", ROOT / "build", tmp_path, "1.0-rc/1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "cannot be part of a package's name" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def host(release, tmp_path_factory):
    """It has neither Gramine nor another tor."""
    with hosts.Site(tmp_path_factory.mktemp("package")) as site:
        host = site.add("alpha")
        host.run("dpkg", "--purge", "tor")
        host.install(*release.debs)
        yield host


def test_the_installed_image_has_the_measurements_of_the_build(host, tunic):
    installed = host.run("tunic", "measure", "--json").stdout
    assert json.loads(installed) == json.loads(tunic("measure", "--json").stdout)
    assert bool(json.loads(installed)["mrenclave"]) == HAS_GRAMINE


@pytest.mark.skipif(not HAS_GRAMINE, reason="only Gramine signs")
def test_each_installed_image_pins_the_stack_that_it_holds(host):
    pins = host.run("find", "/usr", "-path", "*/stack/sgx.pin").stdout.split()
    assert len(pins) == 2
    for pin in pins:
        signature = pin.replace("sgx.pin", "stack.sig")
        mrenclave = host.run("od", "-An", "-vtx1", "-j960", "-N32", signature).stdout
        assert host.run("cat", pin).stdout.strip() == "".join(mrenclave.split())


def test_each_command_has_a_man_page_and_is_completed(host):
    commands = host.run("tunic", "--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    names = {line.split()[0] for line in commands.splitlines()} - {"help"}
    assert {"demo", "doctor", "run"} <= names
    for name in names:
        assert host.path(f"/usr/share/man/man1/tunic-{name}.1.gz").exists()
    assert "\\-\\-user" in host.run("zcat", "/usr/share/man/man1/tunic-doctor.1.gz").stdout

    complete = """
        . /usr/share/bash-completion/completions/tunic
        COMP_WORDS=(tunic doc) COMP_CWORD=1
        _tunic tunic doc tunic
        echo "${COMPREPLY[@]}"
    """
    assert host.run("bash", "-c", complete).stdout == "doctor\n"


def test_systemd_finds_no_fault_in_the_units_and_rates_them_hardened(host):
    units = host.run("dpkg", "--listfiles", "tunic").stdout.splitlines()
    units = [unit for unit in units if unit.endswith((".service", ".timer"))]
    assert host.run("systemd-analyze", "verify", "--man=no", *units).stderr == ""
    for page in re.findall(r"\bfile:(/\S+)", host.run("cat", *units).stdout):
        assert host.path(page).exists(), page
    for unit in ("tunic@any.service", "tunic-collateral.service", "tunic-gateway.service"):
        host.run("systemd-analyze", "security", "--threshold=25", unit)


def test_an_ordinary_user_runs_the_demo(host):
    host.run("useradd", "--create-home", "guest")
    report = json.loads(host.run("tunic", "demo", "--json", user="guest", timeout=600).stdout)
    assert report["platform"] == ("direct" if HAS_GRAMINE else "native")
    assert len(report["checks"]) >= 10 and all(check["ok"] for check in report["checks"])


def test_that_user_browses_over_attested_hops_with_the_packages(host, release):
    """The demo's client is the release's. The package's own then joins such a network too."""
    host.install(release.client)
    for program in DEBIAN_TOR.parent.glob("tor*"):
        host.put(program, f"/usr/bin/{program.name}")
    host.sh("chmod 755 /usr/bin/tor*")

    def run(*command):
        return json.loads(host.run(*command, "--json", user="guest", timeout=600).stdout)

    checks = run("tunic", "demo", "--public", "--platform", "native")["checks"]
    assert [it["ok"] for it in checks if it["name"] == "public_attested_hops"] == [True]

    net = run("tunic", "testnet", "up", "--public", "--platform", "native")
    server = f"http://127.0.0.1:{net['web_port']}"
    host.write("/tmp/torrc", "\n".join(net["tor_options"]))
    signers = f"{net['root']}@{server}/published/policy.json"
    run(
        "tunic-client",
        "setup",
        "--follow",
        signers,
        "--collateral-url",
        server,
        "--torrc",
        "/tmp/torrc",
    )
    browse = f"""
        tunic-client run >/dev/null 2>&1 &
        curl -sf --retry 30 --retry-all-errors --retry-delay 1 -x socks5h://127.0.0.1:9250 {server}/
        tunic-client circuits
        kill $!
    """
    said = host.run("sh", "-ec", browse, user="guest").stdout
    assert "came through a private Tor network" in said and "attested, on CPU" in said
    assert host.path("/usr/share/man/man1/tunic-client-setup.1.gz").exists()
