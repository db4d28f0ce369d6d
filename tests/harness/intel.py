"""Stand-ins for Intel's software: the files of its packages, and a PCCS with TLS."""

import json
import ssl

from harness.hosts import call
from harness.pccs import Pccs
from harness.repository import publish
from harness.tools import ROOT, tunic

AESMD = {
    "/opt/intel/sgx-aesm-service/aesm/aesm_service": (ROOT / "tests/hosts/aesmd.py").read_text(),
    "/usr/lib/systemd/system/aesmd.service": """
[Unit]
StartLimitIntervalSec=0
[Service]
Type=notify
RuntimeDirectory=aesmd
ExecStartPre=mkdir -p /var/opt/aesmd
ExecStart=/usr/bin/python3 /opt/intel/sgx-aesm-service/aesm/aesm_service
[Install]
WantedBy=multi-user.target
""",
}
QUOTE_PROVIDER = {"/usr/lib/x86_64-linux-gnu/libdcap_quoteprov.so.1": ""}
PACKAGES = {
    "sgx-aesm-service": AESMD,
    "libsgx-dcap-default-qpl": QUOTE_PROVIDER,
    "libsgx-aesm-ecdsa-plugin": {},
    "libsgx-aesm-quote-ex-plugin": {},
    "sgx-pck-id-retrieval-tool": {},
}
CACHE = "/var/opt/aesmd/.dcap-qcnl"


def publish_archive(file, signer, keys, suite="bookworm"):
    """An archive like Intel's, with an apt repository that `signer` has signed, and `keys`."""
    repository = file.with_suffix(".tree") / "sgx_debian_local_repo"
    publish(repository, PACKAGES, signer, suite)
    (repository / "keys").mkdir()
    (repository / "keys/intel-sgx.key").write_text(keys)
    call("tar", "-czf", file, "-C", repository.parent, repository.name)


def issue(vendor, *options):
    """The entries of fresh collateral from a SIMULATED vendor."""
    tunic("simulate", "collateral", "--vendor", vendor, "--out", vendor / "issued", *options)
    return json.loads((vendor / "issued").read_text())


def pccs_with_tls(address, folder):
    """A PCCS of the vendor in `folder`, which knows alpha. Its `certificate` is self-signed."""
    pccs, vendor = Pccs(address), folder / "vendor"
    if not vendor.exists():
        tunic("simulate", "vendor", vendor)
    tunic("simulate", "cpu", "--vendor", vendor, "--out", vendor / "cpu")
    pccs.entries = issue(vendor)
    pccs.certificates["alpha"] = {5: json.loads((vendor / "cpu").read_text())["pck_chain"]}
    pccs.url = pccs.url.replace("http:", "https:")
    pccs.certificate, key = folder / "pccs.pem", folder / "pccs.key"
    new = ["-x509", "-newkey", "ed25519", "-nodes", "-keyout", key, "-out", pccs.certificate]
    call("openssl", "req", *new, "-subj", "/CN=pccs", "-addext", f"subjectAltName=IP:{address}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pccs.certificate, key)
    pccs.socket = context.wrap_socket(pccs.socket, server_side=True)
    return pccs
