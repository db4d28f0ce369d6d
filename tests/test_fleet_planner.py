"""What a playbook refuses, and where it moves a node, for hosts in every odd state."""

import json
from types import SimpleNamespace

import pytest
from harness.collection import plugin

Planner = plugin("plugin_utils.planner").Planner
Instance = plugin("plugin_utils.instances").Instance
Record, Records = plugin("plugin_utils.records").Record, plugin("plugin_utils.records").Records

IDENTITY = {"relay": {"fingerprint": "aa", "ed25519": "bb"}, "onion_services": {}}
OTHER = IDENTITY | {"relay": {"fingerprint": "cc", "ed25519": "dd"}}
RELAY = Instance("a", address="11.0.0.1", or_port=9001, metrics_port=33300)
NODE = {
    "stage": "active",
    "removed": False,
    "identity": IDENTITY,
    "release": "2",
    "root": "root",
    "platform": "sgx",
    "policy_version": 5,
    "measurement": "m",
}
POLICY = {
    "ok": True,
    "root": "root",
    "version": 5,
    "simulated": False,
    "programs": {"tor": [{"measurement": "m", "until": None}, {"measurement": "n", "until": 1}]},
}


@pytest.fixture
def planner(tmp_path):
    def make(goal="maintain", node=(), record=(), policy=(), listeners=()):
        records = Records(tmp_path)
        fields = {"host": "alpha", "role": "relay", "release": "2"} | dict(record)
        records.put(Record("a", identity=IDENTITY, origin="born", **fields))
        settings = {"platform": "sgx", "release": "3", "policy": "policy.json"}
        controller = SimpleNamespace(settings=settings, records=records, warnings=[])
        nodes = {} if node is None else {"a": NODE | dict(node)}
        survey = {"nodes": nodes, "has_sgx": True, "listeners": listeners}
        return Planner(goal, "alpha", survey, POLICY | dict(policy), controller)

    return make


@pytest.mark.parametrize(
    ("state", "problem"),
    [
        ({}, None),
        ({"node": {"stage": "dormant", "removed": True}}, None),
        ({"node": None}, "has lost the keys of a"),
        ({"node": {"identity": OTHER}}, "not the identity on record"),
        ({"node": {"stage": "dormant"}}, "may be running elsewhere"),
        ({"node": {"root": "other"}}, "for life"),
        ({"node": {"platform": "direct"}}, "for life"),
        ({"node": {"policy_version": 6}}, "use the newest"),
        ({"node": {"measurement": "unlisted"}}, "keep it listed"),
        ({"node": {"measurement": "n"}}, "keep it listed"),
        ({"node": {"measurement": "unlisted"}, "goal": "rollback"}, None),
        ({"record": {"host": "beta"}}, "belongs to beta"),
        ({"record": {"role": "bridge"}}, "has the role bridge for life"),
        ({"policy": {"simulated": True}}, "trusts a SIMULATED vendor"),
    ],
)
def test_a_host_is_held_against_the_record_and_the_policy(planner, state, problem):
    made = planner(**state)
    made.check([RELAY], [RELAY])
    assert [problem in found for found in made.problems] == ([True] if problem else [])


@pytest.mark.parametrize("witness", ["node", "record"])
@pytest.mark.parametrize(
    ("service", "is_refused"),
    [
        ({}, True),
        ({"name": "blog"}, False),
        ({"clients": {"ann": "key"}}, False),
        ({"public": True}, False),
    ],
)
def test_a_service_that_has_had_clients_turns_public_only_by_the_word(
    planner, witness, service, is_refused
):
    made = planner(**{witness: {"private_services": ["shop"]}})
    made.check_services(Instance("a", services=[{"name": "shop", "clients": None} | service]))
    assert any("`public: true`" in found for found in made.problems) == is_refused


@pytest.mark.parametrize(
    ("address", "user", "is_taken"),
    [
        ("0.0.0.0", "www-data", True),
        ("11.0.0.1", "_tunic-b", True),
        ("11.0.0.1", "_tunic-a", False),
        ("11.0.0.2", "www-data", False),
    ],
)
def test_a_port_that_another_program_has_is_refused(planner, address, user, is_taken):
    made = planner(listeners=[{"address": address, "port": 9001, "user": user}])
    made.check_ports([RELAY], [RELAY])
    assert any(f"where {user} listens" in found for found in made.problems) == is_taken


@pytest.mark.parametrize(
    ("goal", "running", "recorded", "previous", "move"),
    [
        ("upgrade", "2", "2", "1", ("2", "3")),
        ("upgrade", "3", "3", "2", None),
        # Cut short between the change of the link and the gate.
        ("upgrade", "3", "2", "1", ("2", "3")),
        ("rollback", "3", "2", "1", ("3", "2")),
        ("rollback", "3", "3", "2", ("3", "2")),
        # The roll never reached this host, so its earlier upgrade stays.
        ("rollback", "2", "2", "1", None),
        ("rollback", "3", "3", None, None),
    ],
)
def test_a_roll_moves_only_what_it_must(planner, tmp_path, goal, running, recorded, previous, move):
    (tmp_path / "last-upgrade").write_text("3\n")
    made = planner(goal, {"release": running}, {"release": recorded, "previous_release": previous})
    assert made.moves([RELAY]) == ({"a": {"from": move[0], "release": move[1]}} if move else {})


@pytest.mark.parametrize(
    ("ours", "theirs", "is_refused"),
    [
        (None, {"stage": "dormant", "running": False}, True),
        ({"stage": "dormant", "removed": True}, {"stage": "active", "running": True}, True),
        ({"stage": "dormant", "removed": True}, {"stage": "dormant", "running": False}, False),
    ],
)
def test_no_node_is_born_or_woken_beside_its_namesake(planner, ours, theirs, is_refused):
    made = planner("deploy", node=ours)
    plugin("plugin_utils.restoration").check_unique(RELAY, made, {"beta": {"nodes": {"a": theirs}}})
    assert bool(made.problems) == is_refused


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"onion_addresses": ["theirs.onion"]}, "another node's"),
        ({"onion_addresses": []}, "another node's"),
        ({"role": "client"}, "another node's"),
        ({"origin": "imported"}, "were imported"),
    ],
)
def test_an_identity_goes_on_record_only_as_evidence_vouches_for_it(claims, message):
    step = object.__new__(plugin("action.identity").ActionModule)
    step.settings, onion = {"adopt_imported": False}, Instance("a", role="onion")
    verdict = {"claims": {"role": "onion", "onion_addresses": ["ours.onion"]} | claims}
    node = {"identity": {"onion_services": {"web": "ours.onion"}}}
    with pytest.raises(plugin("module_utils.system").FleetError, match=message):
        step.first_record(onion, verdict, step.vouched_identity(onion, verdict, node))


def test_a_roll_refuses_a_node_that_the_records_lack(planner, tmp_path):
    made = planner("upgrade")
    (tmp_path / "nodes/a.json").unlink()
    assert made.select([RELAY]) == []
    assert "bring the records up to date" in made.problems[0]


def test_the_controllers_collateral_never_replaces_newer():
    def bundle(**models):
        infos = [
            {"fmspc": fmspc, "tcbEvaluationDataNumber": number, "issueDate": date}
            for fmspc, (number, date) in models.items()
        ]
        return json.dumps([{"tcb_info": json.dumps(info)} for info in infos])

    merge = plugin("module_utils.bundle").merge
    held = bundle(a=(2, "2026-01-02"), b=(1, "2026-01-02"))
    assert merge(held, bundle(a=(1, "2026-01-09"), b=(1, "2026-01-01"))) is None
    merged = merge(held, bundle(b=(1, "2026-01-03"), c=(1, "2026-01-01")))
    expected = bundle(a=(2, "2026-01-02"), b=(1, "2026-01-03"), c=(1, "2026-01-01"))
    assert json.loads(merged) == json.loads(expected)
    assert json.loads(merge("damaged", held)) == json.loads(held)
