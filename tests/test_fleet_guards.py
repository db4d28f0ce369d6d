"""What the controller refuses of a host that lies, or of a migration that would go wrong."""

import json
import threading
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from harness.collection import plugin
from harness.tools import ROOT, TUNIC

FleetError = plugin("module_utils.system").FleetError
Instance, Record = plugin("plugin_utils.instances").Instance, plugin("plugin_utils.records").Record
migration, restoration = plugin("plugin_utils.migration"), plugin("plugin_utils.restoration")

RELAY = Record(
    "a", "alpha", "relay", {"relay": {"fingerprint": "aa"}, "onion_services": {}}, "born"
)
ONION = Record("a", "alpha", "onion", {"relay": None, "onion_services": {"web": "w.onion"}}, "born")
ONION.endpoint = ("11.0.0.1", 22)


@pytest.mark.parametrize("fact", ["tunic_pccs_ca", "tunic_command", "inventory_dir"])
def test_a_fact_may_not_stand_in_for_a_variable(fact):
    refuse_planted = plugin("plugin_utils.settings").refuse_planted
    refuse_planted({"distribution": "Debian"})
    with pytest.raises(FleetError, match=fact):
        refuse_planted({"distribution": "Debian", fact: "~/.ssh/id_ed25519"})


def test_a_host_sets_no_variable_through_a_result():
    step = object.__new__(plugin("plugin_utils.step").Step)
    step.variables, step.warnings = {}, []
    planted = {"ansible_facts": {"tunic_command": "sh"}, "_ansible_no_log": True}
    step._execute_module = Mock(return_value={"nodes": {}, **planted})
    assert step.on_host("survey") == {"nodes": {}}


IDENTITIES = json.loads((ROOT / "tests/identities.json").read_text())


@pytest.mark.parametrize("case", IDENTITIES["cases"], ids=lambda case: case["name"])
def test_the_fleet_knows_an_identity_as_the_node_does(case):
    earlier, later = (IDENTITIES["base"] | case[which] for which in ("earlier", "later"))
    assert plugin("module_utils.node").continues(later, earlier) == case["continues"]


def test_a_name_of_a_new_kind_counts_in_an_identity():
    continues, base = plugin("module_utils.node").continues, IDENTITIES["base"]
    assert not continues(base | {"new": "a"}, base | {"new": "b"})
    assert continues(base | {"new": None}, base)


def test_a_parcel_with_another_identity_is_not_put_to_use():
    stranger = {"relay": {"fingerprint": "bb"}, "authority": None, "onion_services": {}}
    node = Mock(**{"status.return_value": {"stage": "unborn", "identity": stranger}})
    delivery = {"release": "1", "parcel": "", "identity": stranger | RELAY.identity}
    with pytest.raises(FleetError, match="another identity"):
        plugin("modules.handover").take(node, delivery)
    node.discard.assert_called_once_with("1")
    node.use.assert_not_called()


@pytest.mark.parametrize("receiver", ["own", "other", None])
def test_the_family_key_goes_only_to_the_relay_on_record(receiver):
    step = object.__new__(plugin("action.family").ActionModule)
    step.check_mode, step.warnings, step.instances = False, [], [Instance("a", family="ours")]
    step.plan = {"survey": {"nodes": {}}, "expired": False}
    step.for_nodes = Mock(return_value={"a": "offer"})
    record = Record("a", "alpha", "relay", {"relay": {"ed25519": "own"}}, "born")
    step.controller = Mock(records={"a": record})
    step.controller.verify.return_value = {"ok": True, "claims": {"receiver": receiver}}
    if receiver == "other":
        with pytest.raises(FleetError, match="is another relay's"):
            step.act()
    else:
        assert step.act()["without_key"] == ["a"] * len(step.warnings) == ["a"] * (not receiver)
    assert step.controller.seal.called == (receiver == "own")


def test_a_relay_without_the_family_key_names_only_its_members():
    step = object.__new__(plugin("action.configure").ActionModule)
    step.check_mode, step.settings = False, {"family_members": ["B" * 40]}
    step.controller = Mock(**{"records.family.return_value": [], "family_id.return_value": "id"})
    for without_key, options in [([], ["FamilyId", "MyFamily"]), (["a"], ["MyFamily"])]:
        step.variables = {"tunic_joined": {"without_key": without_key}}
        assert [name for name, _ in step.family_lines(Instance("a", family="ours"))] == options


def test_an_upgrade_tells_the_new_folder_which_services_are_private(tmp_path, monkeypatch):
    module = plugin("module_utils.node")
    monkeypatch.setattr(module, "HOMES", tmp_path)
    monkeypatch.setattr(module, "as_owner_of", nullcontext)
    node, noted = module.Node("a"), tmp_path / "a/2/private-services.json"
    for folder in ("1/input", "2"):
        (node.home / folder).mkdir(parents=True)
    node.use("1")
    node.write("1/input/authorized-clients.json", '{"shop": {"ann.auth": "key"}, "blog": {}}')
    node.order = lambda *_: noted.write_text('{"shop": "copied", "blog": "copied"}')
    node.take("", "2")
    assert json.loads(noted.read_text()) == {"shop": "had-clients"}
    node.use("2")
    assert node.private_services() == ["shop"]

    # Promoted, it doubts its services again, until it has been given today's configuration.
    noted.write_text('{"shop": "had-clients", "blog": "copied"}')
    (doubts := noted.with_name("unconfirmed-services.json")).write_text("{}")
    node.confirm_services("2")
    assert json.loads(noted.read_text()) == {"shop": "had-clients"} and not doubts.exists()


def test_no_copy_is_purged_while_the_original_is_outside_the_play():
    step = object.__new__(plugin("action.retire").ActionModule)
    step.settings = {"remove": ["a"], "remove_release": None, "purge": True}
    step.controller = SimpleNamespace(records={"a": RELAY})
    groups, hostvars = {"tunic": ["alpha", "beta"]}, {"beta": {}}
    step.variables = {"ansible_play_hosts": ["beta"], "groups": groups, "hostvars": hostvars}
    with pytest.raises(FleetError, match="a belongs to alpha, which is not in this play"):
        step.remove()


@pytest.mark.parametrize(
    ("shown", "check"),
    [
        ({}, None),
        ({"fingerprint": "BB"}, "keys"),
        ({"role": "bridge"}, "keys"),
        ({"measurement": "old"}, "measurement"),
    ],
)
def test_the_gate_wants_this_node_on_the_new_build(shown, check):
    step = object.__new__(plugin("action.attest").ActionModule)
    step.plan = {"builds": {"a": "new"}}
    verdict = {"check": None, "fingerprint": "AA", "role": "relay", "measurement": "new"}
    assert step.held_against(verdict | shown, RELAY)["check"] == check


def test_a_controller_that_lacks_a_release_refuses(tmp_path):
    settings = dict.fromkeys(["controller_pccs_url", "pccs_url", "collateral_url", "apt_url"])
    settings["collateral"] = None
    settings |= {"records": tmp_path, "package_dir": tmp_path, "command": str(TUNIC)}
    controller = plugin("plugin_utils.controller").Controller(settings, tmp_path, [])
    with pytest.raises(FleetError, match="put tunic-0.0.1_0.0.1_amd64.deb in tunic_package_dir"):
        controller.measurement("0.0.1", "tor")


@pytest.mark.parametrize(
    ("surveys", "sign"),
    [
        ({"alpha": ("11.0.0.1", {})}, None),
        # A replacement has taken the old host's name, and the old host is still up.
        ({"alpha": ("11.0.0.9", {})}, "its host alpha answers at 11.0.0.1:22"),
        ({"beta": ("11.0.0.1", {"a": {"running": True}})}, "it is running on beta"),
    ],
)
def test_an_onion_service_is_restored_only_once_its_machine_is_accounted_for(surveys, sign):
    surveys = {h: {"endpoint": [at, 22], "nodes": nodes} for h, (at, nodes) in surveys.items()}
    assert (
        restoration.sign_of_life(ONION, SimpleNamespace(host="alpha"), surveys, lambda _: True)
        == sign
    )


@pytest.mark.parametrize(
    ("record", "old"),
    [
        (RELAY, {"fingerprint": "BB", "services": {}}),
        (RELAY, {"fingerprint": None, "services": {}}),
        (ONION, {"services": {"web": {"address": "other.onion"}}}),
    ],
)
def test_an_import_must_give_the_old_names(record, old):
    with pytest.raises(FleetError, match="not the old"):
        migration.require_same_names(record, old)


@pytest.mark.parametrize(
    ("offline", "missing"),
    [
        ([], "ed25519_master_id_secret_key is not on the host"),
        (["ed25519_master_id_secret_key"], "lacks secret_id_key"),
        (["ed25519_master_id_secret_key_encrypted", "secret_id_key"], "passphrase_file"),
    ],
)
def test_what_an_import_lacks_is_named(tmp_path, offline, missing):
    for name in offline:
        (tmp_path / name).touch()
    settings = {"migrate_passphrase_file": None}
    planner = SimpleNamespace(host="alpha", policy={"allow_imported": True}, settings=settings)
    old = {"fingerprint": "AA", "keys": "/var/lib/tor/keys", "key_files": []}
    [problem] = migration.key_problems(Instance("a", offline_keys=str(tmp_path)), old, planner)
    assert missing in problem


def test_nodes_reload_side_by_side_and_only_one_that_refuses_gets_its_files_back(monkeypatch):
    configure, all_are_asked = plugin("modules.configure"), threading.Barrier(3, timeout=20)

    def tunic(node, *_args):
        all_are_asked.wait()
        if node.name == "b":
            raise FleetError("the port is busy")

    monkeypatch.setattr(configure.Node, "tunic", tunic)
    monkeypatch.setattr(configure, "run", Mock())
    monkeypatch.setattr(configure, "write", write := Mock())
    earlier = {configure.Node(name): {"torrc": name} for name in "abc"}
    with pytest.raises(FleetError, match=r"^b runs on as it was .*: the port is busy$"):
        configure.reload(earlier)
    assert [(call.args[0].name, call.args[1]) for call in write.call_args_list] == [
        ("b", {"torrc": "b"})
    ]


def test_settings_stay_if_a_node_refuses_only_a_policy_that_has_expired(monkeypatch):
    configure = plugin("modules.configure")
    refusal = FleetError("tunic: the settings are in force\ntunic: the policy is refused")
    monkeypatch.setattr(configure.Node, "tunic", Mock(side_effect=refusal))
    monkeypatch.setattr(configure, "run", Mock())
    monkeypatch.setattr(configure, "write", write := Mock())
    configure.reload({configure.Node("a"): {}}, needs_policy=False)
    write.assert_not_called()
    with pytest.raises(FleetError, match="runs on as it was"):
        configure.reload({configure.Node("a"): {}})
