"""Faults on hosts under systemd. Status names each, and the cure in its runbook ends it.

The network is Debian's tor, as the public one would be. The steps are in order.
"""

import contextlib
import grp
import json
import os
import re
import signal
import socket
import time

import pytest
import yaml
from harness import hosts, plain_network, releases
from harness.fleet import GATEWAY, WEB_PORT, fleet_in, in_order  # noqa: F401
from harness.lab import listing
from harness.monitoring import wait_verdicts
from harness.prometheus import prober, prometheus, rules
from harness.tools import DEBIAN_TOR, ROOT, faketime, wait_for
from harness.web import NAME, Authority

ASSUMED = "AssumeReachable 1"
OR_PORT = 9001
# Counters move once a minute, and a rejected descriptor is sent again after one or two.
PATIENCE = 200


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with fleet_in(tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.tor_options.remove(ASSUMED)
        plain_network.start(fleet, more=lambda _: [ASSUMED, "AuthDirListBadExits 1"])
        fleet.accept_web(fleet.release)
        fleet.variables |= {"tunic_family": "", "tunic_options": {"NumCPUs": 1}}
        usual = {"standby": False, "options": {"AssumeReachable": 1}}
        fleet.relay = {"name": "relay", **usual}
        fleet.web = {"names": [NAME], "files": "/srv/site"}
        site = {"name": "site", "role": "web", "standby": False, "web": fleet.web}
        exit_ = {"name": "exit", "exit": True, "exit_policy": ["accept *:*"], **usual}
        fleet.add("alpha", {"tunic_instances": [fleet.relay]})
        fleet.add("beta", {"tunic_instances": [exit_, site]}).write("/srv/site/index.html", "")
        fleet.play("deploy")
        for host in fleet.hosts:
            wait_well(fleet, host)
        yield fleet


def status(fleet, host):
    """With a pause, because it is polled and each look is many processes."""
    time.sleep(0.5)
    return fleet.hosts[host].run("tunic", "status", check=False)


def wait_well(fleet, host):
    wait_for(
        lambda: not status(fleet, host).returncode, lambda: status(fleet, host).stdout, PATIENCE
    )


def wait_named(fleet, host, cause, alert, cure):
    """Status gives the cause with an alert, whose runbook has the cure that the test applies."""
    line = rf"(?m)^\w+ +{cause}.*\({alert}\)$"
    wait_for(
        lambda: re.search(line, status(fleet, host).stdout),
        lambda: f"{line} in:\n{status(fleet, host).stdout}",
        PATIENCE,
    )
    runbook = (ROOT / "docs/runbooks.md").read_text().split(f"### {alert}\n")[1].split("\n#")[0]
    assert cure in " ".join(runbook.split())


def rule_on(fleet, name=None, verdict=""):
    """Replaces the authority's list of bad relays."""
    authority = fleet.plain_authority
    line = f"!{verdict} {fleet.fingerprint(name)}\n" if name else ""
    (authority.dir / "data/approved-routers").write_text(line)
    os.kill(authority.pid, signal.SIGHUP)


def recommend(fleet, version):
    authority = fleet.plain_authority
    lines = (authority.dir / "torrc").read_text().splitlines()
    versions = ["VersioningAuthoritativeDirectory 1", f"RecommendedVersions {version}"]
    authority.write_torrc([line for line in lines if "Version" not in line] + versions)
    os.kill(authority.pid, signal.SIGHUP)


def firewall(fleet, action, version):
    rule = ["ipproto", socket.IPPROTO_TCP, "sport", OR_PORT, "blackhole"]
    fleet.hosts["alpha"].run("ip", f"-{version}", "rule", action, *rule)


@contextlib.contextmanager
def client(fleet, *lines):
    tor = fleet.outside(f"client{next(fleet.clients)}")
    tor.start(DEBIAN_TOR, [*fleet.tor_options, f"SocksPort {tor.socks_port}", *lines])
    yield tor
    tor.kill()


def test_a_bad_exit(fleet):
    rule_on(fleet, "exit", "badexit")
    wait_named(fleet, "beta", "exit: it has the BadExit flag", "TunicBadExit", "lift the flag")
    rule_on(fleet)
    wait_well(fleet, "beta")
    assert re.search(r"\ntunic_consensus_weight\S* \d+\n", collect(fleet, "beta"))


def collect(fleet, host):
    fleet.hosts[host].run("systemctl", "start", "tunic-status.service")
    return fleet.hosts[host].read("/var/lib/tunic-status/tunic.prom")


def test_an_obsolete_version(fleet):
    recommend(fleet, "0.9.0.1")
    cause = "relay: the authorities no longer recommend"
    wait_named(fleet, "alpha", cause, "TunicVersionObsolete", "*upgrade*")
    assert re.search(
        r"Tor \([\d.]+\) is .* 0\.9\.0\.1", fleet.hosts["alpha"].journal("tunic@relay")
    )
    recommend(fleet, re.search(r'tor_build_info\S*version="([\d.]+)', collect(fleet, "alpha"))[1])
    wait_well(fleet, "alpha")


def test_a_full_disk(fleet):
    alpha = fleet.hosts["alpha"]
    disk = os.statvfs(alpha.disk)
    size = (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (400 << 20)
    hosts.call(*alpha.outside, "mount", "-o", f"remount,size={size}", "/run")
    assert "No space" in alpha.sh("cat /dev/zero >/var/log/large", check=False).stderr
    wait_named(fleet, "alpha", "relay: its disk has room for only 0 MiB", "TunicDiskFull", "delete")
    alpha.run("rm", "/var/log/large")
    hosts.call(*alpha.outside, "mount", "-o", "remount,size=50%", "/run")
    wait_well(fleet, "alpha")


def test_a_certificate_that_lacks_a_name(fleet):
    ca, request = Authority(fleet.dir / "ca"), fleet.dir / "records/certificates/site.csr"

    def sign_and_deploy():
        request.with_suffix(".pem").write_bytes(ca.sign(request, days=20))
        fleet.play("deploy", "--limit", "beta")

    fleet.web["names"].append("new.example.org")
    sign_and_deploy()
    cause = "site: its web certificate lacks the name new.example.org"
    wait_named(fleet, "beta", cause, "TunicWebNameNotCertified", "`NAME.csr` signed")
    assert status(fleet, "beta").stdout.count("lacks the name") == 1
    sign_and_deploy()
    wait_well(fleet, "beta")


def test_exhausted_ports(fleet):
    beta = fleet.hosts["beta"]
    beta.allow_routing()
    collect(fleet, "beta")

    def streams(tor):
        """How many of 16 streams to one server are open at once."""
        request = b"\4\1" + WEB_PORT.to_bytes(2, "big") + socket.inet_aton(GATEWAY) + b"\0"
        with contextlib.ExitStack() as stack:
            for count in range(16):
                socks = stack.enter_context(socket.create_connection(("127.0.0.1", tor.socks_port)))
                socks.settimeout(20)
                socks.sendall(request)
                with contextlib.suppress(TimeoutError):
                    if socks.recv(8)[1:2] == b"Z":
                        continue
                return count
        return 16

    with client(fleet, f"ExitNodes {fleet.fingerprint('exit')}") as tor:
        wait_for(lambda: streams(tor) == 16, "streams", PATIENCE)
        beta.run("sysctl", "net.ipv4.ip_local_port_range=20000 20011")
        assert streams(tor) < 16
        cause = r"exit: \d+ connections found no free port"
        wait_named(fleet, "beta", cause, "TunicPortsExhausted", "ip_local_port_range")
    beta.run("sysctl", "net.ipv4.ip_local_port_range=15000 64000")
    # A client shuns an exit that has failed it.
    with client(fleet, f"ExitNodes {fleet.fingerprint('exit')}") as tor:
        wait_for(lambda: streams(tor) == 16, "streams", PATIENCE)
    # The alert lasts for as long as the collector remembers.
    beta.run("rm", "/var/lib/tunic-status/history.json")


def test_a_port_that_another_program_holds(fleet):
    alpha = fleet.hosts["alpha"]
    alpha.run("systemctl", "stop", "tunic@relay")
    alpha.run("systemd-run", "--unit=other", "python3", "-m", "http.server", OR_PORT)
    wait_for(lambda: alpha.run("ss", "-Hltn", f"sport = {OR_PORT}").stdout, "the other program")
    alpha.run("systemctl", "start", "tunic@relay", check=False)
    wait_for(lambda: "in use" in alpha.journal("tunic@relay"), "the cause in the journal")
    wait_named(
        fleet, "alpha", "relay: it is not running", "TunicNodeDown", "journal names the cause"
    )
    alpha.run("systemctl", "stop", "other")
    wait_well(fleet, "alpha")


def test_prometheus_gets_the_thresholds_that_status_gets_and_probes_from_outside(fleet):
    folder = fleet.dir / "monitoring"
    with prober(fleet.dir) as address:
        fleet.variables.update(
            monitoring_prometheus_hosts=["localhost"],
            monitoring_prometheus_dir=str(folder),
            monitoring_prometheus_group=grp.getgrgid(os.getgid()).gr_name,
            monitoring_prometheus_service="",
            monitoring_blackbox_exporter=address,
        )
        refusal = fleet.refusal("monitoring", monitoring_thresholds={"heap_share": 65})
        assert "Mend heap_share" in refusal
        fleet.play("monitoring", "--limit", "alpha", monitoring_thresholds={"heap_share": 0.00001})
        cause = r"relay: its heap of \d+ MiB nearly fills"
        wait_named(fleet, "alpha", cause, "TunicHeapNearlyFull", "MaxMemInQueues")
        written = rules(folder / "rules.yml")
        changed = [name for name, rule in rules().items() if rule["expr"] != written[name]["expr"]]
        assert changed == ["TunicHeapNearlyFull"]

        config = yaml.safe_load((folder / "prometheus.yml").read_text())
        config["rule_files"] = [folder / "rules.yml"]
        with prometheus(fleet.dir / "prometheus", config) as server:
            heap = {("TunicHeapNearlyFull", "relay")}
            wait_for(lambda: len(server.query("probe_success == 1")) == 2, "both probes")
            wait_verdicts(server.firing, heap)
            firewall(fleet, "add", 6)
            wait_verdicts(server.firing, heap | {("TunicOrPortUnreachable", "relay")})
            [alert] = server.query('ALERTS{alertname="TunicOrPortUnreachable"}')
            assert alert["metric"]["ip_version"] == "6"
            firewall(fleet, "del", 6)
            wait_verdicts(server.firing, heap)
    fleet.hosts["alpha"].run("rm", "/etc/tunic/thresholds.toml")


def test_an_orport_behind_a_firewall_on_either_ip_version(fleet):
    alpha, options = fleet.hosts["alpha"], "/etc/tunic/instances/relay/torrc"
    ports = {4: f"{alpha.address}:{OR_PORT}", 6: f"[{alpha.address6}]:{OR_PORT}"}
    for version in ports:
        firewall(fleet, "add", version)
    torrc = alpha.read(options)
    alpha.sh(f"sed -i /^AssumeReachable/d {options}; systemctl restart tunic@relay")
    for version, port in ports.items():
        cause = f"relay: no relay has reached its IPv{version} ORPort {re.escape(port)}"
        wait_named(fleet, "alpha", cause, "TunicOrPortUnreachable", "firewall")
        firewall(fleet, "del", version)
        # The few relays here all have a link from this one, and would send the test back over it.
        with client(fleet, "UseBridges 1", f"Bridge {port}"):
            gone = f"IPv{version} ORPort"
            wait_for(lambda gone=gone: gone not in status(fleet, "alpha").stdout, gone, PATIENCE)
    alpha.sh(f"cat >{options}", input=torrc)
    wait_well(fleet, "alpha")


def test_a_rejected_descriptor_which_also_stops_a_roll_at_the_first_host(fleet):
    fleet.next = releases.variant(fleet.dir, "0.1.0+next", complete=True)
    fleet.sign(listing(fleet.next.measurement()))
    fleet.accept_web(fleet.next)
    fleet.use(fleet.next)
    before = fleet.starts()
    rule_on(fleet, "relay", "reject")
    output = fleet.refusal("upgrade", tunic_urgent=True, tunic_health_timeout=30)
    assert "the authorities reject its descriptor (1 of 1)" in output
    assert "later hosts were not touched" in output
    assert all(fleet.starts()[name] == before[name] for name in ("exit", "site"))

    cause = "relay: authorities reject its descriptor"
    wait_named(fleet, "alpha", cause, "TunicDescriptorRejected", "tries again")
    rule_on(fleet)
    wait_well(fleet, "alpha")


def test_hibernation_which_is_no_outage_and_blocks_no_roll(fleet):
    fleet.use(fleet.release)
    fleet.relay["options"] = fleet.relay["options"] | {"AccountingMax": "2 KB"}
    fleet.play("deploy", "--limit", "alpha")
    wait_named(fleet, "alpha", "relay: it hibernates", "TunicHibernating", "AccountingMax")
    fleet.use(fleet.next)
    fleet.play("upgrade")
    assert {fleet.record(name)["release"] for name in ("relay", "exit")} == {fleet.next.version}
    report = fleet.hosts["alpha"].run("tunic", "status", "--json").stdout
    assert json.loads(report)["nodes"][0]["hibernating"]

    fleet.relay["options"]["AccountingMax"] = None
    fleet.play("deploy", "--limit", "alpha")
    wait_for(lambda: "hibernat" not in status(fleet, "alpha").stdout, "its waking", PATIENCE)


def test_a_clock_that_is_three_hours_behind(fleet):
    """The hosts share this machine's clock, so it is the authority's that is moved."""
    authority = fleet.plain_authority

    def restart(*environment):
        authority.kill()
        since, torrc = len(authority.log), authority.dir / "torrc"
        authority.spawn(
            ["env", *environment, DEBIAN_TOR, "--defaults-torrc", os.devnull, "-f", torrc]
        )
        authority.wait_log("Bootstrapped 0%", since)
        fleet.hosts["beta"].run("systemctl", "restart", "tunic@exit")

    restart(*(f"{name}={value}" for name, value in faketime("+10830").items()))
    wait_named(fleet, "beta", "exit: its clock is 10800 s behind", "TunicClockWrong", "chronyc")
    restart()
    gone = r'tunic_clock_skew_seconds{direction="behind",node="exit"} 0\n'
    wait_for(lambda: re.search(gone, collect(fleet, "beta")), "the right time", PATIENCE)
