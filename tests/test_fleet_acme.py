"""What the controller tells certbot, and which chain it gives a host. tests/faults has the CA."""

import pytest
from harness.collection import plugin
from harness.web import NAME, NEW_KEY, Authority, openssl

FleetError = plugin("module_utils.system").FleetError
Instance = plugin("plugin_utils.instances").Instance
acme, web = plugin("plugin_utils.acme"), plugin("plugin_utils.web")

BY_DNS = ["--dns-rfc2136", "--dns-rfc2136-credentials=/etc/dns.ini"]


def site(names=(NAME,), **changes):
    usual = {"acme_email": "ops@web.test", "acme_server": "https://ca.test/dir"}
    return Instance("site", address="192.0.2.1", web={"names": names}, **usual | changes)


@pytest.mark.parametrize(
    ("instance", "problem"),
    [
        (site(), None),
        (site(["*.web.test"]), "has a wildcard"),
        (site(["*.web.test"], acme_webroot="/srv/www"), "has a wildcard"),
        (site(["*.web.test"], acme_options=BY_DNS), None),
        (site(["*.web.test"], acme_email=""), None),
        (site(["192.0.2.1"], acme_options=BY_DNS), "no IP address"),
        (site(tunnel_gateway="gate"), "is in a tunnel"),
        (site(tunnel_gateway="gate", acme_options=BY_DNS), None),
        (site(acme_webroot="www"), "absolute path"),
        (site(acme_webroot="/home/ann/www"), "absolute path"),
        (site(acme_email="yes"), "one address"),
        (site(acme_server="ca.test"), "https URL"),
    ],
)
def test_the_plan_refuses_what_no_ca_would_sign(instance, problem):
    try:
        found = list(acme.problems(instance))
    except FleetError as error:
        found = [str(error)]
    assert [problem in it for it in found] == ([True] if problem else [])


def test_certbot_answers_a_challenge_in_one_way():
    def options(listeners=(), **changes):
        return acme.options_of(site(**changes), listeners)[2:]

    assert options(acme_options=["--eab-kid=a"]) == ["--standalone", "--eab-kid=a"]
    assert options(acme_webroot="/srv/a b") == ["--webroot", "--webroot-path=/srv/a b"]
    assert options(acme_webroot="/srv/www", acme_options=BY_DNS) == BY_DNS
    on_loopback = [{"address": "127.0.0.1", "port": 80}]
    assert options(on_loopback) == ["--standalone", "--http-01-address=192.0.2.1"]


def test_no_chain_goes_over_a_renewed_one(tmp_path):
    ca, settings = Authority(tmp_path / "ca"), {"web_certificates": tmp_path}
    for name in ("ours", "other"):
        files = ["-keyout", tmp_path / "key", "-out", tmp_path / name]
        openssl("req", "-new", *NEW_KEY, "-subj", "/CN=x", *files)
    old, newer, newest = (ca.sign(tmp_path / "ours", days=days).decode() for days in (1, 2, 3))
    key = web.key_of(web.certificates_in(old)[0])
    on, off = site(), site(acme_email="")

    def written(instance, *hosts):
        return web.text_of(acme.chain_to_write(instance, settings, key, hosts))

    (tmp_path / "site.pem").write_text(old)
    assert written(off, {"has_chain": True, "in_force": newest}) == old
    assert written(off, {"has_chain": True, "in_force": newest, "is_on": True}) == newest
    assert written(on, {"has_chain": True}) == ""
    assert written(on, {}) == old

    (tmp_path / "site.acme.pem").write_text(newer)
    assert written(on, {}) == written(off, {}) == newer
    assert written(on, {}, {"in_force": newest}) == newest
    for useless in (ca.sign(tmp_path / "other", days=9).decode(), newest.replace("M", "A"), "?"):
        assert written(on, {}, {"in_force": useless}) == newer
    (tmp_path / "site.pem").write_text(newest)
    assert written(off, {"has_chain": True, "in_force": newer}) == newest
