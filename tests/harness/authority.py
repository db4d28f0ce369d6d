"""A directory authority's keys in the test's hands, to sign what no honest authority would."""

import base64
import copy
import hashlib
import re
import subprocess
import time

from harness.tools import DEBIAN_TOR


def make_keys(folder):
    """Returns the authority's v3ident."""
    gencert = [DEBIAN_TOR.with_name("tor-gencert"), "--create-identity-key", "--passphrase-fd", "0"]
    subprocess.run(gencert, cwd=folder, input=b"\n", check=True, capture_output=True)
    return re.search(r"fingerprint (\w+)", (folder / "authority_certificate").read_text())[1]


def signed(consensus, v3ident, key_file):
    def openssl(*arguments, **options):
        return subprocess.run(["openssl", *arguments], check=True, capture_output=True, **options)

    body = "".join(consensus.partition("\ndirectory-signature ")[:2])
    digest = hashlib.sha256(body.encode()).digest()
    signature = openssl("pkeyutl", "-sign", "-inkey", key_file, input=digest).stdout
    key = openssl("rsa", "-in", key_file, "-RSAPublicKey_out", "-outform", "DER").stdout
    return (
        f"{body}sha256 {v3ident} {hashlib.sha1(key).hexdigest().upper()}\n"
        f"-----BEGIN SIGNATURE-----\n{base64.encodebytes(signature).decode()}"
        "-----END SIGNATURE-----\n"
    )


def with_consensus(net, client_name, edit):
    """The network of one authority, for a client that holds an edited consensus and no other."""
    data = net.dir / client_name / "data"
    for folder in (data.parent, data):
        folder.mkdir(mode=0o700)
    theirs, ours = net["auth1"].v3ident, make_keys(data)
    text = net.directory("status-vote/current/consensus-microdesc").decode().replace(theirs, ours)
    in_an_hour = time.strftime("%F %T", time.gmtime(time.time() + 3600))
    text = re.sub(r"(?m)^valid-until .*", f"valid-until {in_an_hour}", text)
    consensus = signed(edit(text), ours, data / "authority_signing_key")
    (data / "cached-microdesc-consensus").write_text(consensus)
    (data / "authority_certificate").rename(data / "cached-certs")
    seen = copy.copy(net)
    seen.tor_options = [option.replace(theirs, ours) for option in net.tor_options]
    return seen
