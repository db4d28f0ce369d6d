"""What a playbook refuses, and where it moves a node, for hosts in every odd state."""

import json
import random
import time
from collections import Counter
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
        fields = {"host": "alpha", "role": "relay", "release": "2", "standby_host": "beta"} | dict(
            record
        )
        records.put(Record("a", identity=IDENTITY, origin="born", **fields))
        settings = {"platform": "sgx", "release": "3", "policy": "policy.json"}
        settings["maintain_without_standby"] = False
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
        ({"record": {"standby_host": None}}, "a has no standby"),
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


@pytest.mark.parametrize(
    ("listed", "installed", "problem"),
    [
        ("web", None, None),
        ("web", "web", None),
        ("old", None, "list that under [[programs.web]]"),
        ("web", "other", "another web build than the controller's"),
    ],
)
def test_a_roll_measures_every_program_before_it_begins(planner, listed, installed, problem):
    programs = {"tor": "tor", "web": listed}
    programs = {name: [{"measurement": it, "until": None}] for name, it in programs.items()}
    made = planner("upgrade", policy={"programs": programs})
    made.records.put(Record("site", "alpha", "web", IDENTITY, "born"))
    made.controller.measurement = lambda _release, program: program
    made.survey["releases"] = ["2", "3"] if installed else ["2"]
    moves = dict.fromkeys(["a", "site"], {"release": "3"})
    assert made.builds(moves, lambda _: ["tor", installed]) == {"a": "tor", "site": "web"}
    assert [problem in found for found in made.problems] == ([True] if problem else [])


@pytest.mark.parametrize(
    ("state", "instance", "problem"),
    [
        ({}, {}, None),
        ({"node": {"stage": "dormant", "removed": True}}, {}, "be brought into service"),
        ({}, {"name": "new"}, "be brought into service"),
        ({}, {"services": [{"name": "blog"}]}, "gain an onion service"),
        ({}, {"tunnel_gateway": "gate"}, "change its tunnel"),
    ],
)
def test_an_expired_policy_stops_only_what_must_be_verified(planner, state, instance, problem):
    expired = {"ok": False, "check": "policy-expired", "detail": "it expired"}
    made, wanted = planner("deploy", policy=expired, **state), Instance(**{"name": "a"} | instance)
    made.check_configuration = lambda _: None
    made.check([wanted], [wanted])
    assert [problem in found for found in made.problems] == ([True] if problem else [])
    for goal, check in [("upgrade", "policy-expired"), ("deploy", "policy")]:
        with pytest.raises(plugin("module_utils.system").FleetError, match="is not valid"):
            planner(goal, policy=expired | {"check": check}).check([], [])


@pytest.mark.parametrize(("noted", "problems"), [("m", 0), ("new", 1)])
def test_a_new_build_under_the_running_releases_name_is_refused(planner, noted, problems):
    programs = {"tor": [{"measurement": noted, "until": None, "note": "release 3"}]}
    same = {"release": "3"}
    made = planner("upgrade", node=same, record=same, policy={"programs": programs})
    assert made.moves([RELAY]) == {}
    assert ["a name of its own" in found for found in made.problems] == [True] * problems


@pytest.mark.parametrize(
    ("options", "by_policy", "is_believed"),
    [({}, [], False), ({"accountingMax": "1 TB"}, [], True), ({}, ["AccountingMax 1 TB"], True)],
)
def test_a_host_is_believed_to_hibernate_only_under_a_quota(options, by_policy, is_believed):
    step = SimpleNamespace(
        controller=SimpleNamespace(policy=lambda: {"tor_options": by_policy}),
        on_host=lambda *_, **__: {"nodes": {"a": {"hibernates": True}}},
    )
    hibernates = plugin("action.attest").ActionModule.hibernates
    assert hibernates(step, Instance("a", options=options)) == is_believed


def test_a_policy_that_expires_within_two_weeks_is_warned_of():
    warning = plugin("plugin_utils.planner").expiry_warning
    assert "tunic policy renew" in warning({"expires": time.time() + 13 * 86_400})
    assert warning({"expires": time.time() + 15 * 86_400}) is None


def spread(homes, hosts, kept=None, present=None, goal="deploy", named=None):
    """Each identity's keeper, by the task that a play on the hosts `present` runs."""
    step = object.__new__(plugin("action.spread").ActionModule)
    records = [
        Record(name, home, "relay", IDENTITY, "born", standby_host=(kept or {}).get(name))
        for name, home in homes.items()
    ]
    step.controller = SimpleNamespace(records=SimpleNamespace(all=lambda: records))
    step.plan = {"goal": goal, "node_hosts": list(hosts)}
    plans = {host: {"instances": []} for host in present or hosts}
    for name in (name for name, home in homes.items() if home in plans):
        instance = {"name": name, "standby": True, "standby_host": (named or {}).get(name)}
        plans[homes[name]]["instances"].append(instance)
    step.of_others = lambda _: plans
    return step.act()["keepers"]


def test_standbys_spread_evenly_and_few_move_to_a_new_host():
    homes = {f"{host}{number}": host for host in "ab" for number in range(4)}
    kept = spread(homes, "ab")
    assert spread(homes, "abc", kept, goal="standbys") == kept
    assert spread(homes, "abc", kept, present="ab") == kept
    assert spread(homes, "abc", kept, named=kept) == kept
    # A copy on a host that is outside the play could not be deleted.
    assert spread(homes, "abc", kept, present="ac") == dict.fromkeys(list(homes)[:4], "b")
    after = spread(homes, "abc", kept)
    assert sorted(Counter(after.values()).values()) == [2, 3, 3]
    assert [after[name] for name in homes if after[name] != kept[name]] == ["c", "c"]
    assert spread({"a0": "a"}, "a") == {"a0": None}


def test_no_host_keeps_two_standbys_more_than_another_that_could_take_one():
    dice = random.Random(1)
    for _ in range(300):
        hosts = "abcdef"[: dice.randint(3, 6)]
        homes = {str(number): dice.choice(hosts) for number in range(dice.randint(1, 20))}
        keepers = spread(homes, hosts, {name: dice.choice([*hosts, "gone"]) for name in homes})
        load = Counter(keepers.values())
        assert all(keepers[name] in set(hosts) - {homes[name]} for name in homes)
        for host in hosts:
            assert all(load[keepers[n]] <= load[host] + 1 for n in homes if homes[n] != host)
        assert spread(homes, hosts, keepers) == keepers
    # Here no single move helps.
    homes = {"a0": "a", "c0": "c", "c1": "c"}
    assert len(set(spread(homes, "abc", {"a0": "b", "c0": "a", "c1": "a"}).values())) == 3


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
