"""A tls node from the playbooks, and Debian's nginx under its unit with the packaged drop-in.
The steps are in order."""

import json
import os
import re
import socket
import ssl

import pytest
from harness import releases
from harness.fleet import GATEWAY, fleet_in, in_order  # noqa: F401
from harness.hosts import call
from harness.libssl import Nginx, Squid
from harness.monitoring import verdicts
from harness.pebble import Pebble
from harness.tools import tunic_json, wait_for
from harness.web import NAME

OUTPUT = "/var/lib/tunic/site/current/output"
CONFIGURATION = f"""
pid /run/nginx.pid; user www-data; events {{}}
http {{ server {{
  listen 443 ssl;
  ssl_certificate {OUTPUT}/server.pem;
  ssl_certificate_key {OUTPUT}/key.pem;
  return 200 "$remote_addr";
}} }}
"""
# As nginx-common has it.
UNIT = """[Service]
Type=forking
PIDFile=/run/nginx.pid
ExecStart=/usr/sbin/nginx -g 'daemon on; master_process on;'
"""
SQUID_CONFIGURATION = f"""
https_port 8443 accel tls-cert={OUTPUT}/server.pem tls-key={OUTPUT}/key.pem
dns_nameservers 127.0.0.1
pinger_enable off
access_log none
cache_log /dev/null
mime_table /dev/null
icon_directory /
unlinkd_program /bin/false
logfile_daemon /bin/false
"""
SQUID_UNIT = """[Service]
Type=notify
Group=proxy
RuntimeDirectory=squid
NotifyAccess=all
ExecStart=/usr/sbin/squid --foreground -sYC
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with fleet_in(folder) as fleet, Pebble(folder / "pebble", GATEWAY) as fleet.ca:
        fleet.ca.start()
        measurement = fleet.release.measurement(image="image-tls")
        fleet.sign(lambda draft: f'{draft}\n[[programs.tls]]\nmeasurement = "{measurement}"\n')
        fleet.issue_collateral()
        fleet.instance = {"name": "site", "role": "tls", "web": {"names": [NAME]}}
        for name, instances in [("alpha", [fleet.instance]), ("beta", [])]:
            host = fleet.add(name, {"tunic_instances": instances})
            fleet.of(name)["tunic_public_address"] = host.address
            host.put(fleet.ca.certificate, "/usr/local/share/ca-certificates/pebble.crt")
            host.run("update-ca-certificates")
        fleet.ca.point_names_at(fleet.hosts["alpha"].address)
        yield fleet


def start_nginx(host):
    host.put(Nginx.program, "/usr/sbin/nginx")
    host.write("/etc/nginx/nginx.conf", CONFIGURATION)
    host.write("/etc/systemd/system/nginx.service", UNIT)
    host.sh("""
        chmod 755 /usr/sbin/nginx
        mkdir -p /var/log/nginx /var/lib/nginx /etc/systemd/system/nginx.service.d
        ln -s /usr/share/tunic/libssl/nginx.conf /etc/systemd/system/nginx.service.d/tunic.conf
        nginx -t && systemctl daemon-reload && systemctl start nginx
    """)


def is_trusted(fleet, host):
    context = ssl.create_default_context(cafile=fleet.ca.root)
    plain = socket.create_connection((fleet.hosts[host].address, 443), timeout=30)
    try:
        with context.wrap_socket(plain, server_hostname=NAME) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return connection.recv(1000).endswith(connection.getsockname()[0].encode())
    except ssl.SSLError:
        return False


def attested_key(fleet, host, port=443):
    trust = ["--policy", fleet.policy, "--root", fleet.root, "--collateral", fleet.collateral]
    return tunic_json("verify", *trust, "--https", f"{fleet.hosts[host].address}:{port}")["tls_key"]


def alerts(host):
    return verdicts(json.loads(host.run("tunic", "status", "--json", check=False).stdout))


def test_a_deploy_and_a_drop_in_put_nginxs_key_in_an_enclave(fleet):
    assert "no chain yet" in fleet.play("deploy").output
    start_nginx(fleet.hosts["alpha"])
    fleet.tls_key = attested_key(fleet, "alpha")
    assert not is_trusted(fleet, "alpha")


def test_acme_reaches_the_running_server(fleet):
    fleet.variables |= {"tunic_acme_email": f"ops@{NAME}", "tunic_acme_server": fleet.ca.url}
    assert "got no certificate" not in fleet.play("deploy").output
    assert is_trusted(fleet, "alpha") and fleet.play("deploy").changed == 0


def test_nginx_keeps_the_library_when_it_replaces_itself(fleet):
    alpha = fleet.hosts["alpha"]
    old = alpha.read("/run/nginx.pid").strip()
    alpha.sh(f"kill -USR2 {old}")
    wait_for(lambda: alpha.sh("cat /run/nginx.pid || true").stdout.strip() not in ("", old), "it")
    alpha.sh(f"kill -QUIT {old}; while [ -e /proc/{old} ]; do sleep 0.1; done")
    assert is_trusted(fleet, "alpha")


def test_squids_workers_get_the_library_under_its_drop_in(fleet):
    alpha = fleet.hosts["alpha"]
    alpha.put(Squid.program, "/usr/sbin/squid")
    for library in re.findall(r"=> (/\S+)", call("ldd", Squid.program).stdout):
        if alpha.run("test", "-e", library, check=False).returncode:
            alpha.put(os.path.realpath(library), library)
    alpha.write("/etc/squid/squid.conf", SQUID_CONFIGURATION)
    alpha.write("/etc/systemd/system/squid.service", SQUID_UNIT)
    alpha.sh("""
        chmod 755 /usr/sbin/squid; mkdir -p /etc/systemd/system/squid.service.d
        ln -s /usr/share/tunic/libssl/squid.conf /etc/systemd/system/squid.service.d/tunic.conf
        systemctl daemon-reload && systemctl start squid
    """)
    wait_for(lambda: alpha.sh("ss -Hltn sport 8443").stdout, lambda: alpha.journal("squid"))
    assert attested_key(fleet, "alpha", 8443) == fleet.tls_key
    assert alpha.sh("ps -C squid -o ruser=,euser=").stdout.split()[-2:] == ["proxy", "proxy"]


def test_a_node_that_is_down_raises_an_alert_and_comes_back(fleet):
    alpha, down = fleet.hosts["alpha"], ("TunicNodeDown", "site")
    assert down not in alerts(alpha)
    alpha.run("systemctl", "stop", "tunic@site")
    assert down in alerts(alpha) and not is_trusted(fleet, "alpha")
    alpha.run("systemctl", "start", "tunic@site")
    wait_for(lambda: is_trusted(fleet, "alpha"), "nginx to recover")


def test_an_upgrade_needs_nothing_of_the_running_server(fleet):
    release = releases.variant(fleet.dir, "0.2.0", with_tls=True)
    measurement = release.measurement(image="image-tls")
    fleet.sign(lambda draft: f'{draft}\n[[programs.tls]]\nmeasurement = "{measurement}"\n')
    fleet.use(release)
    fleet.play("upgrade")
    assert fleet.hosts["alpha"].sh("readlink /var/lib/tunic/site/current").stdout.strip() == "0.2.0"
    wait_for(lambda: is_trusted(fleet, "alpha"), "nginx to recover")
    assert attested_key(fleet, "alpha") == fleet.tls_key


def test_the_standby_takes_over_with_the_key_and_the_chain(fleet):
    fleet.hosts.pop("alpha").destroy()
    fleet.of("beta")["tunic_instances"] = [fleet.instance]
    del fleet.inventory["tunic"]["hosts"]["alpha"]
    fleet.ca.point_names_at(fleet.hosts["beta"].address)
    fleet.play("restore")
    start_nginx(fleet.hosts["beta"])
    assert is_trusted(fleet, "beta") and attested_key(fleet, "beta") == fleet.tls_key
