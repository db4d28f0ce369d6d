"""A web node's settings, its certificate request, and the chain that a CA has signed."""

import hashlib
import re
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ..module_utils.system import FleetError, Json
from ..module_utils.text import toml
from .instances import Instance
from .settings import read_file
from .torrc import bracketed

Signed = x509.Certificate | x509.CertificateSigningRequest

CERTIFICATE = r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----"


def request_file(instance: Instance, settings: Json) -> Path:
    return Path(settings["web_certificates"], f"{instance.name}.csr")


def chain_file(instance: Instance, settings: Json) -> Path:
    return request_file(instance, settings).with_suffix(".pem")


def certificates_in(text: str) -> list[x509.Certificate]:
    """Each once, as the node takes them. Whatever else the text holds is left out."""
    blocks = re.findall(CERTIFICATE, text)
    return list(dict.fromkeys(x509.load_pem_x509_certificate(it.encode()) for it in blocks))


def pem_of(signed: Signed) -> str:
    return signed.public_bytes(Encoding.PEM).decode()


def text_of(chain: list[x509.Certificate]) -> str:
    return "".join(map(pem_of, chain))


def key_of(signed: Signed) -> str:
    """As evidence names it."""
    der = signed.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(der).hexdigest()


def chain_of(instance: Instance, settings: Json) -> list[x509.Certificate]:
    """The operator's chain, which is empty until a CA has signed."""
    file = chain_file(instance, settings)
    if not file.exists():
        return []
    try:
        if chain := certificates_in(read_file(f"the chain {file}", str(file))):
            return chain
    except ValueError:
        pass
    raise FleetError(f"{file} is not a chain of PEM certificates; save it again from the CA")


def require_chain_for(key: str | None, instance: Instance, settings: Json) -> None:
    chain = chain_of(instance, settings)
    if chain and key_of(chain[0]) != key:
        raise FleetError(
            f"{chain_file(instance, settings)} does not start with a certificate for the key of "
            f"{instance.name}; move it away, deploy, and have {instance.name}.csr signed"
        )


def require_request_for(key: str, instance: Instance, text: str | None) -> str:
    """The request comes through the host, which would like a CA to sign a key of its own."""
    try:
        request = x509.load_pem_x509_csr((text or "").encode())
        names = request.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, x509.ExtensionNotFound) as error:
        raise FleetError(f"the host gave no certificate request of {instance.name}") from error
    if key_of(request) != key or not request.is_signature_valid:
        raise FleetError(f"the host's certificate request is not from the key of {instance.name}")
    if {str(name.value).lower() for name in names} != {n.lower() for n in instance.web["names"]}:
        raise FleetError(f"the certificate request of {instance.name} is for other names")
    return pem_of(request)


def files_of(instance: Instance, chain: list[x509.Certificate]) -> dict[str, str | None]:
    own = dict(instance.web)
    port = own.pop("port")
    if instance.role == "web":
        own["listen"] = [f"{bracketed(address)}:{port}" for address in instance.addresses]
    # The host keeps a chain that the controller has lost.
    return {"web.toml": toml(own), **({"chain.pem": text_of(chain)} if chain else {})}
