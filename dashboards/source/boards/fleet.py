"""The whole fleet at a glance."""

from ..alerts import ALERTS
from ..panels import Board, Graph, Stat, Table, zero_is_good
from .shared import (
    RESTARTS,
    SIMULATED_NODES,
    TOP_ROW,
    UP,
    WHERE,
    count,
    joined,
    rate,
)

BOARD = Board(
    "fleet",
    "Tunic: fleet",
    {
        **TOP_ROW,
        "Fleet": [
            Stat("Nodes up", "They run and answer.", count("tunic_node_up{@scope} == 1")),
            Stat(
                "Nodes down",
                "They should run. The nodes of a host that is down are not counted.",
                count("tunic_node_up{@scope} == 0"),
                colours=zero_is_good("red"),
            ),
            Stat(
                "Hosts down",
                "Prometheus cannot scrape them.",
                count("up{@scope} == 0"),
                colours=zero_is_good("red"),
            ),
            Stat(
                "Not attested",
                "Nodes whose evidence fails their own policy.",
                count("tunic_attested{@scope} == 0"),
                colours=zero_is_good("red"),
            ),
            Stat(
                "Without standby",
                "Nodes that no other host could take over. A fleet of one host has none to miss.",
                count(ALERTS["TunicStandbyMissing"].query),
                colours=zero_is_good("orange"),
            ),
            SIMULATED_NODES,
            Table(
                "Nodes",
                "The identity is a fingerprint, or its hash for a bridge or an onion service.",
                joined("tunic_node_up{@scope}", tunic_node_info="role, nickname, identity"),
                {
                    **WHERE,
                    "Value": "State",
                    "role": "Role",
                    "nickname": "Nickname",
                    "identity": "Identity",
                },
                words=UP,
                width=24,
            ),
        ],
        "Load": [
            Graph(
                "Traffic by host",
                "Bytes that its nodes send.",
                {
                    "{{instance}}": rate(
                        "tor_relay_traffic_bytes", "instance", 'direction="written"'
                    )
                },
                "Bps",
            ),
            Graph(
                "Circuits by node",
                "Open circuits, rounded down to 16.",
                {"{{node}}": "tor_relay_circuits_total{@scope}"},
            ),
            Graph(
                "Relays by flag",
                "As each relay reads the consensus.",
                {"{{type}}": "sum by (type) (tor_relay_flag{@scope})"},
            ),
            RESTARTS,
        ],
    },
)
