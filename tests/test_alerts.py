"""Each alert, under promtool and under `tunic status`, on the same made-up metrics."""

import contextlib
import fcntl
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import StreamRequestHandler, UnixStreamServer

import pytest
import yaml
from harness import background
from harness.lab import Lab
from harness.monitoring import verdicts
from harness.prometheus import RULES, promtool, rules
from harness.tools import ROOT, tunic
from harness.web import NEW_KEY, openssl

HOUR, DAY = 3600, 86400
MINUTES, CHANGE = 45, 20

# What a healthy relay's MetricsPort says. A counter's value is its rise in a minute, and a
# timestamp's is its distance from now.
RELAY = {
    'tor_relay_flag{type="Running"}': 1,
    'tor_relay_flag{type="Guard"}': 1,
    'tor_relay_flag{type="HSDir"}': 1,
    'tor_relay_flag{type="Exit"}': 0,
    'tor_relay_flag{type="Sybil"}': 0,
    "tor_relay_load_tcp_exhaustion_total": 0,
    "tor_relay_exit_dns_query_total": 32000,
    'tor_relay_exit_dns_error_total{reason="tor_timeout"}': 0,
    'tor_relay_exit_dns_error_total{reason="notexist"}': 3200,
    'tor_relay_load_onionskins_total{action="processed"}': 32000,
    'tor_relay_load_onionskins_total{action="dropped"}': 0,
    'tor_relay_load_oom_bytes_total{subsys="cell"}': 0,
    "tunic_connections_refused_total": 0,
    "tunic_enclave_heap_bytes": 2 << 30,
    "tunic_enclave_size_bytes": 4 << 30,
    "tunic_bootstrapped": 1,
    "tunic_hibernating": 0,
    "tunic_version_obsolete": 0,
    "tunic_descriptor_answers": 9,
    "tunic_descriptor_rejections": 0,
    'tunic_relay_flag{type="BadExit"}': 0,
    'tunic_clock_skew_seconds{direction="behind"}': 60,
    'tunic_orport_reachable{ip_version="4",orport="a:1"}': 1,
    'tunic_orport_reachable{ip_version="6",orport="b:1"}': 1,
    "tunic_tunnel_up": 1,
    "tunic_consensus_expiry_timestamp_seconds": -60,
    "tunic_hsdir_refused_total": 0,
    "tunic_hsdir_evictions_total": 0,
    'tunic_clock_tampering_total{source="rtc"}': 0,
    "tunic_clock_anchor_age_seconds": 3000,
    "tunic_clock_anchor_max_age_seconds": DAY,
    "tunic_attested": 1,
    'tunic_attestation_info{verdict="attested"}': 1,
    'tunic_tcb_info{status="SWHardeningNeeded"}': 1,
    "tunic_measurement_accepted": 1,
    'tunic_certificate_expiry_timestamp_seconds{type="signing"}': 23 * HOUR,
    "tunic_collateral_expiry_timestamp_seconds": 8 * DAY,
    "tunic_policy_expiry_timestamp_seconds": 15 * DAY,
}
# What the collectors and Prometheus add. The relay is on host a, and its standby on host b.
FLEET = {
    'up{instance="a"}': 1,
    'up{instance="b"}': 1,
    'tunic_status_timestamp_seconds{instance="a"}': -30,
    'tunic_status_timestamp_seconds{instance="b"}': -30,
    'tunic_sgx_support{instance="a",part="aesmd"}': 1,
    'tunic_sgx_support{instance="b",part="aesmd"}': 0,
    'tunic_standby_ready{instance="b",node="r",identity="X"}': 1,
    'tunic_standby_wanted{identity="X"}': 1,
    'tunic_node_info{role="relay",platform="sgx"}': 1,
    "tunic_node_up": 1,
    "tunic_node_disk_available_bytes": 300 << 20,
    'probe_success{orport="a:1"}': 1,
    "tunic_node_restarts_total": 0,
}
# What a forwarder and a gateway say.
ADMITTED = 'tunic_gateway_node_info{verdict="admitted"}'
SYNCED = 'tunic_gateway_sync_timestamp_seconds{instance="g"}'
CARRIERS = {"tunic_forwarder_up": 1, "tunic_forwarder_link_up": 1, ADMITTED: 1, SYNCED: -60}
GONE = None


@dataclass
class Case:
    """From a moment on, these series have other values. Exactly these alerts must then fire."""

    alerts: str
    change: dict
    before: dict = field(default_factory=dict)

    @property
    def expected(self):
        return sorted(f"Tunic{name}" for name in self.alerts.split())


def replacing(old, new):
    return {old: GONE, new: 1}


def failing(check):
    verdict = 'tunic_attestation_info{{verdict="{}"}}'.format
    return {"tunic_attested": 0, **replacing(verdict("attested"), verdict(check))}


TIMEOUTS = 'tor_relay_exit_dns_error_total{reason="tor_timeout"}'
DROPPED = 'tor_relay_load_onionskins_total{action="dropped"}'
CERTIFICATE = 'tunic_certificate_expiry_timestamp_seconds{type="signing"}'
TLS_CERTIFICATE = "tunic_web_certificate_expiry_timestamp_seconds"
RUNNING, GUARD = 'tor_relay_flag{type="Running"}', 'tor_relay_flag{type="Guard"}'
SGX_FLAG = 'tunic_relay_flag{type="SGX"}'
STANDBY = 'tunic_standby_ready{instance="b",node="r",identity="X"}'
SIX = 'tunic_orport_reachable{ip_version="6",orport="b:1"}'
TCB_NOW, TCB_AHEAD = (
    f'tunic_node_tcb_accepted{{evaluation="{it}"}}' for it in ("current", "early")
)
PCCS = 'tunic_sgx_pccs_up{instance="a"}'
CACHED = 'tunic_sgx_certificate_expiry_timestamp_seconds{instance="a"}'
OFF_THE_NETWORK = {RUNNING: 0, GUARD: 0, "tunic_bootstrapped": 0}

ON_THE_METRICS_PORT = {
    "healthy": Case("", {}),
    "not listed": Case("NotRunning", {RUNNING: 0, GUARD: 0}),
    "never connected": Case("CutOff", {"tunic_bootstrapped": 0}),
    "no new consensus": Case("CutOff", {"tunic_consensus_expiry_timestamp_seconds": -2 * HOUR}),
    "tunnel down": Case("TunnelDown", {"tunic_tunnel_up": 0}),
    "hibernating": Case("Hibernating", {"tunic_hibernating": 1, **OFF_THE_NETWORK}),
    "just woken": Case("", {"tunic_hibernating": 0}, OFF_THE_NETWORK | {"tunic_hibernating": 1}),
    "rejected": Case("DescriptorRejected", {"tunic_descriptor_rejections": 5}),
    "rejected by a few": Case("", {"tunic_descriptor_rejections": 4}),
    "bad exit": Case("BadExit", {'tunic_relay_flag{type="BadExit"}': 1}),
    "obsolete": Case("VersionObsolete", {"tunic_version_obsolete": 1}),
    "no ipv6": Case("OrPortUnreachable", {SIX: 0}),
    "clock wrong": Case("ClockWrong", {'tunic_clock_skew_seconds{direction="behind"}': 360}),
    "sybil": Case("SybilFlag", {'tor_relay_flag{type="Sybil"}': 1}),
    "guard lost": Case("FlagLost", {GUARD: 0}),
    "hsdir lost": Case("", {'tor_relay_flag{type="HSDir"}': 0}),
    "sgx flag lost": Case("FlagLost", {SGX_FLAG: 0}, {SGX_FLAG: 1}),
    "sgx flag never had": Case("", {}, {SGX_FLAG: 0}),
    "no free port": Case("PortsExhausted", {"tor_relay_load_tcp_exhaustion_total": 1}),
    "dns slow": Case("DnsTimeouts", {TIMEOUTS: 16000}),
    "dns a little slow": Case("", {TIMEOUTS: 448}),
    "one step on an idle exit": Case("", {TIMEOUTS: 1}, {"tor_relay_exit_dns_query_total": 1}),
    "overloaded": Case("OnionskinsDropped", {DROPPED: 16000}),
    "a little overloaded": Case("", {DROPPED: 144}),
    "heap full": Case("HeapNearlyFull", {"tunic_enclave_heap_bytes": 3 << 30}),
    "queues full": Case("OutOfMemory", {'tor_relay_load_oom_bytes_total{subsys="cell"}': 1 << 20}),
    "too many callers": Case("OutOfMemory", {"tunic_connections_refused_total": 160}),
    "lookups flood in": Case("LookupsRefused", {"tunic_hsdir_refused_total": 160}),
    "uploads flood in": Case("DescriptorsEvicted", {"tunic_hsdir_evictions_total": 160}),
    "one step of refusals": Case("", {"tunic_hsdir_refused_total": 1}),
    "rtc set": Case("ClockTampered", {'tunic_clock_tampering_total{source="rtc"}': 1}),
    "no time server": Case("ClockLapsing", {"tunic_clock_anchor_age_seconds": 15 * HOUR}),
    "renewal late": Case("CertificateNotRenewed", {CERTIFICATE: 19 * HOUR}),
    "renewal failed": Case("CertificateNotRenewed CertificateExpiring", {CERTIFICATE: 5 * HOUR}),
    "tls certificate old": Case("WebCertificateExpiring", {TLS_CERTIFICATE: 9 * DAY}),
    "acme fails": Case("RenewalFailing", {"tunic_acme_ok": 0}),
    "acme timer dead": Case("RenewalFailing", {"tunic_acme_timestamp_seconds": -7 * HOUR}),
    "acme works": Case("", {"tunic_acme_ok": 1, "tunic_acme_timestamp_seconds": -2 * HOUR}),
    "back end dead": Case("BackEndDown", {"tunic_web_back_end_up": 0}),
    "back end alive": Case("", {"tunic_web_back_end_up": 1}),
    "tls certificate fresh": Case("", {TLS_CERTIFICATE: 11 * DAY}),
    "build not listed": Case(
        "MeasurementNotInPolicy", {"tunic_measurement_accepted": 0, **failing("measurement")}
    ),
    "build withdrawn soon": Case(
        "MeasurementExpiring", {"tunic_measurement_expiry_timestamp_seconds": 6 * DAY}
    ),
    "build withdrawn later": Case("", {"tunic_measurement_expiry_timestamp_seconds": 8 * DAY}),
    "revoked": Case("NotAttested", failing("revoked")),
    "tcb in grace": Case(
        "TcbOutOfDate",
        replacing(
            'tunic_tcb_info{status="SWHardeningNeeded"}',
            'tunic_tcb_info{status="OutOfDateConfigurationNeeded"}',
        ),
    ),
    "collateral old": Case(
        "CollateralExpiring", {"tunic_collateral_expiry_timestamp_seconds": 6 * DAY}
    ),
    "policy old": Case("PolicyExpiring", {"tunic_policy_expiry_timestamp_seconds": 13 * DAY}),
    "policy expired": Case(
        "PolicyExpiring NotAttested",
        {"tunic_policy_expiry_timestamp_seconds": -60, **failing("policy-expired")},
    ),
}
ELSEWHERE = {
    "old bios": Case("TcbNotAccepted", {TCB_NOW: 0, TCB_AHEAD: 0}),
    "recovery ahead": Case("TcbRecoveryAhead", {TCB_NOW: 1, TCB_AHEAD: 0}),
    "pccs down": Case("PccsDown", {PCCS: 0, CACHED: 80 * DAY}),
    "pccs long down": Case("PccsDown PckCacheExpiring", {PCCS: 0, CACHED: 6 * DAY}),
    "a cloud's short cache": Case("", {PCCS: 1, CACHED: DAY}),
    "node down": Case("NodeDown", {"tunic_node_up": 0}),
    "host down": Case("HostDown", {name: GONE for name in RELAY | FLEET if '"b"' not in name}),
    "no hosts": Case("NoHosts", dict.fromkeys(RELAY | FLEET, GONE)),
    "collector stuck": Case(
        "CollectorStale", {'tunic_status_timestamp_seconds{instance="a"}': -200}
    ),
    "no textfile": Case("CollectorStale", {'tunic_status_timestamp_seconds{instance="a"}': GONE}),
    "disk full": Case("DiskFull", {"tunic_node_disk_available_bytes": 200 << 20}),
    "name lacking": Case("WebNameNotCertified", {'tunic_node_name_certified{web_name="a"}': 0}),
    "probe fails": Case("OrPortUnreachable", {'probe_success{orport="a:1"}': 0}),
    "probe of a former port fails": Case("", {'probe_success{orport="a:2"}': 0}),
    "clients lost": Case("CannotRestart", {"tunic_onion_can_restart": 0}),
    "transport down": Case("TransportDown", {"tunic_node_transport_up": 0}),
    "idle client": Case(
        "",
        {"tunic_consensus_expiry_timestamp_seconds": -2 * HOUR},
        replacing('tunic_node_info{role="relay",platform="sgx"}', 'tunic_node_info{role="client"}'),
    ),
    "restart loop": Case("RestartLoop", {"tunic_node_restarts_total": 6}),
    "no aesmd": Case("SgxUnavailable", {'tunic_sgx_support{instance="a",part="aesmd"}': 0}),
    "bridge": Case(
        "",
        {RUNNING: 0},
        replacing('tunic_node_info{role="relay",platform="sgx"}', 'tunic_node_info{role="bridge"}'),
    ),
    "standby gone": Case("StandbyMissing", {STANDBY: GONE}),
    "standby of a withdrawn build": Case("StandbyMissing", {STANDBY: 0}),
    "standby of another": Case("StandbyMissing", replacing(STANDBY, STANDBY.replace("X", "Y"))),
    "standby beside it": Case("StandbyMissing", replacing(STANDBY, STANDBY.replace('"b"', '"a"'))),
    "standby unwanted": Case("", {STANDBY: GONE, 'tunic_standby_wanted{identity="X"}': 0}),
    "one host": Case("", {name: GONE for name in FLEET if '"b"' in name}),
    "one host and a gateway": Case(
        "",
        {name: GONE for name in FLEET if '"b"' in name},
        {'up{instance="g"}': 1, 'tunic_status_timestamp_seconds{instance="g"}': -30, SYNCED: -60},
    ),
}
AT_THE_CARRIERS = {
    name: Case(alerts, change, CARRIERS)
    for name, alerts, change in [
        ("all carried", "", {}),
        ("no link", "ForwarderDown", {"tunic_forwarder_link_up": 0}),
        (
            "forwarder down",
            "ForwarderDown",
            {"tunic_forwarder_up": 0, "tunic_forwarder_link_up": GONE},
        ),
        ("refused", "NotAdmitted", replacing(ADMITTED, ADMITTED.replace("admitted", "refused"))),
        ("gateway stuck", "GatewayStale", {SYNCED: -400}),
    ]
}
ELSEWHERE["host down"].change['up{instance="a"}'] = 0
CASES = ON_THE_METRICS_PORT | ELSEWHERE | AT_THE_CARRIERS


def series(case):
    """promtool's input: a value for each minute, with the change at minute CHANGE."""
    before = RELAY | FLEET | case.before
    after = before | case.change
    for name in after:
        metric, _, labels = name.rstrip("}").partition("{")
        where = "" if "instance=" in labels else 'instance="a",node="r"'
        values, total = [], 0
        for minute in range(MINUTES + 1):
            value = (before if minute < CHANGE else after).get(name)
            if value is GONE:
                value = "stale" if minute == CHANGE else "_"
            elif metric.endswith("_total"):
                value = total = total + value
            elif metric.endswith("_timestamp_seconds"):
                value += 60 * minute
            values.append(str(value))
        labels = ",".join(filter(None, ['job="tunic"', where, labels]))
        yield {"series": f"{metric}{{{labels}}}", "values": " ".join(values)}


def firing_at(minute, names):
    samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names]
    query = 'count by (alertname) (ALERTS{job="tunic",alertstate="firing"})'
    return {"expr": query, "eval_time": f"{minute}m", "exp_samples": samples}


def run_promtool(folder, case, **checks):
    test = {"interval": "1m", "input_series": list(series(case)), **checks}
    file = folder / "test.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    promtool("test", "rules", file)


def test_every_rule_has_a_case():
    assert {name for case in CASES.values() for name in case.expected} == set(rules())


@pytest.mark.parametrize("name", CASES)
def test_the_rules_wait_and_then_fire_for_this_alone(tmp_path, name):
    at_first = ["TunicHibernating"] * (name == "just woken")
    checks = [
        firing_at(CHANGE - bool(at_first), at_first),
        firing_at(MINUTES, CASES[name].expected),
    ]
    run_promtool(tmp_path, CASES[name], promql_expr_test=checks)


def test_an_alert_says_what_and_where(tmp_path):
    alert = {
        "exp_labels": {"job": "tunic", "severity": "warning", "instance": "a", "node": "r"},
        "exp_annotations": {
            "summary": "50% of the DNS queries of r on a time out",
            "runbook_url": "runbooks.md#tunicdnstimeouts",
        },
    }
    check = {"eval_time": f"{MINUTES}m", "alertname": "TunicDnsTimeouts", "exp_alerts": [alert]}
    run_promtool(tmp_path, CASES["dns slow"], alert_rule_test=[check])


class MetricsPort(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.text.encode())

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def pretender(tmp_path_factory):
    """A relay's folder whose lock and MetricsPort are the test's."""
    node = Lab.create(tmp_path_factory.mktemp("alerts") / "lab", "native").node("r")
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(background.serving(HTTPServer(("127.0.0.1", 0), MetricsPort)))
        (node.dir / "input/torrc").write_text(f'MetricsPort "{server.server_port}"\n')
        fcntl.flock(stack.enter_context((node.dir / "lock").open()), fcntl.LOCK_EX)
        yield node, server


def text_of(values, minutes=0):
    def line(name, value):
        if re.search("_total($|{)", name):
            value *= minutes
        return f"{name} {value + int(time.time()) * ('_timestamp_' in name)}\n"

    return "".join(line(*pair) for pair in values.items() if pair[1] is not GONE)


def assert_as_the_rules(problems, case):
    found = sorted((problem["alert"], problem["severity"]) for problem in problems)
    assert found == [(name, rules()[name]["labels"]["severity"]) for name in case.expected]


@pytest.mark.parametrize("name", ON_THE_METRICS_PORT)
def test_status_reaches_the_same_verdicts(pretender, tmp_path, name):
    (node, server), case = pretender, CASES[name]
    server.text = text_of(RELAY | case.before)
    tunic("status", "--textfile", "--state", tmp_path, node.dir)
    server.text = text_of(RELAY | case.before | case.change, 15)
    done = tunic("status", "--json", "--state", tmp_path, node.dir, check=False)
    (row,) = json.loads(done.stdout)["nodes"]
    assert_as_the_rules(row["problems"], case)
    assert done.returncode == bool(set(case.expected) - {"TunicHibernating"})


def test_status_takes_the_operators_thresholds(pretender, tmp_path):
    (node, server), file = pretender, tmp_path / "thresholds.toml"
    server.text = text_of(RELAY)

    def status(text):
        file.write_text(text)
        return tunic("status", "--state", tmp_path, "--thresholds", file, node.dir, check=False)

    assert re.search(r" 2048/4096M .*No problems", status("").stdout, re.S)
    said = status(f"\ufeffheap_share = 0.4\r\ndisk_free_bytes = {1 << 60}\r\n").stdout
    assert re.findall(r"\((Tunic\w+)\)", said) == ["TunicDiskFull", "TunicHeapNearlyFull"]
    for text, cause in [
        ("heap = 1", "the names are"),
        ("heap_share = 65", "from 0 to 1"),
        ("restarts = -1", "a whole number"),
        ("policy_seconds = '14d'", "a whole number"),
    ]:
        done = status(text)
        assert done.returncode == 2 and cause in done.stderr and str(file) in done.stderr


def test_status_matches_a_certificates_names_as_a_browser_does(pretender, tmp_path):
    node, server = pretender
    server.text = text_of(RELAY)
    covered = ["a.example.org", "other.example", "192.0.2.1", "2001:db8::1"]
    lacking = ["192.0.2.2", "a.b.example.org", "example.org"]
    settings, chain = node.dir / "input/web.toml", node.dir / "output/chain.pem"
    settings.write_text(f"names = {covered + lacking}\nfiles = 'www'")
    names = "subjectAltName=DNS:*.example.org,DNS:Other.Example,IP:192.0.2.1,IP:2001:db8::1"
    files = ["-keyout", tmp_path / "key", "-out", chain]
    openssl("req", "-x509", *NEW_KEY, "-subj", "/CN=example.org", "-addext", names, *files)
    said = tunic("status", "--state", tmp_path, node.dir, check=False).stdout
    settings.unlink()
    assert re.findall(r"lacks the name (\S+)", said) == lacking


def test_the_manual_lists_each_threshold():
    defaults = json.loads((ROOT / "ansible/roles/monitoring/files/thresholds.json").read_text())
    listed = re.findall(r"(?m)^\| `(\w+)` \| ([\d.]+) ", (ROOT / "docs/monitoring.md").read_text())
    assert {(name, str(value)) for name, value in defaults.items()} <= set(listed)


class Forwarder(StreamRequestHandler):
    def handle(self):
        if self.rfile.readline() == b"metrics\n":
            self.wfile.write(self.server.text.encode())


@pytest.mark.parametrize("name", AT_THE_CARRIERS)
def test_status_judges_forwarder_and_gateway_as_the_rules_do(pretender, tmp_path, name):
    (node, metrics_port), case = pretender, CASES[name]
    metrics_port.text = "tunic_attested 1\n"
    values = case.before | case.change
    (tmp_path / "gateway").write_text(text_of(values))
    options = ["--forwarder", tmp_path / "socket", "--gateway", tmp_path / "gateway"]
    with contextlib.ExitStack() as stack:
        if values["tunic_forwarder_up"]:
            server = stack.enter_context(UnixStreamServer(str(tmp_path / "socket"), Forwarder))
            server.text = text_of(values)
            threading.Thread(target=server.handle_request, daemon=True).start()
        done = tunic("status", "--json", "--state", tmp_path, *options, node.dir, check=False)
    assert_as_the_rules(json.loads(done.stdout)["problems"], case)


def test_status_judges_restarts_the_collector_and_sgx(pretender, tmp_path):
    (node, server), now = pretender, int(time.time())
    server.text = "tunic_attested 1\n"

    def status(restarts, age=0):
        """`restarts` has the counter's value at each age in seconds."""
        past = {"counters": {"restarts": [[now - t, n] for t, n in restarts.items()]}, "flags": {}}
        history = {"collected_at": now - age, "nodes": {"r": past}}
        (tmp_path / "history.json").write_text(json.dumps(history))
        done = tunic("status", "--json", "--state", tmp_path, node.dir, check=False)
        report = json.loads(done.stdout)
        return {alert for alert, _ in verdicts(report)}, report["sgx"]

    assert status({2000: 0, 600: 7, 30: 9})[0] == set()
    assert status({600: 7, 300: 9, 30: 1})[0] == {"TunicRestartLoop"}
    assert status({}, age=200)[0] == {"TunicCollectorStale"}
    (node.dir / "output/status.json").write_text(json.dumps(node.status | {"platform": "sgx"}))
    found, sgx = status({})
    assert found == (set() if all(sgx.values()) else {"TunicSgxUnavailable"})
