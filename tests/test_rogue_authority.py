"""Three authorities, one of them modified."""

NETWORK = "--authorities 2 --relays 4 --with rogue-authority"


def test_the_others_reach_a_consensus_without_it_and_say_why(net):
    rogue = net["rogue1"]
    for honest in (net["auth1"], net["auth2"]):
        honest.wait_log(f"Refused the vote of rogue1 ${rogue.fingerprint}: measurement")

    consensus = net.next_consensus()
    honest = {net["auth1"].v3ident, net["auth2"].v3ident}
    assert {authority.v3ident for authority in consensus.directory_authorities} == honest
    assert {signature.identity for signature in consensus.signatures} == honest
    assert rogue.fingerprint not in consensus.routers
    net.assert_fetches(net["client1"])
