"""`tunic collateral` against a local server that speaks Intel's API v4."""

import base64
import json
import ssl
import struct
import subprocess
import time
from pathlib import Path

import pytest
from harness.lab import setting
from harness.pccs import API, Pccs, evaluation_of, fmspc_of
from harness.tools import ROOT, faketime

MODELS = [f"53494d00000{model}" for model in range(4)]
OUT = Path("collateral.json")


def models_held():
    return sorted({fmspc_of(entry) for entry in json.loads(OUT.read_text())})


def issue(tunic, *more, vendor="vendor"):
    tunic("simulate", "collateral", "--vendor", vendor, "--out", "issued", *more)
    return json.loads(Path("issued").read_text())


def evidence_item(tunic, model):
    """Evidence that names a CPU model and has no valid signature, as any stranger can make."""
    tunic("simulate", "cpu", "--vendor", "vendor", "--out", "cpu", "--model", str(model))
    chain = json.loads(Path("cpu").read_text())["pck_chain"].encode()
    signature = bytes(576) + struct.pack("<HHI", 0, 5, len(chain)) + chain
    raw = struct.pack("<HH428xI", 3, 2, len(signature)) + signature
    claims = {"program": "tor", "role": "relay", "origin": "imported"}
    claims = json.dumps(claims | {"policy_root": "00" * 32, "policy_version": 1}).encode()
    blob = b"TUNICEVD\0\1" + b"".join(struct.pack(">H", len(part)) + part for part in (claims, raw))
    body = base64.encodebytes(blob).decode()
    return f"tunic-evidence\n-----BEGIN TUNIC EVIDENCE-----\n{body}-----END TUNIC EVIDENCE-----\n"


@pytest.fixture
def pccs(tunic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tunic("simulate", "vendor", "vendor")
    tunic("policy", "init", "net", "--simulated-vendor", "vendor")
    with Pccs() as server:
        server.entries = issue(tunic)
        yield server


@pytest.fixture
def refresh(tunic, pccs):
    def run(*args, status=0, policy=("--policy", "net/policy.json")):
        result = tunic("collateral", "--url", pccs.url, *policy, *args, check=False)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture
def keeps_the_file(refresh):
    """Fetches a good bundle now; later expects a refresh to fail and leave it alone."""
    refresh("--fmspc", MODELS[0])

    def run(words, *args, **options):
        before = OUT.read_bytes()
        assert words in refresh(*args, status=2, **options).stderr
        assert OUT.read_bytes() == before

    return run


def test_several_models_under_both_cas_arrive_byte_for_byte(pccs, refresh):
    report = json.loads(refresh("--fmspc", f"{MODELS[0]},{MODELS[1].upper()}", "--json").stdout)
    assert report["simulated"]
    assert {(entry["fmspc"], entry["ca"]) for entry in report["entries"]} == {
        (model, ca) for model in MODELS[:2] for ca in ("platform", "processor")
    }
    assert pccs.entries[0] in json.loads(OUT.read_text())
    assert len(pccs.requests) == len(set(pccs.requests)) == 6


def test_a_refresh_covers_the_models_in_the_file(tunic, pccs, refresh):
    assert "--fmspc" in refresh(status=2).stderr
    refresh("--fmspc", MODELS[2])
    pccs.entries, pccs.url = issue(tunic, "--require-tcb-level", "6"), pccs.url + API
    assert "evaluation 2" in refresh("--early", "--fmspc", MODELS[3]).stdout
    assert models_held() == MODELS[2:]
    assert pccs.requests[-1].endswith("update=early")


def evaluations(file=OUT):
    return {evaluation_of([entry]) for entry in json.loads(file.read_text())}


def demand(tunic, evaluation):
    draft = tunic("policy", "show", "net/policy.json", "--draft").stdout
    Path("draft").write_text(setting("min_tcb_evaluation", evaluation)(draft))
    tunic("policy", "sign", "net/policy.json", "--draft", "draft", "--key", "net/signer.key")


@pytest.mark.parametrize(("is_intel", "fetched"), [(True, 2), (False, 3)])
def test_it_fetches_the_oldest_evaluation_that_the_policy_takes(
    tunic, pccs, refresh, keeps_the_file, is_intel, fetched
):
    pccs.lists_models = is_intel
    pccs.later = [issue(tunic, "--require-tcb-level", level) for level in "67"]
    refresh("--look-ahead")
    assert (evaluations(), evaluations(Path("collateral-early.json"))) == ({1}, {3})
    demand(tunic, 2)
    refresh()
    assert evaluations() == {fetched}
    demand(tunic, 4)
    keeps_the_file("demands TCB evaluation 4, and the service's newest is 3")


@pytest.mark.parametrize("is_intel", [True, False])
def test_one_early_fetch_breaks_no_later_one(tunic, pccs, refresh, is_intel):
    pccs.lists_models, pccs.later = is_intel, [issue(tunic, "--require-tcb-level", "6")]
    refresh("--early", "--fmspc", MODELS[0])
    refresh("--fmspc", MODELS[1])
    assert evaluations() == {2}
    pccs.entries, pccs.later = issue(tunic, "--require-tcb-level", "7"), []
    refresh()
    assert evaluations() == {3}


def test_every_model_is_the_default_and_a_forgotten_one_stays_until_it_expires(
    tunic, pccs, refresh, monkeypatch
):
    pccs.lists_models = True
    refresh()
    assert models_held() == MODELS
    pccs.entries[1]["tcb_info_signature"] = pccs.entries[0]["tcb_info_signature"]
    del pccs.entries[3]
    assert refresh().stdout.count("kept, until it expires") == 2
    assert models_held() == MODELS
    for name, value in faketime("+40d").items():
        monkeypatch.setenv(name, value)
    pccs.entries = issue(tunic)[:3]
    assert f"left out FMSPC {MODELS[3]}" in refresh().stdout
    assert models_held() == MODELS[:3]


def test_the_pccs_stands_in_when_the_first_service_fails(pccs, refresh, monkeypatch):
    with Pccs(lists_models=True) as intel:
        intel.entries = pccs.entries
        monkeypatch.setenv("TUNIC_PCCS_URL", pccs.url)
        pccs.url = intel.url
        refresh("--all")
        assert models_held() == MODELS and not pccs.requests
        intel.is_down = True
        assert "cannot get" in refresh("--all").stdout
        assert models_held() == MODELS and pccs.requests


def test_models_come_from_evidence_and_a_stranger_cannot_spoil_the_refresh(tunic, pccs, refresh):
    Path("evidence").write_text(evidence_item(tunic, 0))
    items = [evidence_item(tunic, 1), evidence_item(tunic, 3), "", "tunic-evidence\n"]
    Path("descriptors").write_text("".join(f"router a\n{item}" for item in items))
    del pccs.entries[3]
    result = refresh("--evidence", "evidence", "--descriptors", "descriptors")
    assert models_held() == MODELS[:2]
    assert f"left out FMSPC {MODELS[3]}" in result.stdout


def test_the_root_list_may_be_der_at_another_address(pccs, refresh):
    pccs.encode_root_crl = bytes
    refresh("--fmspc", MODELS[0], "--root-crl-url", f"{pccs.url}{API}rootcacrl?elsewhere=1")
    assert f"{API}rootcacrl" not in pccs.requests
    assert pccs.entries[0] in json.loads(OUT.read_text())


def test_a_rate_limit_is_waited_out(pccs, refresh):
    pccs.faults["tcb"] = [(429, {"Retry-After": 2}, b"")]
    started = time.monotonic()
    assert "again in 2 s" in refresh("--fmspc", MODELS[0]).stderr
    assert time.monotonic() - started >= 2
    assert models_held() == MODELS[:1]


@pytest.mark.parametrize(
    ("endpoint", "answers", "words"),
    [
        ("tcb", [(429, {"Retry-After": 3600}, b"")], "try again in 3600 s"),
        ("tcb", [(503, {"Retry-After": 0}, b"")] * 4, "HTTP 503, 4 times"),
        ("tcb", [(400, {"Error-Message": "bad fmspc"}, b"")], "HTTP 400 (bad fmspc)"),
        ("tcb", [(404, {}, b"")], f"does not know FMSPC {MODELS[0]}"),
        ("tcb", [(302, {"Location": API + "qe/identity"}, b"")], "HTTP 302"),
        ("tcb", [(200, {}, b"<html>")], "no TCB-Info-Issuer-Chain header"),
        ("pckcrl", [(404, {}, b"")], "no revocation list for the processor CA"),
        ("rootcacrl", [(404, {}, b"")], "--root-crl-url"),
        ("rootcacrl", [(200, {}, b"<html>")], "not a revocation list"),
        ("rootcacrl", [(200, {}, bytes(1 + (1 << 20)))], "limit"),
        ("qe/identity", [(404, {}, b"")], "API v4"),
    ],
)
def test_a_failure_keeps_the_old_file(pccs, keeps_the_file, endpoint, answers, words):
    pccs.faults[endpoint] = list(answers)
    keeps_the_file(words)


def test_forged_foreign_or_misplaced_documents_are_not_written(tunic, pccs, keeps_the_file):
    keeps_the_file("pass --policy", policy=())
    pccs.faults["tcb"] = [pccs.answer("tcb", {"fmspc": MODELS[1]})]
    keeps_the_file("another FMSPC")
    pccs.faults["rootcacrl"] = [(200, {}, bytes.fromhex(pccs.entries[0]["pck_crl"]))]
    keeps_the_file("signature fails")
    pccs.entries[0]["tcb_info"] = pccs.entries[0]["tcb_info"].replace("OutOfDate", "UpToDate")
    keeps_the_file("signature fails")
    keeps_the_file("limit is 64", "--fmspc", ",".join(f"{n:012x}" for n in range(65)))


def test_an_older_evaluation_does_not_replace_a_newer(tunic, pccs, refresh, keeps_the_file):
    old, pccs.entries = pccs.entries, issue(tunic, "--require-tcb-level", "6")
    refresh()
    pccs.entries = old
    keeps_the_file("evaluation 1, older than the file's 2")


def test_a_private_tls_certificate_must_be_named(pccs, refresh, keeps_the_file):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=pccs -addext"
    command = ["openssl", *request.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert", "key")
    pccs.socket = context.wrap_socket(pccs.socket, server_side=True)
    pccs.url = pccs.url.replace("http", "https")
    keeps_the_file("--tls-ca")
    keeps_the_file("not a file of PEM certificates", "--tls-ca", "key")
    subprocess.run([*command, "-keyout", "old-key", "-out", "old"], check=True, capture_output=True)
    keeps_the_file("--tls-ca", "--tls-ca", "old")
    both = f"# Ours\n{Path('old').read_text()}\n{Path('cert').read_text()}"
    Path("both").write_text("\ufeff" + both, newline="\r\n")
    assert "Wrote" in refresh("--tls-ca", "both").stdout


def test_intels_own_documents_are_taken_while_they_are_valid(pccs, refresh, monkeypatch):
    sample = next(ROOT.glob("build/cargo/**/tunic-sample-*/out/sgx_quote_collateral.json"))
    pccs.entries = [json.loads(sample.read_text())]
    arguments = ("--fmspc", fmspc_of(pccs.entries[0]))
    assert "expired at 2025-07-19" in refresh(*arguments, status=2, policy=()).stderr

    library = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None)
    if not library:
        pytest.skip("libfaketime is not installed, and Intel's sample has expired")
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("FAKETIME", "@2025-06-25 00:00:00")
    assert "SIMULATED" not in refresh(*arguments, policy=()).stdout
    assert json.loads(OUT.read_text()) == pccs.entries
