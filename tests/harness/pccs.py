"""A local server that speaks Intel's API v4."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

API = "/sgx/certification/v4/"


class Pccs(HTTPServer):
    """Serves the entries of a bundle. `faults` holds answers to give first, by endpoint.

    `entries` is the standard TCB evaluation, and `later` has those that Intel has published since.
    `certificates` has a platform's PCK certificates by its name and their TCB level, as of the
    last refresh.
    """

    def __init__(self, address="127.0.0.1", lists_models=False):
        """Unlike a PCCS, Intel's service lists its models and serves evaluations by number."""
        super().__init__((address, 0), Handler)
        self.lists_models = lists_models
        self.url = f"http://{address}:{self.server_port}"
        self.entries, self.later, self.requests, self.faults = [], [], [], {}
        self.certificates, self.unknown_platform, self.is_down = {}, 404, False
        self.encode_root_crl = lambda der: der.hex().encode()

    def verify_request(self, *args):
        return not self.is_down

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def answer(self, endpoint, query):
        if self.faults.get(endpoint):
            return self.faults[endpoint].pop(0)
        if endpoint == "fmspcs" and self.lists_models:
            models = [{"fmspc": fmspc_of(it).upper(), "platform": "E5"} for it in self.entries]
            return 200, {}, json.dumps(models).encode()
        if endpoint == "pckcert":
            return self.certificate_for(query["qeid"], int(query["cpusvn"]))
        entries = self.later[-1] if query.get("update") == "early" and self.later else self.entries
        if self.lists_models and (number := int(query.get("tcbEvaluationDataNumber", 0))):
            if "update" in query or number < evaluation_of(entries):
                return 400 if "update" in query else 410, {}, b""
            entries = next((it for it in [entries, *self.later] if evaluation_of(it) == number), [])
        for entry in entries:
            pck_crl = bytes.fromhex(entry["pck_crl"])
            if endpoint == "rootcacrl":
                return 200, {}, self.encode_root_crl(bytes.fromhex(entry["root_ca_crl"]))
            if endpoint == "pckcrl" and f"PCK {query['ca'].title()} CA".encode() in pck_crl:
                chain = {"SGX-PCK-CRL-Issuer-Chain": quote(entry["pck_crl_issuer_chain"])}
                return 200, chain, pck_crl if query["encoding"] == "der" else b"PEM"
            if endpoint == "qe/identity":
                return signed(entry, "qe_identity", "enclaveIdentity", "SGX-Enclave-Identity")
            if endpoint == "tcb" and query["fmspc"].lower() == fmspc_of(entry):
                return signed(entry, "tcb_info", "tcbInfo", "TCB-Info")
        return 404, {}, b""

    def certificate_for(self, platform, level):
        """The best that it holds. In the modes REQ and OFFLINE, it answers a stranger with 461."""
        held = self.certificates.get(platform, {})
        if not (fitting := [it for it in held if it <= level]):
            return self.unknown_platform, {}, b""
        return 200, {}, held[max(fitting)].encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.requests.append(self.path)
        endpoint = url.path.removeprefix(API)
        status, headers, body = self.server.answer(endpoint, dict(parse_qsl(url.query)))
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def signed(entry, name, member, header):
    body = f'{{"{member}":{entry[name]},"signature":"{entry[name + "_signature"]}"}}'
    return 200, {f"{header}-Issuer-Chain": quote(entry[name + "_issuer_chain"])}, body.encode()


def evaluation_of(entries):
    return json.loads(entries[0]["tcb_info"])["tcbEvaluationDataNumber"]


def fmspc_of(entry):
    return json.loads(entry["tcb_info"])["fmspc"].lower()
