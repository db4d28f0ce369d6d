"""One node in depth."""

from ..panels import Board, Graph, Stat, Table
from .shared import (
    COLLATERAL,
    HEAP,
    POLICY,
    RESTARTS,
    SIMULATED_NODES,
    TOP_ROW,
    joined,
    rate,
)

BOARD = Board(
    "relay",
    "Tunic: one relay",
    {
        **TOP_ROW,
        "Standing": [
            Stat("Host", "Where it runs.", "tunic_node_info{@scope}", label="instance"),
            Stat(
                "Evidence",
                "The first check that its evidence fails, or attested.",
                joined("tunic_attested{@scope}", tunic_attestation_info="verdict"),
                colours=[("red", None), ("green", 1)],
                label="verdict",
            ),
            Stat("TCB", "Intel's verdict on its CPU.", "tunic_tcb_info{@scope}", label="status"),
            POLICY,
            COLLATERAL,
            SIMULATED_NODES,
            Table(
                "Flags",
                "In the consensus. SGX is listed only on a network that votes it.",
                "tor_relay_flag{@scope} == 1 or tunic_relay_flag{@scope} == 1",
                {"type": "Flag"},
                empty="None",
                width=4,
            ),
            Graph(
                "Traffic",
                "From counters that are rounded down to 1 MiB.",
                {"{{direction}}": rate("tor_relay_traffic_bytes", "direction")},
                "Bps",
                width=20,
            ),
        ],
        "Load": [
            Graph(
                "Circuits and sockets",
                "Circuits are rounded down to 16.",
                {
                    "circuits": "tor_relay_circuits_total{@scope}",
                    "sockets": 'tor_relay_load_socket_total{@scope,state="opened"}',
                },
            ),
            Graph(
                "Circuit handshakes",
                "tor drops them when its CPU cannot keep up.",
                {"{{action}}": rate("tor_relay_load_onionskins_total", "action")},
                "ops",
            ),
            HEAP,
            Graph(
                "Limits reached",
                "Each means that the relay turned work away or held it back.",
                {
                    "no free port": rate("tor_relay_load_tcp_exhaustion_total", "node"),
                    "bandwidth": rate("tor_relay_load_global_rate_limit_reached_total", "node"),
                    "DoS defences": rate("tor_relay_dos_total", "node"),
                },
                "ops",
            ),
            Graph(
                "DNS",
                "Only an exit resolves names.",
                {
                    "queries": rate("tor_relay_exit_dns_query_total", "node"),
                    "time-outs": rate(
                        "tor_relay_exit_dns_error_total", "node", 'reason="tor_timeout"'
                    ),
                },
                "ops",
            ),
            RESTARTS,
        ],
        "Onion-service directory": [
            Graph(
                "Lookups",
                "Totals, rounded down to 16. Nothing is counted by descriptor.",
                {
                    "{{format}}": rate("tunic_hsdir_lookups_total", "format"),
                    "refused": rate("tunic_hsdir_refused_total", "node"),
                },
                "ops",
                empty="Not an HSDir",
            ),
            Graph(
                "Descriptor store",
                "At its limit, the store drops descriptors.",
                {
                    "used": "tunic_hsdir_store_bytes{@scope}",
                    "limit": "tunic_hsdir_store_limit_bytes{@scope}",
                },
                "bytes",
                empty="Not an HSDir",
            ),
        ],
    },
    is_for_one_node=True,
)
