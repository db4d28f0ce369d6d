"""What a node is made with, and the status with which a start fails: only 2 is tried again."""

import codecs
import shutil
import socket

import pytest
from harness.tools import PLATFORM, curl, refusal, tunic, tunic_json, wait_for


def may_pass(node):
    done = tunic("run", node.dir, check=False, timeout=60)
    assert done.returncode == 2, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_relay_is_tried_again_for_a_port_or_an_address(lab):
    relay = lab.node("relay")
    with socket.create_server(("127.0.0.1", relay.or_port)):
        assert "Address already in use" in may_pass(relay)
    relay.write_torrc([*relay.relay_lines(), "ORPort [fd00::7]:9001 NoAdvertise"])
    assert "Could not bind to fd00::7" in may_pass(relay)
    relay.write_torrc(relay.relay_lines())
    relay.start()


def test_a_node_says_that_it_runs_only_after_it_has_written_its_status(lab):
    relay = lab.node("relay")
    (relay.dir / "output/status.json").unlink()
    (relay.dir / "output/status.json").mkdir()
    said = may_pass(relay)
    assert "status.json" in said and "Running in the" not in said


def test_a_web_node_is_tried_again_for_a_port_an_address_or_a_mount(site, tmp_path):
    server = site.server("late", files=tmp_path)
    listen = server.settings["listen"]
    with socket.create_server(("127.0.0.1", server.port)):
        assert "Address already in use" in may_pass(server)
    server.configure(listen=["[fd00::7]:8443"])
    assert "fd00::7" in may_pass(server)
    server.configure(listen=listen, files=tmp_path / "disk")
    assert "cannot read the folder" in may_pass(server)
    (tmp_path / "disk").mkdir()
    server.start()


@pytest.mark.skipif(PLATFORM == "native", reason="native has no manifest")
def test_a_changed_file_of_the_image_is_named(lab):
    relay = lab.node("relay")
    library = next(relay.dir.glob("image/lib/libssl*"))
    whole = library.read_bytes()
    library.write_bytes(whole + b"\n")
    assert f"{library} differs from the manifest" in may_pass(relay)
    assert f"{library} differs from the manifest" in tunic("init", relay.dir, check=False).stderr
    library.write_bytes(whole)
    relay.start()


def test_a_copied_torrc_means_what_was_checked(lab):
    old, new, conf = lab.folder("old"), lab.folder("new"), lab.dir / "conf"
    (conf / "parts").mkdir(parents=True)
    (conf / "parts/exit.conf").write_text("ExitPolicy accept *:993\nExitPolicy reject *:*\n")
    (conf / "notice.html").write_text("A mail exit.")
    (lab.dir / "shared").write_text("ContactInfo before\n")
    lines = [*old.relay_lines(), f"DirPort 127.0.0.1:{old.control_port}", "ExitRelay 1"]
    lines += ["%include parts/*.conf", f"%include {lab.dir}/shared"]
    (conf / "torrc").write_text("\n".join([*lines, "DirPortFrontPage \\", "notice.html"]))
    old.init("--role", "relay", "--torrc", conf / "torrc", *lab.new_node_options("old"))
    tunic("handover", old.dir, new.dir)
    shutil.rmtree(conf / "parts")
    (lab.dir / "shared").write_text("ContactInfo after\n")

    new.start()
    url = f"http://127.0.0.1:{old.control_port}/"
    descriptor = wait_for(lambda: curl(url + "tor/server/authority"), "the descriptor").decode()
    assert "\naccept *:993\nreject *:*\n" in descriptor and "\ncontact after\n" in descriptor
    assert curl(url, timeout=60) == b"A mail exit."


def test_a_policy_and_collateral_may_have_a_byte_order_mark(lab):
    def mark(file):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes())

    mark(lab.policy)
    mark(lab.collateral)
    relay = lab.node("relay").start()
    assert 'verdict="attested"' in relay.metrics()
    tunic("torrc", "check", relay.dir / "torrc", "--policy", lab.policy)
    mark(newer := lab.sign(out=lab.dir / "next.json"))
    newer.replace(lab.policy)
    tunic("reload", relay.dir)
    assert relay.status["policy_version"] == 3


def test_a_role_is_not_fixed_against_the_torrc(lab):
    node = lab.folder("node")
    node.write_torrc([*node.relay_lines(), "BridgeRelay 1"])
    options = lab.new_node_options("node")
    assert "give --role bridge" in refusal("init", node.dir, "--role", "relay", *options)
    assert tunic_json("init", node.dir, "--role", "bridge", *options)["role"] == "bridge"


def test_damaged_collateral_stops_a_client_which_would_make_plain_lookups_and_no_relay(lab):
    client, relay = lab.node("client", "client", ["SocksPort 0"]), lab.node("relay")
    lab.collateral.write_text("{")
    done = tunic("run", client.dir, check=False, timeout=30)
    assert done.returncode == 1 and "the collateral is refused" in done.stderr
    relay.start()
