"""What certbot is told, and which chain a host gets once it renews its own."""

import contextlib
import ipaddress
import re
from collections.abc import Iterator
from pathlib import Path

from cryptography import x509

from ..module_utils.system import Json, read
from . import web
from .instances import Instance
from .settings import require_form

Chain = list[x509.Certificate]

HTTP_PORT = 80
# With one of these, the operator's options say how a challenge is answered.
AUTHENTICATOR = r"--dns-.*|--manual|-a|--authenticator(=.*)?"
# The unit cannot write there, or has a folder of its own.
OUT_OF_REACH = r"/(usr|etc|boot|home|root|tmp|var/tmp|var/lib/tunic)(/.*)?"


def is_on(instance: Instance) -> bool:
    return bool(instance.web and instance.acme_email)


def has_authenticator(instance: Instance) -> bool:
    return any(re.fullmatch(AUTHENTICATOR, option) for option in instance.acme_options)


def is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def problems(instance: Instance) -> Iterator[str]:
    """What is certain to keep a CA from signing."""
    if not is_on(instance):
        return
    name, root = instance.name, instance.acme_webroot
    require_form(f"{name}'s acme_email", instance.acme_email, r"[^\s@,]+@[^\s@,]+", "one address")
    require_form(f"{name}'s acme_server", instance.acme_server, r"https://\S+", "an https URL")
    by_hand = "or give it `acme_email: ''` and a chain of your own"
    if any(map(is_address, instance.web["names"])):
        yield f"certbot certifies no IP address; take it out of {name}'s names, {by_hand}"
    if has_authenticator(instance):
        return
    by_dns = f"name one of certbot's DNS plugins in its acme_options, {by_hand}"
    if any(it.startswith("*.") for it in instance.web["names"]):
        yield f"{name} has a wildcard, which a CA checks only in the DNS; {by_dns}"
    elif instance.tunnel_gateway and not root:
        yield f"{name} is in a tunnel, so a CA does not reach its host at port 80; {by_dns}"
    if root and (not root.startswith("/") or re.fullmatch(OUT_OF_REACH, root)):
        yield f"{name}'s acme_webroot must be an absolute path, such as one in /var/www or /srv"


def options_of(instance: Instance, listeners: list[Json]) -> list[str]:
    options = [f"--email={instance.acme_email}", f"--server={instance.acme_server}"]
    if has_authenticator(instance):
        return options + instance.acme_options
    if instance.acme_webroot:
        options += ["--webroot", f"--webroot-path={instance.acme_webroot}"]
    else:
        options += ["--standalone"]
        # certbot would ask for all addresses, and a back end may have the port on loopback.
        taken = {it["address"] for it in listeners if it["port"] == HTTP_PORT}
        if taken - {"0.0.0.0", "::", instance.address}:
            options += [f"--http-01-address={instance.address}"]
    return options + instance.acme_options


def copy_file(instance: Instance, settings: Json) -> Path:
    """The last renewed chain that the controller has seen. The operator's own stays as it is."""
    return web.chain_file(instance, settings).with_suffix(".acme.pem")


def chain_in(text: str | None, key: str | None) -> Chain:
    """Empty unless it is a chain for `key`. The text is a host's."""
    with contextlib.suppress(Exception):
        chain = web.certificates_in(text or "")
        if web.key_of(chain[0]) == key and expiry(chain):
            return chain
    return []


def expiry(chain: Chain) -> float:
    # cryptography has renamed it.
    time = getattr(chain[0], "not_valid_after_utc", None) or chain[0].not_valid_after
    return float(time.timestamp())


def chain_for(instance: Instance, settings: Json, key: str | None, hosts: list[Json]) -> Chain:
    """The chain that is to serve. `hosts` describes the renewal on the instance's host, and on
    the one that a restore takes it from.

    Once renewal has been on, the operator's file may be long out of date. It is then one of
    several, and the one that lasts longest wins.
    """
    own, copy = web.chain_of(instance, settings), read(copy_file(instance, settings))
    if not (is_on(instance) or copy or any(host.get("is_on") for host in hosts)):
        return own
    held = [chain_in(text, key) for text in (*(host.get("in_force") for host in hosts), copy)]
    return max(filter(None, [own, *held]), key=expiry, default=[])


def chain_to_write(instance: Instance, settings: Json, key: str | None, hosts: list[Json]) -> Chain:
    """Empty to leave the host's file alone, as its timer may write it at any moment."""
    is_the_timers = is_on(instance) and hosts[0].get("has_chain")
    return [] if is_the_timers else chain_for(instance, settings, key, hosts)
