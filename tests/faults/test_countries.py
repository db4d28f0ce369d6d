"""The GeoIP data that ships, with relays and clients at addresses that lie in countries.

The addresses are on loopback, in the tests' own network namespace.
"""

import http.server
import re
import subprocess
import time

import pytest
from harness.background import serving
from harness.cells import Circuit, Link
from harness.lab import Lab
from harness.tools import curl, faketime, wait_for

NETWORK = "--relays 3"
ADDRESSES = {"us": "18.0.0.1", "de": "5.9.0.1"}
# tor binds no outbound address towards 127.0.0.0/8.
SERVER = "203.0.113.9"


@pytest.fixture(scope="module", autouse=True)
def addresses():
    for address in [*ADDRESSES.values(), SERVER]:
        subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)
    yield
    for address in [*ADDRESSES.values(), SERVER]:
        subprocess.run(["ip", "address", "delete", f"{address}/32", "dev", "lo"], check=True)


class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{self.client_address[0]}".encode())


def lines_at(node, address):
    return [re.sub(r"^(Address|ORPort) 127.0.0.1", rf"\1 {address}", x) for x in node.relay_lines()]


def test_a_client_keeps_out_the_exits_of_a_country(net):
    for country, address in ADDRESSES.items():
        node = net.nodes[country] = net.node(country)
        exits = ["ExitRelay 1", "ExitPolicy accept *:*", f"OutboundBindAddressExit {address}"]
        node.write_torrc([*lines_at(node, address), *exits])
        node.start()
    for country in ADDRESSES:
        net.wait_flag(net[country])

    with serving(http.server.ThreadingHTTPServer((SERVER, 0), Echo)) as server:
        for excluded, left in [("us", "de"), ("de", "us")]:
            client = net.node(f"not{excluded}", "client")
            port = f"SocksPort {client.socks_port}"
            client.write_torrc([port, f"ExcludeExitNodes {{{excluded}}}", "MaxCircuitDirtiness 10"])
            client.start()
            url = f"http://{SERVER}:{server.server_port}/"
            proxies = (f"{n}:x@127.0.0.1:{client.socks_port}" for n in range(12))
            wait_for(lambda client=client, url=url: curl(url, client.socks_port), "a first fetch")
            fetch = ["curl", "-sf", "-m", "60", "--noproxy", "", url, "--proxy"]
            seen = {
                subprocess.check_output([*fetch, f"socks5h://{it}"], text=True) for it in proxies
            }
            assert seen == {ADDRESSES[left]}
            client.stop()


def test_a_relay_publishes_its_users_countries_after_a_day(tmp_path):
    lab, clock = Lab.create(tmp_path / "lab", "native"), tmp_path / "clock"
    relay = lab.node("relay")
    # On a test network, only an option that names a country brings the data in.
    geoip = "ExcludeNodes {us}"
    relay.write_torrc([*lines_at(relay, ADDRESSES["de"]), "EntryStatistics 1", geoip])
    clock.write_text("+0")
    movable = {"FAKETIME_TIMESTAMP_FILE": str(clock), "FAKETIME_NO_CACHE": "1"}

    def extra_info():
        circuit = Circuit(Link.open(relay.or_port, ADDRESSES["de"]))
        return circuit.get_directory("/tor/extra/authority")

    try:
        relay.start().stop()
        since = len(relay.log)
        relay.launch_bare(env={"LD_PRELOAD": faketime("")["LD_PRELOAD"], **movable})
        relay.wait_log("Running in the", since)
        for hours in (12, 25, 44):
            extra_info()
            clock.write_text(f"+{hours}h")
            date = time.strftime("%d %b %Y %H", time.gmtime(time.time() + hours * 3600)).encode()
            wait_for(lambda date=date: date in extra_info(), extra_info, 20)
        wait_for(lambda: b"\nentry-ips de=8\n" in extra_info(), extra_info, 60)
    finally:
        lab.close()
