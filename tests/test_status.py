"""`tunic status` and the enclave's own metrics, on real nodes."""

import json
import os
import re
import signal
import socket
import time

import pytest
from harness.cells import Link
from harness.collection import HOSTILE
from harness.lab import listing, setting, withdrawing
from harness.monitoring import verdicts
from harness.processes import family
from harness.prometheus import exporter, promtool
from harness.tools import IMAGE, curl, free_port, tunic, wait_for


@pytest.fixture
def status(tmp_path):
    def run(*nodes, form="--json"):
        options = ["--state", tmp_path / "state", *filter(None, [form])]
        done = tunic("status", *options, *(node.dir for node in nodes), check=False, timeout=120)
        assert done.returncode < 2, done.stderr
        return json.loads(done.stdout) if form == "--json" else done.stdout

    return run


def alerts(report):
    """A relay without a network never joins one, which these tests are not about."""
    return {alert for alert, _ in verdicts(report)} - {"TunicNotRunning", "TunicCutOff"}


def change(node, edit):
    since = len(node.log)
    edit()
    node.wait_log("tunic: reloaded", since)


def test_a_relay_reports_at_once_how_the_policy_and_the_collateral_judge_it(lab, status):
    relay, ours, now = lab.node("relay").start(), lab.measure(IMAGE), int(time.time())
    (row,) = status(relay)["nodes"]
    assert (row["state"], row["attestation"], row["tcb_status"]) == ("up", "attested", "UpToDate")
    assert (row["identity"], row["measurement"]) == (relay.fingerprint, ours)
    assert {it["alert"] for it in row["problems"]} == {"TunicNotRunning", "TunicCutOff"}
    signing = re.search(r'certificate_expiry\S+"signing"} (\d+)', relay.metrics())
    assert 29 < (int(signing[1]) - now) / 86400 < 31

    change(relay, lambda: lab.sign(setting("out_of_date_until", now + 3600)))
    change(relay, lambda: lab.issue_collateral("--require-tcb-level", 6))
    assert alerts(status(relay)) == {"TunicTcbOutOfDate", "TunicTcbNotAccepted"}
    change(relay, lambda: lab.sign(setting("out_of_date_until", now - 1)))
    assert alerts(status(relay)) == {"TunicTcbOutOfDate", "TunicTcbNotAccepted", "TunicNotAttested"}
    assert 'tunic_attestation_info{verdict="tcb-status"} 1\n' in relay.metrics()

    change(relay, lambda: lab.issue_collateral("--require-tcb-level", 5))
    change(relay, lambda: lab.sign(lambda d: listing(ours, now + 3600)(withdrawing(ours)(d))))
    assert alerts(status(relay)) == {"TunicMeasurementExpiring"}
    change(relay, lambda: lab.sign(lambda d: listing("00" * 32)(withdrawing(ours)(d))))
    assert alerts(status(relay)) == {"TunicMeasurementNotInPolicy"}
    change(relay, lambda: lab.sign(lambda d: listing(ours)(setting("expires", now + 3600)(d))))
    assert alerts(status(relay)) == {"TunicPolicyExpiring"}

    # A file that the node has refused hides nothing.
    lab.policy.write_text("{}")
    relay.wait_log("runs on without this change")
    assert status(relay)["nodes"][0]["policy_expires"] == now + 3600


def test_a_node_that_hangs_or_has_stopped_is_down_and_is_judged_by_its_files(lab, status):
    relay, client = lab.node("relay").start(), lab.node("client", "client", ["SocksPort 0"]).start()
    assert "No problems" in status(client, form=None)
    for pid in family(relay.pid)[1:]:
        os.kill(pid, signal.SIGSTOP)
    assert "does not answer" in status(relay)["nodes"][0]["problems"][0]["detail"]

    client.stop()
    lab.simulate("revoke", "--cpu", client.dir / "cpu.json")
    lab.issue_collateral()
    table = status(client, form=None)
    assert re.search(r"client +client +DOWN +\w{8} +revoked \(SIMULATED\)", table)
    assert "CRITICAL  client: it is not running (TunicNodeDown)" in table

    file = client.dir / "output/status.json"
    if os.geteuid() == 0:
        os.chown(file, 65534, 65534)
        assert "holds no node" in status(client, form=None)
    file.unlink()
    os.mkfifo(file)
    assert "holds no node" in status(client, form=None)


def test_node_exporter_takes_the_textfile_with_text_as_text_and_no_secret_name(
    lab, status, tmp_path
):
    contact = "".join(f"\\x{byte:02x}" for byte in HOSTILE.encode())
    bridge = lab.node("bridge", "bridge", ["BridgeRelay 1", f'ContactInfo "{contact}"']).start()
    onion = lab.folder("onion")
    services = [f"HiddenServiceDir {name}\nHiddenServicePort 80" for name in ("shop", "blog")]
    port = [f"MetricsPort {onion.metrics_port}", "MetricsPortPolicy accept 127.0.0.1"]
    lab.node("onion", "onion", [*services, *port]).start()
    assert status(bridge, onion, form="--textfile") == ""

    with exporter(tmp_path / "state") as address:
        served = curl(f"http://{address}/metrics?collect%5B%5D=textfile", timeout=60).decode()
    assert "\nnode_textfile_scrape_error 0\n" in served
    assert f"contact={json.dumps(HOSTILE, ensure_ascii=False)}" in served
    assert 'node="onion",onion="blog"' in served and 'node="onion",onion="shop"' in served
    assert re.search(r'tunic_enclave_heap_bytes{node="bridge"} [1-9]', served)
    assert 'tunic_sgx_support{part="device"}' in served
    addresses = [name[:56] for name in onion.status["identity"]["onion_services"].values()]
    assert not [secret for secret in [bridge.fingerprint, *addresses] if secret in served]

    lines = (tmp_path / "state/tunic.prom").read_text().splitlines(keepends=True)
    promtool(
        "check", "metrics", input="".join(it for it in lines if re.match(r"(# \w+ )?tunic_", it))
    )


def test_merged_reports_show_which_identity_lacks_a_standby(lab, status, tmp_path):
    kept, alone, standby = lab.node("kept"), lab.node("alone"), lab.folder("standby")
    offer, parcel = tmp_path / "offer", tmp_path / "parcel"
    options = ["--role", "relay", *lab.new_node_options("standby")]
    tunic("handover", "offer", standby.dir, "--out", offer, *options)

    def missing(*hosts):
        files = [tmp_path / f"{n}.json" for n in range(len(hosts))]
        for file, nodes in zip(files, hosts, strict=True):
            file.write_text(json.dumps(status(*nodes)))
        merged = json.loads(tunic("status", "--json", "--merge", *files, check=False).stdout)
        found = set().union(*map(verdicts, merged["hosts"]))
        return {node for alert, node in found if alert == "TunicStandbyMissing"}

    assert missing([kept, alone], [standby]) == {"kept", "alone"}
    tunic("handover", "give", kept.dir, "--offer", offer, "--out", parcel)
    tunic("handover", "take", standby.dir, "--parcel", parcel)
    assert status(standby)["ok"]
    assert missing([kept, alone], [standby]) == {"alone"}
    assert missing([kept, standby], [alone]) == {"kept", "alone"}
    assert missing([kept, alone]) == set()

    lab.follow(standby)
    lab.sign(lambda draft: listing("00" * 32)(withdrawing(lab.measure(IMAGE))(draft)))
    assert missing([kept], [standby]) == {"kept"}


def test_a_relay_that_hibernates_is_well_and_says_so_also_after_a_restart(lab, status):
    relay = lab.node("relay", lines=["AccountingMax 2 KB"]).start()
    assert "\ntunic_hibernating 0\n" in relay.metrics()
    Link.open(relay.or_port)
    relay.wait_log("Bandwidth soft limit reached")

    def move_the_port():
        torrc, old = relay.dir / "torrc", relay.metrics_port
        relay.metrics_port = free_port()
        torrc.write_text(torrc.read_text().replace(f":{old}", f":{relay.metrics_port}"))
        relay.reload()
        wait_for(lambda: curl(f"http://127.0.0.1:{relay.metrics_port}/metrics"), "the new port")

    for step in (lambda: None, move_the_port, lambda: relay.stop() or relay.start()):
        step()
        wait_for(lambda: "\ntunic_hibernating 1\n" in relay.metrics(), "hibernation")
        table = status(relay, form=None)
        assert re.search(r"relay +relay +hibernating .* \d+/\d+M", table)
        assert "No problems" in table and "(TunicHibernating)" in table
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", relay.or_port))
    said = dict(line.rsplit(" ", 1) for line in relay.metrics().splitlines())
    assert (said["tunic_accounting_limit_bytes"], said["tunic_accounting_used_bytes"]) == (
        "2048",
        "0",
    )
    assert int(said["tunic_accounting_end_timestamp_seconds"]) > time.time()


def test_what_cannot_be_checked_is_an_error_that_names_the_cause(tmp_path):
    (tmp_path / "report").write_text("alpha | CHANGED | rc=0 >>\n{}")
    for args, cause in [
        ([tmp_path], "there is no node in"),
        (["--merge", tmp_path / "report"], "is not what `tunic status --json` prints"),
    ]:
        done = tunic("status", *args, check=False)
        assert done.returncode == 2 and cause in done.stderr


def test_it_warns_of_a_recovery_ahead_and_tells_the_bios_from_the_certificate(lab, status):
    relay, early = lab.node("relay"), lab.dir / "collateral-early.json"
    lab.simulate("collateral", "--out", early, "--require-tcb-level", 6)

    def after_an_update(level, *options):
        lab.simulate("set-tcb", "--cpu", relay.dir / "cpu.json", "--tcb-level", level, *options)
        relay.start()
        said = status(relay, form=None)
        relay.stop()
        return re.findall(r": ([^:]+) \((TunicTcb[RN]\w+)\)", said)

    assert after_an_update(5) == [("the BIOS is old", "TunicTcbRecoveryAhead")]
    lab.collateral.write_bytes(early.read_bytes())
    stale = [("the PCCS serves an old certificate", "TunicTcbNotAccepted")]
    assert after_an_update(6, "--keep-certificate") == stale
    assert after_an_update(6) == []
