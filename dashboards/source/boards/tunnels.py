"""secureTCP: the nodes' tunnels, the forwarders and the gateways."""

from ..panels import Board, Graph, Table
from .shared import TOP_ROW, UP, WHERE, rate

NO_TUNNEL, NO_FORWARDER, NO_GATEWAY = "No node uses secureTCP", "No forwarder", "No gateway"

BOARD = Board(
    "tunnels",
    "Tunic: tunnels",
    {
        **TOP_ROW,
        "Nodes": [
            Table(
                "Tunnels",
                "Whether each node has a live session with its gateway.",
                "tunic_tunnel_up{@scope}",
                {**WHERE, "Value": "Tunnel"},
                words=UP,
                empty=NO_TUNNEL,
            ),
            Graph(
                "Packets that nodes refuse",
                "Altered, replayed or plain packets come from the host or from the wire.",
                {"{{node}}: {{reason}}": rate("tunic_tunnel_dropped_total", "node, reason")},
                "pps",
                empty=NO_TUNNEL,
            ),
        ],
        "Forwarders": [
            Graph(
                "Forwarded traffic",
                "Ciphertext, by the outer port of each node.",
                {
                    "{{instance}}:{{port}} {{direction}}": rate(
                        "tunic_forwarder_bytes_total", "instance, port, direction"
                    )
                },
                "Bps",
                empty=NO_FORWARDER,
            ),
            Graph(
                "Packets that forwarders drop",
                "A full ring means that the node is too slow, and a full NIC that the link is.",
                {
                    "{{instance}}:{{port}} {{reason}}": rate(
                        "tunic_forwarder_dropped_total", "instance, port, reason"
                    )
                },
                "pps",
                empty=NO_FORWARDER,
            ),
        ],
        "Gateways": [
            Table(
                "Admission",
                "Each gateway's own verdict on the evidence of its nodes.",
                "tunic_gateway_node_info{@scope}",
                {"node": "Node", "instance": "Gateway", "verdict": "Verdict"},
                words={
                    "admitted": ("admitted", "green"),
                    "unchecked": ("unchecked", "orange"),
                    "refused": ("REFUSED", "red"),
                },
                empty=NO_GATEWAY,
            ),
            Graph(
                "Traffic at gateways",
                "As WireGuard counts it.",
                {
                    "from {{node}}": rate("tunic_gateway_received_bytes_total", "node"),
                    "to {{node}}": rate("tunic_gateway_sent_bytes_total", "node"),
                },
                "Bps",
                empty=NO_GATEWAY,
            ),
        ],
    },
)
