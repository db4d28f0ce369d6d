"""Taking over a plain tor's keys."""

import shutil
import subprocess

import pytest
from harness.cells import Circuit, Link
from harness.tools import DEBIAN_TOR, refusal, tunic, tunic_json, wait_for

OFFLINE = [
    "--defaults-torrc",
    "/dev/null",
    "--ignore-missing-torrc",
    "-f",
    "none",
    "--DisableNetwork",
    "1",
]


def debian_tor(*args, **options):
    subprocess.run([DEBIAN_TOR, *OFFLINE, *args], check=True, capture_output=True, **options)


def family_key(folder, name="family"):
    folder.mkdir(exist_ok=True)
    debian_tor("--keygen-family", name, cwd=folder)
    family_id = (folder / f"{name}.public_family_id").read_text().strip()
    return folder / f"{name}.secret_family_key", family_id


@pytest.fixture
def plain(lab):
    """A relay of Debian's tor that has run once."""
    relay = lab.outside("plain")
    relay.start(DEBIAN_TOR, ["DisableNetwork 1", "ORPort 1", "SocksPort 0"]).kill()
    return relay


def import_into(lab, name, *args):
    node = lab.folder(name)
    node.write_torrc(node.relay_lines())
    return node, ["import", node.dir, *args, *lab.new_node_options(name)]


def descriptor_of(node):
    circuit = Circuit(Link.open(node.or_port))

    def served():
        text = circuit.get_directory("/tor/server/authority").decode()
        return "router-signature" in text and text

    return wait_for(served, "the descriptor")


def test_a_relay_keeps_its_names_and_its_family_and_says_imported(lab, plain):
    keys = plain.dir / "data/keys"
    _, family_id = family_key(keys)
    before = {path: path.read_bytes() for path in keys.iterdir()}
    node, command = import_into(lab, "node", "--from", plain.dir / "data")
    assert tunic_json(*command)["fingerprint"] == plain.fingerprint
    assert {path: path.read_bytes() for path in keys.iterdir()} == before

    node.write_torrc([*node.relay_lines(), f"FamilyId {family_id}"])
    descriptor = descriptor_of(node.start())
    assert (plain.dir / "data/fingerprint-ed25519").read_text().split()[1] in descriptor
    assert "family-cert" in descriptor
    assert node.claims["origin"] == "imported"
    assert lab.verify("--evidence", node.dir / "output/evidence")["check"] == "origin"

    node.stop()
    assert tunic_json("handover", node.dir, lab.dir / "successor")["origin"] == "imported"


def test_a_bridge_stays_a_bridge(lab, plain):
    node, command = import_into(lab, "by_torrc", "--from", plain.dir / "data")
    node.write_torrc([*node.relay_lines(), "BridgeRelay 1"])
    assert "give --role bridge" in refusal(*command, "--role", "relay")
    assert tunic_json(*command)["role"] == "bridge"

    bridge = lab.outside("bridge")
    bridge.start(
        DEBIAN_TOR, ["DisableNetwork 1", "ORPort 1", "SocksPort 0", "BridgeRelay 1"]
    ).kill()
    node, command = import_into(lab, "by_data", "--from", bridge.dir / "data/keys")
    assert "only with BridgeRelay 1" in refusal(*command)
    (node.dir / "torrc").unlink()
    assert tunic_json(*command)["role"] == "bridge"


def test_an_offline_master_key_under_a_passphrase(lab):
    offline, plain = lab.dir / "offline", lab.outside("plain")
    debian_tor("--keygen", "--DataDirectory", offline, "--passphrase-fd", "0", input=b"open sesame")
    master = offline / "keys/ed25519_master_id_secret_key_encrypted"
    shutil.copytree(offline, plain.dir / "data", ignore=shutil.ignore_patterns(master.name))
    plain.start(
        DEBIAN_TOR, ["DisableNetwork 1", "ORPort 1", "SocksPort 0", "OfflineMasterKey 1"]
    ).kill()

    node, command = import_into(lab, "node", "--from", plain.dir / "data")
    missing = tunic(*command, check=False)
    assert missing.returncode == 2
    assert "ed25519_master_id_secret_key is missing" in missing.stderr

    passphrase = lab.dir / "passphrase"
    command += ["--master-key", master, "--passphrase-file", passphrase]
    passphrase.write_text("wrong\n")
    assert "passphrase does not open" in refusal(*command)
    passphrase.write_text("open sesame\r\n")
    assert tunic_json(*command)["fingerprint"] == plain.fingerprint
    public = (offline / "keys/ed25519_master_id_public_key").read_bytes()[32:]
    assert node.claims["relay"]["ed25519_identity"] == public.hex()


def test_another_relays_master_key_is_refused(lab, plain):
    debian_tor("--keygen", "--no-passphrase", "--DataDirectory", lab.dir / "other")
    master = lab.dir / "other/keys/ed25519_master_id_secret_key"
    node, command = import_into(lab, "node", "--from", plain.dir / "data")
    assert "cannot load the keys" in refusal(*command, "--master-key", master)
    assert tunic_json(*command)["fingerprint"] == plain.fingerprint


def test_an_onion_service_keeps_its_address_and_its_list_of_clients(lab):
    plain, node = lab.outside("plain"), lab.folder("node")
    service = [f"HiddenServiceDir {plain.dir}/shop", "HiddenServicePort 80"]
    plain.start(DEBIAN_TOR, ["DisableNetwork 1", "SocksPort 0", *service]).kill()
    address = (plain.dir / "shop/hostname").read_text().strip()
    client = f"descriptor:x25519:{'A' * 52}"
    (plain.dir / "shop/authorized_clients/alice.auth").write_text(client + "\n")

    report = tunic_json(
        "import", node.dir, "--from", plain.dir / "shop", *lab.new_node_options("node")
    )
    assert (report["role"], report["origin"]) == ("onion", "imported")
    node.write_torrc(service)
    assert node.start().status["identity"]["onion_services"] == {"shop": address}
    assert client in (node.dir / "input/authorized-clients.json").read_text()
    assert address.encode() not in node.evidence


def test_keys_travel_encrypted_and_only_to_an_attested_enclave(lab, plain):
    def parcel_for(name, *args):
        offer, parcel = lab.dir / f"{name}.offer", lab.dir / f"{name}.parcel"
        options = ["--role", "relay", *lab.new_node_options(name), *args]
        tunic("handover", "offer", lab.dir / name, "--out", offer, *options)
        source = ["--from", plain.dir / "data", "--policy", lab.policy, "--root", lab.root]
        return parcel, ["import", *source, "--offer", offer, "--out", parcel]

    parcel, command = parcel_for("modified", "--image", lab.other_release()[0])
    assert "gets no key: measurement" in refusal(*command)
    assert not parcel.exists()

    parcel, command = parcel_for("honest")
    tunic(*command)
    assert b"secret_id_key" not in parcel.read_bytes()
    taken = tunic_json("handover", "take", lab.dir / "honest", "--parcel", parcel)
    assert taken["fingerprint"] == plain.fingerprint


def test_an_import_never_replaces_an_identity(lab, plain):
    node = lab.node("node")
    assert "has an identity already" in refusal("import", node.dir, "--from", plain.dir / "data")
    assert node.init()["fingerprint"] != plain.fingerprint


def test_an_offer_names_the_relay_that_makes_it(lab):
    node, offer = lab.node("node"), lab.dir / "offer"
    tunic("handover", "offer", node.dir, "--out", offer)
    identity = node.status["identity"]["relay"]["ed25519"]
    assert lab.verify("--evidence", offer)["claims"].get("receiver") == identity
    trust = ["--policy", lab.policy, "--root", lab.root]
    assert identity in tunic("verify", *trust, "--evidence", offer).stdout


def test_a_family_key_is_added_and_rotated_without_making_the_identity_imported(lab):
    node, certificates = lab.node("node").start(), []
    for generation in ("first", "second"):
        key, family_id = family_key(lab.dir / generation)
        assert "born" in tunic_json("import", node.dir, "--family-key", key)["origin"]
        node.write_torrc([*node.relay_lines(), f"FamilyId {family_id}"])
        node.stop()
        certificates.append(descriptor_of(node.start()).split("family-cert")[1][:200])
    assert certificates[0] != certificates[1]
    assert lab.verify("--evidence", node.dir / "output/evidence")["ok"]
