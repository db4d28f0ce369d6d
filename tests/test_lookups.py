"""Private lookups by real clients, where authorities vote the flag and some HSDirs are plain."""

import base64
import datetime
import re
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from harness.authority import with_consensus
from harness.hsdir import NO_SUCH_PAGE, REPLY_LEN, DirectoryCircuit
from harness.lab import adding_tor_options
from harness.lookups import (
    WAITS,
    WITHHELD,
    Client,
    log_requests,
    missing_address,
    saw,
    trust_lines,
)
from harness.tools import DEBIAN_TOR, curl, tunic, wait_for

# Eight HSDirs: each holds every descriptor, and a client's six include both kinds.
NETWORK = "--require none --authorities 1 --relays 4 --with plain,plain,plain"
ATTESTED = ["auth1", "relay1", "relay2", "relay3", "relay4"]
PLAIN = ["plain1", "plain2", "plain3"]

# A test network's time period is 24 votes long, and starts half-way between two of these.
PERIOD = 240
AUTHORISED_CLIENTS = 300
# The directory streams that a relay takes from one circuit in a burst.
BEGIN_DIR_BURST = 60


def fingerprints(net, names):
    return {net[name].fingerprint for name in names}


def vouched_for(net, client):
    def microdescriptor(name):
        return client.controller.get_info(f"md/id/{net[name].fingerprint}", "")

    return [name for name in ATTESTED + PLAIN if "\ntunic-pir 1" in microdescriptor(name)]


def base32(key):
    return base64.b32encode(key).decode().rstrip("=")


@pytest.fixture(scope="module", autouse=True)
def one_stream_per_circuit(net):
    """All here runs under the strictest limit on directory streams that a consensus can set."""
    net.sign(adding_tor_options("ConsensusParams DoSBeginDirLimitEnabled=1"))

    def refuses_a_second(name):
        circuit = DirectoryCircuit(net["plain1"], net[name])
        assert circuit.ask(NO_SUCH_PAGE).status == 404
        return not circuit.ask(NO_SUCH_PAGE).text

    wait_for(lambda: all(map(refuses_a_second, ATTESTED)), "the limit to be in force")


@pytest.fixture(scope="module")
def services(net):
    """Debian's tor with an open service and a restricted one, and a key to the latter."""
    log_requests(*(net[name] for name in PLAIN))
    host = net.outside("services")
    keys = [X25519PrivateKey.generate() for _ in range(AUTHORISED_CLIENTS)]
    for folder in ("", "restricted", "restricted/authorized_clients"):
        (host.dir / folder).mkdir(mode=0o700)
    for number, key in enumerate(keys):
        line = f"descriptor:x25519:{base32(key.public_key().public_bytes_raw())}\n"
        (host.dir / f"restricted/authorized_clients/{number}.auth").write_text(line)
    lines = [*net.tor_options, "SocksPort 0"]
    for name in ("open", "restricted"):
        lines += [f"HiddenServiceDir {host.dir / name}", f"HiddenServicePort 80 {net.web_port}"]
    host.start(DEBIAN_TOR, lines)
    found = {n: (host.dir / n / "hostname").read_text().strip() for n in ("open", "restricted")}
    return found | {"key": base64.b64encode(keys[0].private_bytes_raw()).decode()}


@pytest.fixture(scope="module")
def strict(net, services):
    """It holds no policy, so it goes by the authorities."""
    with Client(net, "strict", "PrivateLookups 1") as client:
        client.wait_to_know(*(net[name] for name in ATTESTED + PLAIN))
        wait_for(lambda: set(vouched_for(net, client)) >= set(ATTESTED), "the authorities' word")
        yield client


def period_of(client):
    valid_after = datetime.datetime.fromisoformat(
        client.controller.get_info("consensus/valid-after")
    )
    return (valid_after.replace(tzinfo=datetime.UTC).timestamp() - PERIOD / 2) // PERIOD


def assert_was_private(net, client, address):
    assert set(client.asked(address)) <= fingerprints(net, ATTESTED)
    assert set(client.reply_sizes()) == {REPLY_LEN}
    assert not [name for name in PLAIN if saw(net[name], client, address)]


@pytest.fixture(scope="module")
def first_lookup(net, strict, services):
    """Made early, so that the other tests run while its time period passes."""
    net.assert_fetches(strict, f"http://{services['open']}/")
    return period_of(strict), strict.events("RECEIVED", services["open"])[0].descriptor_id


def test_debians_service_is_found_in_private(net, strict, services, first_lookup):
    assert_was_private(net, strict, services["open"])


def test_the_ability_is_in_the_evidence_and_in_the_microdescriptor(net, strict):
    assert net["relay1"].claims["pir"] is True
    assert "pir" not in net["onion1"].claims
    report = tunic("verify", *net.trust, "--relay", f"127.0.0.1:{net['relay1'].or_port}")
    assert re.search(r"private lookups +yes", report.stdout)
    assert vouched_for(net, strict) == ATTESTED


def test_debians_client_finds_our_service_in_the_oblivious_store(net):
    address = net.onion_url.split("/")[2]
    with Client(net, "debian", program=DEBIAN_TOR) as client:
        client.wait_to_know(net["relay1"])
        wait_for(lambda: client.ask(net["relay1"], address) == "RECEIVED", "the descriptor")
        net.assert_fetches(client, net.onion_url)


def test_client_authorisation_with_a_large_descriptor(net, strict, services):
    address, name = services["restricted"], services["restricted"].removesuffix(".onion")
    wait_for(lambda: strict.ask(net["relay2"], address) == "RECEIVED", "the descriptor")
    assert curl(f"http://{address}/", strict.socks_port, timeout=60) is None

    added = strict.controller.msg(f"ONION_CLIENT_AUTH_ADD {name} x25519:{services['key']}")
    assert "decrypted desc" in str(added)
    net.assert_fetches(strict, f"http://{address}/")
    assert len(strict.controller.get_info(f"hs/client/desc/id/{name}")) > 40_000
    assert_was_private(net, strict, address)


def test_a_missing_service_is_sought_at_attested_hsdirs_only(net, strict):
    address = missing_address()
    assert curl(f"http://{address}/", strict.socks_port, timeout=120) is None
    wait_for(lambda: len(strict.events("FAILED", address)) >= 3, "three answers")
    assert {event.reason for event in strict.events("FAILED", address)} == {"NOT_FOUND"}
    assert_was_private(net, strict, address)


def test_many_lookups_in_a_row_at_one_hsdir_are_all_answered(net, strict, services, first_lookup):
    hsdir, address = net["relay2"], services["open"]
    wait_for(lambda: strict.ask(hsdir, address) == "RECEIVED", "the descriptor")
    since, period = len(strict.seen), period_of(strict)
    asked = [address if n % 16 else missing_address() for n in range(BEGIN_DIR_BURST + 5)]
    assert {strict.ask(hsdir, one) for one in asked} == {"RECEIVED", "FAILED"}
    failures = [event for event in strict.seen[since:] if event.action == "FAILED"]
    reasons = [
        event.reason for event in failures if event.reason not in ("NOT_FOUND", "QUERY_NO_HSDIR")
    ]
    # tor cannot decrypt an answer if a new time period has begun since it asked.
    assert reasons == [] or (reasons == ["BAD_DESC"] and period_of(strict) > period)
    assert_was_private(net, strict, address)


def test_a_client_keeps_its_circuit_as_long_after_a_hit_as_after_a_miss(net, services):
    hsdir, lifetime, streams, closed = net["relay2"], 10, [], {}

    def note_circuit(event):
        if event.status == "CLOSED":
            closed[event.id] = (event.reason, time.time())

    with Client(net, "brief", "PrivateLookups 1", f"MaxCircuitDirtiness {lifetime}") as client:
        client.wait_to_know(hsdir)
        wait_for(lambda: client.ask(hsdir, services["open"]) == "RECEIVED", "the descriptor")
        client.controller.add_event_listener(streams.append, "STREAM")
        client.controller.add_event_listener(note_circuit, "CIRC")
        started, circuits = time.time(), []
        for address, outcome in [(services["open"], "RECEIVED"), (missing_address(), "FAILED")]:
            since = len(streams)
            assert client.ask(hsdir, address) == outcome
            begun = [e for e in streams[since:] if e.status == "SENTCONNECT"]
            circuits.append([e.circ_id for e in begun if hsdir.fingerprint in e.target][-1])
        assert len(set(circuits)) == 2
        for circuit in circuits:
            reason, when = wait_for(lambda it=circuit: closed.get(it), "the circuit's end")
            assert reason == "FINISHED" and when > started + lifetime - 1


def test_not_even_a_controller_gets_the_key_to_a_plain_hsdir(net, strict):
    address = missing_address()
    assert strict.ask(net["plain1"], address) == WITHHELD
    assert not saw(net["plain1"], strict, address)


def test_by_default_no_failure_of_the_attested_hsdirs_leads_to_a_plain_one(net, services):
    with Client(net, "default") as client:
        client.wait_to_know(*(net[name] for name in ATTESTED + PLAIN))
        net.assert_fetches(client, f"http://{services['open']}/")
        assert client.asked(services["open"])[0] in fingerprints(net, ATTESTED)
        assert set(client.reply_sizes()) == {REPLY_LEN}

        address = missing_address()
        assert curl(f"http://{address}/", client.socks_port, timeout=120) is None
        assert_was_private(net, client, address)
        client.tor.wait_log("attested HSDirs gave no usable descriptor, and we ask no other")
        assert client.ask(net["plain1"], services["open"]) == WITHHELD
        assert client.formats_sent() == {"private"}

        client.controller.set_conf("PrivateLookups", "0")
        answered = len(client.reply_sizes())
        wait_for(lambda: client.ask(net["relay1"], services["open"]) == "RECEIVED", "an answer")
        assert len(client.reply_sizes()) == answered
        assert client.formats_sent() == {"private", "plain"}


def misinformed(net, name, flagged, withheld=None, no_hsdir=None):
    """A default client, whose consensus lists a microdescriptor for `withheld` that none serves."""

    def edit_entry(match):
        entry, relay = match[0], match[1]
        if relay != flagged:
            entry = entry.replace(" SGX", "")
        if relay == no_hsdir:
            entry = entry.replace(" HSDir ", " ")
        if relay == withheld:
            entry = re.sub(r"\nm .*", "\nm " + "Q" * 43, entry).replace(" Guard", "")
            entry = re.sub(r"Bandwidth=\d+", "Bandwidth=0", entry)
        return entry

    def edit(consensus):
        return re.sub(r"(?ms)^r (\w+) .*?^w .*?$", edit_entry, consensus)

    client = Client(with_consensus(net, name, edit), name)
    client.wait_to_know(*(net[relay] for relay in ATTESTED + PLAIN if relay != withheld))
    return client


def test_withholding_an_attested_hsdirs_descriptor_gets_no_plain_lookup(net):
    with misinformed(net, "starved", flagged="relay1", withheld="relay1") as client:
        assert curl(f"http://{missing_address()}/", client.socks_port, timeout=3) is None
        assert not client.seen
        client.tor.wait_log(WAITS)


def test_authorities_that_can_verify_nobody_cause_no_plain_lookup(net):
    with misinformed(net, "orphaned", flagged=None) as client:
        assert curl(f"http://{missing_address()}/", client.socks_port, timeout=60) is None
        assert not client.seen
        client.tor.wait_log("The authorities give no relay the SGX flag")


def test_a_lookup_is_plain_where_no_hsdir_has_the_flag(net):
    with misinformed(net, "unlucky", "relay1", withheld="plain1", no_hsdir="relay1") as client:
        assert curl(f"http://{missing_address()}/", client.socks_port, timeout=120) is None
        assert client.formats_sent() == {"plain"}


def test_a_client_with_a_policy_takes_no_authoritys_word_unasked(net):
    lines = ["PrivateLookups 1", "UseMicrodescriptors 1", *trust_lines(net)]
    with Client(net, "doubting", *lines) as client:
        client.wait_to_know(net["relay1"])
        assert client.ask(net["relay1"], missing_address()) == WITHHELD
        client.controller.set_conf("PathSGXOnly", "1")
        assert client.ask(net["relay1"], missing_address()) == "FAILED"


def test_a_microdescriptors_word_counts_only_with_the_flag(net, strict):
    """The flag takes a majority of the authorities. A microdescriptor can be listed with fewer."""

    def without_flag(consensus):
        return re.sub(r"(?s)(\nr relay1 .*?\ns [^\n]*?) SGX", r"\1", consensus, count=1)

    outvoted = with_consensus(net, "outvoted", without_flag)
    with Client(outvoted, "outvoted", "PrivateLookups 1") as client:
        wait_for(lambda: vouched_for(net, client) == ATTESTED, "the microdescriptors")
        assert client.ask(net["relay1"], missing_address()) == WITHHELD
        assert client.ask(net["relay2"], missing_address()) == "FAILED"


@pytest.fixture(scope="module")
def lagging(net):
    """It verifies full descriptors and follows the consensus, but fetches no further descriptor."""
    with Client(net, "lagging", "PrivateLookups 1", *trust_lines(net)) as client:
        relays = [net[name] for name in ATTESTED + PLAIN]
        wait_for(lambda: all(holds_listed(client, relay) for relay in relays), "descriptors")
        wait_for(lambda: client.ask(net["relay4"], missing_address()) == "FAILED", "an answer")
        client.controller.set_conf("TestingClientDownloadInitialDelay", "3600")
        yield client


def holds_listed(client, relay):
    status = client.controller.get_network_status(relay.fingerprint, None)
    held = client.controller.get_server_descriptor(relay.fingerprint, None)
    return status and held and held.digest() == status.digest


def knows_key_of(client, relay):
    ntor_key = base64.b64encode(bytes.fromhex(relay.claims["relay"]["ntor_key"])).decode()
    held = client.controller.get_info(f"md/id/{relay.fingerprint}", "")
    return ntor_key.rstrip("=") in held and "tunic-pir 1" in held


@pytest.fixture(scope="module")
def rotated(net, strict, lagging):
    """A relay with a new ntor key, which still honours the old one; and its old descriptor."""
    old, new = net["relay4"], net.folder("successor")
    stale = net.directory(f"server/fp/{old.fingerprint}")
    old.hand_over(new)
    new.start()
    wait_for(lambda: knows_key_of(strict, new), "the new microdescriptor")
    assert strict.ask(new, missing_address()) == "FAILED"
    return new, stale


def test_a_retired_ntor_key_gets_no_lookup_from_a_cached_descriptor(net, rotated):
    """tor prefers the key in a cached descriptor to the one in the listed microdescriptor."""
    relay, stale = rotated
    for folder in ("misled", "misled/data"):
        (net.dir / folder).mkdir(mode=0o700)
    (net.dir / "misled/data/cached-descriptors").write_bytes(stale)
    with Client(net, "misled", "PrivateLookups 1") as misled:
        wait_for(lambda: knows_key_of(misled, relay), "the new microdescriptor")
        assert misled.ask(relay, missing_address()) == WITHHELD


def test_a_retired_ntor_key_gets_no_lookup_though_its_evidence_verifies(net, lagging, rotated):
    """Any relay may publish anew meanwhile, so all do: tor builds circuits with the old ones."""
    relay, _ = rotated
    net.sign()
    for name in PLAIN:
        with net[name].controller() as controller:
            controller.set_conf("ContactInfo", "another")
    relays = [net[name] for name in ATTESTED + PLAIN]
    wait_for(lambda: all(holds_listed(lagging, it) is False for it in relays), "a new consensus")
    assert lagging.ask(relay, missing_address()) == WITHHELD


def test_a_service_is_found_again_in_the_next_time_period(net, strict, services, first_lookup):
    period, blinded_key = first_lookup
    wait_for(lambda: period_of(strict) > period, "the next time period", timeout=2 * PERIOD)
    since = len(strict.seen)
    strict.controller.signal("NEWNYM")

    def found_anew():
        body = curl(f"http://{services['open']}/", strict.socks_port)
        return body == net.file and strict.events("RECEIVED", services["open"], since)

    assert wait_for(found_anew, "the service")[-1].descriptor_id != blinded_key
    assert_was_private(net, strict, services["open"])
