"""A web node's certificate from Pebble, through renewals and a restore. The steps are in order."""

import json
import socket
import ssl

import pytest
from harness.fleet import GATEWAY, fleet_in, in_order  # noqa: F401
from harness.monitoring import verdicts
from harness.pebble import FORBIDDEN, Pebble
from harness.tools import faketime, wait_for
from harness.web import NAME, Authority

NAMES = [NAME, f"www.{NAME}"]
SERVICE, TIMER = "tunic-acme@site.service", "tunic-acme@site.timer"
CLOCK = f"/run/systemd/system/{SERVICE}.d/clock.conf"
FAILING = ("TunicRenewalFailing", "site")


def add_host(fleet, name, instances):
    host = fleet.add(name, {"tunic_instances": instances})
    fleet.of(name)["tunic_public_address"] = host.address
    host.write("/srv/site/index.html", "")
    host.put(fleet.ca.certificate, "/usr/local/share/ca-certificates/pebble.crt")
    host.run("update-ca-certificates")
    return host


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with fleet_in(folder) as fleet, Pebble(folder / "pebble", GATEWAY) as fleet.ca:
        fleet.ca.start()
        fleet.accept_web(fleet.release)
        fleet.variables |= {"tunic_acme_email": f"ops@{NAME}", "tunic_acme_server": fleet.ca.url}
        fleet.web = {"names": [NAME], "files": "/srv/site"}
        fleet.instance = {"name": "site", "role": "web", "web": fleet.web}
        fleet.ca.point_names_at(add_host(fleet, "alpha", [fleet.instance]).address)
        add_host(fleet, "beta", [])
        yield fleet


def shown(fleet, host, name=NAME):
    """The serial number that a browser sees, which fails unless it can trust the chain."""
    context = ssl.create_default_context(cafile=fleet.ca.root)
    plain = socket.create_connection((fleet.hosts[host].address, 443), timeout=30)
    with context.wrap_socket(plain, server_hostname=name) as connection:
        return connection.getpeercert()["serialNumber"]


def alerts(host):
    return verdicts(json.loads(host.run("tunic", "status", "--json", check=False).stdout))


def let_the_timer_fire(host, days):
    """As it will in so many days. Only the renewal sees that time."""
    clock = faketime(f"+{days}d")
    host.put(clock["LD_PRELOAD"], "/srv/faketime.so")
    variables = f"LD_PRELOAD=/srv/faketime.so FAKETIME={clock['FAKETIME']}"
    host.write(CLOCK, f"[Service]\nEnvironment={variables}\n")
    at_once = "[Timer]\nOnActiveSec=1ms\nRandomizedDelaySec=0\nAccuracySec=1ms\n"
    host.write(f"/run/systemd/system/{TIMER}.d/now.conf", at_once)
    metrics = host.path("/var/lib/tunic-acme/instances/site/metrics.prom")
    before = metrics.stat().st_mtime_ns
    host.sh(f"systemctl daemon-reload; systemctl restart {TIMER}")
    wait_for(lambda: metrics.stat().st_mtime_ns != before, lambda: host.journal(SERVICE))
    host.sh(f"rm {CLOCK} /run/systemd/system/{TIMER}.d/*; systemctl daemon-reload")


def test_one_deploy_brings_a_trusted_certificate(fleet):
    fleet.play("deploy", "--check")
    output = fleet.play("deploy").output
    assert "got no certificate" not in output and "no chain yet" not in output
    assert shown(fleet, "alpha") and FAILING not in alerts(fleet.hosts["alpha"])
    assert fleet.play("deploy").changed == 0 and fleet.ca.issued == 1
    # certbot's options may hold a secret.
    assert "--server=" not in fleet.hosts["alpha"].run("journalctl").stdout


def test_the_timer_renews_it_when_a_third_of_its_life_is_left(fleet):
    alpha, first, starts = fleet.hosts["alpha"], shown(fleet, "alpha"), fleet.starts()
    let_the_timer_fire(alpha, 59)
    assert fleet.ca.issued == 1
    let_the_timer_fire(alpha, 61)
    wait_for(lambda: shown(fleet, "alpha") != first, "the new certificate")
    assert fleet.ca.issued == 2 and fleet.starts() == starts


def test_a_deploy_leaves_the_renewed_chain_and_keeps_a_copy(fleet):
    alpha, folder = fleet.hosts["alpha"], fleet.dir / "records/certificates"
    (folder / "site.pem").write_bytes(Authority(fleet.dir / "ca").sign(folder / "site.csr"))
    renewed, copy = shown(fleet, "alpha"), (folder / "site.acme.pem").read_text()
    fleet.play("deploy", "--limit", "alpha")
    assert shown(fleet, "alpha") == renewed and fleet.ca.issued == 2
    in_force = alpha.read("/var/lib/tunic/site/current/output/chain.pem")
    assert copy != (folder / "site.acme.pem").read_text() == in_force


def test_a_deploy_quotes_the_cas_refusal(fleet):
    before, fleet.web["names"] = shown(fleet, "alpha"), [NAME, FORBIDDEN]
    assert "acme:error:rejectedIdentifier" in fleet.play("deploy", "--limit", "alpha").output
    assert shown(fleet, "alpha") == before and FAILING in alerts(fleet.hosts["alpha"])
    fleet.web["names"] = [NAME]
    fleet.play("deploy", "--limit", "alpha")


def test_a_failure_raises_the_alert_until_the_operators_web_root_mends_it(fleet):
    alpha, before = fleet.hosts["alpha"], shown(fleet, "alpha")
    alpha.run("install", "-d", "-o", "www-data", "/srv/www")
    alpha.run("systemd-run", "python3", "-m", "http.server", "-b", "::", "-d", "/srv/www", "80")
    wait_for(lambda: alpha.sh("ss -Hltn sport 80").stdout, "the operator's server")
    let_the_timer_fire(alpha, 61)
    assert FAILING in alerts(alpha) and shown(fleet, "alpha") == before
    assert "port 80" in alpha.journal(SERVICE)

    fleet.instance["acme_webroot"], fleet.web["names"] = "/srv/www", NAMES
    fleet.play("deploy", "--limit", "alpha")
    assert shown(fleet, "alpha", NAMES[1]) != before and FAILING not in alerts(alpha)
    del fleet.instance["acme_webroot"]


def test_a_wildcard_is_proved_in_the_dns(fleet):
    record = r"{\"host\": \"_acme-challenge.$CERTBOT_DOMAIN.\", \"value\": \"$CERTBOT_VALIDATION\"}"
    hook = f'curl -sSf http://{fleet.ca.dns_control}/set-txt -d "{record}"'
    options = ["--manual", "--preferred-challenges=dns", f"--manual-auth-hook={hook}"]
    fleet.instance["acme_options"], fleet.web["names"] = options, [NAME, f"*.{NAME}"]
    fleet.play("deploy", "--limit", "alpha")
    assert shown(fleet, "alpha", f"any.{NAME}")
    fleet.web["names"] = NAMES
    del fleet.instance["acme_options"]


def test_a_restored_node_serves_the_last_chain_and_then_its_own(fleet):
    beta, last = fleet.hosts["beta"], shown(fleet, "alpha")
    fleet.hosts.pop("alpha").destroy()
    fleet.of("beta")["tunic_instances"] = [fleet.instance]
    del fleet.inventory["tunic"]["hosts"]["alpha"]
    # The name does not lead to the new host yet.
    fleet.ca.point_names_at("127.0.0.1")
    output = " ".join(fleet.play("restore").output.split())
    assert "got no certificate by ACME, and serves its earlier one" in output
    assert "connection refused" in output.lower()
    assert shown(fleet, "beta") == last and FAILING in alerts(beta)

    fleet.ca.point_names_at(beta.address)
    let_the_timer_fire(beta, 0)
    wait_for(lambda: shown(fleet, "beta") != last, "the new host's certificate")
    assert FAILING not in alerts(beta)


def test_turning_it_off_stops_the_timer_and_brings_no_old_chain_back(fleet):
    beta, last = fleet.hosts["beta"], shown(fleet, "beta")
    fleet.instance["acme_email"] = ""
    for _ in range(2):
        assert "keeps its last chain from ACME" in " ".join(fleet.play("deploy").output.split())
        assert shown(fleet, "beta") == last
    assert TIMER not in beta.run("systemctl", "list-timers", "--all").stdout


def test_a_removed_node_leaves_no_timer(fleet):
    beta = fleet.hosts["beta"]
    del fleet.instance["acme_email"]
    fleet.play("deploy")
    assert TIMER in beta.run("systemctl", "list-timers").stdout
    fleet.play("remove", tunic_remove="site")
    assert TIMER not in beta.run("systemctl", "list-timers", "--all").stdout
