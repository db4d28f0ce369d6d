"""An authority follows its scanner's file, as plain tor does, and nothing else of its settings."""

import time

from harness.tools import curl, refusal, wait_for


def test_an_authority_follows_its_bandwidth_file(lab):
    node, link = lab.folder("authority"), lab.dir / "latest.v3bw"
    votes = ["AuthoritativeDirectory 1", "V3AuthoritativeDirectory 1", "ContactInfo nobody"]
    lines = [*node.relay_lines(), *votes, f"DirPort 127.0.0.1:{node.control_port}"]
    node.write_torrc([*lines, f"V3BandwidthsFile {link}"])
    node.init("--role", "authority", *lab.new_node_options("authority"))
    lab.follow(node).start()

    def scan(file, relays):
        text = f"{int(time.time())}\n" + f"node_id=${'A' * 40} bw={relays}\n" * relays
        file.write_text(text)
        return text.encode()

    def wait_for_next_vote_to_use(content):
        url = f"http://127.0.0.1:{node.control_port}/tor/status-vote/next/bandwidth"
        wait_for(lambda: curl(url) == content, "the authority to take the file", timeout=30)

    # A scanner switches a link to each new file.
    for relays in [1, 3]:
        content = scan(lab.dir / f"{relays}.v3bw", relays)
        (lab.dir / "new").symlink_to(f"{relays}.v3bw")
        (lab.dir / "new").rename(link)
        wait_for_next_vote_to_use(content)

    # Neither a refused torrc nor one that nobody has reloaded counts.
    other = lab.dir / "other.v3bw"
    content = scan(other, 5)
    node.write_torrc([*lines, f"V3BandwidthsFile {other}", "ControlPort 9051"])
    assert "ControlPort" in refusal("reload", node.dir)
    node.write_torrc([*lines, f"V3BandwidthsFile {other}"])
    wait_for_next_vote_to_use(scan(link, 2))
    link.unlink()
    wait_for_next_vote_to_use(None)
    node.wait_log("tor runs without it")

    node.reload()
    wait_for_next_vote_to_use(content)
    wait_for_next_vote_to_use(scan(other, 4))
    copies = node.dir / "input/files"
    wait_for(lambda: len([*copies.glob("*-V3BandwidthsFile")]) == 1, "older copies to go")
