"""An onion service turns public, or gets another address, only when its operator says so."""

import base64
import os
import shutil
import socket

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from harness.tools import DEBIAN_TOR, curl, free_port, refusal, tunic, tunic_json, wait_for

NETWORK = "--require none --authorities 1 --relays 4"
SECRET = X25519PrivateKey.generate()
NO_KEY = "It is likely requiring client authorization"


def base32(key):
    return base64.b32encode(key).decode().rstrip("=")


def service(folder, port=80):
    return [f"HiddenServiceDir {folder}", f"HiddenServicePort 80 {port}"]


def authorise(folder):
    (folder / "authorized_clients").mkdir(parents=True, exist_ok=True)
    key = base32(SECRET.public_key().public_bytes_raw())
    (folder / "authorized_clients/ann.auth").write_text(f"descriptor:x25519:{key}\n")


def revocable_client(folder):
    file = folder / "authorized_clients/bob.auth"
    file.write_text(f"descriptor:x25519:{base32(bytes(range(32)))}\n")
    return file


def refresh(standby, old):
    """The steps of a handover up to the parcel."""
    offer, parcel = standby.dir / "offer", standby.dir / "parcel"
    tunic("handover", "offer", standby.dir, "--out", offer)
    tunic("handover", "give", old.dir, "--offer", offer, "--out", parcel)
    tunic("handover", "take", standby.dir, "--parcel", parcel)


def assert_turns_away(stranger, url):
    def is_turned_away():
        assert curl(url, stranger.socks_port) is None
        return NO_KEY in stranger.log

    wait_for(is_turned_away, "the stranger to get a descriptor that it cannot read")


def forget_on_the_host(node):
    """Leaves the sealed keys as the only witness."""
    for name in ("private-services.json", "input/authorized-clients.json"):
        (node.dir / name).unlink(missing_ok=True)


def assert_stays_down(node, status=1):
    done = tunic("run", node.dir, check=False, timeout=30)
    assert done.returncode == status and "authorized_clients" in done.stderr, done.stderr
    assert "serve_publicly" in done.stderr


@pytest.fixture
def staff(lab):
    """A service's folder, as Debian's tor leaves it."""
    plain = lab.outside("plain")
    lines = ["DisableNetwork 1", "SocksPort 0", *service(plain.dir / "staff")]
    plain.start(DEBIAN_TOR, lines).kill()
    return plain.dir / "staff"


def test_a_stranger_is_served_only_after_the_operator_has_said_so(net):
    secret, blog = net.dir / "secret", service(net.dir / "blog", net.web_port)
    authorise(secret)
    both = [*service(secret, net.web_port), *blog]
    node = net.node("private", "onion", both).start()
    address = node.status["identity"]["onion_services"]["secret"]
    url, keys = f"http://{address}/", net.dir / "keys"
    keys.mkdir(mode=0o700)
    line = (
        f"{address.removesuffix('.onion')}:descriptor:x25519:{base32(SECRET.private_bytes_raw())}"
    )
    (keys / "secret.auth_private").write_text(line)
    net.assert_fetches(net.client("ann", DEBIAN_TOR, [f"ClientOnionAuthDir {keys}"]), url)

    with socket.create_server(("127.0.0.1", busy := free_port())):
        node.write_torrc([f"MetricsPort 127.0.0.1:{busy}", *blog])
        assert "Failed to bind" in tunic("reload", node.dir, check=False).stderr
    stranger = net.client("stranger", DEBIAN_TOR)
    assert_turns_away(stranger, url)
    shutil.rmtree(secret / "authorized_clients")
    node.write_torrc(both)
    assert "serve_publicly" in refusal("reload", node.dir)
    assert_turns_away(stranger, url)

    (secret / "serve_publicly").touch()
    tunic("reload", node.dir)
    net.assert_fetches(net.client("anyone", DEBIAN_TOR), url)


def test_a_standbys_old_word_opens_no_service_that_has_turned_private(net):
    old, standby = net.node("first", "onion", service("shop", net.web_port)), net.folder("second")
    url = f"http://{old.status['identity']['onion_services']['shop']}/"
    tunic("handover", old.dir, standby.dir, "--standby")
    (standby.dir / "shop").mkdir()
    (word := standby.dir / "shop/serve_publicly").touch()
    authorise(old.dir / "shop")
    old.start()

    refresh(standby, old)
    tunic("handover", "retire", old.dir)
    tunic("handover", "promote", standby.dir)
    stranger = net.client("passer", DEBIAN_TOR)

    def has_ended():
        assert curl(url, stranger.socks_port) is None
        return standby.process.poll() is not None

    standby.launch()
    wait_for(has_ended, "the standby's refusal")
    assert standby.process.returncode == 1 and str(word) in standby.log
    word.unlink()
    authorise(standby.dir / "shop")
    standby.start()
    assert_turns_away(stranger, url)


def test_a_standbys_old_list_lets_no_revoked_client_back_in(lab):
    old, standby = lab.node("old", "onion", service("shop")), lab.folder("standby")
    authorise(old.dir / "shop")
    revoked = revocable_client(old.dir / "shop")
    tunic("handover", old.dir, standby.dir, "--standby")
    revoked.unlink()

    tunic("handover", "promote", standby.dir)
    clients = standby.dir / "shop/authorized_clients"
    (clients / "ann.auth").touch()
    (clients / "bob.auth").chmod(0o600)
    for command in (["run", standby.dir], ["handover", standby.dir, lab.dir / "third"]):
        said = refusal(*command)
        assert "bob.auth" in said and "ann.auth" not in said
    (clients / "bob.auth").unlink()
    standby.start().stop()

    # Once the service has run, dates no longer count.
    os.utime(clients / "ann.auth", (0, 0))
    standby.start()


def test_the_sealed_keys_remember_through_a_pause_and_a_handover(lab):
    shop, blog, new = lab.dir / "shop", service(lab.dir / "blog"), lab.folder("new")
    node = lab.node("old", "onion", [*service(shop), *blog]).start()
    authorise(shop)
    tunic("reload", node.dir)
    node.write_torrc(blog)
    tunic("reload", node.dir)
    node.stop()

    shutil.rmtree(shop)
    node.write_torrc([*service(shop), *blog])
    assert_stays_down(node, status=2)
    assert "authorized_clients" in tunic("handover", node.dir, new.dir, check=False).stderr
    assert node.status["stage"] == "active"
    assert_stays_down(new, status=2)
    forget_on_the_host(node)
    tunic("handover", node.dir, new.dir)
    assert_stays_down(new)

    shop.mkdir()
    (shop / "serve_publicly").touch()
    new.start().stop()
    shutil.rmtree(shop)
    new.start()


def test_lost_clients_are_reported_before_the_next_start(lab):
    authorise(shop := lab.dir / "shop")
    node = lab.node("node", "onion", service(shop)).start()

    def alerts():
        report = tunic_json("status", "--state", lab.dir / "state", node.dir, check=False)
        return {problem["alert"] for problem in report["nodes"][0]["problems"]}

    tunic("torrc", "check", node.dir / "torrc")
    assert "TunicCannotRestart" not in alerts()
    shutil.rmtree(shop / "authorized_clients")
    assert "is private" in refusal("torrc", "check", node.dir / "torrc")
    node.wait_log("would not start again: the onion service shop is private")
    assert "TunicCannotRestart" in alerts()


def test_a_standby_may_be_older_than_the_clients(lab):
    old, standby = lab.node("old", "onion", service("shop")), lab.folder("standby")
    assert "serve_publicly" in tunic("handover", old.dir, standby.dir, "--standby").stderr
    tunic("handover", "promote", standby.dir)
    (standby.dir / "shop").mkdir()
    assert_stays_down(standby)
    authorise(standby.dir / "shop")
    (standby.dir / "shop/serve_publicly").touch()
    assert "has both" in tunic("run", standby.dir, check=False, timeout=30).stderr
    (standby.dir / "shop/serve_publicly").unlink()
    standby.start()


def test_a_node_that_has_slept_may_be_older_than_the_clients(lab):
    old, new = lab.node("old", "onion", service("shop")), lab.folder("new")
    tunic("handover", old.dir, new.dir)
    tunic("handover", "promote", old.dir)
    assert_stays_down(old, status=2)


def test_a_service_that_has_been_opened_stays_open_after_a_rollback(lab):
    shop, new = lab.dir / "shop", lab.folder("new")
    authorise(shop)
    old = lab.node("old", "onion", service(shop)).start()
    tunic("handover", old.dir, new.dir)
    shutil.rmtree(shop / "authorized_clients")
    (shop / "serve_publicly").touch()
    new.start().stop()
    shutil.rmtree(shop)
    tunic("handover", new.dir, old.dir)
    old.start()


def test_a_standbys_stale_folder_opens_the_service_to_nobody(lab):
    old, standby = lab.node("old", "onion", service("shop")), lab.folder("standby")
    tunic("handover", old.dir, standby.dir, "--standby")
    (standby.dir / "shop").mkdir()
    (standby.dir / "shop/serve_publicly").touch()
    authorise(old.dir / "shop")
    assert "serve_publicly would open" in refusal("handover", old.dir, standby.dir)

    (standby.dir / "shop/serve_publicly").unlink()
    authorise(standby.dir / "shop")
    revoked = revocable_client(standby.dir / "shop")
    assert "bob.auth would open" in refusal("handover", old.dir, standby.dir)
    revoked.unlink()

    # The last client is shut out by taking the service away.
    old.start().stop()
    old.write_torrc(service("blog"))
    assert "ann.auth would open" in refusal("handover", old.dir, standby.dir)
    old.write_torrc(service("shop"))
    tunic("handover", old.dir, standby.dir)


def test_the_staged_clients_of_a_build_without_the_mark_count_too(lab):
    old, new = lab.node("old", "onion", service(lab.dir / "shop")), lab.folder("new")
    (old.dir / "input/authorized-clients.json").write_text('{"shop": {"ann.auth": "key"}}')
    (old.dir / "torrc").rename(lab.dir / "torrc")
    tunic("handover", old.dir, new.dir)
    shutil.copy(lab.dir / "torrc", new.dir)
    assert_stays_down(new, status=2)


def test_clients_follow_a_relative_path_and_outlast_the_old_folder(lab):
    old, new, torrc = lab.folder("old"), lab.folder("new"), lab.dir / "conf/torrc"
    authorise(torrc.parent / "shop")
    torrc.write_text("\n".join(service("shop")))
    old.init("--role", "onion", "--torrc", torrc, *lab.new_node_options("old"))
    assert "x25519" in (old.start().dir / "input/authorized-clients.json").read_text()
    old.stop()

    (torrc.parent / "shop").rename(old.dir / "shop")
    old.write_torrc(service("shop"))
    tunic("handover", old.dir, new.dir)
    shutil.rmtree(old.dir)
    assert "x25519" in (new.start().dir / "input/authorized-clients.json").read_text()


def test_an_import_brings_its_privacy_along(lab, staff):
    authorise(staff)
    node, torrc = lab.folder("node"), lab.dir / "torrc"
    command = ["import", node.dir, "--from", staff, *lab.new_node_options("node")]
    torrc.write_text("\n".join(service("/nonexistent/staff")))
    assert "authorized_clients" in refusal(*command, "--torrc", torrc)
    assert not node.dir.exists()

    tunic(*command)
    shutil.copy(torrc, node.dir)
    forget_on_the_host(node)
    assert_stays_down(node)


def test_a_renamed_service_gets_no_new_address_unasked(lab, staff):
    node, torrc = lab.folder("node"), lab.dir / "torrc"
    command = ["import", node.dir, "--from", staff, *lab.new_node_options("node")]
    torrc.write_text("\n".join(service("/nonexistent/store")))
    assert "store would get a new address" in refusal(*command, "--torrc", torrc)
    tunic(*command)
    shutil.copy(torrc, node.dir)
    assert "store would get a new address" in refusal("run", node.dir)
    assert set(node.init()["identity"]["onion_services"]) == {"staff", "store"}
    node.start()
