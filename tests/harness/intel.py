"""Stand-ins for Intel's software: the files of its packages, and a PCCS with TLS."""

import ssl

from harness.hosts import call
from harness.pccs import Pccs
from harness.tools import ROOT

AESMD = {
    "/opt/intel/sgx-aesm-service/aesm/aesm_service": (ROOT / "tests/hosts/aesmd.py").read_text(),
    "/usr/lib/systemd/system/aesmd.service": """
[Service]
Type=notify
RuntimeDirectory=aesmd
ExecStart=/usr/bin/python3 /opt/intel/sgx-aesm-service/aesm/aesm_service
[Install]
WantedBy=multi-user.target
""",
}
QUOTE_PROVIDER = {"/usr/lib/x86_64-linux-gnu/libdcap_quoteprov.so.1": ""}
IDENTITY = ["qe_identity", "qe_identity_signature", "qe_identity_issuer_chain"]


def pccs_with_tls(address, folder):
    """A PCCS that knows the quoting enclave. Its `certificate` is self-signed, as is usual."""
    pccs = Pccs(address)
    pccs.entries = [{"pck_crl": ""} | dict.fromkeys(IDENTITY, "")]
    pccs.url = pccs.url.replace("http:", "https:")
    pccs.certificate, key = folder / "pccs.pem", folder / "pccs.key"
    new = ["-x509", "-newkey", "ed25519", "-nodes", "-keyout", key, "-out", pccs.certificate]
    call("openssl", "req", *new, "-subj", "/CN=pccs", "-addext", f"subjectAltName=IP:{address}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pccs.certificate, key)
    pccs.socket = context.wrap_socket(pccs.socket, server_side=True)
    return pccs
