"""`tunic verify` on quotes and RA-TLS certificates from real SGX hardware."""

import base64
import json
import ssl
import struct

import pytest
from harness.outside_tls import self_signed, serving
from harness.tools import ROOT

QUOTES = ROOT.parent / "shared/quotes"
INDEX = json.loads((QUOTES / "index.json").read_text()) if QUOTES.is_dir() else []
NO_QUOTES = pytest.mark.skip(reason="the third-party quotes in ../shared/quotes are not here")

SAMPLE_MRENCLAVE = "33d8736db756ed4997e04ba358d27833188f1932ff7b1d156904d3f560452fbb"
SAMPLE_STATUS = "ConfigurationAndSWHardeningNeeded"
SAMPLE_TIME = 1750334171
LEGACY_OID = "0.6.9.42.840.113741.1337.6"

# The index's reason, then the check and the words that a refusal for it has.
REASONS = {
    "debug enclave": ("debug", "debug enclave"),
    "a valid TDX quote": ("tee-type", "TDX"),
    "revocation list expired": ("collateral", "revocation list has expired"),
    "the quote carries no PCK": ("quote", "no PCK certificate chain"),
    "collateral in the retired": ("collateral", "retired TCB info v2"),
}


def cases(verdict):
    found = [pytest.param(case, id=case["name"]) for case in INDEX if case["verdict"] == verdict]
    return found or [pytest.param(None, marks=NO_QUOTES)]


def verify(tunic, quote, collateral, mrenclave, at, *more, flag="--quote"):
    arguments = [flag, quote, "--collateral", collateral, "--mrenclave", mrenclave, "--at", at]
    return tunic("verify", *map(str, arguments), *more, check=False)


def verify_case(tunic, case, *more, flag="--quote", subject=None):
    folder, mrenclave = QUOTES / case["name"], case["mrenclave"] or "00" * 32
    files = subject or folder / "quote.bin", folder / "collateral.json"
    result = verify(tunic, *files, mrenclave, case["at"], "--json", *more, flag=flag)
    return result.returncode, json.loads(result.stdout)


@pytest.fixture
def sample(tunic, tmp_path):
    """Verifies the quote that ships with dcap-qvl, which the build leaves in its output."""
    original = next(ROOT.glob("build/cargo/**/build/tunic-sample-*/out/sgx_quote"))

    def run(*more, change=bytes, mrenclave=SAMPLE_MRENCLAVE, at=SAMPLE_TIME):
        quote = tmp_path / "quote"
        quote.write_bytes(change(original.read_bytes()))
        collateral = original.with_name("sgx_quote_collateral.json")
        return verify(tunic, quote, collateral, mrenclave, at, *more)

    return run


@pytest.mark.parametrize("case", cases("accept"))
def test_genuine_quotes(tunic, case):
    status, report = verify_case(tunic, case, "--accept-tcb", f"UpToDate,{case['tcb_status']}")
    assert (status, report["ok"], report["simulated"]) == (0, True, False)
    assert report["mrenclave"] == case["mrenclave"]
    assert report["tcb_status"] == case["tcb_status"]
    assert report["advisories"] == case["advisories"]
    assert report["tcb_evaluation"] == case["tcb_eval_number"]

    by_default = case["tcb_status"] in ("UpToDate", "SWHardeningNeeded")
    status, report = verify_case(tunic, case)
    assert (status, report["check"]) == ((0, None) if by_default else (1, "tcb-status"))


@pytest.mark.parametrize("case", cases("refuse"))
def test_refused_quotes(tunic, case):
    [(check, words)] = [REASONS[start] for start in REASONS if case["why"].startswith(start)]
    status, report = verify_case(tunic, case)
    assert (status, report["check"]) == (1, check)
    assert words in report["detail"]


def test_the_sample_verifies_once_its_status_is_accepted(sample):
    refused = sample()
    assert refused.returncode == 1
    assert f"--accept-tcb {SAMPLE_STATUS}" in refused.stdout
    accepted = sample("--accept-tcb", SAMPLE_STATUS)
    assert accepted.returncode == 0
    assert "VERIFIED" in accepted.stdout and "SIMULATED" not in accepted.stdout


@pytest.mark.parametrize(
    ("check", "fault"),
    [
        ("quote", {"change": lambda q: q[:400] + bytes([q[400] ^ 1]) + q[401:]}),
        ("format", {"change": lambda q: q + b"\0"}),
        ("format", {"change": lambda q: b""}),
        ("measurement", {"mrenclave": "00" * 32}),
        ("collateral", {"at": SAMPLE_TIME + 60 * 86400}),
        ("collateral", {"at": SAMPLE_TIME - 86400}),
    ],
)
def test_a_refusal_names_its_check(sample, check, fault):
    result = sample("--accept-tcb", SAMPLE_STATUS, **fault)
    assert result.returncode == 1
    assert result.stdout.startswith(f"REFUSED {check}: ")


def open_enclave_report(quote):
    return struct.pack("<IIQ", 1, 2, len(quote)) + quote


@pytest.mark.parametrize(
    "form",
    [
        lambda quote: quote.hex().encode(),
        lambda quote: f"\ufeff0x{quote.hex().upper()}\r\n".encode(),
        lambda quote: quote.hex("\n", -30).encode(),
        base64.encodebytes,
        open_enclave_report,
        lambda quote: base64.b64encode(open_enclave_report(quote)),
    ],
)
def test_a_quote_verifies_in_each_usual_form(sample, form):
    assert sample("--accept-tcb", SAMPLE_STATUS, change=form).returncode == 0


@pytest.mark.parametrize(
    ("form", "words"),
    [
        (lambda quote: json.dumps({"quote": quote.hex()}).encode(), "holds no quote"),
        (lambda quote: quote.hex()[:-1].encode(), "holds no quote"),
        (lambda quote: quote.hex().encode("utf-16"), "UTF-16"),
    ],
)
def test_another_form_gets_no_verdict(sample, form, words):
    result = sample(change=form)
    assert result.returncode == 2 and words in result.stderr


def test_what_cannot_be_checked_exits_with_2(tunic, sample, tmp_path):
    missing = verify(tunic, tmp_path / "gone", tmp_path / "gone", SAMPLE_MRENCLAVE, 0)
    assert missing.returncode == 2 and "gone" in missing.stderr
    misspelt = sample("--accept-tcb", "Fine")
    assert misspelt.returncode == 2 and "UpToDate" in misspelt.stderr
    assert sample(mrenclave="abc").returncode == 2


@pytest.fixture
def gramine():
    """The entry and the certificate for a name in the index."""
    if not INDEX:
        pytest.skip(NO_QUOTES.kwargs["reason"])
    entries = {case["name"]: case for case in INDEX}
    return lambda name: (entries[name], QUOTES / name / "cert.pem")


def test_gramines_certificate_verifies_in_any_form(tunic, gramine, tmp_path):
    case, pem = gramine("gramine-ratls-konvera")
    der = tmp_path / "certificate.der"
    der.write_bytes(ssl.PEM_cert_to_DER_cert(pem.read_text()))
    raw = verify_case(tunic, case)
    assert raw[0] == 0
    for flag, file in [("--certificate", pem), ("--certificate", der), ("--quote", pem)]:
        assert verify_case(tunic, case, flag=flag, subject=file) == raw


@pytest.mark.parametrize(
    ("name", "change", "check"),
    [
        ("gramine-ratls-ccc", {}, "debug"),
        ("gramine-ratls-konvera", {"mrenclave": "00" * 32}, "measurement"),
        ("gramine-ratls-konvera", {"at": SAMPLE_TIME}, "collateral"),
    ],
)
def test_gramines_certificates_are_refused_as_their_quotes_are(tunic, gramine, name, change, check):
    case, pem = gramine(name)
    status, report = verify_case(tunic, case | change, flag="--certificate", subject=pem)
    assert (status, report["check"]) == (1, check)


def test_a_genuine_quote_does_not_vouch_for_another_key(tunic, tmp_path):
    quote = next(ROOT.glob("build/cargo/**/build/tunic-sample-*/out/sgx_quote"))
    terms = quote.with_name("sgx_quote_collateral.json"), SAMPLE_MRENCLAVE, SAMPLE_TIME

    def check(flag, subject):
        done = verify(tunic, subject, *terms, "--accept-tcb", SAMPLE_STATUS, "--json", flag=flag)
        assert done.returncode == 1, done.stderr
        return json.loads(done.stdout)["check"]

    copied = self_signed(tmp_path / "copied.pem", [(LEGACY_OID, quote.read_bytes())])
    for file, refusal in [(copied, "keys"), (self_signed(tmp_path / "plain.pem"), "no-evidence")]:
        assert check("--certificate", file) == refusal
        with serving(file) as address:
            assert check("--https", address) == refusal
    assert check("--certificate", quote) == "format"
