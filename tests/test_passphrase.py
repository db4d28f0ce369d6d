"""The owner, the passphrase and the serial port, on a SIMULATED board."""

import shutil

import pytest
from harness.firmware import MELODY, WARBLE
from harness.tools import DEBIAN_TOR, refusal, tunic, tunic_json, wait_for
from harness.trusted_path import Machine

PASSPHRASE = "Correct horse, 9!"
SECRET_KEY = b"== ed25519v1-secret"


@pytest.fixture
def machine(lab, tmp_path, monkeypatch):
    with Machine(tmp_path / "machine", monkeypatch, "--virtual-time") as made:
        lab.sign(made.terms(clock=False))
        made.enrol(lab)
        yield made


def allowed_node(lab, machine, role):
    node = lab.folder(role)
    service = ["SocksPort 0", "HiddenServiceDir shop", "HiddenServicePort 80 127.0.0.1:1"]
    votes = ["AuthoritativeDirectory 1", "V3AuthoritativeDirectory 1", "ContactInfo nobody"]
    authority = [*node.relay_lines(), *votes, f"DirPort 127.0.0.1:{node.control_port}"]
    node.write_torrc({"onion": service, "authority": authority, "relay": node.relay_lines()}[role])
    key = machine.allow(lab, node, "--role", role, *lab.new_node_options(role))
    return lab.follow(node), key


def locked_node(lab, machine, role):
    node, key = allowed_node(lab, machine, role)
    machine.type(PASSPHRASE, PASSPHRASE)
    assert node.init("--passphrase")["has_passphrase"]
    return node, key


def assert_locked(node):
    """On native, where nothing else hides the keys, this looks at their very bytes."""
    files = node.state_files()
    names = {path.name for path in files if "/keys-" in str(path) and path.suffix != ".recovery"}
    assert "locked" in names and names <= {"locked", "rotation-due"}
    assert not any(SECRET_KEY in data or b"PRIVATE KEY" in data for data in files.values())


def test_an_onion_service_starts_only_with_its_passphrase(lab, machine):
    node, key = locked_node(lab, machine, "onion")
    address = node.status["identity"]["onion_services"]["shop"]
    assert_locked(node)
    said = tunic("verify", *lab.trust, "--evidence", node.dir / "output/evidence")
    assert address in said.stdout and "under a passphrase since birth" in said.stdout

    machine.type("wrong", PASSPHRASE.lower(), "")
    assert "the keys stay locked after 3 tries" in refusal("run", node.dir)

    machine.printed()
    machine.board.notes.clear()
    machine.board.printed.clear()
    machine.type("wrong", PASSPHRASE)
    node.start().wait_log("That is not the passphrase")
    tunic("handover", "offer", node.dir, "--out", lab.dir / "offer")
    assert f"onion {address}" in machine.printed()
    assert machine.board.notes == [*MELODY, *WARBLE] * 2
    assert "stop the node" in refusal("smm", "passphrase", node.dir)
    assert not {"console_key", "passphrase"} & node.claims.keys()
    node.stop()
    assert_locked(node)
    assert PASSPHRASE.encode() not in machine.os.seen and PASSPHRASE not in node.log

    owner = tunic_json(*machine.as_owner(lab, "list"))["owner"]
    lab.sign(machine.terms(clock=False, owner="ab" * 32))
    assert f"owner is {owner}, whom the policy does not list" in refusal("run", node.dir)
    lab.sign(machine.terms(clock=False, owner=owner))
    machine.type(PASSPHRASE)
    assert node.init()["identity"]["onion_services"] == {"shop": address}

    assert tunic_json(*machine.as_owner(lab, "revoke", key))["allowed"] == []
    assert "the machine's owner has not allowed this node" in refusal("run", node.dir)


def test_an_authoritys_lock_travels_with_its_keys(lab, machine):
    node, _ = locked_node(lab, machine, "authority")
    identity, old_key = node.status["identity"], node.claims["relay"]["ntor_key"]
    successor = lab.folder("next")

    assert tunic_json("handover", node.dir, successor.dir, "--standby")["has_passphrase"]
    assert_locked(successor)
    assert "has not allowed this node" in refusal("handover", node.dir, successor.dir)
    machine.allow(lab, successor)
    machine.type("a", "b", "c")
    assert "stay locked" in refusal("handover", "promote", successor.dir)
    assert node.status["stage"] == "active"
    machine.type(PASSPHRASE)
    assert tunic_json("handover", node.dir, successor.dir)["identity"] == identity
    assert successor.claims["relay"]["ntor_key"] != old_key
    assert (successor.claims["passphrase"], node.status["stage"]) == ("since-birth", "dormant")
    assert_locked(successor)
    assert f"v3ident {identity['authority'].upper()}" in machine.printed()


def test_a_passphrase_is_set_and_changed_only_when_typed_right(lab, machine):
    node, _ = allowed_node(lab, machine, "relay")
    # The owner types a passphrase for one copy of the empty node, and the host uses another.
    decoy = shutil.copytree(node.dir, lab.dir / "decoy", symlinks=True)
    machine.type(PASSPHRASE, PASSPHRASE)
    tunic("smm", "passphrase", decoy)
    fingerprint = node.init()["fingerprint"]
    assert "keys born inside, under NO passphrase" in machine.printed()
    assert "passphrase" not in node.claims
    assert f"fingerprint {fingerprint}" in machine.printed()
    assert f"measurement {node.status['measurement']}" in machine.printed()

    for lines, cause in [(["short"], "8 characters"), ([PASSPHRASE, "another one"], "differ")]:
        machine.type(*lines)
        assert cause in refusal("smm", "passphrase", node.dir)
    machine.board.tell("cpus missing")
    assert "a CPU did not enter SMM" in refusal("smm", "passphrase", node.dir)
    machine.board.tell("cpus present")
    assert not node.status["has_passphrase"]

    machine.type(PASSPHRASE, PASSPHRASE, PASSPHRASE, "the next one", "the next one")
    assert "still opens without one" in tunic("smm", "passphrase", node.dir).stderr
    tunic("smm", "passphrase", node.dir)
    assert_locked(node)
    machine.type(PASSPHRASE, "the next one")
    assert node.start().wait_log("That is not the passphrase").fingerprint == fingerprint
    wait_for(lambda: "a passphrase that was set later" in machine.printed(), "the banner")


def test_only_the_owner_allows_and_only_an_accepted_build_is_allowed(lab, machine):
    stranger, request = lab.folder("stranger"), lab.dir / "request"
    image, _ = lab.other_release()
    options = ["--role", "onion", "--image", image, *lab.new_node_options("stranger")]
    tunic("smm", "request", stranger.dir, "--out", request, *options)
    assert "does not list it" in refusal(*machine.as_owner(lab, "allow", "--evidence", request))
    assert "has not allowed this node" in refusal("init", stranger.dir, "--passphrase")
    assert stranger.status["stage"] == "unborn"

    melody, next_key = ["--melody", "200,300,400,500"], lab.dir / "next.key"
    owner = tunic_json(*machine.as_owner(lab, "enrol", *melody, "--new-key", next_key))["owner"]
    assert next_key.stat().st_mode & 0o777 == 0o600
    for command in (["enrol", *melody], ["list"], ["revoke", "ab" * 32]):
        assert f"the machine's owner is {owner}" in refusal(*machine.as_owner(lab, *command))
    assert b"\xc8\x00\x2c\x01\x90\x01" not in machine.os.seen


def test_an_imported_identity_is_locked_and_a_microcode_update_needs_the_owner(lab, machine):
    plain = lab.outside("plain")
    service = [f"HiddenServiceDir {plain.dir}/shop", "HiddenServicePort 80"]
    plain.start(DEBIAN_TOR, ["DisableNetwork 1", "SocksPort 0", *service]).kill()
    services = {"shop": (plain.dir / "shop/hostname").read_text().strip()}
    node, key = allowed_node(lab, machine, "onion")
    machine.type(*[PASSPHRASE] * 3)
    tunic("smm", "passphrase", node.dir)
    report = tunic_json("import", node.dir, "--from", plain.dir / "shop")
    assert report["identity"]["onion_services"] == services
    assert_locked(node)

    lab.simulate("set-tcb", "--cpu", node.dir / "cpu.json", "--tcb-level", 6)
    assert "keys IMPORTED, under a passphrase since birth" in machine.printed()
    said = refusal("run", node.dir)
    assert "has not allowed this node" in said and f"tunic smm revoke {key}" in said
    assert machine.allow(lab, node) != key
    machine.type(PASSPHRASE)
    assert node.start().status["identity"]["onion_services"] == services
